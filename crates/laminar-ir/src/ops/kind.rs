//! The list of ops, with their attributes as a program's text spells them, and the one match that leads to their modules.

use std::ops::Range;

use laminar_model::{HeadOrder, Pairing, Rope, Routing, Scaling, Temperature};
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

use super::binary::Binary;
use super::definition::{Class, Collective, Operator, ResultType, Usage};
use super::delta::WriteRule;
use super::unary::Unary;
use super::{
    attention, combine, compress, compressed_attention, concat, conv, delta, embed, experts, kv_append, layer_norm,
    matmul, mix, reorder, rms_norm, rope, route, scale_adapters, scale_experts, select, sinkhorn, slice, temper, turn,
};
use crate::Tensor;

/// What an op computes, with its attributes. `docs/program.md` gives each op's operands and meaning.
///
/// Stored programs spell these names and attributes, so they may be added to and never changed.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(tag = "op", rename_all = "snake_case", deny_unknown_fields)]
#[non_exhaustive]
#[allow(missing_docs, reason = "each op's module describes it")]
pub enum OpKind {
    Embed {
        #[serde(default, skip_serializing_if = "Option::is_none")]
        part: Option<(usize, usize)>,
    },
    Matmul {
        #[serde(default = "one", skip_serializing_if = "is_one")]
        groups: usize,
    },
    Norm {
        eps: f64,
    },
    LayerNorm {
        eps: f64,
    },
    Rope {
        head: usize,
        dims: usize,
        pairing: Pairing,
        theta: f64,
        #[serde(default, skip_serializing_if = "Option::is_none")]
        scaling: Option<Scaling>,
        #[serde(default, skip_serializing_if = "is_default")]
        lag: usize,
        #[serde(default, skip_serializing_if = "is_default")]
        offset: usize,
        #[serde(default, skip_serializing_if = "is_default")]
        inverse: bool,
    },
    Turn {
        head: usize,
        dims: usize,
        pairing: Pairing,
    },
    Temper(Temperature),
    Append {},
    Attention {
        heads: usize,
        kv_heads: usize,
        scale: f64,
        #[serde(default, skip_serializing_if = "Option::is_none")]
        window: Option<usize>,
        #[serde(default, skip_serializing_if = "std::ops::Not::not")]
        bidirectional: bool,
        #[serde(default, skip_serializing_if = "std::ops::Not::not")]
        spans: bool,
    },
    SparseAttention {
        heads: usize,
        kv_heads: usize,
        scale: f64,
    },
    CompressedAttention {
        heads: usize,
        scale: f64,
        window: usize,
        group: usize,
    },
    Compress {
        #[serde(default, skip_serializing_if = "is_default")]
        overlap: bool,
    },
    Select {
        heads: usize,
        top: usize,
        #[serde(default = "one", skip_serializing_if = "is_one")]
        group: usize,
    },
    Conv {},
    Delta {
        key_heads: usize,
        order: HeadOrder,
        #[serde(default, skip_serializing_if = "is_default")]
        rule: WriteRule,
    },
    Route(Routing),
    Experts {},
    ScaleExperts {},
    ScaleAdapters {},
    Combine {},
    Add {},
    Mul {},
    AddTo {},
    MulBy {},
    Assign {},
    Scale {
        by: f64,
    },
    Shift {
        by: f64,
    },
    Clamp {
        #[serde(default, skip_serializing_if = "Option::is_none")]
        min: Option<f64>,
        #[serde(default, skip_serializing_if = "Option::is_none")]
        max: Option<f64>,
    },
    Silu {},
    Gelu {},
    GeluErf {},
    Sigmoid {},
    Softplus {},
    Relu {},
    Tanh {},
    Slice {
        start: usize,
        width: usize,
    },
    Concat {
        heads: usize,
    },
    Mix {
        streams: usize,
    },
    Sinkhorn {
        streams: usize,
        rounds: usize,
        eps: f64,
    },
    Reorder {},
    ReorderExperts {},
    AllReduce {
        chips: usize,
    },
    Gather {
        widths: Vec<usize>,
    },
}

fn one() -> usize {
    1
}

fn is_one(n: &usize) -> bool {
    *n == 1
}

