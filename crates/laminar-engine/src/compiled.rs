//! The compiler's steps, from a checkpoint's headers to a program and its layout.

use laminar_compile::{Graphs, compile};
use laminar_formats::{Checkpoint, Fetch, Progress, locate};
use laminar_ir::{Cut, Layout, Packing, Program, RecognizedProgram, Target, author, reference_logits};
use laminar_model::ModelSpec;

use crate::logits::{check_finite, check_length};
use crate::{Error, Options};

/// The default context: long enough for a chat, with a cache that fits a laptop.
const CTX: usize = 4096;

/// A model in each of the compiler's forms. Making one reads headers, and no weights.
#[derive(Debug)]
#[non_exhaustive]
pub struct Compiled {
    /// The files that it was compiled from.
    pub checkpoint: Checkpoint,
    /// What they describe.
    pub spec: ModelSpec,
    /// The program as text, which `Display` prints.
    pub text: RecognizedProgram,
    /// The graph of each cut.
    pub graphs: Graphs,
    /// The lowered step.
    pub program: Program,
    /// Its memory.
    pub layout: Layout,
}

impl Compiled {
    /// Compiles a hub id, a folder or a GGUF file in order to run it. `progress` hears of any download.
    pub fn open(model: &str, options: &Options, progress: &mut dyn FnMut(Progress)) -> Result<Self, Error> {
        Self::new(Checkpoint::open(locate(model, Fetch::Weights, progress)?)?, options)
    }

    /// Compiles a model in order to look at it. No safetensors are downloaded, and a bare `config.json` will do, whose
    /// weights are then taken to be bf16.
    pub fn open_headers(model: &str, options: &Options, progress: &mut dyn FnMut(Progress)) -> Result<Self, Error> {
        Self::new(Checkpoint::open_headers(locate(model, Fetch::Config, progress)?)?, options)
    }

    fn new(checkpoint: Checkpoint, options: &Options) -> Result<Self, Error> {
        let spec = ModelSpec::read(checkpoint.metadata(), &checkpoint)?;
        let text = author(&spec)?;
        let graphs = Graphs::lift(&text, &|name| spec.storage(name))?;
        let program = compile(
            &graphs,
            &|name| Ok(spec.format_of(name, &checkpoint, options.quant)?),
            Target::Cpu(options.threads),
            Packing::new(options.quant, options.numerics.activations),
            options.max_rows,
        )?;
        let ctx = options.ctx.unwrap_or(CTX.min(spec.max_positions));
        let layout = Layout::of(&spec, options.numerics, &program, &checkpoint, options.sequences, ctx)?;
        Ok(Self { checkpoint, spec, text, graphs, program, layout })
    }

    /// The logits at every position of `tokens`, from the f64 reference on the weights as stored. It is slow.
    pub fn reference_logits(&self, tokens: &[u32]) -> Result<Vec<Vec<f64>>, Error> {
        check_length(tokens, &self.layout)?;
        let graph = self.text.graph(Cut::Step, &|name| self.spec.storage(name))?;
        let logits = reference_logits(&graph, &self.checkpoint, tokens)?;
        logits.iter().enumerate().try_for_each(|(position, row)| check_finite(row, position))?;
        Ok(logits)
    }
}
