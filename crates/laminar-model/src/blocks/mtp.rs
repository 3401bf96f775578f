//! The layer for multi-token prediction (MTP) that some checkpoints ship.

use super::hyper_connection::Place;
use crate::reading::keys::{Key, MTP_LAYERS};
use crate::reading::reader::Reader;
use crate::reading::scope::Scope;
use crate::{Care, Layer, ModelError, Mtp, MtpMerge};

/// The families that have one.
const FAMILIES: [(&str, Modules); 10] = [
    ("qwen3_next", QWEN),
    ("qwen3_5", QWEN),
    ("qwen3_5_moe", QWEN),
    ("qwen4", Modules { merge: Key("fc_hidden", ""), embedding: Some("fc_embedding"), ..QWEN }),
    ("deepseek_v3", LAST),
    ("deepseek_v32", LAST),
    ("deepseek_v4", DEEPSEEK_V4),
    ("glm4_moe", LAST),
    ("glm4_moe_lite", LAST),
    ("glm_moe_dsa", LAST),
];

/// Where a checkpoint keeps the layer, and the names of the modules around it.
#[derive(Clone, Copy)]
struct Modules {
    /// The prefix of those modules and what the layer's adds to it, unless it is kept after the last layer.
    apart: Option<[&'static str; 2]>,
    embedding_norm: Key<'static>,
    hidden_norm: Key<'static>,
    merge: Key<'static>,
    /// The embedding's own projection, if `merge` is only that of each residual stream.
    embedding: Option<&'static str>,
    final_norm: Key<'static>,
}

const QWEN: Modules = Modules {
    apart: Some(["mtp.", "layers.0."]),
    embedding_norm: Key("pre_fc_norm_embedding", ""),
    hidden_norm: Key("pre_fc_norm_hidden", ""),
    merge: Key("fc", ""),
    embedding: None,
    final_norm: Key("norm", ""),
};

/// As GGUF files always have it.
const LAST: Modules = Modules {
    apart: None,
    embedding_norm: Key("enorm", "nextn.enorm"),
    hidden_norm: Key("hnorm", "nextn.hnorm"),
    merge: Key("eh_proj", "nextn.eh_proj"),
    embedding: None,
    final_norm: Key("shared_head.norm", "nextn.shared_head_norm"),
};

const DEEPSEEK_V4: Modules = Modules {
    apart: Some(["mtp.0.", ""]),
    merge: Key("h_proj", ""),
    embedding: Some("e_proj"),
    final_norm: Key("norm", ""),
    ..LAST
};

fn modules_of(family: &str) -> Result<Modules, ModelError> {
    let known = || FAMILIES.map(|(name, _)| name).join(", ");
    let found = FAMILIES.into_iter().find(|(name, _)| *name == family);
    Ok(found.ok_or_else(|| ModelError::MtpOfOtherFamily { family: family.into(), known: known() })?.1)
}

pub(crate) fn check_family_has_mtp(family: &str) -> Result<(), ModelError> {
    modules_of(family).map(drop)
}

impl Reader<'_> {
    /// The first MTP layer, which `layer` describes, and the modules around it.
    pub(super) fn mtp(&self, layer: impl Fn(&Scope) -> Result<Layer, ModelError>) -> Result<Mtp, ModelError> {
        let modules = if self.settings.is_gguf() { LAST } else { modules_of(self.family)? };
        let (prefix, within) = match modules.apart {
            Some([prefix, within]) if self.has(&format!("model.{prefix}{}.weight", modules.merge.in_folder())) => {
                (format!("model.{prefix}"), within)
            }
            Some([prefix, within]) => (prefix.into(), within),
            None => (format!("{}{}.", self.layer_prefix(), self.layers), ""),
        };
        let scope = Scope::of_mtp(self, "draft.", prefix.clone());
        let is_held = if self.source.names().is_empty() {
            self.mtp_layers()? != Some(0)
        } else {
            scope.holds(modules.merge, ".weight")
        };
        if !is_held {
            return Err(ModelError::NoMtp { tensor: scope.tensor(modules.merge, ".weight") });
        }
        let width = self.width;
        let linear = |name, module, inputs| scope.linear(name, module, [width, inputs], false, Care::Sensitive);
        let merge = match modules.embedding {
            None => MtpMerge::Joint(linear("merge", modules.merge, 2 * width)),
            Some(embedding) => MtpMerge::ByStream {
                embedding: linear("merge_embedding", Key(embedding, ""), width),
                hidden: linear("merge_hidden", modules.merge, width),
            },
        };
        // Qwen4 norms its streams together, and DeepSeek-V4 each by itself.
        let normed_together =
            self.streams.filter(|streams| !streams.are_constrained).map_or(1, |streams| streams.count);
        Ok(Mtp {
            embedding_norm: scope.norm("embedding_norm", modules.embedding_norm, width),
            hidden_norm: scope.norm("hidden_norm", modules.hidden_norm, normed_together * width),
            merge,
            layer: layer(&Scope::of_mtp(self, "draft_layer.", format!("{prefix}{within}")))?,
            hyper_connection: scope.hyper_connection(Place::Head)?,
            final_norm: scope.final_norm(modules.final_norm),
        })
    }

    /// How many MTP layers the settings claim. A checkpoint that transformers has saved again claims them and lacks them.
    pub fn mtp_layers(&self) -> Result<Option<usize>, ModelError> {
        let mut counts = [Key("num_mtp_layers", ""), Key("mtp_num_hidden_layers", ""), MTP_LAYERS].into_iter();
        counts.find_map(|key| self.settings.maybe_count(key).transpose()).transpose()
    }
}
