//! Reads hyper-connections: Qwen4's, with a gate for each element, and DeepSeek-V4's constrained ones.

use laminar_formats::View;

use crate::reading::keys::Key;
use crate::reading::reader::Reader;
use crate::reading::scope::{Scope, rows_of_each};
use crate::{Care, ConstrainedGates, ElementGates, HyperConnection, Linear, ModelError, ResidualBlock, StreamGates};

/// Far more residual streams than any model has.
const MAX_STREAMS: usize = 64;

/// A model's residual streams.
#[derive(Clone, Copy)]
pub(crate) struct Streams {
    pub count: usize,
    pub are_constrained: bool,
}

/// What a hyper-connection serves.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Place {
    Mixer,
    FeedForward,
    Head,
}

impl Reader<'_> {
    /// Gives the model as many residual streams as the setting `count` says.
    pub fn keep_streams(&mut self, count: Key, are_constrained: bool) -> Result<(), ModelError> {
        let streams = Streams { count: self.settings.size(count)?, are_constrained };
        if !(2..=MAX_STREAMS).contains(&streams.count) {
            return Err(self.settings.bad(count, format!("from 2 to {MAX_STREAMS}")));
        }
        self.streams = Some(streams);
        Ok(())
    }
}

impl Scope<'_> {
    /// `block`, between the hyper-connections of its `place`.
    pub fn connected(&self, place: Place, block: ResidualBlock) -> Result<ResidualBlock, ModelError> {
        Ok(ResidualBlock { hyper_connection: self.hyper_connection(place)?, ..block })
    }

    /// The one at `place`, if the model has several streams.
    pub fn hyper_connection(&self, place: Place) -> Result<Option<HyperConnection>, ModelError> {
        let Some(Streams { count, are_constrained }) = self.model.streams else { return Ok(None) };
        let (name, qwen_module, deepseek_module) = match place {
            Place::Mixer => ("mixer_streams", "attn_hyper_connection", Key("hc_attn", "hc_attn")),
            Place::FeedForward => ("ffn_streams", "mlp_hyper_connection", Key("hc_ffn", "hc_ffn")),
            Place::Head => ("streams", "hyper_connection_mixer", Key("hc_head", "output_hc")),
        };
        let is_head = place == Place::Head;
        let gates = if are_constrained {
            StreamGates::Constrained(self.constrained_gates(name, deepseek_module, count, is_head)?)
        } else {
            StreamGates::ByElement(self.element_gates(name, qwen_module, count, is_head)?)
        };
        Ok(Some(HyperConnection { streams: count, gates }))
    }

    fn element_gates(
        &self,
        name: &str,
        module: &str,
        streams: usize,
        is_head: bool,
    ) -> Result<ElementGates, ModelError> {
        let all = streams * self.model.width;
        let rank = self.model.settings.size(Key("hc_lowrank", ""))?;
        let linear = |part: &str, tensor: &str, shape, care| {
            self.linear(&format!("{name}_{part}"), Key(&format!("{module}.{tensor}"), ""), shape, false, care)
        };
        Ok(ElementGates {
            norm: self.norm(&format!("{name}_norm"), Key(&format!("{module}.hc_norm"), ""), all),
            down: linear("down", "input_mix_weight_down", [rank, all], Care::Sensitive),
            up: linear("up", "input_mix_weight_up", [all, rank], Care::Sensitive),
            inject: (!is_head).then(|| linear("inject", "block_inject_weight", [streams, all], Care::Keep)),
        })
    }

    fn constrained_gates(
        &self,
        name: &str,
        module: Key,
        streams: usize,
        is_head: bool,
    ) -> Result<ConstrainedGates, ModelError> {
        let settings = &self.model.settings;
        let sets = if is_head { vec![streams] } else { vec![streams, streams, streams * streams] };
        let logits = sets.iter().sum();
        let tensor = |part: &str| self.tensor(module, &format!("_{part}{}", settings.spell(Key("", ".weight"))));
        let part_of = |part: &str, all: usize, set: usize, start, len| {
            let view = View::whole(tensor(part), [all, 1]).then(rows_of_each(1, all, start, len));
            self.define(&format!("{name}_{part}{set}"), view, [1, len], Care::Keep)
        };
        let shape = [logits, streams * self.model.width];
        Ok(ConstrainedGates {
            norm_eps: self.model.eps,
            projection: Linear {
                weight: self.define(name, View::whole(tensor("fn"), shape), shape, Care::Keep),
                bias: None,
            },
            scales: (0..sets.len()).map(|set| part_of("scale", sets.len(), set, set, 1)).collect(),
            biases: (0..sets.len()).map(|set| part_of("base", logits, set, set * streams, sets[set])).collect(),
            rounds: settings.size(Key("hc_sinkhorn_iters", "hyper_connection.sinkhorn_iterations"))?,
            eps: settings.positive(Key("hc_eps", "hyper_connection.epsilon"))?,
        })
    }
}
