//! The back ends that the suites run on: every CPU variant, or what `LAMINAR_DEVICES` names, `emulated`, `cuda` or `wgpu`.

use laminar::{Backend, Certified, Compiled, Cuda, GpuSettings, Input, LaunchMode, Model, Options, Row, Target};
use laminar_cpu::{CpuDevice, Image, Isa};
use laminar_cuda::{CudaDevice, Gpu};
use laminar_emulator::Emulator;
use laminar_ir::PAGE_TOKENS;
use laminar_runtime::{CacheEdit, Runtime, StateSlot};

use crate::fixtures::{assert_close, compile, golden, path};
use crate::wgpu_device;

#[derive(Clone, Copy, Debug)]
pub enum Device {
    Cpu(Isa),
    Gpu(LaunchMode),
    Wgpu,
}

pub const LAUNCHES: [LaunchMode; 2] = [LaunchMode::Graph, LaunchMode::Single];

fn named() -> Option<String> {
    std::env::var("LAMINAR_DEVICES").ok()
}

/// The real GPU if it is named, and otherwise an emulated one with so many multiprocessors.
pub fn gpu(multiprocessors: usize) -> Box<dyn Gpu> {
    gpu_with_threads(multiprocessors, 64)
}

/// The same, with blocks as large as a real GPU's. Those are slower to emulate.
pub fn full_size_gpu(multiprocessors: usize) -> Box<dyn Gpu> {
    gpu_with_threads(multiprocessors, 256)
}

fn gpu_with_threads(multiprocessors: usize, threads: usize) -> Box<dyn Gpu> {
    match named().as_deref() {
        Some("cuda") => Box::new(Cuda::open(0).unwrap()),
        _ => Box::new(Emulator::new(multiprocessors, threads, 1 << 30)),
    }
}

/// Calls `check` on each of `models`. For a real GPU the calls run side by side, since each spends its time compiling kernels.
pub fn for_each_model<T: Send>(models: impl IntoIterator<Item = T>, check: impl Fn(T) + Sync) {
    if named().as_deref() != Some("cuda") {
        return models.into_iter().for_each(check);
    }
    std::thread::scope(|scope| {
        for model in models {
            scope.spawn(|| check(model));
        }
    });
}

pub fn on_gpu(gpu: Box<dyn Gpu>, model: &str, options: &Options, settings: &GpuSettings) -> Runtime {
    Runtime::new(cuda_device(gpu, model, options, settings))
}

pub fn cuda_device(gpu: Box<dyn Gpu>, model: &str, options: &Options, settings: &GpuSettings) -> CudaDevice {
    let compiled = compile(model, options);
    let weights = Image::pack(&compiled.certify().unwrap(), &compiled.checkpoint).unwrap();
    let certified = compiled.certify_for(Target::Cuda(gpu.facts().multiprocessors), 0).unwrap();
    CudaDevice::new(certified, weights, gpu, settings, options.threads, None).unwrap()
}

impl Device {
    pub fn all() -> Vec<Self> {
        match named().as_deref() {
            None => Isa::available().into_iter().map(Self::Cpu).collect(),
            Some("emulated" | "cuda") => LAUNCHES.map(Self::Gpu).into(),
            Some("wgpu") => vec![Self::Wgpu],
            Some(other) => panic!("LAMINAR_DEVICES is `{other}`, and not `emulated`, `cuda` or `wgpu`"),
        }
    }

    /// A whole model, which can generate.
    pub fn model(self, model: &str, options: &Options) -> Model {
        let mut options = options.clone().device(laminar::Device::Cpu);
        match self {
            Self::Cpu(isa) => options.isa = isa,
            Self::Gpu(launch) => {
                options.device = laminar::Device::Cuda;
                options.gpu.launch = launch;
            }
            Self::Wgpu => options.device = laminar::Device::Wgpu,
        }
        let open: laminar_engine::OpenGpu = std::sync::Arc::new(|_| Ok(gpu(2)));
        Model::with_gpus(compile(model, &options), &open).unwrap()
    }

    /// An emulated GPU has a multiprocessor, and an adapter a site, for each of the options' threads.
    pub fn load(self, model: &str, options: &Options) -> Box<dyn Backend> {
        self.load_changed(model, options, |_, certified| certified)
    }

    /// The same, running what `change` makes of the program that was certified for the device.
    pub fn load_changed(
        self,
        model: &str,
        options: &Options,
        change: impl Fn(&Compiled, Certified) -> Certified,
    ) -> Box<dyn Backend> {
        let compiled = compile(model, options);
        let for_cpu = compiled.certify().unwrap();
        let weights = Image::pack(&for_cpu, &compiled.checkpoint).unwrap();
        match self {
            Self::Cpu(isa) => {
                Box::new(Runtime::new(CpuDevice::new(change(&compiled, for_cpu), weights, isa, None).unwrap()))
            }
            Self::Gpu(launch) => {
                let mut settings = GpuSettings::default();
                settings.launch = launch;
                let gpu = gpu(options.threads);
                let certified =
                    change(&compiled, compiled.certify_for(Target::Cuda(gpu.facts().multiprocessors), 0).unwrap());
                Box::new(Runtime::new(
                    CudaDevice::new(certified, weights, gpu, &settings, options.threads, None).unwrap(),
                ))
            }
            Self::Wgpu => {
                let certified = change(&compiled, compiled.certify_for(Target::Wgpu(options.threads), 0).unwrap());
                Box::new(Runtime::new(wgpu_device::device(
                    &wgpu_device::ADAPTER,
                    certified,
                    weights.into(),
                    u64::MAX,
                    None,
                )))
            }
        }
    }

