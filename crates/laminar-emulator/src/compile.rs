//! Compiles CUDA source for the host, once.

use std::collections::BTreeMap;
use std::error::Error;
use std::fs::{self, File};
use std::process::Command;
use std::sync::{Arc, Mutex, OnceLock};

use laminar_cuda::GpuError;
use libloading::Library;

const HEADER: &str = include_str!("cuda.h");
const FLAGS: &str = "-std=c++17 -O1 -fno-strict-aliasing -ffp-contract=off -fno-math-errno -fno-exceptions \
                     -fno-asynchronous-unwind-tables -fvisibility=hidden -fPIC -shared -pipe -w";

type Loaded = Result<&'static Library, GpuError>;

/// The library of a source. It stays loaded until the process ends.
pub fn library(source: &str, threads: usize) -> Loaded {
    static LOADED: Mutex<BTreeMap<String, Arc<OnceLock<Loaded>>>> = Mutex::new(BTreeMap::new());
    let flags = format!("{FLAGS} -DTHREADS={threads} {}", host_flags());
    let text = format!("// {flags}\n{HEADER}{source}\n");
    let key = blake3::hash(text.as_bytes()).to_hex()[..32].to_owned();
    let slot = LOADED.lock().expect("nothing panics under the lock").entry(key.clone()).or_default().clone();
    slot.get_or_init(|| build(&key, &flags, &text).map_err(|error| GpuError::Compile(error.to_string()))).clone()
}

/// Without this, every `fmaf` and `rintf` is a call.
fn host_flags() -> &'static str {
    #[cfg(target_arch = "x86_64")]
    if is_x86_feature_detected!("fma") {
        return "-mfma";
    }
    ""
}

fn build(key: &str, flags: &str, text: &str) -> Result<&'static Library, Box<dyn Error>> {
    // Test binaries lie in Cargo's target directory.
    let directory = std::env::current_exe()?.with_file_name("emulated-kernels");
    fs::create_dir_all(&directory)?;
    let [lock, source, partial, library] =
        ["lock", "cpp", "partial", "so"].map(|end| directory.join(format!("{key}.{end}")));
    let lock = File::create(lock)?;
    lock.lock()?;
    if !library.exists() {
        fs::write(&source, text)?;
        let output = Command::new("c++").args(flags.split_whitespace()).arg(&source).arg("-o").arg(&partial).output();
        let output = output.map_err(|error| format!("cannot run c++: {error}"))?;
        if !output.status.success() {
            return Err(format!("{}:\n{}", source.display(), String::from_utf8_lossy(&output.stderr)).into());
        }
        fs::rename(partial, &library)?;
    }
    // SAFETY: kernel sources run no code when they are loaded.
    Ok(Box::leak(Box::new(unsafe { Library::new(library.as_os_str()) }?)))
}
