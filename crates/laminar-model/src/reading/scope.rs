//! Defines weights, norms and projections from the tensors under one prefix.

use laminar_formats::{View, ViewStep};

use super::keys::Key;
use super::reader::Reader;
use crate::{Care, LayerNorm, Linear, Norm, Weight, WeightName};

/// The tensors under one prefix: those of a layer, or those outside all layers.
pub(crate) struct Scope<'a> {
    pub model: &'a Reader<'a>,
    /// The layer's index.
    pub index: usize,
    /// Whether the layer is that for multi-token prediction.
    pub is_mtp: bool,
    /// What weights' names in the program start with.
    program_prefix: String,
    /// What tensors' names in the checkpoint start with.
    tensor_prefix: String,
}

/// Picks `len` rows from `start` out of each of `groups` groups of `stride` rows.
pub(crate) fn rows_of_each(groups: usize, stride: usize, start: usize, len: usize) -> ViewStep {
    ViewStep::Rows { start, run: len, stride, count: groups * len }
}

impl<'a> Scope<'a> {
    pub fn of_layer(model: &'a Reader<'a>, index: usize) -> Self {
        let tensor_prefix = format!("{}{index}.", model.layer_prefix());
        Self { model, index, is_mtp: false, program_prefix: format!("layer{index}."), tensor_prefix }
    }

    /// The scope of the layer for multi-token prediction, or of what is around it. Settings that list each layer leave it out, so it has the last one's.
    pub fn of_mtp(model: &'a Reader<'a>, program_prefix: &str, tensor_prefix: String) -> Self {
        Self { model, index: model.layers - 1, is_mtp: true, program_prefix: program_prefix.into(), tensor_prefix }
    }

    /// The scope of the embedding, the final norm and the head.
    pub fn outside_layers(model: &'a Reader<'a>) -> Self {
        Self { model, index: 0, is_mtp: false, program_prefix: "model.".into(), tensor_prefix: model.prefix.into() }
    }

    /// The scope of what a task's class adds around the model, such as a classifier.
    pub fn outside_model(model: &'a Reader<'a>) -> Self {
        Self { tensor_prefix: String::new(), ..Self::outside_layers(model) }
    }

    /// The scope of the tensors whose names start with `prefix`, outside all layers.
    pub fn under(model: &'a Reader<'a>, prefix: &str) -> Self {
        Self { tensor_prefix: prefix.into(), ..Self::outside_layers(model) }
    }

    /// The checkpoint's name of a tensor in this scope.
    pub fn tensor(&self, key: Key, suffix: &str) -> String {
        let usual = self.model.settings.spell(key);
        let renamed = self.model.renamed.iter().find_map(|(module, own)| {
            let rest = usual.strip_prefix(module).filter(|rest| rest.is_empty() || rest.starts_with('.'))?;
            Some(format!("{own}{rest}"))
        });
        format!("{}{}{suffix}", self.tensor_prefix, renamed.as_deref().unwrap_or(usual))
    }

    /// Whether the checkpoint holds a tensor in this scope.
    pub fn holds(&self, key: Key, suffix: &str) -> bool {
        self.model.has(&self.tensor(key, suffix))
    }

    /// The care for value and down projections. Like llama.cpp's Q4_K_M, mixed formats favour them in the first and
    /// last eighths of the layers, and in every third layer between.
    pub fn sensitive(&self) -> Care {
        let i = self.index;
        let layers = self.model.layers;
        if i < layers / 8 || i >= 7 * layers / 8 || (i - layers / 8) % 3 == 2 { Care::Sensitive } else { Care::Plain }
    }

    /// Adds a weight to the model.
    pub fn define(&self, name: &str, view: View, shape: [usize; 2], care: Care) -> WeightName {
        let name = format!("{}{name}", self.program_prefix);
        let weight = Weight { declared: self.model.wide_floats, ..Weight::new(view, shape, care) };
        self.model.weights.borrow_mut().insert(name.clone(), weight);
        name
    }

