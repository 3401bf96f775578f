//! Fills the RoPE tables as sequences reach their positions, so that a long context costs nothing until it is used.

use laminar_ir::{Angles, EngineError, Layout};

use crate::device::Device;
use crate::pass::Pass;

/// Positions that are filled at a time, so that few passes write to the device.
const STEP: usize = 256;

pub(crate) struct RotaryTables {
    /// Each table's angles, with its address.
    tables: Vec<(Angles, u64)>,
    /// The positions that every table holds.
    filled: usize,
    ctx: usize,
    /// Room for one step of the widest table, so that a pass allocates nothing.
    staging: Vec<f32>,
}

impl RotaryTables {
    pub fn new(layout: &Layout) -> Self {
        let tables = Vec::from_iter(layout.rotary.iter().map(|(rope, address)| (Angles::new(rope), *address)));
        let step_bytes = tables.iter().map(|(angles, _)| angles.lacking(STEP.min(layout.ctx)).len()).max();
        let staging = vec![0.0; step_bytes.unwrap_or(0) / size_of::<f32>()];
        Self { tables, filled: 0, ctx: layout.ctx, staging }
    }

    /// Has the tables on `device` hold every position of `pass`.
    pub fn cover(&mut self, device: &mut dyn Device, pass: &Pass) -> Result<(), EngineError> {
        let needed = pass.size().positions;
        while self.filled < needed {
            let end = (self.filled + STEP).min(self.ctx);
            for (angles, address) in &mut self.tables {
                let bytes = angles.lacking(end);
                let values = &mut self.staging[..bytes.len() / size_of::<f32>()];
                angles.fill(values);
                device.write(*address + bytes.start as u64, bytemuck::cast_slice(values))?;
            }
            self.filled = end;
        }
        Ok(())
    }
}
