//! The geometry of each stage: its tiles cover each result exactly once, read just what their part of it depends on, and
//! share nothing that one of them writes.

use laminar_ir::{
    Access, BLOCK, Buffer, Cut, DEPTH_GRAIN, Dependence, Footprint, HEAD_PAD, MemorySpace, Op, OperandFormat, PANEL,
    POSITIONS, Reduction, Role, RowSet, RowTiling, Span, SpatialProgram, Stage, StateUse, Step, Task, TensorGraph,
    TensorKind, Tiling, Usage,
};

use crate::fault::{Checked, each_stage, fault, require};
use crate::space::{inside, overlap};

/// More columns than any tensor has. Spans within it cannot overflow.
const MAX_COLUMNS: usize = 1 << 28;

struct Tiles<'a> {
    graph: &'a TensorGraph,
    spatial: &'a SpatialProgram,
    stage: &'a Stage,
    cut: Cut,
    /// The most rows in a tile: for experts too, since a row chooses an expert at most once.
    tile_rows: usize,
    max_rows: usize,
}

/// What a step's kernel takes and gives.
struct Contract {
    operands: Vec<Expected>,
    result: Option<OperandFormat>,
    /// A column tile must start on a multiple of this.
    grain: usize,
    scratch_bytes: u64,
}

impl Contract {
    /// That of a kernel which only changes a tensor's format, `grain` columns at a time.
    fn conversion(from: OperandFormat, to: OperandFormat, grain: usize) -> Self {
        let operand = Expected { format: from, usage: Usage::Read, dependence: Dependence::SAME_COLUMN };
        Self { operands: vec![operand], result: Some(to), grain, scratch_bytes: 0 }
    }
}

/// What a kernel expects of one operand.
struct Expected {
    format: OperandFormat,
    usage: Usage,
    dependence: Dependence,
}

pub(crate) fn check(graph: &TensorGraph, spatial: &SpatialProgram, cut: Cut, max_rows: usize) -> Checked {
    require!(!spatial.stages.is_empty(), RightData, [], "it has no stages");
    each_stage(&spatial.stages, |_, stage| {
        let tile_rows = match stage.row_tiling {
            RowTiling::Rows(rows) => rows,
            RowTiling::Experts(buffer) => {
                let format = spatial.buffers.get(buffer).map(|buffer| buffer.format);
                let is_routing = format == Some(OperandFormat::Routing);
                require!(is_routing, RightData, [], "its row tiles come from a buffer that is no routing");
                max_rows
            }
        };
        require!((1..=max_rows).contains(&tile_rows), Bounds, [], "a tile of {tile_rows} rows does not fit a pass");
        let has_work = !stage.steps.is_empty() && (1..MAX_COLUMNS).contains(&stage.column_tiles);
        require!(has_work, RightData, [], "it has no work");

        let tiles = Tiles { graph, spatial, stage, cut, tile_rows, max_rows };
        for (Access { buffer, cols, .. }, _) in tiles.accesses() {
            require!(*buffer < spatial.buffers.len(), Bounds, [], "there is no buffer {buffer}");
            let is_sane = cols.share > 0 && [cols.step, cols.len, cols.end].iter().all(|n| *n < MAX_COLUMNS);
            require!(is_sane, Bounds, [spatial.buffers[*buffer].tensor], "{cols:?} is no span");
        }
        stage.steps.iter().try_for_each(|step| tiles.check_step(step))?;
        tiles.check_parts()?;
        tiles.check_sharing()
    })
}

