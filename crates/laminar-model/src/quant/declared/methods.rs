//! Reads the `quantization_config` of AWQ, GPTQ, bitsandbytes, compressed-tensors, ModelOpt and MLX. A config that is
//! not understood gives `None`, so that no size is ever guessed.

use laminar_formats::Format;
use serde_json::Value;

use super::declaration::{Declaration, Rules, Scheme};
use super::modules::Modules;
use crate::quant::stored::Packaging;
use crate::reading::keys::EXPERT_FORMAT;

/// The keys under which one tool or another lists the modules that stay as floats.
const SKIPPED: [&str; 5] =
    ["modules_to_not_convert", "ignored_layers", "ignore", "exclude_modules", "llm_int8_skip_modules"];

/// Far more rules with a regular expression each than any config has.
const MAX_RULES: usize = 1024;

/// Scales for a tensor or a large block are too few to count.
const FP8: Scheme = Scheme { format: Format::F8_E4M3, bits: 8.0, group: None, group_bits: 0.0, packaging: None };
const MXFP8: Scheme = Scheme { group: Some(32), group_bits: 8.0, packaging: Some(Packaging::MXFP8), ..FP8 };
const MXFP4: Scheme = Scheme { format: Format::Mxfp4, bits: 4.0, group: Some(32), group_bits: 8.0, packaging: None };
const NVFP4: Scheme = Scheme { format: Format::Nvfp4, bits: 4.0, group: Some(16), group_bits: 8.0, packaging: None };

/// Where only the weights are quantised, engines unpack them and multiply in 16 bits.
const WEIGHT_ONLY: Format = Format::Bf16;

impl Declaration {
    /// What a `quantization_config`, or MLX's `quantization`, declares.
    pub fn of(config: &Value) -> Option<Self> {
        let layers = |scheme| vec![(Modules::Layers, Some(scheme))];
        let (method, quantised) = match config["quant_method"].as_str().map(str::to_lowercase).as_deref() {
            Some("awq") => ("AWQ", packed_integers(config)?),
            Some("gptq") => ("GPTQ", packed_integers(config)?),
            Some("auto-round") => ("AutoRound", packed_integers(config)?),
            Some("bitsandbytes") => ("bitsandbytes", layers(bitsandbytes(config)?)),
            Some("compressed-tensors") => ("compressed-tensors", compressed_tensors(config)?),
            Some("modelopt") => ("ModelOpt", modelopt(config)?),
            Some("fp8" | "fbgemm_fp8") => {
                let mut rules = layers(Scheme { packaging: Packaging::fp8(&config["weight_block_size"]), ..FP8 });
                if config[EXPERT_FORMAT] == "fp4" {
                    rules.insert(
                        0,
                        (Modules::listed(["experts"])?, Some(Scheme { packaging: Some(Packaging::Mxfp4), ..MXFP4 })),
                    );
                }
                ("FP8", rules)
            }
            Some("mxfp8") if config["moe_quant_algo"].is_null() => ("MXFP8", layers(MXFP8)),
            Some("mxfp4") => ("MXFP4", vec![(Modules::listed(["experts"])?, Some(MXFP4))]),
            Some(_) => return None,
            // These three leave the method out, at least in older versions.
            None if config["quant_algo"].is_string() => ("ModelOpt", modelopt(config)?),
            None if config.get("load_in_8bit").is_some() => ("bitsandbytes", layers(bitsandbytes(config)?)),
            None => ("MLX", mlx(config)?),
        };
        let skipped = SKIPPED.iter().map(|key| Some((Modules::of_list(&config[key])?, None)));
        Some(Self { method, rules: skipped.chain(quantised.into_iter().map(Some)).collect::<Option<_>>()? })
    }
}

fn bits(value: &Value) -> Option<f64> {
    value.as_f64().filter(|bits| (1.0..=16.0).contains(bits))
}

/// -1 and null mean a whole row.
fn group(value: &Value) -> Option<u64> {
    value.as_u64().filter(|group| *group > 0)
}

