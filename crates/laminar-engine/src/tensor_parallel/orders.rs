//! How the leader's calls reach the other ranks. All ranks keep the same account of their sequences, so all accept or
//! refuse a call alike.

use bytemuck::{Pod, cast_slice_mut};
use laminar_ir::{Cut, EngineError, Port};
use laminar_runtime::{Backend, CacheEdit, CachePart, Call, Input, Link, Row, StateSlot};

use crate::device::gather;

/// An order's kind and three numbers; or a row's sequence, position, token and flags.
type Words = [u64; 4];

const END: u64 = 0;
/// With the number of rows, the number of those that read the inputs, and 1 for the draft step. The rows follow, and then the inputs.
const PASS: u64 = 1;
/// With the fields of that `CacheEdit`.
const KEEP: u64 = 2;
const RELEASE: u64 = 3;
const DETACH: u64 = 4;
const ATTACH: u64 = 5;
const ALLOCATE: u64 = 6;
const RESUME_LIVE: u64 = 7;
const RESUME_SNAPSHOT: u64 = 8;
const SNAPSHOT: u64 = 9;
/// With the two numbers of the part.
const READ: u64 = 10;
/// With those, and the number of the bytes that follow.
const WRITE: u64 = 11;

/// Stands for the position in a part that is a page.
const NO_POSITION: usize = usize::MAX;

const WANTS_LOGITS: u64 = 1;
const IS_TENTATIVE: u64 = 2;
const READS_INPUTS: u64 = 4;
/// The bits above the flags hold the rows that a row has ahead in its span.
const AHEAD_SHIFT: u32 = 8;

/// Sends or receives orders. Its buffers are kept, so that a pass allocates only when it is the largest so far.
pub(super) struct Orders {
    link: Link,
    inputs: Vec<Port>,
    words: Vec<Words>,
    rows: Vec<Row>,
    /// Input after input, the rows of it that a pass reads, in the order of the pass.
    input_values: Vec<f32>,
}

/// Gives every rank the leader's `values`. The other ranks pass as many, which are overwritten.
fn broadcast<T: Pod>(link: &Link, values: &mut Vec<T>) -> Result<(), EngineError> {
    let len = values.len();
    if len > 0 {
        values.resize(len * link.place().1, T::zeroed());
        link.all_gather(cast_slice_mut(values))?;
        values.truncate(len);
    }
    Ok(())
}

impl Orders {
    pub fn new(backend: &dyn Backend, link: Link) -> Self {
        let inputs = backend.program().ports.iter().filter(|port| port.is_input).cloned().collect();
        Self { link, inputs, words: Vec::new(), rows: Vec::new(), input_values: Vec::new() }
    }

    /// Has the other ranks make `call`.
    pub fn send(&mut self, call: Call) -> Result<(), EngineError> {
        match call {
            Call::Pass { step, rows, inputs } => self.send_pass(step, rows, inputs),
            Call::EditCache(edit) => {
                let (kind, numbers) = encode_edit(edit);
                self.send_header(kind, numbers)
            }
            Call::ReadCache(part) => self.send_header(READ, encode_part(part, 0)),
            Call::WriteCache(part, bytes) => {
                self.send_header(WRITE, encode_part(part, bytes.len()))?;
                broadcast(&self.link, &mut bytes.to_vec())
            }
        }
    }

    /// Has the other ranks stop following.
    pub fn send_end(&mut self) -> Result<(), EngineError> {
        self.send_header(END, [0; 3])
    }

    fn send_header(&mut self, kind: u64, numbers: [usize; 3]) -> Result<(), EngineError> {
        self.words.clear();
        self.words.push([kind, numbers[0] as u64, numbers[1] as u64, numbers[2] as u64]);
        broadcast(&self.link, &mut self.words)
    }

    fn send_pass(&mut self, step: Cut, rows: &[Row], inputs: &[Input]) -> Result<(), EngineError> {
        let input_indices = || rows.iter().filter_map(|row| row.input);
        self.send_header(PASS, [rows.len(), input_indices().count(), usize::from(step == Cut::DraftStep)])?;

        self.words.clear();
        for row in rows {
            let flags = (u64::from(row.logits) * WANTS_LOGITS)
                | (u64::from(row.tentative) * IS_TENTATIVE)
                | (u64::from(row.input.is_some()) * READS_INPUTS)
                | ((row.ahead as u64) << AHEAD_SHIFT);
            self.words.push([row.sequence as u64, row.position as u64, row.token.into(), flags]);
        }
        broadcast(&self.link, &mut self.words)?;

        self.input_values.clear();
        for Port { name, width, .. } in &self.inputs {
            let Some((_, values)) = inputs.iter().find(|(given, _)| given == name) else { continue };
            self.input_values.extend(input_indices().flat_map(|index| &values[index * width..][..*width]));
        }
        broadcast(&self.link, &mut self.input_values)
    }

