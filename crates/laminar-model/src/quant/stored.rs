//! The quantisations of safetensors that can be run, as a config declares them.

use laminar_formats::{IntegerLayout, IntegerScheme};
use serde_json::Value;

use crate::ModelError;
use crate::reading::keys::{EXPERT_FORMAT, MLX_QUANTISATION};
use crate::reading::settings::Settings;

/// Far more packagings than any config mixes. Each matrix is tried against all.
const MAX_PACKAGINGS: usize = 64;

/// How one matrix's values and scales are saved.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Packaging {
    /// FP8, with the rows and columns that share a scale if they form blocks.
    Fp8(Option<[usize; 2]>),
    Mxfp4,
    Nvfp4,
    Integers {
        scheme: IntegerScheme,
        has_zeros: bool,
        /// Whether any of a matrix's inputs may share a scale, and not only neighbours.
        is_shuffled: bool,
    },
}

/// How a folder's matrices are quantised.
#[derive(Clone, Default)]
pub(crate) struct StoredQuant {
    /// The packagings that the config has for one matrix or another. A matrix's tensors tell which is its own.
    pub packagings: Vec<Packaging>,
    /// Whether the experts are in gpt-oss's own layout of MXFP4.
    pub has_mxfp4_experts: bool,
}

/// The names that the tensor `name` may have when its values are packed.
pub(crate) fn quantised_names(name: &str) -> impl Iterator<Item = String> {
    let module = name.strip_suffix("weight");
    ["qweight", "weight_packed"].into_iter().filter_map(move |end| Some(format!("{}{end}", module?)))
}

impl StoredQuant {
    /// What `quantization_config` declares. A quantisation that cannot be run is an error.
    pub fn of(family: &str, settings: &Settings) -> Result<Self, ModelError> {
        let Some((key, config)) = settings.quantisation() else { return Ok(Self::default()) };
        if key.in_folder() == MLX_QUANTISATION {
            return Err(ModelError::Unsupported { what: "MLX's `quantization` of safetensors".into() });
        }
        let entries = |key: &str| config[key].as_object().into_iter().flatten();
        let has_transforms = entries("transform_config").next().is_some();
        let is_sparse = config["sparsity_config"]["format"].as_str().is_some_and(|format| format != "dense");
        let unnamed = if config["quant_algo"].is_string() { "modelopt" } else { "unnamed" };
        let method = config["quant_method"].as_str().unwrap_or(unnamed).to_lowercase();
        let packagings: Option<Vec<_>> = match &*method {
            "mxfp4" if family == "gpt_oss" => return Ok(Self { packagings: Vec::new(), has_mxfp4_experts: true }),
            "fp8" | "fbgemm_fp8" => {
                let block = Packaging::fp8(&config["weight_block_size"]);
                let block = block.ok_or_else(|| settings.bad(key, "one whose block size is two numbers above zero"))?;
                Some(if config[EXPERT_FORMAT] == "fp4" { vec![block, Packaging::Mxfp4] } else { vec![block] })
            }
            "mxfp8" if config["moe_quant_algo"].is_null() => Some(vec![Packaging::MXFP8]),
            "awq" | "gptq" | "auto-round" => {
                let exceptions = entries("dynamic").chain(entries("extra_config")).map(|(_, entry)| entry);
                let quantised = exceptions.filter(|entry| entry["bits"].as_u64().is_none_or(|bits| bits < 16));
                [&Value::Null].into_iter().chain(quantised).map(|entry| Packaging::packed(config, entry)).collect()
            }
            "compressed-tensors" if !has_transforms && !is_sparse => {
                let groups =
                    entries("config_groups").map(|(_, group)| group).filter(|group| !group["weights"].is_null());
                let format = |group: &Value| group["format"].as_str().or(config["format"].as_str()).map(str::to_owned);
                let quantised = groups.filter(|group| format(group).as_deref() != Some("dense"));
                quantised.map(|group| Packaging::compressed(&group["weights"], &format(group)?)).collect()
            }
            "modelopt" if config["quant_algo"] == "MIXED_PRECISION" => {
                entries("quantized_layers").map(|(_, entry)| Packaging::modelopt(entry)).collect()
            }
            // With no algorithm, only the KV cache is quantised.
            "modelopt" if config["quant_algo"].is_null() && config["config_groups"].is_null() => Some(Vec::new()),
            "modelopt" => Packaging::modelopt(config).map(|packaging| vec![packaging]),
            _ => None,
        };
        let mut distinct = Vec::new();
        for packaging in packagings.ok_or_else(|| refusal(&method, config))? {
            if !distinct.contains(&packaging) && distinct.len() < MAX_PACKAGINGS {
                distinct.push(packaging);
            }
        }
        Ok(Self { packagings: distinct, has_mxfp4_experts: false })
    }
}

/// The error for a quantisation by `method`, with whatever in its `config` tells its kinds apart.
fn refusal(method: &str, config: &Value) -> ModelError {
    let keys = ["format", "checkpoint_format", "packing_format", "version", "quant_algo"];
    let form = keys.into_iter().find_map(|key| config[key].as_str()).map(|form| format!(" (`{form}`)"));
    let is_set = |key: &&str| config[*key].as_object().is_some_and(|settings| !settings.is_empty());
    let with = ["transform_config", "sparsity_config"].into_iter().find(is_set).map(|key| format!(" with `{key}`"));
    let what =
        format!("the `{method}` quantisation of safetensors{}{}", form.unwrap_or_default(), with.unwrap_or_default());
    ModelError::Unsupported { what }
}

