//! Finds the tensors that go with each quantised matrix: its scales, its zero points, its factor and the order of its inputs.

use std::collections::BTreeMap;

use laminar_formats::{Format, IntegerLayout, Scales, View, ViewStep};

use super::declared::Declaration;
use super::stored::{Packaging, quantised_names};
use crate::reading::reader::Reader;
use crate::{Care, ModelError, Weight, WeightName};

/// A quantised matrix's view, with those of the small tensors that ops of their own apply.
struct Quantised {
    view: View,
    /// The tensors that hold a factor for each matrix, and whether they hold its reciprocal.
    factors: Option<(Vec<String>, bool)>,
    /// The tensors that hold each column's group, if the view sorts the columns by that.
    groups: Option<Vec<String>>,
}

impl Reader<'_> {
    /// Points each quantised matrix among `weights` to its own tensors, and adds the weights that its format keeps apart. Gives the
    /// name of the method, for [`ModelSpec::stored_as`](crate::ModelSpec::stored_as).
    pub fn find_scales(&self, weights: &mut BTreeMap<WeightName, Weight>) -> Result<Option<&'static str>, ModelError> {
        let declaration = self.settings.quantisation().and_then(|(_, config)| Declaration::of(config));
        let is_fp8 = |packaging: &Packaging| matches!(packaging, Packaging::Fp8(_));
        let named = declaration.as_ref().filter(|_| !self.stored_quant.packagings.iter().all(is_fp8));
        let has_tensors = !self.source.names().is_empty();
        let mut added = Vec::new();
        for (name, weight) in weights.iter_mut() {
            let found = if self.settings.is_gguf() {
                self.with_gguf_factor(weight)
            } else if has_tensors {
                self.in_fitting_packaging(weight)?
            } else {
                self.declared_packaging(weight, declaration.as_ref())
                    .map(|packaging| self.packaged(&weight.view, packaging))
            };
            let Some(Quantised { view, factors, groups }) = found else { continue };
            weight.declared = named.and_then(|declaration| declaration.size_of(weight));
            if let Some((tensors, are_divisors)) = factors {
                let mut factor = self.beside(weight, tensors, 1);
                factor.view.steps.extend(are_divisors.then_some(ViewStep::Reciprocal));
                added.push((weight.factor.insert(format!("{name}_factor")).clone(), factor));
            }
            if let Some(tensors) = groups {
                // MLA turns one of its matrices around, and gives the other an input for each head.
                if name.ends_with(".k_up") || name.ends_with(".v_up") {
                    return Err(ModelError::Unsupported { what: format!("the shuffled groups in `{}`", tensors[0]) });
                }
                let mut order = self.beside(weight, tensors, weight.cols);
                order.view.steps.push(ViewStep::SortingOrder);
                added.push((weight.order.insert(format!("{name}_order")).clone(), order));
            }
            weight.view = view;
        }
        // An expert's bias is added in its product, so a factor would multiply that too.
        let has_factor_and_bias = |(name, weight): &(&String, &Weight)| {
            weight.experts.is_some() && weight.factor.is_some() && weights.contains_key(&format!("{name}_bias"))
        };
        if let Some((_, weight)) = weights.iter().find(has_factor_and_bias) {
            let what = format!("a scale for the whole of `{}` beside its bias", weight.view.tensors[0]);
            return Err(ModelError::Unsupported { what });
        }
        weights.extend(added);
        Ok(named.map(|declaration| declaration.method))
    }

    /// A weight of `cols` values for each of the matrices in `weight`, which `tensors` hold together or singly.
    fn beside(&self, weight: &Weight, tensors: Vec<String>, cols: usize) -> Weight {
        let matrices = weight.experts.unwrap_or(1);
        let shape = [matrices / tensors.len().min(matrices), cols];
        Weight::new(View::stack(tensors, shape), [matrices, cols], Care::Keep)
    }

    /// llama.cpp multiplies any matrix's products by its `.scale`, which is how its files hold the factors of NVFP4.
    fn with_gguf_factor(&self, weight: &Weight) -> Option<Quantised> {
        let factor = format!("{}.scale", weight.view.tensors[0].strip_suffix(".weight")?);
        let factors = (weight.care != Care::Keep && self.has(&factor)).then(|| (vec![factor], false));
        Some(Quantised { view: weight.view.clone(), factors: Some(factors?), groups: None })
    }

    /// The packaging that the config gives `weight`, when there are no tensors to look at.
    fn declared_packaging(&self, weight: &Weight, declaration: Option<&Declaration>) -> Option<Packaging> {
        let first = self.stored_quant.packagings.first().filter(|_| weight.view.scales.is_none())?;
        match declaration {
            Some(declaration) => declaration.packaging_of(weight),
            None => (weight.care != Care::Keep && weight.view.tensors[0].starts_with(&self.layer_prefix()))
                .then_some(*first),
        }
    }

    /// `weight` in the packaging that its tensors fit, unless they are floats, or a table of whole numbers.
    fn in_fitting_packaging(&self, weight: &Weight) -> Result<Option<Quantised>, ModelError> {
        let view = &weight.view;
        let name = self.values_of(&view.tensors[0]);
        let Some(format) = self.source.info(&name).map(|info| info.format) else { return Ok(None) };
        if view.scales.is_some()
            || format.is_float()
            || format == Format::F64
            || (weight.is_whole_numbers && format.is_plain_number())
        {
            return Ok(None);
        }
        let mut packagings = Vec::from_iter(self.stored_quant.packagings.iter().copied().filter(|it| it.holds(format)));
        // FP8 describes itself, if its scales are not in blocks.
        if packagings.is_empty() && Packaging::Fp8(None).holds(format) {
            packagings.push(Packaging::Fp8(None));
        }
        let mut first_error = None;
        for packaging in packagings {
            let quantised = self.packaged(view, packaging);
            let lacks_scales = |name: &&String| !self.has(&self.scales_of(name));
            if let (Packaging::Fp8(_), Some(name)) = (packaging, view.tensors.iter().find(lacks_scales)) {
                return Err(ModelError::MissingScales { name: name.clone() });
            }
            match quantised.view.format(self.source) {
                Ok(_) => return Ok(Some(quantised)),
                Err(error) => first_error = first_error.or(Some(error)),
            }
        }
        Err(first_error.map_or(ModelError::UndeclaredQuantisation { name, format }, Into::into))
    }

    /// The tensor that holds the values of what would be the tensor `name` in a checkpoint of floats.
    fn values_of(&self, name: &str) -> String {
        quantised_names(name).find(|packed| self.source.info(packed).is_some()).unwrap_or_else(|| name.into())
    }

    /// The scales of the tensor `name`, in FP8 or MXFP4. Despite `_inv`, all their names hold multipliers.
    fn scales_of(&self, name: &str) -> String {
        let others = [format!("{name}_scale_inv"), format!("{}scale", name.trim_end_matches("weight"))];
        others.into_iter().find(|scales| self.has(scales)).unwrap_or_else(|| format!("{name}_scale"))
    }

    /// `view`, which names the tensors of a checkpoint of floats, as it is in `packaging`.
    fn packaged(&self, view: &View, packaging: Packaging) -> Quantised {
        let each = |name: &dyn Fn(&str) -> String| Vec::from_iter(view.tensors.iter().map(|tensor| name(tensor)));
        let with_end = |end: &str| each(&|name| format!("{name}{end}"));
        let in_module = |end: &str| each(&|name| format!("{}{end}", name.trim_end_matches("weight")));
        let skip = |names: Vec<String>| self.skipped.borrow_mut().extend(names);
        let mut quantised = Quantised { view: view.clone(), factors: None, groups: None };
        quantised.view.tensors = each(&|name| self.values_of(name));
        quantised.view.scales = Some(match packaging {
            Packaging::Fp8(block) => Scales::Fp8 { tensors: each(&|name| self.scales_of(name)), block },
            Packaging::Mxfp4 => Scales::Mxfp4 { tensors: each(&|name| self.scales_of(name)) },
            Packaging::Nvfp4 => {
                // ModelOpt saves a multiplier, and compressed-tensors a divisor.
                let multipliers = with_end("_scale_2");
                let are_divisors = !self.has(&multipliers[0]);
                quantised.factors =
                    Some((if are_divisors { with_end("_global_scale") } else { multipliers }, are_divisors));
                Scales::Nvfp4 { tensors: with_end("_scale") }
            }
            Packaging::Integers { scheme, has_zeros, is_shuffled } => {
                let is_compressed = matches!(scheme.layout, IntegerLayout::Packed | IntegerLayout::Bytes);
                let [tensors, zeros, groups] = if is_compressed {
                    skip(with_end("_shape"));
                    ["_scale", "_zero_point", "_g_idx"].map(with_end)
                } else {
                    // AutoGPTQ saves a bias of zeros for a projection that has none.
                    skip(in_module("bias"));
                    ["scales", "qzeros", "g_idx"].map(in_module)
                };
                let if_held = |names: Vec<String>, is_needed: bool| {
                    if is_needed || self.has(&names[0]) { names } else { Vec::new() }
                };
                quantised.groups = is_shuffled.then(|| groups.clone());
                let zeros = if_held(zeros, has_zeros);
                Scales::Integers {
                    tensors,
                    zeros,
                    groups: if_held(groups, is_shuffled),
                    is_sorted: is_shuffled,
                    scheme,
                }
            }
        });
        quantised
    }
}

impl Packaging {
    /// Whether its values are saved in `format`.
    fn holds(self, format: Format) -> bool {
        match self {
            Self::Fp8(_) => matches!(format, Format::F8_E4M3 | Format::F8_E5M2),
            Self::Mxfp4 => matches!(format, Format::U8 | Format::I8),
            Self::Nvfp4 => format == Format::U8,
            Self::Integers { scheme, .. } if scheme.layout == IntegerLayout::Bytes => format == Format::I8,
            Self::Integers { .. } => format == Format::I32,
        }
    }
}
