//! What a program would run on a GPU, for checks that have none.

use laminar_check::Certified;
use laminar_ir::{Cut, PassSize, Target, bind};

use super::schedule::{self, Load};
use crate::codegen::method::Method;
use crate::codegen::source::Source;
use crate::gpu::GpuError;
use crate::settings::Distrusted;

/// The CUDA source of a program that is lowered for a GPU.
pub fn source_of(certified: &Certified) -> Result<String, GpuError> {
    let numerics = certified.layout().numerics;
    let stages = bind(certified.program(), certified.layout());
    Ok(Source::of(&stages, &Method::of_stages(&stages, numerics, Distrusted::default()), numerics)?.text)
}

/// How many blocks each of its stages has in a pass of this `size`, whose rows are shared evenly among so many `sequences`.
pub fn busy_blocks(certified: &Certified, size: PassSize, sequences: usize) -> Vec<usize> {
    let program = certified.program();
    let stages = bind(program, certified.layout());
    let methods = Method::of_stages(&stages, certified.layout().numerics, Distrusted::default());
    let runs = sequences * (size.rows / sequences).div_ceil(schedule::run_rows(&stages));
    let blocks = program.target.sites() / Target::SITES_OF_MULTIPROCESSOR;
    let load = Load { size, runs, sequences, max_rows: program.max_rows, blocks };
    let step = Cut::Step.range_in(&stages, |stage| stage.cut);
    schedule::shares(&stages, &methods, step, load).map(|share| share.blocks.into()).collect()
}
