//! Lists a lowered program for people: its stages, their ranges and their waits.

use std::fmt::{self, Display, Formatter};

use crate::{Access, MemorySpace, OperandFormat, Reduction, RowSet, RowTiling, SpatialProgram, Wait};

impl Display for SpatialProgram {
    fn fmt(&self, f: &mut Formatter) -> fmt::Result {
        for (i, stage) in self.stages.iter().enumerate() {
            let wait =
                |wait: &Wait| if let Wait::Stage(stage) = wait { stage.to_string() } else { "the cut before".into() };
            let row_tile =
                if let RowTiling::Rows(rows) = stage.row_tiling { format!("{rows} rows") } else { "one expert".into() };
            writeln!(f, "stage {i}  {}", stage.name)?;
            writeln!(f, "  waits for {}", stage.waits.iter().map(wait).collect::<Vec<_>>().join(", "))?;
            writeln!(f, "  tiles of {row_tile}, in {} column tiles", stage.column_tiles)?;
            let written = stage.steps.first().and_then(|step| self.buffers.get(step.result?.buffer));
            if let Some(Reduction { segment, parts, .. }) = written.and_then(|buffer| buffer.format.reduction()) {
                writeln!(f, "  each in up to {parts} parts, which take turns of {segment} positions")?;
            }
            if let Some(OperandFormat::PartialSums(parts)) = written.map(|buffer| buffer.format) {
                writeln!(f, "  each in {parts} parts of the depth")?;
            }
            for step in &stage.steps {
                writeln!(f, "  {}", step.task.name())?;
                for (access, writes) in step.accesses() {
                    writeln!(f, "    {} {}", if writes { "writes" } else { "reads " }, self.describe(access))?;
                }
            }
        }
        writeln!(f, "scratch: {} bytes shared, {} for each site", self.scratch, self.site_scratch)
    }
}

impl SpatialProgram {
    /// As in `layer0/q[tile, 64p + 0..64] in scratch 0..65536`, where `p` is the column tile.
    fn describe(&self, Access { buffer, rows, cols }: &Access) -> String {
        let Some(buffer) = self.buffers.get(*buffer) else { return "no buffer".into() };
        let rows = match rows {
            RowSet::Tile => "tile",
            RowSet::Wanted => "wanted[tile]",
            RowSet::Routed => "routed[tile]",
            RowSet::Part => "tile of its part",
            RowSet::AllParts => "tile of every part",
            RowSet::Expert => "expert",
            RowSet::Positions => "positions[tile]",
            RowSet::All => "all",
        };
        let start = match (cols.step, cols.share) {
            (0, _) => String::new(),
            (step, 1) => format!("{step}p + "),
            (step, share) => format!("{step}(p/{share}) + "),
        };
        let space = match buffer.space {
            MemorySpace::Table => "the pass's rows".into(),
            MemorySpace::Residual => "the residual".into(),
            MemorySpace::Logits => "the logits".into(),
            MemorySpace::Port(port) => format!("port {port}"),
            MemorySpace::Constant(slot) => format!("constant {slot}"),
            MemorySpace::State(slot) => format!("state {slot}"),
            MemorySpace::Borrowed { layer, slot } => format!("state {slot} of layer {layer}"),
            MemorySpace::Partials => "the partial results".into(),
            MemorySpace::Scratch { offset, bytes } => format!("scratch {offset}..{}", offset.saturating_add(bytes)),
            MemorySpace::Site { offset, bytes } => format!("site scratch {offset}..{}", offset.saturating_add(bytes)),
        };
        let format = match buffer.format {
            OperandFormat::Blocks => ", as 8-bit blocks",
            OperandFormat::Bf16 => ", as bf16",
            _ => "",
        };
        format!("{}[{rows}, {start}0..{}] in {space}{format}", buffer.tensor, cols.len)
    }
}
