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

/// Whether `gpu` answers a request sooner than the whole CPU does.
pub(super) fn beats_cpu(gpu: &dyn Accelerator, progress: &dyn Fn(&str)) -> Result<bool, Error> {
    let cache = UserCache::folder("adapters").and_then(|folder| UserCache::at(&folder));
    let threads = cpu::default_threads();
    let key = format!("{} {} {} {threads}", env!("CARGO_PKG_VERSION"), gpu.name(), gpu.driver().unwrap_or(""));
    verdict(cache.as_ref(), &key, || {
        progress(&format!("timing {} against the CPU, once", gpu.name()));
        race(gpu, threads)
    })
}

/// Whether the GPU wins the `race` that `key` names. The verdict is kept, so that a close race does not change the device, and with it
/// the answers' bits, from one start to the next.
fn verdict(
    cache: Option<&UserCache>,
    key: &str,
    race: impl FnOnce() -> Result<[f64; 2], Error>,
) -> Result<bool, Error> {
    let entry = blake3::hash(key.as_bytes()).to_hex();
    if let Some(verdict) = cache.and_then(|cache| cache.read(&entry)) {
        return Ok(verdict == b"faster");
    }
    let [on_gpu, on_cpu] = race()?;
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

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_verdict_is_kept_for_its_key_and_a_failure_is_not() {
        let folder = tempfile::tempdir().unwrap();
        let cache = UserCache::at(&folder.path().join("adapters"));
        let wins = |key, seconds| verdict(cache.as_ref(), key, || Ok(seconds)).unwrap();
        assert!(verdict(cache.as_ref(), "old driver", || Err(Error::NothingToScale)).is_err());
        assert!(!wins("old driver", [2.0, 1.0]));
        assert!(wins("new driver", [1.0, 2.0]));
        assert_eq!([wins("old driver", [1.0, 2.0]), wins("new driver", [2.0, 1.0])], [false, true]);
    }
}
