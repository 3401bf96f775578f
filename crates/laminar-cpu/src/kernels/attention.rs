//! Attention over the KV cache with an online softmax, as in FlashAttention. It serves GQA, MLA in its absorbed form,
//! sliding windows and attention sinks.
//!
//! The queries of one sequence that share a KV head go through each block of the cache together, so the cache is read
//! once. Blocks are aligned to absolute positions, and a position that a query cannot see adds nothing, whatever it
//! holds. So a query's sums do not depend on the other queries.
//!
//! It is split-KV attention: a tile takes its queries through one part of the positions, and [`merge`] joins the parts.

use std::ops::Range;

use laminar_ir::{CacheFormat, HEAD_PAD, PAGE_TOKENS, QUERY_BATCH, Reduction, SOFTMAX_TOTALS};

use super::chunks::{Chunk, F16, hadamard, with_chunk};
use super::register_tile::each_register_tile;
use crate::simd::{LANES, Math, Simd, each_vector, vectorised};
use crate::views::{CacheBlock, CacheHead, Views};

/// One chunk of a query or of its sum of values: two vectors.
type Pair = [[f32; LANES]; 2];
type Scores = [f32; PAGE_TOKENS];

/// Queries on their way through the cache.
struct Batch<'a> {
    count: usize,
    key_chunks: usize,
    value_chunks: usize,
    /// Scaled and padded.
    queries: &'a mut [Pair],
    /// Each query's weighted sum of values so far.
    sums: &'a mut [Pair],
    /// Each query's scores in the current block, and then its weights there.
    scores: &'a mut [Scores],
    /// The positions that each query sees.
    visible: [Range<usize>; QUERY_BATCH],
    /// The running maximum of each query's scores, which its sums and its denominator are relative to.
    running_max: [f32; QUERY_BATCH],
    /// The sum of each query's weights so far, lane by lane.
    denominators: [[f32; LANES]; QUERY_BATCH],
}

/// Stands for a number of chunks in a head that is not known until the kernel runs. The usual heads have kernels in which it
/// is a constant, since those need no bounds check in their inner loops.
const ANY_CHUNKS: usize = 0;

/// The chunks of a head and the bytes of its slot in `block`: constants, unless `CHUNKS` is [`ANY_CHUNKS`].
#[inline(always)]
fn head_size<C: Chunk, const CHUNKS: usize>(chunks: usize, block: CacheBlock) -> (usize, usize) {
    if CHUNKS == ANY_CHUNKS { (chunks, block.slot_bytes) } else { (CHUNKS, CHUNKS * C::BYTES) }
}

/// The most queries in a register tile.
const fn register_queries<S: Simd>() -> usize {
    if S::MANY_REGISTERS { 4 } else { S::REGISTER_ROWS - S::REGISTER_ROWS / 4 }
}

/// The keys and the values of one block of positions.
#[derive(Clone, Copy)]
struct Blocks<'a> {
    keys: CacheBlock<'a>,
    values: CacheBlock<'a>,
}