impl Tiles<'_> {
    fn accesses(&self) -> impl Iterator<Item = (&Access, bool)> {
        self.stage.steps.iter().flat_map(Step::accesses)
    }

    fn buffer(&self, access: &Access) -> &Buffer {
        &self.spatial.buffers[access.buffer]
    }

    fn is_by_expert(&self) -> bool {
        matches!(self.stage.row_tiling, RowTiling::Experts(_))
    }

    fn check_step(&self, step: &Step) -> Checked {
        let out = step.written().ok_or_else(|| fault!(RightData, [], "a step writes nothing"))?;
        let name = &self.buffer(out).tensor;
        let contract = self.contract(step, out)?;
        self.check_formats(step, &contract, name)?;
        self.check_cover(out, contract.grain)?;
        for (access, expected) in
            step.operands.iter().zip(&contract.operands).chain(step.blocks.iter().zip(&contract.operands))
        {
            self.check_columns(access, expected.dependence, out.cols)?;
            self.check_rows(access, expected.usage)?;
        }
        if let Some(result) = &step.result {
            self.check_columns(result, Dependence::SAME_COLUMN, out.cols)?;
            self.check_rows(result, Usage::Update)?;
        }
        let has_slots = self.graph.tensors[name].kind == TensorKind::ExpertActivation;
        require!(has_slots == self.is_by_expert(), RightData, [name], "the row tiles are not of its rows");

        let needed = contract.scratch_bytes;
        let fits = step.temp.end.checked_sub(step.temp.start).is_some_and(|room| {
            room >= needed && room.is_multiple_of(4) && inside(step.temp.start, room, self.spatial.site_scratch)
        });
        require!(
            fits,
            Bounds,
            [name],
            "its kernel needs {needed} bytes of the site's scratch, and has {:?}",
            step.temp
        );
        Ok(())
    }

    /// The contract of the kernel that `step` runs, which writes `out`.
    fn contract(&self, step: &Step, out: &Access) -> Checked<Contract> {
        let Buffer { tensor: name, shape, format: written, .. } = self.buffer(out);
        let (index, kind) = match &step.task {
            Task::Op(index, kind) => (index, kind),
            Task::Quantise => return Ok(Contract::conversion(OperandFormat::Floats, OperandFormat::Blocks, BLOCK)),
            Task::Round => return Ok(Contract::conversion(OperandFormat::Floats, OperandFormat::Bf16, BLOCK)),
            Task::AddParts => {
                let parts = step.operands.first().and_then(|sums| self.buffer(sums).format.parts());
                let parts = parts.ok_or_else(|| fault!(RightData, [name], "there are no partial sums to add"))?;
                return Ok(Contract::conversion(OperandFormat::PartialSums(parts), OperandFormat::Floats, 1));
            }
            Task::Merge => {
                // The merge takes its cut from the buffer that the attention wrote, so the two cannot disagree.
                let reduction = step.operands.first().and_then(|partials| self.buffer(partials).format.reduction());
                let reduction =
                    reduction.ok_or_else(|| fault!(RightData, [name], "a merge reads no partial results"))?;
                return Ok(Contract::conversion(
                    OperandFormat::Partials(reduction),
                    OperandFormat::Floats,
                    reduction.head,
                ));
            }
            Task::Sort => {
                require!(self.tile_rows == self.max_rows, NoRace, [name], "one tile must have all the rows");
                let choices = OperandFormat::Choices(shape.rows);
                return Ok(Contract::conversion(choices, OperandFormat::Routing, shape.cols));
            }
        };
        let op = self.graph.ops.get(*index).filter(|op| op.kind == *kind);
        let op = op.ok_or_else(|| fault!(RightData, [name], "op {index} of the graph is not {kind:?}"))?;
        let footprint = self.graph.footprint(op);
        require!(footprint.width == shape.cols, RightData, [name], "it is not what op {index} gives");
        let has_its_rows = !footprint.needs_all_rows || self.tile_rows == self.max_rows;
        require!(has_its_rows, NoRace, [name], "one tile must have all the rows");
        if kind.is_collective() {
            let is_shared = |(access, _)| !matches!(self.buffer(access).space, MemorySpace::Site { .. });
            let is_alone = self.stage.steps.len() == 1 && step.accesses().all(is_shared);
            require!(is_alone, NoRace, [name], "a collective must be a stage by itself, in shared memory");
        }
        let mut contract = self.op_contract(op, &footprint);
        if let StateUse::ReadsCache { window, mask, merging, .. } = kind.operator().state(&self.graph.shapes(op)) {
            // Any segments and parts hold each position once, so the passes may choose those. The rest is the op's.
            let cut = written.reduction().ok_or_else(|| fault!(RightData, [name], "it must be written in parts"))?;
            contract.result =
                Some(OperandFormat::Partials(Reduction { head: footprint.grain, window, mask, merging, ..cut }));
        }
        if let OperandFormat::PartialSums(parts) = *written {
            let depth = self.graph.dense_depth(op);
            let has_whole_parts = depth.is_some_and(|depth| depth.is_multiple_of(parts * DEPTH_GRAIN));
            require!(has_whole_parts, RightData, [name], "it is no product whose depth has {parts} whole parts");
            contract.result = Some(*written);
        }
        if contract.result == Some(OperandFormat::Routing) {
            contract.result = Some(OperandFormat::Choices(shape.rows));
        }
        Ok(contract)
    }

    fn op_contract(&self, op: &Op, footprint: &Footprint) -> Contract {
        let mut grain = footprint.grain;
        let mut operands = Vec::new();
        for ((name, usage), &dependence) in op.operands().zip(&footprint.dependences) {
            let format = self.format(name, usage, footprint.tiling);
            // A tile may not start inside a panel of weights, or inside a chunk of a KV cache's head.
            let packed = match (format, usage) {
                (OperandFormat::Panels(groups @ 2..), Usage::Matrix) => Some((PANEL, footprint.width / groups)),
                (OperandFormat::Panels(_), _) if usage.is_multiplied() => Some((PANEL, PANEL)),
                (OperandFormat::State(kind), _) if usage.writes() => {
                    kind.cache_row().map(|(width, _)| (HEAD_PAD, width))
                }
                _ => None,
            };
            if let Some((chunk, within)) = packed {
                grain = if within.is_multiple_of(chunk) { chunk } else { within };
            }
            operands.push(Expected { format, usage, dependence });
        }
        let result = op.output.as_ref().map(|name| self.format(name, Usage::Update, footprint.tiling));
        Contract { operands, result, grain, scratch_bytes: footprint.scratch_bytes() }
    }

    /// The format that the kernel of an op with this `tiling` has the tensor `name` in.
    fn format(&self, name: &str, usage: Usage, tiling: Tiling) -> OperandFormat {
        match (self.graph.tensors[name].kind, usage, tiling) {
            (TensorKind::Ids, ..) if name == POSITIONS => OperandFormat::Positions,
            (TensorKind::Ids, ..) => OperandFormat::Ids,
            (TensorKind::Routing, ..) => OperandFormat::Routing,
            (TensorKind::State | TensorKind::CacheView, ..) => {
                self.graph.state_kind(self.graph.viewed(name)).map_or(OperandFormat::Floats, OperandFormat::State)
            }
            (_, Usage::Matrix | Usage::ExpertMatrix, Tiling::Panels { matrices }) => OperandFormat::Panels(matrices),
            (_, Usage::Matrix | Usage::ExpertMatrix | Usage::Table, _) => OperandFormat::Panels(1),
            (_, Usage::Taps, _) => OperandFormat::Taps,
            (TensorKind::Constant, ..) => OperandFormat::Plain,
            _ => OperandFormat::Floats,
        }
    }

    /// Each buffer is in the format that the kernel expects. A matrix product may take its input as bf16 or blocks too.
    fn check_formats(&self, step: &Step, contract: &Contract, name: &str) -> Checked {
        let count = contract.operands.len();
        require!(step.operands.len() == count, RightData, [name], "it needs {count} operands");
        let result = step.result.map(|result| self.buffer(&result).format);
        require!(result == contract.result, RightData, [name], "the result must be {:?}", contract.result);

        let is_product = contract.operands.iter().any(|expected| expected.usage.is_multiplied());
        for (i, (access, Expected { format, .. })) in step.operands.iter().zip(&contract.operands).enumerate() {
            let Buffer { tensor, format: found, .. } = self.buffer(access);
            let is_narrow = *found == OperandFormat::Bf16 || *found == OperandFormat::Blocks && step.blocks.is_none();
            require!(
                found == format || is_product && i == 0 && is_narrow,
                RightData,
                [tensor],
                "it is read as {found:?}, and not as {format:?}"
            );
        }
        let may_have_blocks =
            step.blocks.is_none_or(|blocks| is_product && self.buffer(&blocks).format == OperandFormat::Blocks);
        require!(
            may_have_blocks,
            RightData,
            [name],
            "only a matrix product has an operand in a second format, which is blocks"
        );
        Ok(())
    }

    /// The column tiles of `out` follow one another from its first column to its last, and start on multiples of `grain`.
    fn check_cover(&self, out: &Access, grain: usize) -> Checked {
        let Buffer { tensor, shape, .. } = self.buffer(out);
        let mut reached = 0;
        for tile in 0..self.stage.column_tiles {
            let cols = out.cols.of(tile);
            let start = cols.start;
            require!(
                start >= reached,
                NoRace,
                [tensor],
                "column tiles {} and {tile} both write column {start}",
                tile - 1
            );
            require!(
                cols.end <= shape.cols && !cols.is_empty(),
                Bounds,
                [tensor],
                "column tile {tile} writes {cols:?}"
            );
            require!(start == reached, RightData, [tensor], "no tile writes column {reached}");
            require!(start.is_multiple_of(grain), RightData, [tensor], "column {start} is inside a unit of {grain}");
            reached = cols.end;
        }
        require!(reached == shape.cols, RightData, [tensor], "no tile writes column {reached}");
        Ok(())
    }

    /// In each column tile, `access` has exactly the columns that the tile's part of the result, `out`, depends on.
    fn check_columns(&self, access: &Access, Dependence { result, operand }: Dependence, out: Span) -> Checked {
        let Buffer { tensor, shape, format, space } = self.buffer(access);
        if *format == OperandFormat::Bf16 && self.stage.steps.iter().any(|step| step.operands.contains(access)) {
            let has_whole_blocks = operand.is_multiple_of(BLOCK) || operand == shape.cols;
            require!(has_whole_blocks, Bounds, [tensor], "the inputs of a group start inside a block");
        }
        for tile in 0..self.stage.column_tiles {
            let written = out.of(tile);
            let found = access.cols.of(tile);
            let needed = written.start / result * operand..written.end.div_ceil(result) * operand;
            require!(
                found == needed,
                RightData,
                [tensor],
                "column tile {tile} touches {found:?}, and needs {needed:?}"
            );
            let has_whole_blocks = found.start.is_multiple_of(BLOCK) && found.end.is_multiple_of(BLOCK);
            require!(
                *format != OperandFormat::Blocks || has_whole_blocks,
                Bounds,
                [tensor],
                "column tile {tile} splits a block"
            );
        }
        if let MemorySpace::Site { bytes, .. } = space {
            let needed = (self.tile_rows * format.stride(access.cols.len)) as u64;
            require!(*bytes >= needed, Bounds, [tensor], "it has {bytes} bytes, and a tile needs {needed}");
        }
        Ok(())
    }

    /// The rows of `access` are those that belong with the tile's own.
    fn check_rows(&self, access: &Access, usage: Usage) -> Checked {
        let Buffer { tensor: name, space, format, .. } = self.buffer(access);
        let tensor = &self.graph.tensors[name];
        let has_every_row = tensor.role == Role::Input && matches!(space, MemorySpace::Residual | MemorySpace::Port(_));
        let needed = match tensor.kind {
            _ if format.parts().is_some() && usage.writes() => RowSet::Part,
            _ if format.parts().is_some() => RowSet::AllParts,
            _ if matches!(format, OperandFormat::Choices(_)) => RowSet::Tile,
            TensorKind::Constant if usage.is_by_expert() => RowSet::Expert,
            TensorKind::Constant | TensorKind::Routing => RowSet::All,
            TensorKind::State => RowSet::Positions,
            TensorKind::ExpertActivation if !self.is_by_expert() => RowSet::All,
            TensorKind::Activation if self.is_by_expert() => RowSet::Routed,
            _ if self.cut.is_head() && has_every_row => RowSet::Wanted,
            _ => RowSet::Tile,
        };
        require!(access.rows == needed, RightData, [name], "its rows are {:?}, and must be {needed:?}", access.rows);
        let is_held = needed == RowSet::Tile || !matches!(space, MemorySpace::Site { .. });
        require!(is_held, RightData, [name], "a site's scratch holds only its own tile's rows");
        Ok(())
    }

    /// A stage that writes partial results has a tile for every part of them, and does nothing else, since each part would
    /// do that again. Any other stage has one part.
    fn check_parts(&self) -> Checked {
        let parts = self.stage.parts;
        let mut results = self.stage.steps.iter().filter_map(|step| step.result).map(|result| self.buffer(&result));
        let Some((name, held)) = results.find_map(|buffer| Some((&buffer.tensor, buffer.format.parts()?))) else {
            require!(parts > 0, RightData, [], "it has no work");
            require!(parts == 1, NoRace, [], "it has no reduction axis, so its {parts} parts write the same bytes");
            return Ok(());
        };
        require!(self.stage.steps.len() == 1, NoRace, [name], "every part of it would run the stage's other steps");
        require!(parts >= held, RightData, [name], "no tile computes part {parts}");
        require!(parts == held, Bounds, [name], "it has no room for part {held}");
        Ok(())
    }

    /// What a stage writes, it touches only through the same rows and columns, which no two tiles share.
    fn check_sharing(&self) -> Checked {
        let accesses = Vec::from_iter(self.accesses());
        for (i, (written, _)) in accesses.iter().enumerate().filter(|(_, (_, writes))| *writes) {
            let Buffer { tensor, space, .. } = self.buffer(written);
            if let RowTiling::Experts(routing) = self.stage.row_tiling {
                let is_apart = !overlap(self.spatial.buffers[routing].space, *space);
                require!(is_apart, NoRace, [tensor], "it overwrites the routing that gives the stage its row tiles");
            }
            for (_, (other, _)) in accesses.iter().enumerate().filter(|(j, _)| *j != i) {
                // Buffers in a site's scratch may reuse each other's bytes from step to step, which the replay follows.
                let shares_bytes = match space {
                    MemorySpace::Site { .. } => other.buffer == written.buffer,
                    _ => overlap(*space, self.buffer(other).space),
                };
                let is_same_tile = other == written && matches!(written.rows, RowSet::Tile | RowSet::Wanted);
                let other = &self.buffer(other).tensor;
                require!(
                    !shares_bytes || is_same_tile,
                    NoRace,
                    [tensor],
                    "one tile writes it where another touches `{other}`"
                );
            }
        }
        Ok(())
    }
}
