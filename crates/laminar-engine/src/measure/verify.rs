//! Checks what a certificate leaves out: the kernels' arithmetic, on the model's own weights.

use std::collections::{BTreeMap, HashSet};

use laminar_check::{Certificate, Certified};
use laminar_formats::{Storage, WeightSource};
use laminar_ir::{Cut, EngineError, EngineNumerics, LOGITS, RESIDUAL, Role, Rows, TOKENS, evaluate};
use laminar_runtime::{Row, Runtime};

use crate::device::cpu::{self, Image};
use crate::{Compiled, Error};

/// Positions that each cut is run over: several groups of rows, and a ragged one.
const POSITIONS: usize = 11;
/// The largest error of a row under `exact` numerics, whose f32 sums come to about 1e-6.
const EXACT_LIMIT: f64 = 1e-4;
/// The same under other numerics, whose 8-bit roundings come to about 1e-2. It holds for the median row, since a near tie
/// in a router may fall the other way.
const ROUNDED_LIMIT: f64 = 0.1;

/// What [`Compiled::verify`] found.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Verification {
    /// The certificate of the embedding, the head and each kind of layer.
    pub certificates: Vec<Certificate>,
    /// Whether there was a checksum of the weights to check, as in a bundle.
    pub checksummed: bool,
    /// Each cut that was run, whole. A bundle that is split over ranks has no whole weights, so none is.
    pub trials: Vec<Trial>,
}

/// One cut, run by the kernels and by the f64 reference.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Trial {
    /// Which cut.
    pub cut: Cut,
    /// The name of the cut's kind.
    pub kind: String,
    /// The length of a row's error over the length of what the cut changed: the worst row's with `exact` numerics.
    pub exact: f64,
    /// The same ratio of the median row, with the model's own numerics.
    pub own: f64,
}

/// The rows of some tensors, by name.
type Tensors = BTreeMap<String, Rows>;

/// What the f64 reference makes of one cut.
struct Reference {
    /// What the cut reads.
    given: Tensors,
    /// Its results: the residual or the logits, and any other outputs.
    expected: Tensors,
    /// The KV caches that later layers may read.
    lent: Tensors,
}

impl Compiled {
    /// Certifies the program, checks a bundle's weights against their checksum, and runs the embedding, the head and
    /// one layer for each kind and mix of formats against the f64 reference. A difference is an error.
    pub fn verify(&self) -> Result<Verification, Error> {
        self.verify_weights()?;
        let found = self.run_trials();
        // Weights that changed meanwhile would explain any difference.
        self.check_unchanged().and(found)
    }

    /// A table of learned positions may have fewer than a trial would like.
    fn trial_positions(&self) -> usize {
        self.program.position_limit.map_or(POSITIONS, |limit| limit.min(POSITIONS))
    }

    fn run_trials(&self) -> Result<Verification, Error> {
        let certified = self.certify()?;
        let ranks = self.certify_chips()?;
        let certificates = ranks.first().unwrap_or(&certified).certificates();
        if self.bundle.is_some() && !ranks.is_empty() {
            return Ok(Verification { certificates, checksummed: true, trials: Vec::new() });
        }
        let image = self.image(&certified)?;
        let mut exact_backend = self.trial_backend(EngineNumerics::EXACT, &image)?;
        let mut own_backend = self.trial_backend(self.layout.numerics, &image)?;

        let token = |position: usize| (position * 7919 + 13) % self.program.vocab;
        let rows: Vec<_> = (0..self.trial_positions())
            .map(|position| Row::new(0, position, token(position) as u32).logits(true))
            .collect();
        // The residual and the outputs that the cuts so far have computed.
        let mut carried = Tensors::new();
        let mut trials = Vec::new();
        let mut seen = HashSet::new();
        for binding in &self.program.cuts {
            let cut = binding.cut;
            let kind = &self.program.kind_of(binding).name;
            let formats = Vec::from_iter(binding.constants.iter().map(|i| self.layout.tensors[*i].format));
            // A layer that lends its KV cache must fill it, for the trials of those that borrow it.
            let mut tensors = self.graphs.get(cut).into_iter().flat_map(|cut| &cut.graph.tensors);
            let lends = tensors.any(|(name, tensor)| tensor.is_shared_cache(name) && tensor.role == Role::State);
            if !seen.insert((kind, formats)) && !lends {
                continue;
            }
            let Reference { given, expected, lent } =
                self.reference_of_cut(cut, &certified, &image, &rows, &carried)?;
            let given_f32 = given.iter().map(|(name, rows)| (name.clone(), to_f32(rows))).collect();
            // The error of the row at `place` in ascending order, in the result where that is largest.
            let error_of = |backend: &mut Runtime, place: usize| {
                let found = backend.run_cut(cut, &rows, &given_f32)?;
                let of_result = |(name, expected)| errors(&found[name], expected, given.get(name))[place];
                Ok::<_, Error>(expected.iter().map(of_result).max_by(f64::total_cmp).unwrap_or(0.0))
            };
            let exact = error_of(&mut exact_backend, rows.len() - 1)?;
            let own = error_of(&mut own_backend, rows.len() / 2)?;
            for (error, limit) in [(exact, EXACT_LIMIT), (own, ROUNDED_LIMIT)] {
                if error.is_nan() || error > limit {
                    return Err(Error::Differs { cut, kind: kind.clone(), error, limit });
                }
            }
            trials.push(Trial { cut, kind: kind.clone(), exact, own });
            // Each cut reads what the ones before gave, rounded so that both sides start from the same numbers.
            for (name, mut rows) in expected.into_iter().chain(lent) {
                rows.iter_mut().flatten().for_each(|x| *x = f64::from(*x as f32));
                carried.insert(name, rows);
            }
        }
        Ok(Verification { certificates, checksummed: self.bundle.is_some(), trials })
    }

