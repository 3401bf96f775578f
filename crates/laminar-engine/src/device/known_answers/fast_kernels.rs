//! The trial of the fast kernels: a program with an output for each, so that a wrong one can be named.

use std::collections::BTreeSet;
use std::fmt::Write;

use laminar_check::Certified;
use laminar_formats::Format;
use laminar_ir::{EngineError, EngineNumerics, Target};
use laminar_runtime::{Backend, Row};

use super::relative_error;
use crate::Error;
use crate::device::accelerator::Accelerator;
use crate::device::cpu::{self, Image, Isa};
use crate::device::cuda::Distrusted;
use crate::device::trials::certify_text;

/// The rows of each pass. Between them they take every shape of product, and both ways of flash attention over several pages.
const PASSES: [usize; 4] = [70, 40, 20, 1];
const VOCAB: usize = 32;
/// A few times the error of rounding both sides of a product to bf16.
const MAX_ERROR: f32 = 0.02;

/// For each pass and each output in turn, its name and its rows.
type Answers = Vec<(String, Vec<f32>)>;

pub(super) struct Trial {
    for_gpu: Certified,
    weights: Image,
    expected: Answers,
}

impl Trial {
    /// That of matrices in these `formats`, for a GPU of the same kind as `target`.
    pub fn new(formats: &BTreeSet<Format>, numerics: EngineNumerics, target: Target) -> Result<Self, Error> {
        let formats = Vec::from_iter(formats.iter().copied());
        let text = program(formats.len());
        // A matrix's name ends with the number of its format.
        let format = |name: &str| name.rsplit('_').next()?.parse().ok().map(|number: usize| formats[number]);
        let format = |name: &str| format(name).unwrap_or(Format::F32);
        let lower = |target| certify_text(&text, &format, numerics, target, PASSES[0], PASSES.iter().sum());
        let for_cpu = lower(Target::Cpu(1))?;
        let weights = Image::random(&for_cpu)?;
        let expected = answers(&mut cpu::load(for_cpu, weights.clone(), Isa::best(), None)?)?;
        // On one multiprocessor, even these small products take the ways of large ones.
        let target = if let Target::Cuda(_) = target { Target::Cuda(1) } else { target };
        Ok(Self { for_gpu: lower(target)?, weights, expected })
    }

    /// The kernels that give wrong answers on `gpu`, when it runs simple ones in place of the `distrusted`.
    pub fn find_wrong(&self, gpu: &dyn Accelerator, distrusted: Distrusted) -> Result<Distrusted, Error> {
        let mut gpu = gpu.open_for_trial()?;
        gpu.distrust(distrusted);
        let loaded = gpu.load(self.for_gpu.clone(), self.weights.clone().into(), 1, None, &|_| {});
        let mut wrong = Distrusted::default();
        let found = match loaded.and_then(|mut loaded| answers(&mut loaded.backend)) {
            Ok(found) => found,
            // Either may have failed to compile or to launch.
            Err(_) if distrusted == wrong => return Ok(Distrusted { products: true, attention: true, ..wrong }),
            Err(error) => return Err(error.into()),
        };
        for ((name, found), (_, expected)) in found.iter().zip(&self.expected) {
            let kernel = if name == "attended" { &mut wrong.attention } else { &mut wrong.products };
            *kernel |= relative_error(found, expected) > MAX_ERROR;
        }
        Ok(wrong)
    }
}

/// The text of the program, for so many `formats`. Its products have four panels and then one, and are cut in two by depth. The
/// factor makes the embedding's values about 1.
fn program(formats: usize) -> String {
    let mut products = String::new();
    for n in 0..formats {
        _ = writeln!(products, "const matrix_{n}[160, 1024]\noutput product_{n}[160] = matmul(x, matrix_{n})");
    }
    if formats > 0 {
        products += "front[512] = slice(x, start=0, width=512)
            scores[4] = slice(x, start=512, width=4)
            picks[2, 4] = route(scores, top=2, score=softmax, normalize=true, scale=1.0)
            const experts_0[128, 512]
            chosen[2, 32] = experts(front, picks, experts_0)
            output mixed[32] = combine(chosen, picks)";
    }
    format!(
        "laminar 1
        embedding {{
            input tokens[1]
            const table[{VOCAB}, 1024]
            row[1024] = embed(tokens, table)
            x[1024] = scale(row, by=32.0)
        }}
        layer 0 {{
            input x[1024]
            {products}
            state keys[128]
            state values[128]
            q[256] = slice(x, start=0, width=256)
            k[128] = slice(x, start=256, width=128)
            v[128] = slice(x, start=384, width=128)
            append(keys, k)
            append(values, v)
            output attended[256] = attention(q, keys, values, heads=2, kv_heads=1, scale=0.125)
        }}
        head {{
            input x[1024]
            logits[{VOCAB}] = slice(x, start=0, width={VOCAB})
        }}"
    )
}

fn answers(backend: &mut dyn Backend) -> Result<Answers, EngineError> {
    let names = Vec::from_iter(backend.program().ports.iter().map(|port| port.name.clone()));
    let mut answers = Vec::new();
    let mut start = 0;
    for rows in PASSES {
        let row = |position: usize| Row::new(0, position, (7 * position % VOCAB) as u32);
        backend.pass(&Vec::from_iter((start..start + rows).map(row)))?;
        start += rows;
        for name in &names {
            let values = (0..rows).flat_map(|row| backend.output(name, row).unwrap_or_default());
            answers.push((name.clone(), values.copied().collect()));
        }
    }
    Ok(answers)
}
