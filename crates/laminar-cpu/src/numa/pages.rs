//! Moves the pages of each matrix to the NUMA nodes whose sites read them.
//!
//! The sites' shares of a stage go through its matrix in order, so the matrix is cut in the same proportions. The shares
//! of a stack of experts are of those that were chosen, so there a site's experts are its node's only most of the time.
#![allow(unsafe_code)]

use std::ffi::{c_int, c_ulong};
use std::ops::Range;
use std::ptr::null_mut;

use laminar_check::Certified;
use laminar_ir::OperandFormat;

use super::Node;
use crate::weights::Image;

/// From Linux's `mempolicy.h`: the policy of a process that has asked for none, and "move the pages that only this process maps".
const MPOL_DEFAULT: c_int = 0;
const MPOL_MF_MOVE: c_int = 1 << 1;
/// Pages in one call of the system.
const PAGES_AT_ONCE: usize = 4096;

/// Moves `weights` to suit sites that stay on these `nodes`, unless the user has set a policy, as `numactl --interleave` does.
/// A page that cannot be moved costs only speed, so failures are ignored.
pub(crate) fn move_weights(certified: &Certified, weights: &Image, nodes: &[Node]) {
    if nodes.is_empty() || has_memory_policy() {
        return;
    }
    let tensors = certified.program().tensors.iter().zip(&certified.layout().tensors);
    let matrices = tensors.filter(|(constant, _)| matches!(constant.format, OperandFormat::Panels(_)));
    let matrices =
        Vec::from_iter(matrices.map(|(_, placed)| placed.address as usize..(placed.address + placed.bytes) as usize));
    // Each node fetches its own pages, so a file that is not yet cached is read straight to where it belongs.
    std::thread::scope(|scope| {
        let mut first = 0;
        for of_node in nodes.chunk_by(|a, b| a.number == b.number) {
            let sites = first..first + of_node.len();
            first = sites.end;
            let matrices = &matrices;
            let fetch = move || {
                let _pinned = of_node[0].enter();
                for matrix in matrices {
                    move_to(&weights.bytes()[part(matrix, &sites, nodes.len())], of_node[0].number);
                }
            };
            _ = std::thread::Builder::new().spawn_scoped(scope, fetch);
        }
    });
}

/// The part of `matrix` that these `sites` read, of `all` the sites.
fn part(matrix: &Range<usize>, sites: &Range<usize>, all: usize) -> Range<usize> {
    let edge = |site: usize| matrix.start + matrix.len() * site / all;
    edge(sites.start)..edge(sites.end)
}

fn has_memory_policy() -> bool {
    let mut policy = MPOL_DEFAULT;
    let none: c_ulong = 0;
    // SAFETY: with no mask, address or flags, it only writes the thread's policy to the integer.
    unsafe { libc::syscall(libc::SYS_get_mempolicy, &raw mut policy, null_mut::<c_ulong>(), none, none, none) };
    policy != MPOL_DEFAULT
}

/// Moves the pages that start within `bytes` to `node`.
fn move_to(bytes: &[u8], node: usize) {
    let page = rustix::param::page_size();
    let from_first_page = bytes.get(bytes.as_ptr().align_offset(page)..).unwrap_or_default();
    for bytes in from_first_page.chunks(PAGES_AT_ONCE * page) {
        // Only a page that is mapped can be moved, so each is read first.
        let read = |page: &[u8]| {
            std::hint::black_box(page[0]);
            page.as_ptr()
        };
        let pages = Vec::from_iter(bytes.chunks(page).map(read));
        let nodes = vec![node as c_int; pages.len()];
        let mut outcomes: Vec<c_int> = vec![0; pages.len()];
        let this_process: c_int = 0;
        // SAFETY: the three arrays have the length given. Moving a page changes neither its address nor its bytes.
        unsafe {
            libc::syscall(
                libc::SYS_move_pages,
                this_process,
                pages.len(),
                pages.as_ptr(),
                nodes.as_ptr(),
                outcomes.as_mut_ptr(),
                MPOL_MF_MOVE,
            )
        };
    }
}

#[test]
fn a_matrix_is_cut_as_the_sites_are() {
    assert_eq!([0..6, 6..8].map(|sites| part(&(1000..1800), &sites, 8)), [1000..1600, 1600..1800]);
}
