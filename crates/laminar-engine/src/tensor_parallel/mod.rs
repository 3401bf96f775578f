//! Tensor parallel: one model over several ranks, which are threads of this process or the processes of an MPI job.
//!
//! Rank 0 leads. It sends each call of its back end to the other ranks, which follow by making the same call of theirs.

mod follower;
mod group;
mod identity;
mod leader;
#[cfg(feature = "mpi")]
mod mpi;
mod orders;
mod polling;
mod rank;
mod threads;

pub(crate) use group::{run_mpi_follower, start_mpi_leader, start_threads};
pub use rank::Rank;