impl Blocks<'_> {
    /// Asks for piece `n` of so many `pieces` of the blocks that are read next, so that memory works while these are computed.
    /// The processor cannot foresee the jump to the next page, and reads two streams at once faster than one after another.
    #[inline(always)]
    fn prefetch_next<S: Simd, C: Chunk, const CHUNKS: usize>(self, s: S, n: usize, pieces: usize) {
        for block in [self.keys, self.values] {
            let (_, slot_bytes) = head_size::<C, CHUNKS>(CHUNKS, block);
            let piece_bytes = PAGE_TOKENS * slot_bytes / pieces;
            for line in 0..piece_bytes.div_ceil(64) {
                s.prefetch_near(block.next.wrapping_add(n * piece_bytes + 64 * line));
            }
        }
    }
}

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

    let key_chunks = key_width.div_ceil(HEAD_PAD);
    let value_chunks = value_width.div_ceil(HEAD_PAD);
    let (queries, rest) = temp.split_at_mut(QUERY_BATCH * HEAD_PAD * key_chunks);
    let (sums, scores) = rest.split_at_mut(QUERY_BATCH * HEAD_PAD * value_chunks);
    let mut batch = Batch {
        count: 0,
        key_chunks,
        value_chunks,
        queries: bytemuck::cast_slice_mut(queries),
        sums: bytemuck::cast_slice_mut(sums),
        scores: scores.as_chunks_mut().0,
        visible: [const { 0..0 }; QUERY_BATCH],
        running_max: [0.0; QUERY_BATCH],
        denominators: [[0.0; LANES]; QUERY_BATCH],
    };
    let visible_from = |row: usize| reduction.visible(inputs.rows()[row].position);
    let sees_part = |row: &usize| reduction.parts_of(visible_from(*row)).any(|seen| seen == part);
    for (_, rows) in inputs.sequences() {
        for kv_head in tile_heads.start / group..tile_heads.end.div_ceil(group) {
            let keys = key_cache.head(rows.end - 1, kv_head);
            let values = value_cache.head(rows.end - 1, kv_head);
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
                        let query = batch.start(i, visible, sinks.map(|sinks| sinks[head]));
                        let unscaled = &q.row::<f32>(row)[(head - tile_heads.start) * key_width..];
                        each_vector!(s, query[..key_width], _, q in unscaled => s.mul(q, s.splat(scale)));
                        if format == CacheFormat::Int8Hadamard {
                            hadamard(query);
                        }
                    }
                });
                match (format, key_chunks, value_chunks, value_cache.width().div_ceil(HEAD_PAD)) {
                    (CacheFormat::F16, 2, 2, 2) => batch.attend::<S, F16, 2>(s, keys, values, reduction, part),
                    (CacheFormat::F16, 4, 4, 4) => batch.attend::<S, F16, 4>(s, keys, values, reduction, part),
                    _ => with_chunk!(format, C => batch.attend::<S, C, ANY_CHUNKS>(s, keys, values, reduction, part)),
                }
                vectorised!(s, {
                    for (i, (row, head)) in members {
                        let sum = bytemuck::cast_slice_mut(&mut batch.sums[i * value_chunks..][..value_chunks]);
                        if format == CacheFormat::Int8Hadamard {
                            hadamard(sum);
                        }
                        let out = &mut out.row::<f32>(row)[(head - tile_heads.start) * partial_width..];
                        each_vector!(s, out[..value_width], _, sum in sum => sum);
                        out[value_width] = batch.running_max[i];
                        out[value_width + 1] = s.sum(s.load(&batch.denominators[i]));
                    }
                });
            }
        }
    }
}

/// Joins the partial results of each row and head: each part counts by how near its maximum is to the highest.
pub(super) fn merge<S: Simd>(s: S, Views { inputs, output, .. }: Views) {
    let reduction = inputs.operand(0).format.reduction().expect("a merge reads partial results");
    let width = reduction.head;
    let mut out = output.activation();
    let rows = inputs.rows();
    let parts_of = |row: usize| reduction.parts_of(reduction.visible(rows[row].position));
    // A row's results in each of its parts, and the share of each in one head.
    let mut parts = [&[][..]; Reduction::MAX_PARTS];
    let mut shares = [0.0; Reduction::MAX_PARTS];
    vectorised!(s, {
        for row in 0..rows.len() {
            let mut count = 0;
            for part in parts_of(row) {
                parts[count] = inputs.partials(0, row).of(part);
                count += 1;
                // The parts lie far apart, where the processor would not look ahead by itself.
                for line in inputs.partials(0, (row + 1).min(rows.len() - 1)).of(part).chunks(LANES) {
                    s.prefetch(line.as_ptr().cast());
                }
            }
            let parts = &parts[..count];
            for (head, out) in out.row::<f32>(row).chunks_exact_mut(width).enumerate() {
                let sums = head * (width + SOFTMAX_TOTALS);
                let totals = sums + width;
                let highest = parts.iter().map(|part| part[totals]).fold(f32::NEG_INFINITY, f32::max);
                let mut denominator = 0.0;
                for (share, part) in shares.iter_mut().zip(parts) {
                    *share =
                        if part[totals] == highest { 1.0 } else { s.store(s.exp(s.splat(part[totals] - highest)))[0] };
                    denominator += *share * part[totals + 1];
                }
                let reciprocal = s.splat(denominator.recip());
                for (vector, out) in out.chunks_mut(LANES).enumerate() {
                    let mut merged = s.splat(0.0);
                    for (share, part) in shares.iter().zip(parts) {
                        merged = s.fma(s.splat(*share), s.load_front(&part[sums + vector * LANES..totals]), merged);
                    }
                    s.store_front(s.mul(merged, reciprocal), out);
                }
            }
        }
    });
}