/// One rule for each scheme among `modules`, of which a large model lists tens of thousands.
fn by_scheme<'a>(modules: impl Iterator<Item = Option<(&'a str, Option<Scheme>)>>) -> Option<Rules> {
    let mut lists: Vec<(Vec<&str>, Option<Scheme>)> = Vec::new();
    for module in modules {
        let (name, scheme) = module?;
        match lists.iter().position(|(_, known)| *known == scheme) {
            Some(known) => lists[known].0.push(name),
            None if lists.len() < MAX_RULES => lists.push((vec![name], scheme)),
            None => return None,
        }
    }
    lists.into_iter().map(|(names, scheme)| Some((Modules::listed(names)?, scheme))).collect()
}

/// AWQ and GPTQ: each group has an f16 scale, and a zero point as wide as a value.
fn packed_integers(config: &Value) -> Option<Rules> {
    let scheme = |entry: &Value| {
        let setting = |names: [&str; 2]| entry.get(names[0]).or(config.get(names[0])).unwrap_or(&config[names[1]]);
        let bits = bits(setting(["bits", "w_bit"]))?;
        let group = group(setting(["group_size", "q_group_size"]));
        let is_integer = setting(["data_type"; 2]).as_str().is_none_or(|kind| kind.starts_with("int"));
        let packed = Scheme {
            format: WEIGHT_ONLY,
            bits,
            group,
            group_bits: 16.0 + bits,
            packaging: Packaging::packed(config, entry),
        };
        if bits == 16.0 { Some(None) } else { is_integer.then_some(Some(packed)) }
    };
    let entries = |key: &str| config[key].as_object().into_iter().flatten();
    if entries("dynamic").count() > MAX_RULES {
        return None;
    }
    let mut rules = Rules::new();
    for (pattern, entry) in entries("dynamic") {
        let (expression, scheme) = match pattern.strip_prefix("-:") {
            Some(skipped) => (skipped, None),
            None => (pattern.strip_prefix("+:").unwrap_or(pattern), scheme(entry)?),
        };
        rules.push((Modules::listed([&*format!("re:{expression}")])?, scheme));
    }
    // AutoRound takes a name for a regular expression if it holds one of these operators.
    let is_expression = |name: &str| name.contains(['*', '+', '?', '^', '$', '(', '[', '|', '\\']);
    let spell = |name: &String| if is_expression(name) { format!("re:.*(?:{name})") } else { name.clone() };
    let extra: Vec<_> = entries("extra_config").map(|(name, entry)| (spell(name), entry)).collect();
    rules.extend(by_scheme(extra.iter().map(|(name, entry)| Some((&**name, scheme(entry)?))))?);

    let usual = scheme(&Value::Null)?;
    let chosen = &config["modules_in_block_to_quantize"];
    rules.push((if chosen.is_array() { Modules::of_list(chosen)? } else { Modules::Layers }, usual));
    if config["lm_head"] == true {
        rules.push((Modules::listed(["lm_head"])?, usual));
    }
    Some(rules)
}

/// Four bits have an f32 for every 64 values. Double quantisation makes it a byte, with an f32 for every 256 of those.
fn bitsandbytes(config: &Value) -> Option<Scheme> {
    if config["load_in_4bit"] == true {
        let group_bits = if config["bnb_4bit_use_double_quant"] == true { 8.0 + 32.0 / 256.0 } else { 32.0 };
        return Some(Scheme { format: WEIGHT_ONLY, bits: 4.0, group: Some(64), group_bits, packaging: None });
    }
    (config["load_in_8bit"] == true).then_some(Scheme { format: Format::I8, group_bits: 32.0, ..FP8 })
}

fn compressed_tensors(config: &Value) -> Option<Rules> {
    let is_sparse = config["sparsity_config"]["format"].as_str().is_some_and(|format| format != "dense");
    let groups = config["config_groups"].as_object().filter(|groups| !is_sparse && groups.len() <= MAX_RULES)?;
    let mut named = Rules::new();
    let mut linear = Rules::new();
    for config_group in groups.values() {
        let format = config_group["format"].as_str().or(config["format"].as_str())?;
        let is_floats = format == "dense" || config_group["weights"].is_null();
        let scheme = if is_floats { None } else { Some(compressed_scheme(config_group, format)?) };
        named.push((Modules::of_list(&config_group["targets"])?, scheme));
        if config_group["targets"].as_array()?.contains(&"Linear".into()) {
            linear.push((Modules::Linear, scheme));
        }
    }
    // A module's name decides ahead of its class.
    named.extend(linear);
    Some(named)
}