    /// Runs `cut` in f64 on the tokens of `rows` and on what earlier cuts have `carried` to it. Other inputs are zeros.
    fn reference_of_cut(
        &self,
        cut: Cut,
        certified: &Certified,
        image: &Image,
        rows: &[Row],
        carried: &Tensors,
    ) -> Result<Reference, EngineError> {
        let reference = |storage: &dyn Fn(&str) -> Storage, source: &dyn WeightSource| {
            let graph = self.text.graph(cut, storage)?;
            let mut given = graph.zero_ports(rows.len());
            for name in graph.of_role(Role::Input) {
                if let Some(rows) = carried.get(name) {
                    given.insert(name.into(), rows.clone());
                }
            }
            given.insert(TOKENS.into(), rows.iter().map(|row| vec![f64::from(row.token)]).collect());
            let is_cache = |name: &str| graph.tensors.get(name).is_some_and(|tensor| tensor.is_shared_cache(name));
            let results = evaluate(&graph, source, given.clone())?;
            let (lent, mut expected): (Tensors, Tensors) = results.into_iter().partition(|(name, _)| is_cache(name));
            let main_result = if cut.is_head() { LOGITS } else { RESIDUAL };
            let is_output_port = |name: &str| {
                graph.tensors.get(name).is_some_and(|tensor| tensor.is_port(name) && tensor.role == Role::Output)
            };
            expected.retain(|name, _| name == main_result || is_output_port(name));
            Ok(Reference { given, expected, lent })
        };
        match &self.spec {
            Some(spec) if self.program.packing.quant.is_none() => {
                reference(&|name| spec.storage(name), &self.checkpoint)
            }
            // A bundle's weights, and those that were quantised at load, exist only in the image.
            _ => {
                let source = image.unpacked(certified)?;
                reference(&|name| source.storage(name), &source)
            }
        }
    }

    /// A back end over `image` with `numerics`, and just enough room for a trial.
    fn trial_backend(&self, numerics: EngineNumerics, image: &Image) -> Result<Runtime, Error> {
        let rows = self.program.max_rows.max(POSITIONS);
        let certified = self.lower_again(self.program.target, numerics, rows, 1, self.trial_positions())?;
        Ok(cpu::load(certified, image.clone(), self.options.isa, None)?)
    }
}

fn to_f32(rows: &Rows) -> Vec<Vec<f32>> {
    rows.iter().map(|row| row.iter().map(|x| *x as f32).collect()).collect()
}

/// Each row's error, in ascending order. A layer is judged by what it adds to the residual, as far as f32 can show that.
fn errors(found: &[Vec<f32>], expected: &Rows, before: Option<&Rows>) -> Vec<f64> {
    let length = |values: &mut dyn Iterator<Item = f64>| values.map(|x| x * x).sum::<f64>().sqrt();
    let error = |(i, (found, expected)): (usize, (&Vec<f32>, &Vec<f64>))| {
        let change =
            length(&mut expected.iter().enumerate().map(|(j, x)| x - before.map_or(0.0, |before| before[i][j])));
        let least = 0.01 * length(&mut expected.iter().copied()) + f64::MIN_POSITIVE;
        (length(&mut found.iter().zip(expected).map(|(found, x)| f64::from(*found) - x)) / change.max(least)).abs()
    };
    let mut errors: Vec<_> = found.iter().zip(expected).enumerate().map(error).collect();
    errors.sort_by(f64::total_cmp);
    errors
}