fn is_default<T: Default + PartialEq>(value: &T) -> bool {
    *value == T::default()
}

impl OpKind {
    /// Every fact about the op.
    pub fn operator(&self) -> Box<dyn Operator> {
        match *self {
            Self::Embed { part } => Box::new(embed::Embed { part }),
            Self::Matmul { groups } => Box::new(matmul::Matmul { groups }),
            Self::Norm { eps } => Box::new(rms_norm::RmsNorm { eps }),
            Self::LayerNorm { eps } => Box::new(layer_norm::LayerNorm { eps }),
            Self::Rope { head, dims, pairing, theta, ref scaling, lag, offset, inverse } => Box::new(rope::Rotate {
                head,
                pairing,
                table: Rope::new(dims, theta, scaling.clone()),
                lag,
                offset,
                inverse,
            }),
            Self::Turn { head, dims, pairing } => Box::new(turn::Turn { head, dims, pairing }),
            Self::Temper(temperature) => Box::new(temper::Temper(temperature)),
            Self::Append {} => Box::new(kv_append::Append),
            Self::Attention { heads, kv_heads, scale, window, bidirectional, spans } => {
                Box::new(attention::Attention {
                    heads,
                    kv_heads,
                    scale,
                    window,
                    bidirectional,
                    spans,
                    is_sparse: false,
                })
            }
            Self::SparseAttention { heads, kv_heads, scale } => Box::new(attention::Attention {
                heads,
                kv_heads,
                scale,
                window: None,
                bidirectional: false,
                spans: false,
                is_sparse: true,
            }),
            Self::CompressedAttention { heads, scale, window, group } => {
                Box::new(compressed_attention::CompressedAttention { heads, scale, window, group })
            }
            Self::Compress { overlap } => Box::new(compress::Compress { overlap }),
            Self::Select { heads, top, group } => Box::new(select::Select { heads, top, group }),
            Self::Conv {} => Box::new(conv::Conv),
            Self::Delta { key_heads, order, rule } => Box::new(delta::Delta { key_heads, order, rule }),
            Self::Route(routing) => Box::new(route::Route(routing)),
            Self::Experts {} => Box::new(experts::Experts),
            Self::ScaleExperts {} => Box::new(scale_experts::ScaleExperts),
            Self::ScaleAdapters {} => Box::new(scale_adapters::ScaleAdapters),
            Self::Combine {} => Box::new(combine::Combine),
            Self::Add {} => Box::new(Binary::Add),
            Self::Mul {} => Box::new(Binary::Mul),
            Self::AddTo {} => Box::new(Binary::AddTo),
            Self::MulBy {} => Box::new(Binary::MulBy),
            Self::Assign {} => Box::new(Binary::Assign),
            Self::Scale { by } => Box::new(Unary::Scale(by)),
            Self::Shift { by } => Box::new(Unary::Shift(by)),
            Self::Clamp { min, max } => Box::new(Unary::Clamp { min, max }),
            Self::Silu {} => Box::new(Unary::Silu),
            Self::Gelu {} => Box::new(Unary::Gelu),
            Self::GeluErf {} => Box::new(Unary::GeluErf),
            Self::Sigmoid {} => Box::new(Unary::Sigmoid),
            Self::Softplus {} => Box::new(Unary::Softplus),
            Self::Relu {} => Box::new(Unary::Relu),
            Self::Tanh {} => Box::new(Unary::Tanh),
            Self::Slice { start, width } => Box::new(slice::Slice { start, width }),
            Self::Concat { heads } => Box::new(concat::Concat { heads }),
            Self::Mix { streams } => Box::new(mix::Mix { streams }),
            Self::Sinkhorn { streams, rounds, eps } => Box::new(sinkhorn::Sinkhorn { streams, rounds, eps }),
            Self::Reorder {} => Box::new(reorder::Reorder { by_expert: false }),
            Self::ReorderExperts {} => Box::new(reorder::Reorder { by_expert: true }),
            Self::AllReduce { chips } => Box::new(Collective::Sum(chips)),
            Self::Gather { ref widths } => Box::new(Collective::Gather(widths.clone())),
        }
    }
}

