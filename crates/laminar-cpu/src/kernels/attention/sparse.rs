//! Attention over a list of places that is each row's own, so that a batch of queries is one row's heads.

use std::ops::Range;

use laminar_ir::{CacheFormat, QUERY_BATCH, SOFTMAX_TOTALS};

use super::batch::Batch;
use super::gather::{Gatherer, in_blocks};
use crate::kernels::chunks::with_chunk;
use crate::simd::{Simd, vectorised};
use crate::views::{Inputs, ViewMut, Views};

/// How an op's queries are read.
#[derive(Clone, Copy)]
pub(crate) struct Queries {
    pub format: CacheFormat,
    pub heads: usize,
    pub scale: f32,
}

/// The list is the positions that an indexer has picked.
pub(crate) fn sparse_attention<S: Simd>(s: S, Views { inputs, output, temp, .. }: Views, queries: Queries) {
    let key_cache = inputs.cache(1);
    let value_cache = inputs.cache(2);
    let picks = inputs.activation(3);
    // In MLA the values are the front of the keys, so one copy serves for both.
    let is_one_cache = inputs.operand(1).address == inputs.operand(2).address;
    let (mut key_gatherer, temp) = Gatherer::new(temp, key_cache.width());
    let (mut value_gatherer, temp) = Gatherer::new(temp, inputs.part().0.head);
    each_batch(s, inputs, output.activation(), temp, queries, None, |batch, row, kv_head| {
        let end = inputs.rows()[row].position + 1;
        // A pick is an activation like any other, so each is checked before it addresses memory.
        let own = places(inputs, row).flat_map(|places| &picks.row::<f32>(row)[places]);
        let positions = own.filter(|pick| **pick >= 0.0).map(|pick| *pick as usize).filter(|position| *position < end);
        let keys = key_cache.head(row, kv_head, end);
        let values = value_cache.head(row, kv_head, end);
        with_chunk!(queries.format, C => in_blocks(positions, |positions| {
            let keys = key_gatherer.gather::<C>(keys, positions);
            let values = if is_one_cache { keys } else { value_gatherer.gather::<C>(values, positions) };
            batch.attend_to_block::<S, C>(s, keys, values, positions.len());
        }));
    });
}

/// The list is a window of recent positions, and then the summaries of all the whole groups, or of those that were picked.
pub(crate) fn compressed_attention<S: Simd>(
    s: S,
    Views { inputs, output, temp, .. }: Views,
    queries: Queries,
    window: usize,
    group: usize,
) {
    let recent = inputs.cache(1);
    let summaries = inputs.cache(2);
    let picks = inputs.optional_activation(4);
    let (mut gatherer, temp) = Gatherer::new(temp, recent.width());
    each_batch(s, inputs, output.activation(), temp, queries, Some(inputs.constant(3)), |batch, row, _| {
        let end = inputs.rows()[row].position + 1;
        let in_window = window.min(end);
        let mut attend = |cache, positions: &[usize]| {
            with_chunk!(queries.format, C => {
                let block = gatherer.gather::<C>(cache, positions);
                batch.attend_to_block::<S, C>(s, block, block, positions.len());
            })
        };
        let latest = places(inputs, row).flatten().take_while(|place| *place < in_window);
        in_blocks(latest.map(|place| end - in_window + place), |positions| attend(recent.head(row, 0, end), positions));

        // A summary is kept at the last position of its group.
        let summary = |place: usize| {
            let first = place.checked_sub(in_window)? * group;
            let member = match &picks {
                Some(picks) => Some(picks.row::<f32>(row)[first]).filter(|pick| *pick >= 0.0)? as usize,
                None => first,
            };
            (member / group < end / group).then(|| (member / group + 1) * group - 1)
        };
        let older = places(inputs, row).flatten().filter_map(summary);
        in_blocks(older, |positions| attend(summaries.head(row, 0, end), positions));
    });
}

/// The places of `row`'s list that belong to the tile's part.
fn places(inputs: Inputs, row: usize) -> impl Iterator<Item = Range<usize>> + use<> {
    let (reduction, part) = inputs.part();
    let position = inputs.rows()[row].position;
    reduction.positions_in(part, reduction.visible(position, 0, position + 1))
}

/// Has `attend` take each batch of the tile's queries, with its row and its KV head, and writes their partial results.
fn each_batch<S: Simd>(
    s: S,
    inputs: Inputs,
    mut out: ViewMut,
    temp: &mut [f32],
    Queries { format, heads, scale }: Queries,
    sinks: Option<&[f32]>,
    mut attend: impl FnMut(&mut Batch, usize, usize),
) {
    let q = inputs.activation(0);
    let (reduction, part) = inputs.part();
    let key_width = inputs.cache(1).width();
    let value_width = reduction.head;
    let partial_width = value_width + SOFTMAX_TOTALS;
    let tile_heads = out.cols().start / value_width..out.cols().end / value_width;
    let group = heads / inputs.cache(1).heads();
    // A sink counts once, in the first part.
    let sinks = sinks.filter(|_| part == 0);

    let mut batch = Batch::new(temp, key_width, value_width);
    for row in (0..out.rows()).filter(|row| places(inputs, *row).next().is_some()) {
        // These count from the tile's first head.
        let mut members = 0..0;
        while members.end < tile_heads.len() {
            let kv_head = (tile_heads.start + members.end) / group;
            let end = tile_heads.end.min((kv_head + 1) * group) - tile_heads.start;
            members = members.end..end.min(members.end + QUERY_BATCH);
            vectorised!(s, {
                for (i, head) in members.clone().enumerate() {
                    batch.start(i, 0..0, sinks.map(|sinks| sinks[tile_heads.start + head]));
                    batch.set_query(s, i, &q.row(row)[head * key_width..][..key_width], scale, format);
                }
            });
            attend(&mut batch, row, kv_head);
            vectorised!(s, {
                for (i, head) in members.clone().enumerate() {
                    batch.finish(s, i, format, &mut out.row::<f32>(row)[head * partial_width..][..partial_width]);
                }
            });
        }
    }
}
