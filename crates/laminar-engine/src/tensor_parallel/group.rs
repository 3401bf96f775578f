//! Starts the ranks of a tensor parallel model.

use std::sync::Arc;
use std::thread;

use laminar_ir::{EngineError, Target};
use laminar_runtime::{Backend, Link, Runtime};

use super::follower::follow;
use super::leader::lead;
use super::rank::Rank;
use super::{identity, threads};
use crate::device::cpu::Node;
use crate::device::{OpenGpu, Resources, gpus_of_process};
use crate::{Compiled, Error};

/// Starts a thread for each rank but the first, whose passes run on the caller's thread.
pub(crate) fn start_threads(compiled: &Arc<Compiled>, gpus: &OpenGpu) -> Result<(Runtime, String), Error> {
    let ranks = compiled.chips.len();
    let cpu = compiled.program.target.share(ranks);
    let nodes = Node::of_ranks(ranks);
    let mut links = threads::group(ranks).into_iter();
    let leader_link = links.next().expect("a group has ranks");
    let mut followers = Vec::new();
    for (rank, link) in (1..).zip(links) {
        let compiled = compiled.clone();
        let gpus = gpus.clone();
        let node = nodes.get(rank).copied();
        let run = move || {
            // The rank's threads inherit the node, and its memory is first touched there.
            let _pinned = node.map(Node::enter);
            let loaded = compiled.load_device(&gpus, Resources { link: Some(&link), ordinal: rank, cpu });
            // The leader hears of a failure to load.
            let Ok((mut backend, _)) = loaded else { return };
            drop(compiled);
            let is_on_gpu = !matches!(backend.program().target, Target::Cpu(_));
            if let Err(error @ (EngineError::Device(_) | EngineError::Kernel(_))) = follow(&mut backend, &link)
                && is_on_gpu
            {
                // The other GPUs would wait in NCCL for ever.
                eprintln!("error: rank {rank}: {error}");
                std::process::exit(1);
            }
        };
        let thread = thread::Builder::new().name(format!("laminar-rank-{rank}"));
        followers.push(thread.spawn(run).map_err(EngineError::Thread)?);
    }
    let node = nodes.first().copied();
    let _pinned = node.map(Node::enter);
    let (mut backend, description) =
        compiled.load_device(gpus, Resources { link: Some(&leader_link), ordinal: 0, cpu })?;
    lead(&mut backend, leader_link, node, followers)?;
    Ok((backend, format!("{ranks} chips, each {description}")))
}

/// Starts rank 0 of an MPI job.
pub(crate) fn start_mpi_leader(compiled: &Compiled, gpus: &OpenGpu, rank: Rank) -> Result<(Runtime, String), Error> {
    let (link, mut backend, description) = load_mpi_rank(compiled, gpus, rank)?;
    lead(&mut backend, link, None, Vec::new())?;
    Ok((backend, format!("{} ranks, each {description}", rank.ranks)))
}

/// Starts any other rank of an MPI job, and follows rank 0's passes to the end.
pub(crate) fn run_mpi_follower(compiled: &Compiled, gpus: &OpenGpu, rank: Rank) -> Result<(), Error> {
    let (link, mut backend, _) = load_mpi_rank(compiled, gpus, rank)?;
    Ok(follow(&mut backend, &link)?)
}

/// Joins the MPI job, and loads this process's device.
fn load_mpi_rank(compiled: &Compiled, gpus: &OpenGpu, rank: Rank) -> Result<(Link, Runtime, String), Error> {
    let link = join_job()?;
    if link.place() != (rank.rank, rank.ranks) {
        return Err(Error::Mpi("it was started by another MPI than it was built with; use that one's mpirun".into()));
    }
    identity::check(compiled, &link)?;
    let resources = Resources { link: Some(&link), ordinal: rank.local, cpu: Target::Cpu(compiled.options.threads) };
    let (backend, description) = compiled.load_device(&gpus_of_process(gpus), resources)?;
    Ok((link, backend, description))
}

fn join_job() -> Result<Link, Error> {
    #[cfg(feature = "mpi")]
    return super::mpi::join();
    #[cfg(not(feature = "mpi"))]
    Err(Error::Mpi("it was built without MPI; build it with `--features mpi`".into()))
}
