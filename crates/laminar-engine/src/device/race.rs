//! Whether a GPU is worth using: an integrated one may be slower than the CPU beside it.

use laminar_formats::UserCache;
use laminar_model::Quant;
use laminar_runtime::Backend;

use super::accelerator::Accelerator;
use super::cpu::{self, Weights};
use super::trials::{dense, pass_seconds};
use crate::{Compiled, Error, Options};

/// The request that is timed has a prompt of so many tokens, and an answer of half as many.
const PROMPT_ROWS: usize = 64;

/// Whether `gpu` answers a request sooner than the whole CPU does. The verdict is kept, so that a close race does not
/// change the device, and with it the answers' bits, from one start to the next.
pub(super) fn beats_cpu(gpu: &dyn Accelerator, progress: &dyn Fn(&str)) -> Result<bool, Error> {
    let cache = UserCache::folder("adapters").and_then(|folder| UserCache::at(&folder));
    let key = format!("{} {} {}", env!("CARGO_PKG_VERSION"), gpu.name(), cpu::default_threads());
    let entry = blake3::hash(key.as_bytes()).to_hex();
    if let Some(verdict) = cache.as_ref().and_then(|cache| cache.read(&entry)) {
        return Ok(verdict == b"faster");
    }
    progress(&format!("timing {} against the CPU, once", gpu.name()));
    let [on_gpu, on_cpu] = race(gpu, cpu::default_threads())?;
    if let Some(cache) = cache {
        cache.write(&entry, if on_gpu < on_cpu { b"faster" } else { b"slower" });
    }
    Ok(on_gpu < on_cpu)
}

/// The seconds of the request on each, with a model that is larger than a processor's caches.
fn race(gpu: &dyn Accelerator, threads: usize) -> Result<[f64; 2], Error> {
    let options = Options::default().threads(threads).quant(Quant::Q8_0).ctx(PROMPT_ROWS).max_rows(PROMPT_ROWS);
    let compiled = Compiled::random(dense(3), &options)?;
    let request_seconds = |backend: &mut dyn Backend| {
        Ok::<_, Error>(pass_seconds(backend, PROMPT_ROWS)? + (PROMPT_ROWS / 2) as f64 * pass_seconds(backend, 1)?)
    };
    let for_cpu = compiled.certify()?;
    let weights = Weights::Random.into_image(&for_cpu)?;
    let for_gpu = compiled.certify_for(gpu.target(), 0)?;
    let on_gpu = request_seconds(
        &mut gpu.open_for_trial()?.load(for_gpu, weights.clone().into(), threads, None, &|_| {})?.backend,
    )?;
    Ok([on_gpu, request_seconds(&mut cpu::load(for_cpu, weights, options.isa, None)?)?])
}
