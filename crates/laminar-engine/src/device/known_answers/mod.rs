//! A quick check that a GPU computes what the CPU does, on two tiny programs with random weights.
//!
//! The first is a model that takes only the simple kernels, which must be right. The second takes each fast kernel, and where one
//! of those is wrong, the simple one runs in its place.

mod fast_kernels;
mod simple_kernels;

use std::collections::BTreeSet;

use laminar_formats::Format;
use laminar_ir::{EngineError, EngineNumerics};

use super::accelerator::Accelerator;
use super::cuda::Distrusted;
use crate::Error;

/// An accelerator that has passed, and its name with a note of any kernels that it does without.
pub(super) type Trusted = (Box<dyn Accelerator>, String);

/// Gives `gpu` back once it has given the CPU's answers for matrices in these `formats`. It stays open meanwhile, so that its driver
/// stays loaded between the trials.
pub(super) fn trust(
    mut gpu: Box<dyn Accelerator>,
    numerics: EngineNumerics,
    formats: &BTreeSet<Format>,
    progress: &dyn Fn(&str),
) -> Result<Trusted, Error> {
    let name = gpu.name().to_owned();
    progress(&format!("checking {name} against known answers"));
    let picks = !simple_kernels::check(&*gpu)?;
    let trial = fast_kernels::Trial::new(formats, numerics, gpu.target())?;
    let wrong = trial.find_wrong(&*gpu, Distrusted::default())?;
    if wrong != Distrusted::default() && trial.find_wrong(&*gpu, wrong)? != Distrusted::default() {
        return Err(wrong_answer(&name, "with fast kernels and with simple ones"));
    }
    gpu.distrust(Distrusted { picks, ..wrong });

    let kernels = [(wrong.products, "products"), (wrong.attention, "attention"), (picks, "picking tokens")];
    let simple = Vec::from_iter(kernels.into_iter().filter_map(|(is_wrong, kernel)| is_wrong.then_some(kernel)));
    let note = format!(" (slower kernels for {}, where the fast ones got a known answer wrong)", simple.join(" and "));
    Ok((gpu, if simple.is_empty() { name } else { name + &note }))
}

fn wrong_answer(name: &str, how: &str) -> Error {
    EngineError::Device(format!("{name} got a known answer wrong, {how}")).into()
}

/// How far `found` is from `expected`, for the size of that. Unrelated values score 1.4, and a NaN scores infinity.
fn relative_error(found: &[f32], expected: &[f32]) -> f32 {
    let squares: f32 = found.iter().zip(expected).map(|(a, b)| (a - b).powi(2)).sum();
    let error = (squares / expected.iter().map(|x| x * x).sum::<f32>().max(f32::MIN_POSITIVE)).sqrt();
    if error.is_nan() { f32::INFINITY } else { error }
}