    /// The logits at every position, from passes that are as full as `options` allow.
    pub fn logits(self, model: &str, options: &Options, tokens: &[u32]) -> Vec<Vec<f32>> {
        laminar_engine::logits(&mut *self.load(model, options), tokens, options.max_rows).unwrap()
    }
}

/// Has `sequence` go on from `position`, with the pages that `source` has there and the state in `from`.
pub fn share_prefix(backend: &mut dyn Backend, sequence: usize, source: usize, from: StateSlot, position: usize) {
    let pages = backend.sequences().pages().table(source)[..position.div_ceil(PAGE_TOKENS)].to_vec();
    let mut edits = Vec::from_iter(pages.iter().map(|&page| CacheEdit::Keep { page }));
    edits.push(CacheEdit::Detach { sequence });
    edits.extend(pages.iter().enumerate().map(|(index, &page)| CacheEdit::Attach { sequence, index, page }));
    edits.push(CacheEdit::Resume { sequence, from, position });
    edits.extend(pages.iter().map(|&page| CacheEdit::Release { page }));
    edits.into_iter().for_each(|edit| backend.edit_cache(edit).unwrap());
}

/// The program of `family`, whose last layer ends by adding the input `shift` to the residual. Its outputs are twice the
/// input, the residual before the addition, and in the head the residual after it.
pub fn program_with_ports(family: &str) -> String {
    let compiled = compile(&path(family), &Options::default());
    let width = compiled.program.width;
    let text = compiled.text.to_string();
    let (layers, head) = text.rsplit_once("}\n\nhead {").unwrap();
    let head = head.trim_end().strip_suffix('}').unwrap();
    format!(
        "{layers}
        input shift[{width}]
        output doubled[{width}] = scale(shift, by=2.0)
        output before[{width}] = scale(x, by=1.0)
        add_to(x, shift)
        }}
        head {{{head}
        output after[{width}] = scale(x, by=1.0)
        }}"
    )
}

/// Checks a back end that runs [`program_with_ports`] under exact numerics.
pub fn check_ports(backend: &mut dyn Backend, family: &str) {
    let width = backend.program().width;
    let golden = golden(family);
    let values = Vec::from_iter((0..3 * width).map(|i| i as f32 / 64.0));
    let indices = [Some(2), None, Some(0), Some(2), None];
    let row = |at: usize| Row::new(0, at, golden.tokens[at]).input(indices[at]).logits(at >= 2);
    let rows = Vec::from_iter((0..indices.len()).map(row));
    backend.pass_with(&rows, &[("shift", &values)]).unwrap();

    // A refusal leaves the sequence and the last pass's results as they are.
    let restart = [Row::new(0, 0, 1).input(2)];
    let refusals: [(&[Input], &str); 5] = [
        (&[], r#"must be ["shift"]"#),
        (&[("other", &values)], r#"is ["other"]"#),
        (&[("shift", &values), ("shift", &values)], r#"must be ["shift"]"#),
        (&[("shift", &values[1..])], "a multiple of its width"),
        (&[("shift", &values[width..])], "which has 2 rows"),
    ];
    for (inputs, words) in refusals {
        let message = backend.pass_with(&restart, inputs).unwrap_err().to_string();
        assert!(message.contains(words), "{message}");
    }
    assert!(backend.pass(&restart).unwrap_err().to_string().contains("no input is given"));
    assert_eq!(backend.sequences().reached(0), rows.len());

    let zeros = vec![0.0; width];
    for (at, index) in indices.into_iter().enumerate() {
        let shift = index.map_or(&zeros[..], |index| &values[index * width..][..width]);
        assert_eq!(backend.output("doubled", at).unwrap(), Vec::from_iter(shift.iter().map(|x| 2.0 * x)), "row {at}");
        if at >= 2 {
            let sums = Vec::from_iter(backend.output("before", at).unwrap().iter().zip(shift).map(|(x, y)| x + y));
            assert_eq!(backend.output("after", at - 2).unwrap(), sums, "row {at}");
        }
    }
    assert_close(&[backend.logits(2).unwrap().to_vec()], &golden.logits[4..=4], "a row with no input");
    for (name, n) in [("doubled", 5), ("after", 3), ("shift", 0), ("other", 0)] {
        assert_eq!(backend.output(name, n), None, "{name}");
    }
    // A plain pass feeds zeros, whatever the last pass fed.
    assert_close(&laminar_engine::logits(backend, &golden.tokens, 5).unwrap(), &golden.logits, "zeros");
}
