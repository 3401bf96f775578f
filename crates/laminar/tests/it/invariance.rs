//! A sequence's logits are the same bits whatever the threads, the chunks and the other rows in its passes.

mod masked;

use laminar::{CacheFormat, Options, Quant, Row};
use proptest::collection::vec;
use proptest::prelude::*;
use proptest::test_runner::{Config, TestRunner};

use crate::backends::{Device, for_each_model};
use crate::fixtures::{compile, exact, families, path, same_bits, tokens};

/// Long enough to fill several blocks of the cache, and for a window to wrap its ring.
const LENGTHS: [usize; 3] = [230, 200, 70];

/// One way to run the sequences together.
#[derive(Clone, Debug)]
struct Schedule {
    threads: usize,
    max_rows: usize,
    /// The region of each sequence.
    regions: Vec<usize>,
    /// For each pass in turn, over and over: which sequence comes first, and how many rows each offers.
    passes: Vec<(usize, [usize; LENGTHS.len()])>,
    /// Every `n`th position asks for logits.
    asks: usize,
}

fn schedules() -> impl Strategy<Value = Schedule> {
    let rows = prop_oneof![1..=2_usize, 0..=9_usize, 0..=90_usize];
    let passes = vec((0..LENGTHS.len(), proptest::array::uniform(rows)), 1..12);
    let regions = Just(Vec::from_iter(0..=LENGTHS.len())).prop_shuffle();
    let max_rows = prop_oneof![3 => 1..=40_usize, 1 => 41..=256_usize];
    let asks = prop_oneof![Just(1), 2..20_usize];
    (1..=5_usize, max_rows, regions, passes, asks).prop_map(|(threads, max_rows, regions, passes, asks)| Schedule {
        threads,
        max_rows,
        regions,
        passes,
        asks,
    })
}

impl Schedule {
    /// The rows of each pass.
    fn rows(&self, sequences: &[Vec<u32>]) -> Vec<Vec<Row>> {
        let mut all = Vec::new();
        let mut reached = [0; LENGTHS.len()];
        for (first, offers) in self.passes.iter().cycle() {
            let mut rows = Vec::new();
            for i in (0..LENGTHS.len()).map(|i| (first + i) % LENGTHS.len()) {
                // No pass is empty, so the schedule ends.
                let offer = offers[i].max(usize::from(rows.is_empty()));
                let end = LENGTHS[i].min(reached[i] + offer.min(self.max_rows - rows.len()));
                let row = |at| Row::new(self.regions[i], at, sequences[i][at]).logits(at % self.asks == 0);
                rows.extend((reached[i]..end).map(row));
                reached[i] = end;
            }
            if rows.is_empty() {
                break;
            }
            all.push(rows);
        }
        all
    }
}

fn check(options: Options) {
    for_each_model(&families(), |family| {
        let model = path(family);
        let vocab = compile(&model, &options).program.vocab;
        let sequences = LENGTHS.map(|len| tokens(len as u64, len, vocab));
        let mut alone = Vec::new();
        for device in Device::all() {
            // A GPU's launch modes must give each other's bits too, so the first sets the standard for both.
            if alone.is_empty() || matches!(device, Device::Cpu(_)) {
                let run_alone = |tokens: &Vec<u32>| device.logits(&model, &options.clone().threads(1), tokens);
                alone = sequences.iter().map(run_alone).collect();
            }
            let config = Config { cases: 4, max_shrink_iters: 64, failure_persistence: None, ..Config::default() };
            let outcome = TestRunner::new(config).run(&schedules(), |schedule| {
                let Schedule { threads, max_rows, regions, .. } = &schedule;
                let options = options.clone().threads(*threads).max_rows(*max_rows).sequences(regions.len());
                let mut backend = device.load(&model, &options);
                for rows in schedule.rows(&sequences) {
                    backend.pass(&rows).unwrap();
                    for (n, row) in rows.iter().filter(|row| row.logits).enumerate() {
                        let i = regions.iter().position(|region| *region == row.sequence).unwrap();
                        prop_assert!(same_bits(backend.logits(n).unwrap(), &alone[i][row.position]), "{row:?} differs");
                    }
                }
                Ok(())
            });
            outcome.unwrap_or_else(|failure| panic!("{family} on {device:?}: {failure}"));
        }
    });
}

#[test]
fn exact_numerics_are_invariant() {
    check(exact());
}

#[test]
fn fast_numerics_are_invariant() {
    check(Options::default());
}

#[test]
fn quantised_weights_are_invariant() {
    // The other recipes need wider rows than these fixtures have: `formats.rs` holds every format to invariance.
    check(Options::default().quant(Quant::Q8_0));
    check(Options::default().quant(Quant::Q4_0));
}

#[test]
fn quantised_weights_are_invariant_under_exact_numerics() {
    check(exact().quant(Quant::Q4_0));
}

#[test]
fn quantised_caches_are_invariant() {
    for cache in [CacheFormat::Int8, CacheFormat::Int8Hadamard] {
        let mut options = Options::default();
        options.numerics.cache = cache;
        check(options);
    }
}

#[test]
fn a_region_forgets_the_sequence_that_it_held() {
    for_each_model(&families(), |family| {
        for device in Device::all() {
            let mut backend = device.load(&path(family), &Options::default().max_rows(16));
            let vocab = backend.program().vocab;
            let mut run = |seed, len| laminar_engine::logits(&mut *backend, &tokens(seed, len, vocab), 16).unwrap();
            let fresh = run(1, 70);
            let _ = run(2, 200);
            let reused = run(1, 70);
            assert!(same_bits(&fresh.concat(), &reused.concat()), "{family} on {device:?}");
        }
    });
}
