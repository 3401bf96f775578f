//! The all-reduces and gathers of tensor parallel on GPUs, through the layout's exchange area.
//!
//! A library's all-reduce adds in an order that depends on the message's size, which would end invariance. So each rank is sent
//! a share of the columns by every other, adds those in rank order, and sends its totals to all. That moves the bytes of a ring
//! all-reduce.
#![allow(unsafe_code)]

use laminar_ir::{Exchange, Operand};
use laminar_runtime::Link;

use crate::gpu::{Command, Gpu, GpuError, Kernel, Launch, Module, Place, Transfer};
use crate::memory::Memory;

/// Bytes of a part in the trial at the start: enough for the library to connect the ways that prefill takes.
const TRIAL_BYTES: [usize; 2] = [4, 1 << 18];

pub(super) struct Exchanger {
    host: Link,
    lay_parts: Kernel,
    join_parts: Kernel,
    sum_into_rows: Kernel,
    sum_into_part: Kernel,
    /// Where the exchange area is in the layout.
    address: usize,
    /// Whether sums travel as bf16.
    rounds_sums: bool,
}

/// The equal parts that an exchange has, one for each rank.
#[derive(Clone, Copy)]
struct Parts {
    rows: usize,
    width: usize,
    is_bf16: bool,
}

impl Parts {
    fn bytes(self) -> usize {
        self.rows * self.width * if self.is_bf16 { 2 } else { 4 }
    }

    /// The address of the part of `rank`, among those from `first` on.
    fn of_rank(self, first: u64, rank: usize) -> u64 {
        first + (rank * self.bytes()) as u64
    }

    /// A launch that moves `width` columns between the `rows` at an address, with their stride, and `count` parts from `first`.
    fn launch(self, kernel: Kernel, (rows, stride): (u64, usize), width: usize, first: u64, count: usize) -> Command {
        let sizes = [stride, width, self.width, self.rows * self.width, count, self.is_bf16.into()];
        let mut args = [rows, first, 0, 0, 0, 0, 0, 0];
        args[2..].copy_from_slice(&sizes.map(|size| size as u64));
        Command::Launch(Launch { kernel, blocks: self.rows, args })
    }
}

impl Exchanger {
    /// `gpu` must have [joined](join) the others that `host` reaches.
    pub fn new(
        gpu: &mut dyn Gpu,
        module: Module,
        host: Link,
        address: u64,
        rounds_sums: bool,
    ) -> Result<Self, GpuError> {
        Ok(Self {
            host,
            lay_parts: gpu.kernel(module, "lay_parts")?,
            join_parts: gpu.kernel(module, "join_parts")?,
            sum_into_rows: gpu.kernel(module, "sum_into_rows")?,
            sum_into_part: gpu.kernel(module, "sum_into_part")?,
            address: address as usize,
            rounds_sums,
        })
    }

    /// The commands of an `exchange` of so many `rows`, in order. They touch its operand, its result and the exchange area.
    pub fn commands(&self, memory: &Memory, exchange: &Exchange, rows: usize) -> Vec<Command> {
        let Exchange { from, to, part: part_width, columns, is_sum, .. } = exchange;
        let (rank, ranks) = self.host.place();
        let area = memory.scratch(self.address);
        let at = |operand: &Operand, column: usize| (memory.scratch(operand.address + 4 * column), operand.stride);
        let whole = Parts { rows, width: *part_width, is_bf16: *is_sum && self.rounds_sums };
        let width = from.shape.cols;

        // Between two ranks, a gather of whole rows moves no more, and takes one transfer.
        if *is_sum && ranks > 2 {
            let shares = Parts { width: width.div_ceil(ranks), ..whole };
            let received = shares.of_rank(area, ranks);
            return vec![
                shares.launch(self.lay_parts, at(from, 0), width, area, ranks),
                Command::Transfer(Transfer::AllToAll { from: area, to: received, bytes: shares.bytes() }),
                shares.launch(self.sum_into_part, (shares.of_rank(area, rank), 0), shares.width, received, ranks),
                Command::Transfer(Transfer::AllGather { parts: area, bytes: shares.bytes() }),
                shares.launch(self.join_parts, at(to, 0), width, area, ranks),
            ];
        }
        let mut commands = vec![
            whole.launch(self.lay_parts, at(from, 0), width, whole.of_rank(area, rank), 1),
            Command::Transfer(Transfer::AllGather { parts: area, bytes: whole.bytes() }),
        ];
        if *is_sum {
            commands.push(whole.launch(self.sum_into_rows, at(to, 0), width, area, ranks));
        } else {
            commands.extend(columns.iter().enumerate().map(|(rank, cols)| {
                whole.launch(self.join_parts, at(to, cols.start), cols.len(), whole.of_rank(area, rank), 1)
            }));
        }
        commands
    }

    /// Waits until every rank has done what gave this `outcome`, and fails on all if that failed on any.
    pub fn agree<T>(&self, outcome: Result<T, GpuError>) -> Result<T, GpuError> {
        agree(&self.host, outcome)
    }
}

fn agree<T>(host: &Link, outcome: Result<T, GpuError>) -> Result<T, GpuError> {
    let mut has_failed = vec![u8::from(outcome.is_err()); host.place().1];
    let gathered = host.all_gather(&mut has_failed).map_err(|error| GpuError::Unusable(error.to_string()));
    let value = outcome?;
    gathered?;
    match has_failed.iter().position(|has_failed| *has_failed > 0) {
        Some(rank) => Err(GpuError::Unusable(format!("the GPU of rank {rank} has failed"))),
        None => Ok(value),
    }
}

/// Joins the GPUs that `host` reaches, and tries both transfers on known bytes. The library takes its memory in its first
/// transfers, so this comes before free memory is read.
pub(super) fn join(gpu: &mut dyn Gpu, host: &Link) -> Result<(), GpuError> {
    gpu.join(host)?;
    let area = agree(host, gpu.allocate((2 * host.place().1 * TRIAL_BYTES[1]) as u64, Place::Device))?;
    for bytes in TRIAL_BYTES {
        // SAFETY: the area has room for twice every rank's part.
        agree(host, unsafe { try_transfers(gpu, host.place(), area, bytes) })?;
    }
    gpu.free(area)
}

/// Transfers parts of `bytes` at `area`, which must have room for two of them for each rank.
unsafe fn try_transfers(
    gpu: &mut dyn Gpu,
    (rank, ranks): (usize, usize),
    area: u64,
    bytes: usize,
) -> Result<(), GpuError> {
    let part = |sender: usize, receiver: usize| [sender as u8, receiver as u8].repeat(bytes / 2);
    let sent = Vec::from_iter((0..ranks).flat_map(|receiver| part(rank, receiver)));
    let mut found = vec![0; 2 * sent.len()];
    // SAFETY: the caller's promise.
    unsafe {
        gpu.upload(area, &sent)?;
        gpu.transfer(Transfer::AllToAll { from: area, to: area + sent.len() as u64, bytes })?;
        gpu.transfer(Transfer::AllGather { parts: area, bytes })?;
        gpu.download(area, &mut found)?;
    }
    let gathered = (0..ranks).flat_map(|sender| part(sender, sender));
    let received = (0..ranks).flat_map(|sender| part(sender, rank));
    if gathered.chain(received).eq(found) {
        return Ok(());
    }
    Err(GpuError::Unusable("a transfer between the GPUs got a known answer wrong".into()))
}
