//! How an embedding model or a reranker makes one result of a whole text.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

/// What a model is for.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Purpose {
    /// It continues a text.
    Generate,
    /// It gives a vector for a text.
    Embed,
    /// It scores how well a document answers a query.
    Rerank,
}

impl Purpose {
    /// A model of this purpose, as in `a reranker`.
    pub fn noun(self) -> &'static str {
        match self {
            Self::Generate => "a generative model",
            Self::Embed => "an embedding model",
            Self::Rerank => "a reranker",
        }
    }
}

/// The steps around the program of a model that gives one result for a text. Bundles store it.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Pooling {
    /// Whether the result is a vector or a score.
    pub purpose: Purpose,
    /// Which positions it comes from.
    pub mode: PoolingMode,
    /// Whether a vector is scaled to length 1, or a score goes through a sigmoid.
    pub normalize: bool,
    /// Whether a text is put in lower case first.
    pub lowercase: bool,
    /// What may go ahead of a text, by name, such as an instruction for queries.
    pub prompts: BTreeMap<String, String>,
    /// The name of the prompt for a text that asks for none.
    pub default_prompt: Option<String>,
}

/// Which positions a result comes from.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum PoolingMode {
    /// The first, which holds the CLS token.
    First,
    /// The last.
    Last,
    /// The mean of all.
    Mean,
    /// The maximum of all, column by column.
    Max,
}

impl Pooling {
    pub(crate) fn new(purpose: Purpose, mode: PoolingMode, normalize: bool) -> Self {
        Self { purpose, mode, normalize, lowercase: false, prompts: BTreeMap::new(), default_prompt: None }
    }
}