    /// A table of whole numbers that is one whole `tensor`.
    pub fn whole_numbers(&self, name: &str, tensor: Key, shape: [usize; 2]) -> WeightName {
        let name = self.define(name, View::whole(self.tensor(tensor, ""), shape), shape, Care::Keep);
        self.model.weights.borrow_mut().entry(name.clone()).and_modify(|weight| weight.is_whole_numbers = true);
        name
    }

    /// Notes that the checkpoint may hold the tensors of `module`, though they change no answer.
    pub fn skip(&self, module: Key) {
        self.model.skipped.borrow_mut().insert(self.tensor(module, ""));
    }

    /// A vector that is one whole tensor, after `step`.
    pub fn vector(&self, name: &str, tensor: Key, len: usize, step: Option<ViewStep>) -> WeightName {
        let mut view = View::whole(self.tensor(tensor, ""), [len]);
        view.steps.extend(step);
        self.define(name, view, [1, len], Care::Keep)
    }

    /// The RMSNorm whose gains are in `module.weight`.
    pub fn norm(&self, name: &str, module: Key, width: usize) -> Norm {
        let needs_one = self.model.gains_less_one && !self.model.settings.is_gguf();
        let tensor = format!("{}.weight", self.model.settings.spell(module));
        let weight = self.vector(name, Key(&tensor, &tensor), width, needs_one.then_some(ViewStep::PlusOne));
        Norm { weight, eps: self.model.eps }
    }

    /// The LayerNorm in `module`. Checkpoints that came from TensorFlow have its words for the two vectors.
    pub fn layer_norm(&self, name: &str, module: Key) -> LayerNorm {
        self.layer_norm_of(name, module, self.model.width)
    }

    /// The same, of another `width` than the residual stream's.
    pub fn layer_norm_of(&self, name: &str, module: Key, width: usize) -> LayerNorm {
        let [gains, bias] = if self.holds(module, ".gamma") { [".gamma", ".beta"] } else { [".weight", ".bias"] };
        let vector = |name: &str, suffix| {
            self.define(name, View::whole(self.tensor(module, suffix), [width]), [1, width], Care::Keep)
        };
        LayerNorm { weight: vector(name, gains), bias: vector(&format!("{name}_bias"), bias), eps: self.model.eps }
    }

    /// A config says whether a module is `biased`; a GGUF file says so by holding the bias.
    fn has_bias(&self, module: Key, biased: bool) -> bool {
        if self.model.settings.is_gguf() { self.holds(module, ".bias") } else { biased }
    }

    /// The matrix `module.weight`, with its bias.
    pub fn linear(&self, name: &str, module: Key, shape: [usize; 2], biased: bool, care: Care) -> Linear {
        let whole = |name: &str, suffix, shape: [usize; 2], care| {
            self.define(name, View::whole(self.tensor(module, suffix), shape), shape, care)
        };
        let bias = || whole(&format!("{name}_bias"), ".bias", [1, shape[0]], Care::Keep);
        Linear { weight: whole(name, ".weight", shape, care), bias: self.has_bias(module, biased).then(bias) }
    }

    /// Splits the projections that are fused in `module`. Its rows form `groups` equal groups, and each group holds
    /// some rows of each of `parts`, in order. A part is its name, its rows in one group, and its care.
    pub fn split<const N: usize>(
        &self,
        module: Key,
        groups: usize,
        cols: usize,
        biased: bool,
        parts: [(&str, usize, Care); N],
    ) -> [Linear; N] {
        let stride = parts.iter().map(|(_, rows, _)| rows).sum::<usize>();
        let mut start = 0;
        parts.map(|(name, rows, care)| {
            let pick = rows_of_each(groups, stride, start, rows);
            start += rows;
            let view =
                |suffix, cols| View::whole(self.tensor(module, suffix), [groups * stride, cols]).then(pick.clone());
            let bias = || self.define(&format!("{name}_bias"), view(".bias", 1), [1, groups * rows], Care::Keep);
            Linear {
                weight: self.define(name, view(".weight", cols), [groups * rows, cols], care),
                bias: self.has_bias(module, biased).then(bias),
            }
        })
    }
}
