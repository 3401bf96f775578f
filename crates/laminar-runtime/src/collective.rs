//! How the ranks of a tensor parallel model exchange what they have computed.

use std::sync::Arc;

use laminar_check::Certified;
use laminar_ir::EngineError;

/// One rank's end of a group that exchanges bytes of the host's memory.
///
/// There is no all-reduce. A library's may add in an order that depends on the message's size, so ranks gather the
/// partial sums and add them in rank order.
pub trait Collective: Send + Sync {
    /// This rank's number, and how many ranks there are.
    fn place(&self) -> (usize, usize);

    /// `all` has an equal part for each rank, in rank order. Sends this rank's part, and fills in the others'.
    fn all_gather(&self, all: &mut [u8]) -> Result<(), EngineError>;

    /// Says that this rank has failed, so that no other waits for it.
    fn abandon(&self, _why: &str) {}
}

/// A rank's end of a group.
pub type Link = Arc<dyn Collective>;

/// Every rank's `bytes` in rank order, each padded with zeros to the length of the longest.
pub(crate) fn gather_padded(link: &Link, bytes: &[u8]) -> Result<Vec<u8>, EngineError> {
    let (rank, ranks) = link.place();
    let mut lens = vec![bytes.len() as u64; ranks];
    link.all_gather(bytemuck::cast_slice_mut(&mut lens))?;
    let longest = lens.into_iter().max().unwrap_or(0) as usize;
    let mut all = vec![0; longest * ranks];
    all[rank * longest..][..bytes.len()].copy_from_slice(bytes);
    if longest > 0 {
        link.all_gather(&mut all)?;
    }
    Ok(all)
}

/// Refuses a `link` of another rank than the one that `certified` is for. A whole model needs no link.
pub fn check_link(certified: &Certified, link: Option<&Link>) -> Result<(), EngineError> {
    let found = link.map_or((0, 1), |link| link.place());
    if found == certified.place() {
        return Ok(());
    }
    let in_words = |(rank, ranks)| format!("{rank} of {ranks}");
    Err(EngineError::Setting { name: "the rank", found: in_words(found), expected: in_words(certified.place()) })
}
