//! Compiles CUDA source for the host: quickly at first, and with the optimiser once the source has been run a lot.
//!
//! Most sources run a few dozen tokens, which takes less time than optimising them would. Both builds give the same
//! bits, since neither may fuse or reorder arithmetic.

use std::collections::BTreeMap;
use std::error::Error;
use std::fs::{self, File};
use std::path::PathBuf;
use std::process::Command;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Mutex, OnceLock};

use laminar_cuda::GpuError;
use libloading::Library;

use crate::error::failure;
use crate::fibers::Code;

const HEADER: &str = include_str!("cuda.h");
const FLAGS: &str = "-std=c++17 -fno-strict-aliasing -ffp-contract=off -fno-math-errno -fno-exceptions \
                     -fno-asynchronous-unwind-tables -fvisibility=hidden -fPIC -shared -pipe -w";
/// The warp stops after which a source is optimised: a few hundred tokens of a fixture.
const HOT_STOPS: u64 = 300_000;

/// A source and its libraries, which all emulators share until the process ends.
pub struct Source {
    quick: Build,
    optimised: Build,
    /// How often a warp of its kernels has stopped, which measures the work that they have done.
    stops: AtomicU64,
}

impl Source {
    /// Compiles `text` for blocks of `threads` threads, unless this or an earlier process has. Translated PTX is so long that it
    /// is never worth optimising.
    pub fn load(text: &str, threads: usize, may_optimise: bool) -> Result<&'static Self, GpuError> {
        static LOADED: Mutex<BTreeMap<PathBuf, &Source>> = Mutex::new(BTreeMap::new());
        let quick = Build::new(text, threads, "-O0")?;
        // GCC ignores `#pragma unroll`, and peeling does the same for the short loops that the kernels mark with it.
        // -O2 would take longer to compile than it saves.
        let optimised =
            Build::new(text, threads, if may_optimise { "-O1 -fpeel-loops -ftree-vectorize" } else { "-O0" })?;
        let source =
            *LOADED.lock().expect("nothing panics under the lock").entry(quick.path.clone()).or_insert_with(|| {
                let stops = if optimised.path.exists() { HOT_STOPS } else { 0 };
                Box::leak(Box::new(Self { quick, optimised, stops: stops.into() }))
            });
        source.library()?;
        Ok(source)
    }

    pub fn count_stops(&self, stops: u64) {
        self.stops.fetch_add(stops, Relaxed);
    }

    pub fn is_hot(&self) -> bool {
        self.stops.load(Relaxed) >= HOT_STOPS
    }

    /// The kernel `name`, optimised if the source is hot.
    pub fn kernel(&self, name: &str) -> Result<Code, GpuError> {
        let library = self.library()?;
        let missing = |_| failure("kernel", format!("the module has no {name}"));
        // SAFETY: the header defines the last two with these types, and only the header calls the kernel.
        unsafe {
            Ok(Code {
                kernel: *library.get(name.as_bytes()).map_err(missing)?,
                start: *library.get(b"emulator_start").map_err(missing)?,
                jump: *library.get(b"emulator_jump").map_err(missing)?,
            })
        }
    }

    fn library(&self) -> Result<&Library, GpuError> {
        if self.is_hot() { self.optimised.library() } else { self.quick.library() }
    }
}

/// One way to compile a source.
struct Build {
    flags: String,
    text: String,
    /// The library's file, which is named for a hash of the flags and the text.
    path: PathBuf,
    library: OnceLock<Result<Library, GpuError>>,
}

impl Build {
    fn new(source: &str, threads: usize, level: &str) -> Result<Self, GpuError> {
        let flags = format!("{level} {FLAGS} -DTHREADS={threads} {}", host_flags());
        let text = format!("// {flags}\n{HEADER}{source}\n");
        let hash = blake3::hash(text.as_bytes()).to_hex();
        // Test binaries lie in Cargo's target directory.
        let binary = std::env::current_exe().map_err(|error| GpuError::Compile(error.to_string()))?;
        let path = binary.with_file_name(format!("emulated-kernels/{}.so", &hash[..32]));
        Ok(Self { flags, text, path, library: OnceLock::new() })
    }

    fn library(&self) -> Result<&Library, GpuError> {
        let load = || self.compile_and_load().map_err(|error| GpuError::Compile(error.to_string()));
        self.library.get_or_init(load).as_ref().map_err(Clone::clone)
    }

    fn compile_and_load(&self) -> Result<Library, Box<dyn Error>> {
        fs::create_dir_all(self.path.parent().expect("the library is in a folder"))?;
        let lock = File::create(self.path.with_extension("lock"))?;
        lock.lock()?;
        if !self.path.exists() {
            let source = self.path.with_extension("cpp");
            let partial = self.path.with_extension("partial");
            fs::write(&source, &self.text)?;
            let output =
                Command::new("c++").args(self.flags.split_whitespace()).arg(&source).arg("-o").arg(&partial).output();
            let output = output.map_err(|error| format!("cannot run c++: {error}"))?;
            if !output.status.success() {
                return Err(format!("{}:\n{}", source.display(), String::from_utf8_lossy(&output.stderr)).into());
            }
            fs::rename(partial, &self.path)?;
        }
        // SAFETY: kernel sources run no code when they are loaded.
        Ok(unsafe { Library::new(self.path.as_os_str()) }?)
    }
}

/// Without these, every `fmaf` and `rintf` is a call, and halves are widened bit by bit.
fn host_flags() -> &'static str {
    #[cfg(target_arch = "x86_64")]
    if is_x86_feature_detected!("fma") && is_x86_feature_detected!("f16c") {
        return "-mfma -mf16c";
    }
    ""
}