    /// Waits for the leader's next order, and makes that call of `backend`. Gives false once the leader has ended.
    pub fn obey_next(&mut self, backend: &mut dyn Backend) -> Result<bool, EngineError> {
        self.words.resize(1, [0; 4]);
        broadcast(&self.link, &mut self.words)?;
        let kind = self.words[0][0];
        let [_, first, second, third] = self.words[0].map(|number| number as usize);
        match kind {
            PASS => self.obey_pass(backend, if third == 0 { Cut::Step } else { Cut::DraftStep }, first, second)?,
            READ => _ = backend.read_cache(decode_part(first, second))?,
            WRITE => {
                let mut bytes = vec![0; third];
                broadcast(&self.link, &mut bytes)?;
                backend.write_cache(decode_part(first, second), &bytes)?;
            }
            _ => match decode_edit(kind, [first, second, third]) {
                Some(edit) => backend.edit_cache(edit)?,
                None => return Ok(false),
            },
        }
        Ok(true)
    }

    fn obey_pass(
        &mut self,
        backend: &mut dyn Backend,
        step: Cut,
        rows: usize,
        input_rows: usize,
    ) -> Result<(), EngineError> {
        self.words.resize(rows, [0; 4]);
        broadcast(&self.link, &mut self.words)?;
        let mut input_indices = 0..input_rows;
        self.rows.clear();
        for &[sequence, position, token, flags] in &self.words {
            let row = Row::new(sequence as usize, position as usize, token as u32)
                .logits(flags & WANTS_LOGITS > 0)
                .tentative(flags & IS_TENTATIVE > 0)
                .ahead((flags >> AHEAD_SHIFT) as usize)
                .input(if flags & READS_INPUTS > 0 { input_indices.next() } else { None });
            // No one reads a follower's logits, so a GPU need not download them.
            self.rows.push(row.greedy(true));
        }
        if input_rows == 0 {
            return backend.pass_of(step, &self.rows, None);
        }

        let ports = || self.inputs.iter().filter(|port| port.step == step);
        self.input_values.resize(ports().map(|port| input_rows * port.width).sum(), 0.0);
        broadcast(&self.link, &mut self.input_values)?;
        let mut inputs = Vec::new();
        let mut rest = &self.input_values[..];
        for port in ports() {
            let (values, after) = rest.split_at(input_rows * port.width);
            inputs.push((port.name.as_str(), values));
            rest = after;
        }
        backend.pass_of(step, &self.rows, Some(&inputs))
    }
}

fn encode_edit(edit: CacheEdit) -> (u64, [usize; 3]) {
    match edit {
        CacheEdit::Keep { page } => (KEEP, [page as usize, 0, 0]),
        CacheEdit::Release { page } => (RELEASE, [page as usize, 0, 0]),
        CacheEdit::Detach { sequence } => (DETACH, [sequence, 0, 0]),
        CacheEdit::Attach { sequence, index, page } => (ATTACH, [sequence, index, page as usize]),
        CacheEdit::Allocate { sequence } => (ALLOCATE, [sequence, 0, 0]),
        CacheEdit::Resume { sequence, from, position } => match from {
            StateSlot::Live(source) => (RESUME_LIVE, [sequence, source, position]),
            StateSlot::Snapshot(slot) => (RESUME_SNAPSHOT, [sequence, slot, position]),
        },
        CacheEdit::Snapshot { sequence, slot } => (SNAPSHOT, [sequence, slot, 0]),
    }
}

fn decode_edit(kind: u64, [first, second, third]: [usize; 3]) -> Option<CacheEdit> {
    Some(match kind {
        KEEP => CacheEdit::Keep { page: first as u32 },
        RELEASE => CacheEdit::Release { page: first as u32 },
        DETACH => CacheEdit::Detach { sequence: first },
        ATTACH => CacheEdit::Attach { sequence: first, index: second, page: third as u32 },
        ALLOCATE => CacheEdit::Allocate { sequence: first },
        RESUME_LIVE => CacheEdit::Resume { sequence: first, from: StateSlot::Live(second), position: third },
        RESUME_SNAPSHOT => CacheEdit::Resume { sequence: first, from: StateSlot::Snapshot(second), position: third },
        SNAPSHOT => CacheEdit::Snapshot { sequence: first, slot: second },
        _ => return None,
    })
}

fn encode_part(part: CachePart, bytes: usize) -> [usize; 3] {
    match part {
        CachePart::Page(page) => [page as usize, NO_POSITION, bytes],
        CachePart::State { sequence, position } => [sequence, position, bytes],
    }
}

fn decode_part(number: usize, position: usize) -> CachePart {
    if position == NO_POSITION {
        CachePart::Page(number as u32)
    } else {
        CachePart::State { sequence: number, position }
    }
}

/// Whether the ranks may be out of step after `error`. They are not after a call that all refuse before they begin, nor
/// after a pass that ran to its end over weights which changed.
pub(super) fn is_fatal(error: &EngineError) -> bool {
    !matches!(
        error,
        EngineError::Setting { .. }
            | EngineError::BadRow { .. }
            | EngineError::NoSuchSequence { .. }
            | EngineError::TokenPastVocabulary { .. }
            | EngineError::PastContext { .. }
            | EngineError::OutOfPages { .. }
            | EngineError::Format(_)
    )
}

/// Whether every rank's back end is invariant. One GPU may have less room than the others. All the ranks
/// call this, before the first order.
pub(super) fn all_invariant(backend: &dyn Backend, link: &Link) -> Result<bool, EngineError> {
    Ok(gather(link, [backend.is_invariant().into()])?.iter().all(|answer| *answer == [1]))
}
