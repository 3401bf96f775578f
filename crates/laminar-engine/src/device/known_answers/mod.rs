//! A quick check that a GPU computes what the CPU does, on two tiny programs with random weights.
//!
//! The first is a model that takes only the simple kernels, which must be right. The second takes each fast kernel, and where one
//! of those is wrong, the simple one runs in its place.

mod fast_kernels;
mod simple_kernels;

use std::collections::BTreeSet;

use laminar_formats::Format;
use laminar_ir::EngineError;

use super::accelerator::Accelerator;
use super::cuda::{Distrusted, OpenGpu};
use crate::{Error, Options};

/// An accelerator that has passed, and its name with a note of any kernels that it does without.
type Trusted = (Box<dyn Accelerator>, String);

/// The GPU number `ordinal`, once it has given the CPU's answers for matrices in these `formats`. `None` if `options` ask for
/// the CPU.
pub(crate) fn open_trusted(
    gpus: &OpenGpu,
    ordinal: usize,
    options: &Options,
    formats: &BTreeSet<Format>,
    progress: &dyn Fn(&str),
) -> Result<Option<Trusted>, Error> {
    // Opened first, so that the driver stays loaded between the trials.
    let Some(mut gpu) = options.device.open_accelerator(gpus, ordinal, &options.gpu)? else { return Ok(None) };
    let name = gpu.name().to_owned();
    progress(&format!("checking {name} against known answers"));
    let picks = !simple_kernels::check(&*gpu)?;
    let trial = fast_kernels::Trial::new(formats, options.numerics)?;
    let wrong = trial.find_wrong(&*gpu, Distrusted::default())?;
    if wrong != Distrusted::default() && trial.find_wrong(&*gpu, wrong)? != Distrusted::default() {
        return Err(wrong_answer(&name, "with fast kernels and with simple ones"));
    }
    gpu.distrust(Distrusted { picks, ..wrong });

    let kernels = [(wrong.products, "products"), (wrong.attention, "attention"), (picks, "picking tokens")];
    let simple = Vec::from_iter(kernels.into_iter().filter_map(|(is_wrong, kernel)| is_wrong.then_some(kernel)));
    let note = format!(" (slower kernels for {}, where the fast ones got a known answer wrong)", simple.join(" and "));
    Ok(Some((gpu, if simple.is_empty() { name } else { name + &note })))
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
