//! Which sites run each stage of a pass.

use std::ops::Range;

use laminar_ir::{BoundStage, PassSize};

/// Each stage's sites, in a pass of this `size`. A stage takes the sites after those
/// of the stage before, so that stages with no wait between them, such as the projections of q, k and v, run side by side
/// where they fit.
pub(super) fn assign_sites(stages: &[BoundStage], sites: usize, size: PassSize) -> impl Iterator<Item = Range<usize>> {
    stages.iter().enumerate().scan(0, move |next, (index, stage)| {
        let count = stage.tiles(size).min(sites);
        let waits_for_previous = stage.waits.iter().any(|wait| wait + 1 == index);
        let first = if waits_for_previous || *next + count > sites { 0 } else { *next };
        *next = first + count;
        Some(first..*next)
    })
}

/// For a graph with a kernel for each stage, the stages that each must follow: its certified waits, and the stages that
/// last used the scratch of its `assigned` sites.
pub(super) fn predecessors(stages: &[BoundStage], assigned: &[Range<usize>], sites: usize) -> Vec<Vec<usize>> {
    let mut last_users = vec![None; sites];
    let mut all = Vec::new();
    for (index, (stage, sites)) in stages.iter().zip(assigned).enumerate() {
        let mut earlier = stage.waits.clone();
        for user in &mut last_users[sites.clone()] {
            earlier.extend(user.replace(index));
        }
        earlier.sort_unstable();
        earlier.dedup();
        all.push(earlier);
    }
    all
}
