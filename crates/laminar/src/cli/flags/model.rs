//! The flags that say how to compile a model and where to run it: quantisation, context, device and tensor parallel.

use std::num::NonZeroUsize;
use std::path::Path;

use crate::{Compiled, Device, Error, LaunchMode, Options, Purpose, Quant};

use super::choice::one_of;
use super::count::{CTX_ALIASES, token_count};
use super::program::ProgramFlags;
use crate::cli::terminal::{download_bar, long_context_note, say, show_loading};

pub const DEVICES: [(&str, Device); 4] =
    [("auto", Device::Auto), ("cpu", Device::Cpu), ("cuda", Device::Cuda), ("wgpu", Device::Wgpu)];
const LAUNCHES: [(&str, LaunchMode); 2] = [("graph", LaunchMode::Graph), ("single", LaunchMode::Single)];

#[derive(Clone, clap::Args)]
#[command(next_help_heading = "Model")]
pub struct ModelFlags {
    #[command(flatten)]
    program: ProgramFlags,
    /// Quantise a checkpoint of floats as it loads
    #[arg(long, value_name = "FORMAT", value_parser = one_of(Quant::NAMED.to_vec()), ignore_case = true)]
    quant: Option<Quant>,
    /// Positions that a sequence may reach [default: the model's own, or the most that fits; some commands fit their job]
    #[arg(short, long, aliases = CTX_ALIASES, value_name = "N", value_parser = token_count::<NonZeroUsize>)]
    ctx: Option<NonZeroUsize>,
    /// Sequences that can run at once [default: 1; bench's batch; 16 for serve, if they fit]
    #[arg(long, aliases = ["parallel", "max-num-seqs"], value_name = "N")]
    sequences: Option<NonZeroUsize>,
    /// Tensor parallel over N ranks: groups of the threads, GPUs, or the processes of mpirun [default: 1]
    #[arg(long, alias = "tensor-parallel-size", value_name = "N")]
    tp: Option<NonZeroUsize>,
    /// auto: CUDA if it works, then any GPU that is faster than the CPU, then the CPU. wgpu: Metal, Vulkan or DirectX
    #[arg(long, default_value = "auto", value_parser = one_of(DEVICES), env = "LAMINAR_DEVICE")]
    device: Device,
    /// With CUDA, a graph with a kernel for each stage, or a single kernel for the whole pass
    #[arg(long, default_value = "graph", value_parser = one_of(LAUNCHES))]
    launch: LaunchMode,
    /// The most of the layout to put on a GPU; the rest stays in host memory [default: all that fits]
    #[arg(long, value_name = "MIB")]
    gpu_memory: Option<u32>,
    /// What this asks for is always so: no pass uses cuBLAS
    #[arg(long, hide = true)]
    no_cublas: bool,
}

impl ModelFlags {
    pub fn name(&self) -> &str {
        &self.program.model
    }

    /// The same flags for the model `name`. Adapters and an `mmproj` file are for the first model alone.
    pub(super) fn for_model(&self, name: &str) -> Self {
        let mut flags = self.clone();
        if name != self.name() {
            flags.program = flags.program.without_companions();
        }
        flags.program.model = name.into();
        flags
    }

    pub(super) fn for_weights(&self, name: &str) -> Self {
        let mut flags = self.clone();
        flags.program.model = name.into();
        flags
    }

    pub(super) fn offer_adapters(&mut self) {
        self.program.offers_adapters = true;
    }

    /// The same, less the flags that size a generative model's context.
    pub(super) fn without_context(self) -> Self {
        Self { program: self.program.without_context(), ctx: None, ..self }
    }

    pub(super) fn has_program(&self) -> bool {
        self.program.program.is_some() || !self.program.control_vector.is_empty()
    }

    /// What the model is for, which its headers tell.
    pub fn purpose(&self) -> Result<Purpose, Error> {
        Ok(Compiled::open_headers(self.name(), &Options::of(self.name())?, &mut download_bar())?.purpose())
    }

    /// The command's `defaults`, overridden by the flags that were given.
    pub fn options(&self, defaults: Options) -> Result<Options, Error> {
        let mut options = self.program.options(defaults)?.quant(self.quant).device(self.device);
        options.gpu.launch = self.launch;
        options.gpu.memory = self.gpu_memory.map(|mib| u64::from(mib) << 20);
        options.chips = self.tp.map_or(options.chips, usize::from);
        options.ctx = self.ctx.map(usize::from).or(options.ctx);
        let sequences = self.sequences.map_or(options.sequences, usize::from);
        Ok(options.sequences(sequences))
    }

    /// The number given with `--sequences`.
    pub fn sequences(&self) -> Option<usize> {
        self.sequences.map(usize::from)
    }

    /// Compiles the model in order to run it on token ids, for which any tokenizer will do.
    pub fn compile_without_text(&self, mut defaults: Options) -> Result<Compiled, Error> {
        defaults.needs_text = false;
        self.compile(defaults)
    }

    /// Compiles the model in order to run it.
    pub fn compile(&self, defaults: Options) -> Result<Compiled, Error> {
        let compiled = Compiled::open(self.name(), &self.options(defaults)?, &mut download_bar())?;
        note_long_context(&compiled);
        Ok(compiled.with_progress(show_loading))
    }
}

/// The name of `model` to show in replies and pages. A hub id is kept whole; a path is cut to its last component, so
/// that it does not reveal the user's folders.
pub fn public_name(model: &str) -> String {
    let Ok(resolved) = Path::new(model).canonicalize() else { return model.into() };
    // A path such as `.` has a last component only once it is resolved.
    Path::new(model).file_name().or(resolved.file_name()).unwrap_or_default().to_string_lossy().into_owned()
}

/// Prints a note if the context is longer than the model was trained on.
pub fn note_long_context(compiled: &Compiled) {
    if let Some(note) = long_context_note(compiled.layout.ctx, compiled.about.intended_ctx()) {
        say(note);
    }
}
