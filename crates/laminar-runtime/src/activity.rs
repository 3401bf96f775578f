//! What a back end records of each stage, for profiles and calibration.

use std::time::Instant;

use laminar_check::Certified;
use laminar_ir::{EvenPass, Work};

use crate::pass::Pass;

/// What one site did in one stage.
#[derive(Clone, Copy, Debug, PartialEq)]
#[non_exhaustive]
pub struct Activity {
    /// The site.
    pub site: usize,
    /// The stage, counted through all the cuts in order.
    pub stage: usize,
    /// When the site came to the stage.
    pub arrived: Instant,
    /// When the stage's waits were over.
    pub began: Instant,
    /// When no tile was left to take.
    pub ended: Instant,
    /// How many tiles the site ran.
    pub tiles: usize,
    /// What those tiles moved and computed, as the executor counts it.
    pub work: Work,
}

impl Activity {
    /// The activity of `site` in `stage`, which ends now.
    pub fn until_now(site: usize, stage: usize, arrived: Instant, began: Instant, tiles: usize, work: Work) -> Self {
        Self { site, stage, arrived, began, ended: Instant::now(), tiles, work }
    }

    /// That of a GPU, which counts as one site, in the stage number `index`. The work is the planner's count, as if every sequence
    /// of `pass` did what the first does.
    pub fn of_whole_stage(certified: &Certified, index: usize, tiles: usize, pass: &Pass, began: Instant) -> Self {
        let ended = Instant::now();
        let program = certified.program();
        let sequences = pass.sequences().len();
        let first = &pass.sequences()[0].positions;
        let even = EvenPass::new(sequences, first.start, first.len(), pass.head_rows().div_ceil(sequences));
        let stages_of = |cut| program.kind_of(cut).program.stages.iter().map(move |stage| (cut, stage));
        let (cut, stage) = program.cuts.iter().flat_map(stages_of).nth(index).expect("the program has the stage");
        let work = stage.steps.iter().map(|step| certified.layout().work(program, cut, step, even)).sum();
        Self { site: 0, stage: index, arrived: began, began, ended, tiles, work }
    }
}
