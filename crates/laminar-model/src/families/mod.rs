//! The list of model families. Each has one file, which turns its settings and tensor names into a `ModelSpec`.

mod bert;
mod deepseek;
mod deepseek_v2;
mod deepseek_v3;
mod deepseek_v32;
mod deepseek_v4;
mod family;
mod gemma3;
mod gemma4;
mod gemma4_attention;
mod glm4_moe;
mod gpt_oss;
mod granite;
mod kimi_linear;
mod lfm2;
mod llama;
mod minimax_m2;
mod ministral3;
mod mistral;
mod mistral4;
mod mixtral;
mod nemotron_h;
mod olmo3;
mod phi3;
mod qwen2;
mod qwen3;
mod qwen3_5;
mod qwen3_5_moe;
mod qwen3_moe;
mod qwen3_next;
mod qwen4;
mod smollm3;

pub(crate) use family::Family;

pub(crate) const FAMILIES: &[Family] = &[
    llama::FAMILY,
    mistral::FAMILY,
    mixtral::FAMILY,
    qwen2::FAMILY,
    qwen3::FAMILY,
    qwen3_moe::FAMILY,
    qwen3_next::FAMILY,
    qwen3_5::FAMILY,
    qwen3_5_moe::FAMILY,
    gemma3::FAMILY,
    granite::MOE,
    gpt_oss::FAMILY,
    deepseek_v2::FAMILY,
    deepseek_v3::FAMILY,
    smollm3::FAMILY,
    gemma4::FAMILY,
    gemma4::UNIFIED,
    qwen2::VL,
    qwen3::VL,
    qwen3_moe::VL,
    ministral3::FAMILY,
    mistral4::FAMILY,
    granite::DENSE,
    granite::HYBRID,
    olmo3::FAMILY,
    olmo3::OLMO2,
    lfm2::DENSE,
    lfm2::MOE,
    phi3::FAMILY,
    glm4_moe::FAMILY,
    deepseek_v3::GLM4_MOE_LITE,
    minimax_m2::FAMILY,
    nemotron_h::FAMILY,
    kimi_linear::FAMILY,
    deepseek_v32::FAMILY,
    deepseek_v32::GLM,
    qwen4::FAMILY,
    deepseek_v4::FAMILY,
    bert::FAMILY,
    bert::ROBERTA,
];

/// The multimodal `model_type`s whose text model is of whichever family `text_config` names, each with the one that it has by default.
pub(crate) const WRAPPERS: &[(&str, &str)] = &[
    ("mistral3", "mistral"),
    ("kimi_k25", "deepseek_v3"),
    ("lfm2_vl", "lfm2"),
    ("idefics3", "llama"),
    ("smolvlm", "llama"),
];
