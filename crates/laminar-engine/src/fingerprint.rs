//! A hash of all that decides the bits of a model's KV cache, by which its entries on disk are keyed.

use laminar_ir::{Layout, Program};
use laminar_runtime::{Backend, CacheEdit, Row};

use crate::{Compiled, Error};

/// The rows of the pass that samples the kernels.
const PROBE_ROWS: usize = 8;

impl Compiled {
    /// The fingerprint of this model as `backend` runs it, whose sequences are empty. `device` says what that runs on.
    ///
    /// The context, the pool, the sequences and the threads change no bit, so they count only where they change how state is
    /// laid out.
    pub(crate) fn fingerprint(&self, backend: &mut dyn Backend, device: &str) -> Result<blake3::Hash, Error> {
        let Program { packing, target, .. } = *backend.program();
        let Layout { numerics, blocks, .. } = backend.layout();
        let kinds = backend.program().all_kinds();
        let reductions =
            Vec::from_iter(kinds.flat_map(|kind| kind.program.reductions()).map(|(_, reduction)| reduction));
        let kernels =
            if matches!(target, laminar_ir::Target::Cpu(_)) { self.options.isa.to_string() } else { device.into() };
        let settings = (packing, numerics, blocks, reductions, backend.certified().place(), backend.is_invariant());

        let mut hasher = blake3::Hasher::new();
        hasher.update(&self.hash_weights()?);
        for text in [env!("CARGO_PKG_VERSION"), &kernels, &self.text.to_string(), &format!("{settings:?}")] {
            hasher.update(blake3::hash(text.as_bytes()).as_bytes());
        }
        hasher.update(bytemuck::cast_slice(&probe(backend)?));
        Ok(hasher.finalize())
    }
}

/// The logits of a short prompt. They tell apart kernels that have one name, such as those of two builds of one version,
/// and cover the kernels of every other rank.
fn probe(backend: &mut dyn Backend) -> Result<Vec<f32>, Error> {
    let Program { vocab, max_rows, .. } = *backend.program();
    let rows = PROBE_ROWS.min(backend.layout().ctx);
    let row =
        |position: usize| Row::new(0, position, (position * vocab / PROBE_ROWS) as u32).logits(position + 1 == rows);
    for pass in Vec::from_iter((0..rows).map(row)).chunks(max_rows) {
        backend.pass(pass)?;
    }
    let logits = backend.logits(0).unwrap_or_default().to_vec();
    backend.edit_cache(CacheEdit::Detach { sequence: 0 })?;
    Ok(logits)
}
