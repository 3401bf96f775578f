//! Puts one stage's shader together: the kernels' files that it needs, its constants, its banks and its steps.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt::Write;

use laminar_formats::Format;
use laminar_ir::{
    BLOCK, BoundStage, CacheFormat, EngineError, EngineNumerics, MAX_TENTATIVE, OpKind, Operand, OperandFormat,
    PAGE_TOKENS, RowCut, RowSet, Span, StateFormat,
};
use wgpu::BufferBindingType;

use super::banks::accessors;
use super::formats::{Codebooks, readers};
use super::tables::OperandRecord;
use crate::adapter::Features;
use crate::memory::{Addresses, Extent, Space, Window, uses_site};

/// The threads of a workgroup. Every adapter allows so many.
pub(super) const THREADS: usize = 128;

/// The text of a file in `shaders/`.
macro_rules! kernels {
    ($name:literal) => {
        include_str!(concat!("../../shaders/", $name, ".wgsl"))
    };
}
pub(super) use kernels;

/// A stage's shader, and what it is to be given.
pub(crate) struct Shader {
    pub source: String,
    /// The operands, the rows, the page tables, the codebooks, and then the window's banks, space after space.
    pub bindings: Vec<BufferBindingType>,
    pub operands: Vec<OperandRecord>,
    /// At least the workgroup memory that it takes.
    pub workgroup_bytes: usize,
}

/// Whether each sequence's rows are a tile of `stage`. They are not where each tile would then read the weights again.
pub(crate) fn is_by_sequence(stage: &BoundStage) -> bool {
    let has_product = stage.steps.iter().any(|step| step.task.op().and_then(OpKind::matrix).is_some());
    RowCut::of(stage) == RowCut::BetweenSequences && !has_product
}

/// Only attention and indexers read state without writing any.
fn writes_state(stage: &BoundStage) -> bool {
    stage.reduction.is_none()
}

/// Gathers what a stage's steps need, as they are written.
pub(super) struct Writer<'a> {
    pub stage: &'a BoundStage,
    pub numerics: EngineNumerics,
    pub features: Features,
    pub addresses: &'a Addresses,
    index: usize,
    window: &'a Window,
    files: BTreeSet<&'static str>,
    /// The constants of type u32.
    sizes: BTreeMap<&'static str, usize>,
    pub formats: BTreeSet<Format>,
    /// Whatever else the files need declared.
    pub declarations: BTreeSet<String>,
    /// The floats of workgroup memory that its files declare, beside the workspace.
    pub own_floats: usize,
    operands: Vec<OperandRecord>,
}

impl Shader {
    /// That of each of a program's `stages`, with the window that it sees of buffers of `bank_bytes`.
    pub fn of_stages(
        stages: &[BoundStage],
        numerics: EngineNumerics,
        features: Features,
        addresses: &Addresses,
        bank_bytes: u64,
        codebooks: &mut Codebooks,
    ) -> impl Iterator<Item = Result<(Self, Window), EngineError>> {
        stages.iter().enumerate().map(move |(index, stage)| {
            let window = Window::of(stage, index, addresses, bank_bytes)?;
            Ok((Self::of((index, stage), numerics, features, addresses, &window, codebooks)?, window))
        })
    }

    /// That of `stage`, whose number is `index`.
    fn of(
        (index, stage): (usize, &BoundStage),
        numerics: EngineNumerics,
        features: Features,
        addresses: &Addresses,
        window: &Window,
        codebooks: &mut Codebooks,
    ) -> Result<Self, EngineError> {
        let mut writer = Writer {
            stage,
            numerics,
            features,
            addresses,
            index,
            window,
            files: BTreeSet::new(),
            sizes: BTreeMap::new(),
            formats: BTreeSet::new(),
            declarations: BTreeSet::new(),
            own_floats: 0,
            operands: Vec::new(),
        };
        let sites = if uses_site(stage) { window.word_of(addresses.sites()) } else { 0 };
        writer.record(OperandRecord { address: sites, pitch: words(addresses.map.site), ..Default::default() });
        let routing = stage.routing.map_or(0, |routing| writer.address_of(&routing));
        writer.record(OperandRecord { address: routing, ..Default::default() });
        let mut steps = String::new();
        for step in &stage.steps {
            _ = writeln!(steps, "{{\n{}\n}}\nbarrier();", writer.step(step)?);
        }
        Ok(writer.finish(&steps, codebooks))
    }
}

fn words(bytes: impl TryInto<u64>) -> u32 {
    // Anything longer lies past the window's limit, and so is never used.
    bytes.try_into().map_or(u32::MAX, |bytes| (bytes / 4) as u32)
}

