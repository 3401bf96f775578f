//! Attention over the KV cache with an online softmax, as in FlashAttention. It serves GQA, MLA in its absorbed form,
//! sliding windows, attention sinks and encoders.
//!
//! The queries of one sequence that share a KV head go through each block of the cache together, so the cache is read
//! once. Blocks are aligned to absolute positions, and a position that a query cannot see adds nothing, whatever it
//! holds. So a query's sums do not depend on the other queries.
//!
//! It is split-KV attention: a tile takes its queries through one part of the positions, and [`merge`] joins the parts.
//!
//! Sparse and compressed attention, and their indexer, run on the same blocks, which they gather from the positions that a row reads.

mod batch;
mod blocks;
mod gather;
mod merge;
mod scores;
mod select;
mod sparse;
mod values;

use laminar_ir::{CacheFormat, QUERY_BATCH, SOFTMAX_TOTALS};

use self::batch::Batch;
pub(super) use self::merge::merge;
pub(super) use self::select::select;
pub(super) use self::sparse::{Queries, compressed_attention, sparse_attention};
use super::chunks::with_chunk;
use crate::simd::{Simd, vectorised};
use crate::views::Views;

pub(super) fn attention<S: Simd>(
    s: S,
    Views { inputs, output, temp, .. }: Views,
    format: CacheFormat,
    heads: usize,
    scale: f32,
) {
    let q = inputs.activation(0);
    let key_cache = inputs.cache(1);
    let value_cache = inputs.cache(2);
    let sinks = inputs.optional_constant(3);
    let key_width = key_cache.width();
    let (reduction, part) = inputs.part();
    // In MLA a value is only the front of a slot, so its width is not the cache's.
    let value_width = reduction.head;
    let partial_width = value_width + SOFTMAX_TOTALS;
    let mut out = output.activation();
    let tile_heads = out.cols().start / value_width..out.cols().end / value_width;
    // Query heads for each KV head.
    let group = heads / key_cache.heads();

    let mut batch = Batch::new(temp, key_width, value_width);
    for (sequence, rows) in inputs.sequences() {
        let visible_from = |row: usize| {
            let row = &inputs.rows()[row];
            reduction.visible(row.position, row.ahead, sequence.positions.end)
        };
        let sees_part = |row: &usize| reduction.parts_of(visible_from(*row)).any(|seen| seen == part);
        let end = visible_from(rows.end - 1).end;
        for kv_head in tile_heads.start / group..tile_heads.end.div_ceil(group) {
            let keys = key_cache.head(rows.start, kv_head, end);
            let values = value_cache.head(rows.start, kv_head, end);
            let heads = tile_heads.start.max(kv_head * group)..tile_heads.end.min((kv_head + 1) * group);
            let seeing = rows.clone().filter(sees_part);
            let mut waiting = seeing.flat_map(|row| heads.clone().map(move |head| (row, head))).peekable();
            while waiting.peek().is_some() {
                let members = waiting.clone().take(QUERY_BATCH).enumerate();
                vectorised!(s, {
                    for (i, (row, head)) in waiting.by_ref().take(QUERY_BATCH).enumerate() {
                        let visible = visible_from(row);
                        // A sink counts once, in the first part.
                        let sinks = sinks.filter(|_| reduction.parts_of(visible.clone()).next() == Some(part));
                        let query = &q.row::<f32>(row)[(head - tile_heads.start) * key_width..][..key_width];
                        batch.start(i, visible, sinks.map(|sinks| sinks[head]));
                        batch.set_query(s, i, query, scale, format);
                    }
                });
                with_chunk!(format, C => batch.attend::<S, C>(s, keys, values, reduction, part));
                vectorised!(s, {
                    for (i, (row, head)) in members {
                        let out = &mut out.row::<f32>(row)[(head - tile_heads.start) * partial_width..];
                        batch.finish(s, i, format, &mut out[..partial_width]);
                    }
                });
            }
        }
    }
}
