//! Checks the values that a caller gives for a program's inputs, and writes them to the device.

use laminar_check::Certified;
use laminar_ir::{Cut, EngineError};

use super::row_buffer::RowBuffer;
use crate::device::Device;
use crate::row::{Input, Row};

pub(crate) struct Inputs {
    ports: Vec<(String, RowBuffer)>,
    /// Room for the most rows of the widest input, so that a pass allocates nothing.
    staging: Vec<f32>,
    /// How many of the first rows of every input hold zeros on the device. Most passes of text need nothing else.
    pub zero_rows: usize,
}

impl Inputs {
    /// Those of `step`.
    pub fn new(certified: &Certified, step: Cut) -> Self {
        let program = certified.program();
        let mut ports = Vec::new();
        for (index, port) in program.inputs_of(step) {
            ports.push((port.name.clone(), RowBuffer::new(certified.layout().port(program, index), port.width)));
        }
        let floats = ports.iter().map(|(_, buffer)| buffer.span(0..program.max_rows).end).max();
        Self { ports, staging: vec![0.0; floats.unwrap_or(0)], zero_rows: 0 }
    }

    /// Refuses `inputs` unless they name each of the program's inputs once, with whole rows, and every index of `rows`
    /// is within them all. `None` stands for zeros, and allows no index.
    pub fn check(&self, rows: &[Row], inputs: Option<&[Input]>) -> Result<(), EngineError> {
        if let Some(inputs) = inputs {
            self.check_names(inputs)?;
        }
        let indexed = rows.iter().enumerate().filter_map(|(row, Row { input, .. })| Some((row, (*input)?)));
        let highest = indexed.max_by_key(|(_, index)| *index);
        let inputs = inputs.unwrap_or_default();
        if inputs.is_empty() {
            let Some((row, index)) = highest else { return Ok(()) };
            return Err(EngineError::BadRow {
                row,
                problem: format!("reads input row {index}, but no input is given"),
            });
        }
        for (name, RowBuffer { width, .. }) in &self.ports {
            let len = values_of(inputs, name).len();
            if !len.is_multiple_of(*width) {
                return Err(EngineError::Setting {
                    name: "the length of an input",
                    found: format!("{len} for `{name}`"),
                    expected: format!("a multiple of its width, {width}"),
                });
            }
            if let Some((row, index)) = highest.filter(|(_, index)| *index >= len / width) {
                let problem = format!("reads row {index} of the input `{name}`, which has {} rows", len / width);
                return Err(EngineError::BadRow { row, problem });
            }
        }
        Ok(())
    }

    fn check_names(&self, inputs: &[Input]) -> Result<(), EngineError> {
        let is_given = |name: &str| inputs.iter().any(|(given, _)| *given == name);
        // The ports' names differ, so with as many inputs as ports none is unknown or given twice.
        if inputs.len() == self.ports.len() && self.ports.iter().all(|(name, _)| is_given(name)) {
            return Ok(());
        }
        Err(EngineError::Setting {
            name: "the list of inputs",
            found: format!("{:?}", Vec::from_iter(inputs.iter().map(|(name, _)| name))),
            expected: format!("{:?}", Vec::from_iter(self.ports.iter().map(|(name, _)| name))),
        })
    }

    /// Writes a row of each input for each of `rows`, which have been admitted and checked against `inputs`.
    pub fn feed(&mut self, device: &mut dyn Device, rows: &[Row], inputs: &[Input]) -> Result<(), EngineError> {
        let is_all_zeros = rows.iter().all(|row| row.input.is_none());
        if is_all_zeros && rows.len() <= self.zero_rows {
            return Ok(());
        }
        self.zero_rows = 0;
        for (name, buffer) in &self.ports {
            let values = values_of(inputs, name);
            let staging = &mut self.staging[buffer.span(0..rows.len())];
            staging.fill(0.0);
            for (i, row) in rows.iter().enumerate() {
                if let Some(index) = row.input {
                    staging[buffer.span(i..i + 1)].copy_from_slice(&values[index * buffer.width..][..buffer.width]);
                }
            }
            device.write(buffer.address_of(0), bytemuck::cast_slice(staging))?;
        }
        self.zero_rows = if is_all_zeros { rows.len() } else { 0 };
        Ok(())
    }
}

/// The values that are given for the input `name`, if any.
fn values_of<'a>(inputs: &[Input<'a>], name: &str) -> &'a [f32] {
    inputs.iter().find(|(given, _)| *given == name).map_or(&[], |(_, values)| values)
}
