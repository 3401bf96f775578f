//! What a family reads a checkpoint through: its settings, its tensors, and the weights defined so far.

use std::cell::RefCell;
use std::collections::{BTreeMap, HashSet};

use laminar_formats::{Format, View, WeightSource};

use super::keys::{Key, MTP_LAYERS, TEXT_MODEL_PREFIXES};
use super::rope::{LayerRope, RopeStyle};
use super::sentence_transformers::Pipeline;
use super::settings::{MAX_LAYERS, Settings};
use crate::blocks::hyper_connection::Streams;
use crate::quant::stored::{StoredQuant, quantised_names};
use crate::{Declared, ModelError, Weight, WeightName};

pub(crate) const LAYERS: Key = Key("num_hidden_layers", "block_count");
const EPS: Key = Key("rms_norm_eps", "attention.layer_norm_rms_epsilon");
const LFM2_EPS: Key = Key("norm_eps", "");
const LAYER_NORM_EPS: Key = Key("layer_norm_eps", "attention.layer_norm_epsilon");

/// A folder's names for the norm ahead of the head.
const FINAL_NORMS: [&str; 4] = ["norm", "embedding_norm", "norm_f", "hyper_connection_mixer.hc_norm"];
/// A folder's names for the output matrix.
const LM_HEADS: [&str; 3] = ["lm_head.weight", "language_model.lm_head.weight", "head.weight"];

/// One checkpoint, while a family describes it.
pub(crate) struct Reader<'a> {
    pub settings: Settings,
    pub pipeline: Pipeline,
    pub source: &'a dyn WeightSource,
    pub family: &'a str,
    /// The width of the residual stream.
    pub width: usize,
    /// The streams of that width, if hyper-connections keep several.
    pub streams: Option<Streams>,
    pub layers: usize,
    /// Whether the family is to describe the layer for multi-token prediction too.
    pub reads_mtp: bool,
    /// The norms' epsilon.
    pub eps: f64,
    /// Whether a folder holds each norm's gains less one. GGUF files hold the gains themselves.
    pub gains_less_one: bool,
    /// The modules that this family has names of its own for, each after its usual name.
    pub renamed: &'static [(&'static str, &'static str)],
    pub rope_style: RopeStyle,
    pub stored_quant: StoredQuant,
    /// What the config says of weights that are not quantised, if they are wider than 16 bits.
    pub wide_floats: Option<Declared>,
    /// What the names of the text model's tensors start with.
    pub prefix: &'static str,
    /// What a folder calls the list of layers.
    pub layer_list: &'static str,
    /// The weights defined so far.
    pub weights: RefCell<BTreeMap<WeightName, Weight>>,
    /// The modules whose tensors are not needed.
    pub skipped: RefCell<HashSet<String>>,
    /// The RoPE of each layer type and width of head that has been read.
    pub ropes: RefCell<BTreeMap<(&'static str, usize), LayerRope>>,
}

impl<'a> Reader<'a> {
    pub fn new(
        family: &'a str,
        settings: Settings,
        pipeline: Pipeline,
        source: &'a dyn WeightSource,
    ) -> Result<Self, ModelError> {
        let stored_quant = StoredQuant::of(family, &settings)?;
        let mtp_layers = settings.maybe_count(Key("", MTP_LAYERS.in_gguf()))?.unwrap_or(0);
        let layers = settings.size(LAYERS)?.saturating_sub(mtp_layers);
        if !(1..=MAX_LAYERS).contains(&layers) {
            return Err(settings.bad(LAYERS, format!("from {} to {}", mtp_layers + 1, mtp_layers + MAX_LAYERS)));
        }
        let eps_key =
            [EPS, LFM2_EPS, LAYER_NORM_EPS].into_iter().find(|key| settings.get(*key).is_some()).unwrap_or(EPS);
        let eps = settings.float(eps_key)?;
        if eps < 0.0 {
            return Err(settings.bad(eps_key, "zero or more"));
        }
        let has_final_norm =
            |prefix: &&str| FINAL_NORMS.iter().any(|norm| source.info(&format!("{prefix}{norm}.weight")).is_some());
        let folder_prefix = TEXT_MODEL_PREFIXES.into_iter().find(has_final_norm).unwrap_or(TEXT_MODEL_PREFIXES[0]);
        let dtype = settings.get(Key("dtype", "")).or(settings.get(Key("torch_dtype", "")));
        let is_f32 = dtype.is_some_and(|dtype| dtype == "float32");
        Ok(Self {
            pipeline,
            source,
            layer_list: "layers.",
            family,
            width: settings.size(Key("hidden_size", "embedding_length"))?,
            streams: None,
            layers,
            reads_mtp: false,
            eps,
            gains_less_one: false,
            renamed: &[],
            rope_style: RopeStyle::default(),
            stored_quant,
            wide_floats: is_f32.then_some(Declared { format: Format::F32, bits: 32.0 }),
            prefix: settings.spell(Key(folder_prefix, "")),
            weights: RefCell::default(),
            skipped: RefCell::default(),
            ropes: RefCell::default(),
            settings,
        })
    }

    /// Whether the checkpoint holds `tensor`, under that name or under the one that it has when quantised.
    pub fn has(&self, tensor: &str) -> bool {
        self.source.info(tensor).is_some() || quantised_names(tensor).any(|name| self.source.info(&name).is_some())
    }

    /// The values of a small tensor that a GGUF file may hold in place of settings.
    pub fn gguf_values(&self, tensor: &str, len: usize) -> Result<Option<Vec<f64>>, ModelError> {
        if !self.has(tensor) {
            return Ok(None);
        }
        self.skipped.borrow_mut().insert(tensor.trim_end_matches(".weight").into());
        let values = View::whole(tensor, vec![len]).open(self.source)?.to_f32();
        Ok(Some(values.into_iter().map(f64::from).collect()))
    }

    /// What the names of layers' tensors start with, ahead of the layer's index.
    pub fn layer_prefix(&self) -> String {
        format!("{}{}", self.prefix, self.settings.spell(Key(self.layer_list, "blk.")))
    }

    /// The checkpoint's name for its output matrix, whether or not it holds one.
    pub fn head_tensor(&self) -> &'static str {
        let in_folder = LM_HEADS.into_iter().find(|head| self.has(head)).unwrap_or(LM_HEADS[0]);
        self.settings.spell(Key(in_folder, "output.weight"))
    }
}
