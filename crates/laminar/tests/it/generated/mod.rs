//! Whatever is certified runs, and is right: generated programs against the f64 reference, on every back end.
//!
//! `LAMINAR_PROGRAMS` names other seeds to try, as in `100..2000`. A failure prints its seed.

mod writer;

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;

use laminar::{Backend, Compiled, Cut, EngineError, Error, Model, Options, Quant, Row, Rows, Storage, evaluate};

use self::writer::{MAX_POSITIONS, VOCAB, program};
use crate::backends::Device;
use crate::fixtures::{compile, exact, path, same_bits, tokens};

/// These seeds reach every op. They are few, since the emulated GPU must compile each program.
const GPU_SEEDS: Range<u64> = 0..9;
const CPU_SEEDS: Range<u64> = 0..48;

fn seeds() -> Range<u64> {
    match std::env::var("LAMINAR_PROGRAMS").ok().as_ref().and_then(|range| range.split_once("..")) {
        Some((start, end)) => start.parse().unwrap()..end.parse().unwrap(),
        None if !matches!(Device::all()[0], Device::Cpu(_)) => GPU_SEEDS,
        None => CPU_SEEDS,
    }
}

/// A program, a sequence to run it on, and what the reference gives.
struct Case {
    seed: u64,
    options: Options,
    tokens: Vec<u32>,
    /// Each input's rows, one after another. Position `p` reads row `p`.
    inputs: Vec<(String, Vec<f32>)>,
    /// The logits and every other output, at each position.
    expected: BTreeMap<String, Rows>,
}

/// Some positions' rows of each output.
type Outputs = BTreeMap<(String, usize), Vec<f32>>;

impl Case {
    fn new(seed: u64) -> Self {
        // Row tiles hold 8 rows, 64 or a whole pass, and attention goes by 32 queries and 64 positions.
        let (length, max_rows) = [(70, 256), (135, 256), (70, 65), (70, 9), (270, 256)][seed as usize % 5];
        let options = exact().program(program(seed)).ctx(MAX_POSITIONS).sequences(2).max_rows(max_rows);
        let options = options.threads(1 + seed as usize % 3);
        let compiled = compile(&path("llama"), &options);
        let tokens = tokens(seed, length, VOCAB);

        let mut given = BTreeMap::from([("tokens".into(), tokens.iter().map(|id| vec![f64::from(*id)]).collect())]);
        let mut inputs = Vec::new();
        for port in compiled.program.ports.iter().filter(|port| port.is_input) {
            let draws = crate::fixtures::tokens(port.width as u64, length * port.width, 64);
            let values = Vec::from_iter(draws.into_iter().map(|draw| draw as f32 / 32.0 - 1.0));
            let rows = values.chunks(port.width).map(|row| row.iter().copied().map(f64::from).collect());
            given.insert(port.name.clone(), rows.collect());
            inputs.push((port.name.clone(), values));
        }
        let storage = |name: &str| compiled.spec.as_ref().map_or(Storage::Unplaced, |spec| spec.storage(name));
        let graph = compiled.text.graph(Cut::Step, &storage).unwrap();
        let mut expected = evaluate(&graph, &compiled.checkpoint, given).unwrap();
        expected.retain(|name, _| graph.step_io().outputs.contains(name));
        Self { seed, options, tokens, inputs, expected }
    }

    /// Runs the sequence in passes of `pass_rows`, after a few rows of another. Every third row does without logits.
    fn run(&self, backend: &mut dyn Backend, pass_rows: usize) -> Outputs {
        let input = |position| Some(position).filter(|_| !self.inputs.is_empty());
        let row =
            |sequence, position: usize| Row::new(sequence, position, self.tokens[position]).input(input(position));
        let own = (0..self.tokens.len()).map(|position| row(1, position).logits(position % 3 != 1));
        let rows = Vec::from_iter((0..3).map(|position| row(0, position)).chain(own));
        let inputs = Vec::from_iter(self.inputs.iter().map(|(name, values)| (name.as_str(), &values[..])));
        let ports = backend.program().ports.clone();

        let mut found = Outputs::new();
        for pass in rows.chunks(pass_rows) {
            backend.pass_with(pass, &inputs).unwrap_or_else(|error| panic!("seed {}: {error}", self.seed));
            for (n, row) in pass.iter().filter(|row| row.logits).enumerate() {
                found.insert(("logits".into(), row.position), backend.logits(n).unwrap().into());
            }
            for port in ports.iter().filter(|port| !port.is_input) {
                let held = pass.iter().filter(|row| row.logits || !port.of_head).enumerate();
                for (n, row) in held.filter(|(_, row)| row.sequence == 1) {
                    found.insert((port.name.clone(), row.position), backend.output(&port.name, n).unwrap().into());
                }
            }
        }
        found
    }