impl Writer<'_> {
    pub fn include(&mut self, files: &[&'static str]) {
        self.files.extend(files);
    }

    /// Has the constant `name` be at least `value`.
    pub fn size(&mut self, name: &'static str, value: usize) {
        let size = self.sizes.entry(name).or_default();
        *size = value.max(*size);
    }

    /// Adds a record, and gives its number.
    fn record(&mut self, record: OperandRecord) -> usize {
        self.operands.push(record);
        self.operands.len() - 1
    }

    fn address_of(&self, operand: &Operand) -> u32 {
        match self.addresses.of_operand(operand, self.index) {
            Some(extent) => self.window.word_of(extent),
            None => words(operand.address),
        }
    }

    /// An expression for the address of `extent`.
    pub fn address(&mut self, extent: Extent) -> String {
        let address = self.window.word_of(extent);
        format!("operands[{}].address", self.record(OperandRecord { address, ..Default::default() }))
    }

    /// An expression for `operand`: a `State`, a `Routing` or a `View`.
    pub fn operand(&mut self, operand: &Operand) -> String {
        let address = self.address_of(operand);
        if let Some(state) = operand.state {
            let piece = self.addresses.piece_pitch(operand).map_or(0, words);
            let number =
                self.record(OperandRecord { address, pitch: words(state.head()), slots: state.slots as u32, piece });
            return format!(
                "State(operands[{number}], {}, {}, {})",
                words(state.row),
                words(state.entry),
                state.is_paged
            );
        }
        let number = self.record(OperandRecord { address, pitch: words(operand.part_stride), ..Default::default() });
        let rows_of = match (operand.format, operand.rows) {
            (OperandFormat::Routing, _) => {
                return format!(
                    "routing_at(operands[{number}].address, {}, {})",
                    operand.shape.cols, operand.shape.rows
                );
            }
            _ if operand.in_site => "OF_SITE",
            (OperandFormat::Plain | OperandFormat::Taps | OperandFormat::Panels(_), _) => "OF_CONSTANT",
            (_, RowSet::Wanted) => "OF_WANTED",
            (_, RowSet::Routed) => "OF_ROUTED",
            (_, RowSet::All) => "OF_ALL",
            _ => "OF_TILE",
        };
        let block_words = if operand.in_site { words(operand.format.span_bytes(BLOCK)) } else { 0 };
        let Span { share, step, len, end } = operand.cols;
        let span = [share, step, len, end].map(|number| number.min(1 << 30).to_string()).join(", ");
        format!("view({number}, {rows_of}, {}, {block_words}, Span({span}))", words(operand.stride))
    }

    fn finish(mut self, steps: &str, codebooks: &mut Codebooks) -> Shader {
        let stage = self.stage;
        let has_subgroups = self.features.subgroup_size > 0;
        let entry = if has_subgroups { kernels!("features/subgroups") } else { kernels!("features/no_subgroups") };
        self.include(&[kernels!("tile"), kernels!("math"), entry]);
        let routing = stage.routing.map(|routing| routing.shape);
        for (name, value) in [
            ("THREADS", THREADS),
            ("WORKSPACE", THREADS),
            ("PAGE_TOKENS", PAGE_TOKENS),
            ("MAX_TENTATIVE", MAX_TENTATIVE),
            ("OPERANDS", self.operands.len()),
            ("EXPERTS", routing.map_or(0, |shape| shape.cols)),
            ("TOP", routing.map_or(0, |shape| shape.rows)),
        ] {
            self.size(name, value);
        }
        let cache = match self.numerics.cache {
            CacheFormat::F32 => 0,
            CacheFormat::F16 => 1,
            CacheFormat::Int8 => 2,
            _ => 3,
        };
        if self.files.contains(kernels!("kv_cache")) {
            self.size("CACHE", cache);
        }

        let mut source = String::new();
        if self.files.contains(kernels!("features/cooperative")) {
            source += "enable f16;\nenable wgpu_cooperative_matrix;\n";
        }
        source.extend(self.sizes.iter().map(|(name, value)| format!("const {name} = {value}u;\n")));
        _ = writeln!(source, "const IS_BY_SEQUENCE = {};", is_by_sequence(stage));
        _ = writeln!(source, "const IS_HALF = {};", self.numerics.state == StateFormat::F16);
        source.extend(self.declarations.iter().map(|line| format!("{line}\n")));
        let storage = |is_written: bool| BufferBindingType::Storage { read_only: !is_written };
        let mut bindings = vec![BufferBindingType::Uniform, storage(false), storage(false), storage(false)];
        for (space, is_written) in Space::ALL.into_iter().zip([false, true, writes_state(stage)]) {
            source += &accessors(self.window, space, is_written, bindings.len());
            bindings.extend(self.window.banks(space).iter().map(|_| storage(is_written)));
        }
        source.extend(self.files);
        if !self.formats.is_empty() {
            source += &readers(&self.formats, codebooks);
        }
        _ = writeln!(source, "fn run_steps() {{\n{steps}}}");

        let reduction_floats = 4 * (THREADS + 8);
        let workgroup_bytes = 4 * (self.sizes["WORKSPACE"] + self.own_floats + reduction_floats);
        Shader { source, bindings, operands: self.operands, workgroup_bytes }
    }
}