/// Questions that are often asked of the operator.
impl OpKind {
    /// The type of the op's result, if it has one, or what is wrong with its operands or attributes.
    pub fn result(&self, ins: &[&Tensor]) -> Result<Option<ResultType>, String> {
        let operator = self.operator();
        let parameters = operator.parameters();
        let required = parameters.iter().filter(|parameter| !parameter.is_optional).count();
        if !(required..=parameters.len()).contains(&ins.len()) {
            let or_more = if required < parameters.len() { format!(" or {}", parameters.len()) } else { String::new() };
            let names = Vec::from_iter(parameters.iter().map(|parameter| parameter.name)).join(", ");
            return Err(format!("it takes {required}{or_more} operands, not {}: {names}", ins.len()));
        }
        for (i, (tensor, parameter)) in ins.iter().zip(parameters).enumerate() {
            if !parameter.accepts.contains(&tensor.kind) {
                return Err(format!("operand {} must be {}, not {}", i + 1, parameter.accepts[0], tensor.kind));
            }
        }
        operator.shape_rule(ins)
    }

    /// What the op does with its operand at this index.
    pub fn usage(&self, operand: usize) -> Usage {
        self.operator().parameters()[operand].usage
    }

    /// The first operand whose usage passes `test`.
    pub fn operand_where(&self, test: impl Fn(Usage) -> bool) -> Option<usize> {
        self.operator().parameters().iter().position(|parameter| test(parameter.usage))
    }

    /// The operand that the op updates in place.
    pub fn updates(&self) -> Option<usize> {
        self.operand_where(Usage::writes)
    }

    /// The operand that is a packed matrix of weights: one to multiply by, or a table.
    pub fn matrix(&self) -> Option<usize> {
        self.operand_where(Usage::is_packed)
    }

    /// The RoPE table that the op reads.
    pub fn rope(&self) -> Option<Rope> {
        if let Class::Rotation(table) = self.operator().class() { Some(table) } else { None }
    }

    /// The columns that the op copies from its operand, if that is all that it does.
    pub fn sliced_columns(&self) -> Option<Range<usize>> {
        if let Self::Slice { start, width } = *self { Some(start..start.saturating_add(width)) } else { None }
    }

    /// What ranks exchange at the op, if it is a collective.
    pub fn collective(&self) -> Option<Collective> {
        if let Class::Collective(collective) = self.operator().class() { Some(collective) } else { None }
    }

    /// Whether ranks meet at the op.
    pub fn is_collective(&self) -> bool {
        self.collective().is_some()
    }
}

/// The op in a program's text.
impl OpKind {
    /// The op's name.
    pub fn name(&self) -> String {
        self.spelled().0
    }

    /// The value of its attribute `name`, which must be a whole number. One that the text may leave out is 1.
    pub fn count(&self, name: &str) -> usize {
        self.spelled().1.get(name).and_then(Value::as_u64).map_or(1, |count| count as usize)
    }

    /// The same op with its attribute `name` set to `value`, which must be of that attribute's type.
    #[must_use]
    pub fn with_attribute(&self, name: &str, value: impl Serialize) -> Self {
        let (op, mut attributes) = self.spelled();
        attributes.insert(name.into(), serde_json::json!(value));
        Self::from_spelling(&op, &attributes).expect("an operator names only attributes that its op has")
    }

    /// The op's name and attributes.
    pub(crate) fn spelled(&self) -> (String, Map<String, Value>) {
        let Ok(Value::Object(mut attributes)) = serde_json::to_value(self) else { unreachable!("an op is an object") };
        let Some(Value::String(name)) = attributes.shift_remove("op") else { unreachable!("an op has its tag") };
        (name, attributes)
    }

    pub(crate) fn from_spelling(name: &str, attributes: &Map<String, Value>) -> Result<Self, String> {
        let mut object = attributes.clone();
        if object.insert("op".into(), name.into()).is_some() {
            return Err("no op has an attribute `op`".into());
        }
        let in_our_words = |error: serde_json::Error| {
            let thing = if error.to_string().contains(&format!("variant `{name}`")) { "op" } else { "choice" };
            error.to_string().replace("variant", thing).replace("field", "attribute").replace("usize", "a whole number")
        };
        serde_json::from_value(object.into()).map_err(in_our_words)
    }
}