    /// Each row's largest error, against 1 or its largest value if that is more. They are in ascending order.
    fn errors(&self, found: &Outputs) -> Vec<f64> {
        assert!(self.expected.keys().all(|name| found.contains_key(&(name.clone(), 0))), "seed {}", self.seed);
        let error = |((name, position), found): (&(String, usize), &Vec<f32>)| {
            let expected = &self.expected[name][*position];
            assert!(found.len() == expected.len() && found.iter().all(|x| x.is_finite()), "seed {}", self.seed);
            let size = expected.iter().fold(1.0, |size: f64, x| size.max(x.abs()));
            found.iter().zip(expected).map(|(found, x)| (f64::from(*found) - x).abs() / size).fold(0.0, f64::max)
        };
        let mut errors = Vec::from_iter(found.iter().map(error));
        errors.sort_by(f64::total_cmp);
        errors
    }

    fn assert_exact(&self, backend: &mut dyn Backend, on: &str) {
        let worst = self.errors(&self.run(backend, self.options.max_rows)).pop().unwrap();
        assert!(worst < 1e-3, "seed {} on {on} is off by {worst}", self.seed);
    }

    /// With 8-bit weights and activations and an f16 cache, a near tie may flip a router, so the median row is judged.
    /// Unrelated rows would be off by about 1.
    fn assert_near_when_rounded(&self, device: Device) {
        let options = self.options.clone().numerics(Default::default()).quant(Quant::Q8_0);
        let backend = &mut *device.load(&path("llama"), &options);
        let found = self.run(backend, options.max_rows);
        let errors = self.errors(&found);
        let median = errors[errors.len() / 2];
        assert!(median < 0.03, "seed {} on {device:?} is off by {median} when rounded", self.seed);
        let in_short_passes = self.run(backend, 7);
        let is_invariant = found.iter().all(|(key, row)| same_bits(row, &in_short_passes[key]));
        assert!(is_invariant, "seed {} on {device:?} depends on the size of its passes", self.seed);
    }
}

#[test]
fn generated_programs_give_what_the_reference_does() {
    for case in seeds().map(Case::new) {
        let devices = Device::all();
        for device in &devices {
            case.assert_exact(&mut *device.load(&path("llama"), &case.options), &format!("{device:?}"));
        }
        case.assert_near_when_rounded(devices[case.seed as usize % devices.len()]);

        // Few such programs can be split. One that cannot must be refused as that, and not by the checker.
        let split = case.options.clone().chips(2).device(laminar::Device::Cpu);
        match Compiled::open(&path("llama"), &split, &mut |_| {}) {
            Ok(compiled) => case.assert_exact(Model::new(compiled).unwrap().backend(), "two ranks"),
            Err(Error::Engine(EngineError::Unsplittable { .. })) => {}
            Err(error) => panic!("seed {}: {error}", case.seed),
        }
    }
}

/// So the test above finds any op that a back end has no kernel for.
#[test]
fn the_generated_programs_have_every_op() {
    let unknown = program(0).replacen("embed(", "no_such_op(", 1);
    let refusal = Compiled::open(&path("llama"), &exact().program(unknown), &mut |_| {}).unwrap_err().to_string();
    let listed = refusal.split_once("expected one of").unwrap().1.lines().next().unwrap();
    let mut lacking = BTreeSet::from_iter(listed.split('`').skip(1).step_by(2));
    assert!(lacking.contains("matmul"), "{refusal}");
    for text in GPU_SEEDS.map(program) {
        lacking.retain(|op| !text.contains(&format!(" {op}(")));
    }
    // Only the shard pass writes these.
    assert_eq!(lacking, BTreeSet::from(["all_reduce", "gather"]));
}