/// -1 and null mean a whole row.
fn group(value: &Value) -> Option<usize> {
    value.as_u64().filter(|group| *group > 0).map(|group| group as usize)
}

/// Each of these gives `None` for what cannot be run.
impl Packaging {
    pub const MXFP8: Self = Self::Fp8(Some([1, 32]));

    /// FP8 in blocks of this size, or in none if it is null.
    pub fn fp8(block: &Value) -> Option<Self> {
        let block = match block.as_str().and_then(|text| text.split_once('x')) {
            Some((rows, cols)) => Some([rows.parse().ok()?, cols.parse().ok()?]),
            None => serde_json::from_value::<Option<[usize; 2]>>(block.clone()).ok()?,
        };
        block.is_none_or(|block| !block.contains(&0)).then_some(Self::Fp8(block))
    }

    fn integers(
        layout: IntegerLayout,
        bits: &Value,
        group: Option<usize>,
        has_zeros: bool,
        is_shuffled: bool,
    ) -> Option<Self> {
        let bits = bits.as_u64().filter(|bits| (1..=8).contains(bits))? as u32;
        let scheme = IntegerScheme { layout, bits, group };
        group.is_none_or(|group| group.is_multiple_of(32)).then_some(Self::Integers { scheme, has_zeros, is_shuffled })
    }

    /// That of AWQ, GPTQ or AutoRound. An `entry` for some matrices overrules their `config`.
    pub fn packed(config: &Value, entry: &Value) -> Option<Self> {
        let setting = |name: &str, older: &str| entry.get(name).or(config.get(name)).unwrap_or(&config[older]);
        let text = |name, older| setting(name, older).as_str().map(str::to_lowercase);
        let first_gptq = IntegerLayout::Gptq { zeros_less_one: true };
        let layout = match &*text("quant_method", "")? {
            "awq" if text("version", "").is_none_or(|version| version == "gemm") => IntegerLayout::Awq,
            "gptq" if config["is_marlin_format"] != true => match text("checkpoint_format", "format").as_deref() {
                None | Some("gptq") => first_gptq,
                Some("gptq_v2") => IntegerLayout::Gptq { zeros_less_one: false },
                Some(_) => return None,
            },
            "auto-round" if text("data_type", "").is_none_or(|kind| kind.starts_with("int")) => {
                match &*text("packing_format", "backend")? {
                    "auto_round:auto_gptq" => first_gptq,
                    "auto_round:auto_awq" => IntegerLayout::Awq,
                    _ => return None,
                }
            }
            _ => return None,
        };
        let bits = setting("bits", "w_bit");
        let group = group(setting("group_size", "q_group_size"));
        let is_shuffled = layout != IntegerLayout::Awq && group.is_some() && *setting("desc_act", "") == true;
        Self::integers(layout, bits, group, true, is_shuffled).filter(|_| layout != IntegerLayout::Awq || *bits == 4)
    }

    /// That of compressed-tensors, for a group's `weights` that are saved in `format`.
    pub fn compressed(weights: &Value, format: &str) -> Option<Self> {
        let group = group(&weights["group_size"]);
        let is_shuffled = [Value::from("group"), "dynamic".into(), true.into()].contains(&weights["actorder"]);
        let has_zeros = weights["symmetric"] == false;
        let integers = |layout| Self::integers(layout, &weights["num_bits"], group, has_zeros, is_shuffled);
        let is_float = format == "float-quantized" || weights["type"] == "float";
        match format {
            "nvfp4-pack-quantized" => Some(Self::Nvfp4),
            "mxfp4-pack-quantized" => Some(Self::Mxfp4),
            "mxfp8-quantized" => Some(Self::MXFP8),
            "float-quantized" | "naive-quantized" if is_float => match group {
                Some(group) if weights["block_structure"].is_null() => Some(Self::Fp8(Some([1, group]))),
                _ => Self::fp8(&weights["block_structure"]),
            },
            _ if is_float || !weights["block_structure"].is_null() => None,
            "pack-quantized" => integers(IntegerLayout::Packed),
            "int-quantized" | "naive-quantized" => integers(IntegerLayout::Bytes),
            _ => None,
        }
    }

    /// That of ModelOpt's `quant_algo` in `entry`.
    pub fn modelopt(entry: &Value) -> Option<Self> {
        match &*entry["quant_algo"].as_str()?.to_uppercase() {
            "NVFP4" | "W4A16_NVFP4" if group(&entry["group_size"]).is_none_or(|group| group == 16) => Some(Self::Nvfp4),
            "FP8" | "FP8_PER_CHANNEL_PER_TOKEN" | "W8A16_FP8" => Some(Self::Fp8(None)),
            "FP8_PB_WO" => Some(Self::Fp8(Some([128, 128]))),
            "MXFP8" => Some(Self::MXFP8),
            _ => None,
        }
    }
}