impl Batch<'_> {
    /// Makes query `i` the last of the batch, with nothing summed but its sink. Gives its zeroed values, to fill.
    #[inline(always)]
    fn start(&mut self, i: usize, visible: Range<usize>, sink: Option<f32>) -> &mut [f32] {
        self.count = i + 1;
        self.visible[i] = visible;
        self.running_max[i] = sink.unwrap_or(-1e30);
        self.denominators[i] = [0.0; LANES];
        self.denominators[i][0] = if sink.is_some() { 1.0 } else { 0.0 };
        self.sums[i * self.value_chunks..][..self.value_chunks].fill(Pair::default());
        let query = &mut self.queries[i * self.key_chunks..][..self.key_chunks];
        query.fill(Pair::default());
        bytemuck::cast_slice_mut(query)
    }

    /// Takes the queries through every block of `part` that any of them sees.
    fn attend<S: Simd, C: Chunk, const CHUNKS: usize>(
        &mut self,
        s: S,
        keys: CacheHead,
        values: CacheHead,
        reduction: Reduction,
        part: usize,
    ) {
        let all = self.visible[0].start..self.visible[self.count - 1].end;
        let starts = |seen: Range<usize>| (seen.start / PAGE_TOKENS * PAGE_TOKENS..seen.end).step_by(PAGE_TOKENS);
        for start in reduction.positions_in(part, all).flat_map(starts) {
            let blocks = Blocks { keys: keys.block(start), values: values.block(start) };
            each_register_tile!(self.count, register_queries::<S>(), first, Q => vectorised!(s, {
                let within = |position: usize| position.clamp(start, start + PAGE_TOKENS) - start;
                let slots = within(self.visible[first].start)..within(self.visible[first + Q - 1].end);
                if !slots.is_empty() {
                    self.score::<S, C, CHUNKS, Q>(s, first, blocks, slots.clone());
                    let mut rescales = [s.splat(0.0); Q];
                    for (rescale, i) in rescales.iter_mut().zip(first..) {
                        let visible = within(self.visible[i].start)..within(self.visible[i].end);
                        *rescale = self.online_softmax(s, i, visible);
                    }
                    // A weight of zero does not hide a value that is infinite or NaN. So the queries add values
                    // together only at the slots that they all see, and each takes the few other slots by itself.
                    let latest = &self.visible[first + Q - 1];
                    let earliest = &self.visible[first];
                    let shared = within(latest.start)..within(earliest.end.max(latest.start));
                    if slots.start < shared.start {
                        for (rescale, i) in rescales.iter_mut().zip(first..) {
                            let before = within(self.visible[i].start)..within(self.visible[i].end).min(shared.start);
                            self.add_values_alone::<S, C>(s, i, s.store(*rescale)[0], blocks, before);
                            *rescale = s.splat(1.0);
                        }
                    }
                    if const { S::MANY_REGISTERS && CHUNKS != ANY_CHUNKS } {
                        self.add_values::<S, C, CHUNKS, Q, 2>(s, first, rescales, blocks, shared.clone());
                    } else {
                        self.add_values::<S, C, CHUNKS, Q, 1>(s, first, rescales, blocks, shared.clone());
                    }
                    if shared.end < slots.end {
                        for i in first..first + Q {
                            self.add_values_alone::<S, C>(s, i, 1.0, blocks, shared.end..within(self.visible[i].end));
                        }
                    }
                }
            }));
        }
    }

    /// The scores of `Q` queries at `slots`, and at their neighbours up to a multiple of 4.
    #[inline(always)]
    fn score<S: Simd, C: Chunk, const CHUNKS: usize, const Q: usize>(
        &mut self,
        s: S,
        first: usize,
        blocks: Blocks,
        slots: Range<usize>,
    ) {
        let (chunks, slot_bytes) = head_size::<C, CHUNKS>(self.key_chunks, blocks.keys);
        let block = &blocks.keys.bytes[..PAGE_TOKENS * slot_bytes];
        let queries = &self.queries[first * chunks..][..Q * chunks];
        let scores = &mut self.scores[first..][..Q];
        for four in slots.start / 4..slots.end.div_ceil(4).min(PAGE_TOKENS / 4) {
            let rows = &block[4 * four * slot_bytes..][..4 * slot_bytes];
            if first == 0 {
                // The first half. `add_values` asks for the second.
                blocks.prefetch_next::<S, C, CHUNKS>(s, four, PAGE_TOKENS / 2);
            }
            let mut dots = [[s.splat(0.0); 4]; Q];
            for chunk in 0..chunks {
                for half in 0..2 {
                    for p in 0..4 {
                        let key = C::load(s, &rows[p * slot_bytes + chunk * C::BYTES..][..C::BYTES], half);
                        for q in 0..Q {
                            dots[q][p] = s.fold(s.load(&queries[q * chunks + chunk][half]), key, dots[q][p]);
                        }
                    }
                }
            }
            for q in 0..Q {
                scores[q].as_chunks_mut().0[four] = s.sum4(dots[q]);
            }
        }
    }

    /// One step of the online softmax: turns query `i`'s scores into weights, which are zero outside `slots`. Gives the
    /// factor that rescales the query's earlier sums to the new running maximum.
    #[inline(always)]
    fn online_softmax<S: Simd>(&mut self, s: S, i: usize, slots: Range<usize>) -> S::F {
        if slots.len() < PAGE_TOKENS {
            self.scores[i][..slots.start].fill(f32::NEG_INFINITY);
            self.scores[i][slots.end..].fill(f32::NEG_INFINITY);
        }
        let scores = self.scores[i].as_chunks_mut::<LANES>().0;
        let mut max = s.splat(self.running_max[i]);
        for scores in scores.iter() {
            max = s.max(max, s.load(scores));
        }
        let max = s.max_lane(max);
        // Most blocks leave the running maximum as it is, and then the exponential would give exactly 1.
        let rescale = if max == self.running_max[i] { s.splat(1.0) } else { s.exp(s.splat(self.running_max[i] - max)) };
        let mut denominator = s.mul(s.load(&self.denominators[i]), rescale);
        for scores in scores {
            let weights = s.exp(s.sub(s.load(scores), s.splat(max)));
            *scores = s.store(weights);
            denominator = s.add(denominator, weights);
        }
        self.running_max[i] = max;
        self.denominators[i] = s.store(denominator);
        rescale
    }

    /// [`Self::add_values`] for query `i` alone. It stays out of line, so that the common case keeps its registers.
    #[inline(never)]
    fn add_values_alone<S: Simd, C: Chunk>(
        &mut self,
        s: S,
        i: usize,
        rescale: f32,
        blocks: Blocks,
        slots: Range<usize>,
    ) {
        vectorised!(s, self.add_values::<S, C, ANY_CHUNKS, 1, 1>(s, i, [s.splat(rescale)], blocks, slots))
    }

    /// Adds the values at `slots`, weighted, to the sums of `Q` queries, `N` chunks at a time. `N` divides the chunks.
    #[inline(always)]
    fn add_values<S: Simd, C: Chunk, const CHUNKS: usize, const Q: usize, const N: usize>(
        &mut self,
        s: S,
        first: usize,
        rescales: [S::F; Q],
        blocks: Blocks,
        slots: Range<usize>,
    ) {
        let (chunks, slot_bytes) = head_size::<C, CHUNKS>(self.value_chunks, blocks.values);
        let block = &blocks.values.bytes[..PAGE_TOKENS * slot_bytes];
        let weights = &self.scores[first..][..Q];
        let stored = &mut self.sums[first * chunks..][..Q * chunks];
        let steps = chunks / N * PAGE_TOKENS;
        for group in 0..chunks / N {
            let chunk = N * group;
            let mut sums = [[[s.splat(0.0); 2]; N]; Q];
            for q in 0..Q {
                for n in 0..N {
                    for half in 0..2 {
                        sums[q][n][half] = s.mul(s.load(&stored[q * chunks + chunk + n][half]), rescales[q]);
                    }
                }
            }
            for slot in slots.start..slots.end.min(PAGE_TOKENS) {
                if first == 0 {
                    blocks.prefetch_next::<S, C, CHUNKS>(s, steps + group * PAGE_TOKENS + slot, 2 * steps);
                }
                let bytes = &block[slot * slot_bytes + chunk * C::BYTES..][..N * C::BYTES];
                for n in 0..N {
                    for half in 0..2 {
                        let value = C::load(s, &bytes[n * C::BYTES..][..C::BYTES], half);
                        for q in 0..Q {
                            sums[q][n][half] = s.fma(s.splat(weights[q][slot]), value, sums[q][n][half]);
                        }
                    }
                }
            }
            for q in 0..Q {
                for n in 0..N {
                    stored[q * chunks + chunk + n] = [s.store(sums[q][n][0]), s.store(sums[q][n][1])];
                }
            }
        }
    }
}
