//! On a machine with several NUMA nodes, keeps each thread on one, with the weights that it reads. Only Linux says where
//! its nodes are, and elsewhere nothing is moved.

#[cfg(target_os = "linux")]
mod nodes;
#[cfg(target_os = "linux")]
mod pages;

#[cfg(target_os = "linux")]
pub use nodes::{Node, Pinned};
#[cfg(not(target_os = "linux"))]
pub(crate) use one_node::move_weights;
#[cfg(not(target_os = "linux"))]
pub use one_node::{Node, Pinned};
#[cfg(target_os = "linux")]
pub(crate) use pages::move_weights;

#[cfg(not(target_os = "linux"))]
#[allow(missing_docs, reason = "these stand in for the items of Linux")]
mod one_node {
    #[derive(Clone, Copy)]
    pub enum Node {}

    pub struct Pinned;

    impl Node {
        pub fn of_ranks(_: usize) -> Vec<Self> {
            Vec::new()
        }

        pub(crate) fn of_sites(_: usize) -> Vec<Self> {
            Vec::new()
        }

        pub fn enter(self) -> Pinned {
            match self {}
        }
    }

    pub(crate) fn move_weights(_: &laminar_check::Certified, _: &crate::Image, _: &[Node]) {}
}