/// The scheme of one of `config_groups`, whose tensors are saved in the layout `format`.
fn compressed_scheme(config_group: &Value, format: &str) -> Option<Scheme> {
    let weights = &config_group["weights"];
    let bits = bits(&weights["num_bits"])?;
    let group = group(&weights["group_size"]);
    let is_float = weights["type"] == "float";
    let zero_point = if weights["symmetric"] == false { bits } else { 0.0 };
    let integers = Scheme { format: Format::I8, bits, group, group_bits: 16.0 + zero_point, packaging: None };
    let scheme = match format {
        "nvfp4-pack-quantized" => NVFP4,
        "mxfp4-pack-quantized" => MXFP4,
        "mxfp8-quantized" => MXFP8,
        "float-quantized" | "naive-quantized" if is_float => FP8,
        "pack-quantized" => integers,
        // These keep a value in each byte, however few bits it has.
        "int-quantized" | "naive-quantized" => Scheme { bits: 8.0, ..integers },
        _ => return None,
    };
    let multiplied_in = if config_group["input_activations"].is_null() { WEIGHT_ONLY } else { scheme.format };
    Some(Scheme { format: multiplied_in, packaging: Packaging::compressed(weights, format), ..scheme })
}

fn modelopt(config: &Value) -> Option<Rules> {
    let scheme = |entry: &Value| {
        let group = group(&entry["group_size"]).or(Some(128));
        let four_bits = Scheme { format: WEIGHT_ONLY, bits: 4.0, group, group_bits: 32.0, packaging: None };
        let scheme = match &*entry["quant_algo"].as_str()?.to_uppercase() {
            "NVFP4" | "NVFP4_AWQ" => Some(NVFP4),
            "W4A16_NVFP4" => Some(Scheme { format: WEIGHT_ONLY, ..NVFP4 }),
            "FP8" | "FP8_PER_CHANNEL_PER_TOKEN" => Some(FP8),
            "FP8_PB_WO" | "W8A16_FP8" => Some(Scheme { format: WEIGHT_ONLY, ..FP8 }),
            "MXFP8" => Some(MXFP8),
            "W4A16_AWQ" => Some(four_bits),
            "W4A8_AWQ" => Some(Scheme { format: Format::F8_E4M3, ..four_bits }),
            _ => None,
        };
        Some(Scheme { packaging: Packaging::modelopt(entry), ..scheme? })
    };
    match config["quantized_layers"].as_object().filter(|_| config["quant_algo"] == "MIXED_PRECISION") {
        Some(layers) => by_scheme(layers.iter().map(|(name, entry)| Some((&**name, Some(scheme(entry)?))))),
        None => Some(vec![(Modules::Layers, Some(scheme(config)?))]),
    }
}

/// MLX quantises the embedding too. A group of integers has a 16-bit scale and bias, and one of floats a byte.
fn mlx(config: &Value) -> Option<Rules> {
    let scheme = |entry: &Value| {
        let group_bits = if entry["mode"].as_str().is_none_or(|mode| mode == "affine") { 32.0 } else { 8.0 };
        let group = Some(group(&entry["group_size"])?);
        Some(Scheme { format: WEIGHT_ONLY, bits: bits(&entry["bits"])?, group, group_bits, packaging: None })
    };
    let exceptions = config.as_object()?.iter().filter(|(_, entry)| entry.is_object() || **entry == false);
    // MLX calls a stack of experts `switch_mlp`.
    let exceptions: Vec<_> =
        exceptions.map(|(name, entry)| (name.replace(".switch_mlp.", ".experts.0."), entry)).collect();
    let exception_scheme = |entry: &Value| if *entry == false { Some(None) } else { scheme(entry).map(Some) };
    let mut rules = by_scheme(exceptions.iter().map(|(name, entry)| Some((&**name, exception_scheme(entry)?))))?;
    rules.push((Modules::All, Some(scheme(config)?)));
    Some(rules)
}
