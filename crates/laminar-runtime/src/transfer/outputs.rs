//! The results of the last pass: which logits, likeliest tokens and named outputs exist, and where the host reads them.

use std::ops::Range;

use laminar_check::Certified;
use laminar_ir::{EngineError, Port};

use super::row_buffer::RowBuffer;
use crate::device::Device;
use crate::pass::Pass;
use crate::row::Candidate;

pub(crate) struct Outputs {
    /// `None` for a program whose head gives only named outputs.
    logits: Option<HostRows>,
    /// For each row of the head, what the device has picked in place of giving the row's logits.
    picked: Vec<Option<Picked>>,
    named: Vec<NamedOutput>,
}

#[derive(Clone, Copy)]
enum Picked {
    Best(u32),
    /// The device holds them.
    Candidates,
}

struct NamedOutput {
    port: Port,
    /// How many rows the last pass gave.
    count: usize,
    rows: HostRows,
}

/// Rows of a device's scratch, as the host reads them: in place if the device allows that, and otherwise from a copy.
struct HostRows {
    buffer: RowBuffer,
    copy: Vec<f32>,
}

impl HostRows {
    fn new(address: u64, width: usize) -> Self {
        Self { buffer: RowBuffer::new(address, width), copy: Vec::new() }
    }

    /// Makes `rows` readable.
    fn fetch(&mut self, device: &mut dyn Device, rows: Range<usize>) -> Result<(), EngineError> {
        if rows.is_empty() {
            return Ok(());
        }
        let address = self.buffer.address_of(rows.start);
        let span = self.buffer.span(rows);
        if device.view(address, span.len()).is_some() {
            return Ok(());
        }
        if self.copy.len() < span.end {
            self.copy.resize(span.end, 0.0);
        }
        device.read(address, bytemuck::cast_slice_mut(&mut self.copy[span]))
    }

    /// Row `n`, which has been fetched.
    fn row<'a>(&'a self, device: &'a dyn Device, n: usize) -> &'a [f32] {
        let in_place = device.view(self.buffer.address_of(n), self.buffer.width);
        in_place.unwrap_or_else(|| &self.copy[self.buffer.span(n..n + 1)])
    }
}

impl Outputs {
    pub fn new(certified: &Certified) -> Self {
        let program = certified.program();
        let layout = certified.layout();
        let mut named = Vec::new();
        for (index, port) in program.ports.iter().enumerate().filter(|(_, port)| !port.is_input) {
            let rows = HostRows::new(layout.port(program, index), port.width);
            named.push(NamedOutput { port: port.clone(), count: 0, rows });
        }
        Self {
            logits: (program.logits > 0).then(|| HostRows::new(layout.scratch(program).logits, program.logits)),
            picked: Vec::with_capacity(program.max_rows),
            named,
        }
    }

    /// Forgets the results of the last pass.
    pub fn clear(&mut self) {
        self.picked.clear();
        for output in &mut self.named {
            output.count = 0;
        }
    }

    /// Takes the results of `pass`, which `device` has just run.
    pub fn fetch(&mut self, device: &mut dyn Device, pass: &Pass) -> Result<(), EngineError> {
        self.clear();
        if let Some(logits) = &mut self.logits {
            for (n, row) in pass.rows().iter().filter(|row| row.logits).enumerate() {
                self.picked.push(match row.candidates {
                    _ if row.greedy => device.best(n).map(Picked::Best),
                    0 => None,
                    _ => device.candidates(n).map(|_| Picked::Candidates),
                });
            }
            // Neighbouring rows that need their logits come in one transfer.
            let mut first = 0;
            for neighbours in self.picked.chunk_by(|a, b| a.is_none() == b.is_none()) {
                if neighbours[0].is_none() {
                    logits.fetch(device, first..first + neighbours.len())?;
                }
                first += neighbours.len();
            }
        }
        for output in self.named.iter_mut().filter(|output| output.port.step == pass.cut().step()) {
            output.count = if output.port.of_head { pass.head_rows() } else { pass.rows().len() };
            output.rows.fetch(device, 0..output.count)?;
        }
        Ok(())
    }

    pub fn logits<'a>(&'a self, device: &'a dyn Device, n: usize) -> Option<&'a [f32]> {
        match self.picked.get(n)? {
            Some(_) => None,
            None => Some(self.logits.as_ref()?.row(device, n)),
        }
    }

    pub fn best(&self, n: usize) -> Option<u32> {
        if let Some(Picked::Best(token)) = self.picked.get(n)? { Some(*token) } else { None }
    }

    pub fn candidates<'a>(&self, device: &'a dyn Device, n: usize) -> Option<&'a [Candidate]> {
        if let Some(Picked::Candidates) = self.picked.get(n)? { device.candidates(n) } else { None }
    }

    pub fn named<'a>(&'a self, device: &'a dyn Device, name: &str, n: usize) -> Option<&'a [f32]> {
        let output = self.named.iter().find(|output| output.port.name == name && n < output.count)?;
        Some(output.rows.row(device, n))
    }
}
