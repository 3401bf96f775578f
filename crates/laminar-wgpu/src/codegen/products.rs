//! Writes the steps that read a packed matrix: products and the embedding.

use laminar_formats::Format;
use laminar_ir::{BoundStep, OperandFormat, PANEL};

use super::formats::has_levels;
use super::shader::{THREADS, Writer, kernels};

/// `BAND` and `STRETCH` in `cooperative.wgsl`.
const COOPERATIVE_BAND: usize = 64;
const COOPERATIVE_STRETCH: usize = 64;

impl Writer<'_> {
    /// Includes what reads a matrix of this `format`.
    fn read_format(&mut self, format: Format) {
        self.formats.insert(format);
        self.include(&[kernels!("formats/floats"), kernels!("matmul")]);
        if has_levels(format) {
            self.include(&[kernels!("formats/blocks"), kernels!("quantise"), kernels!("quantised")]);
            self.declare_dots();
        }
    }

    fn declare_dots(&mut self) {
        let dot = if self.features.packed_dots { "dot4I8Packed(a, b)" } else { "dot(unpack4xI8(a), unpack4xI8(b))" };
        self.declarations.insert(format!("fn dot_of_bytes(a: u32, b: u32) -> i32 {{ return {dot}; }}"));
    }

    pub(super) fn quantise(&mut self) -> String {
        self.include(&[kernels!("quantise")]);
        self.declare_dots();
        "quantise(a, out);".into()
    }

    /// An element of an embedding, whose table starts at the id `lowest`.
    pub(super) fn embedded(&mut self, step: &BoundStep, lowest: usize) -> String {
        let [ids, table] = [0, 1].map(|n| step.operands[n]);
        let format = table.weight_format;
        self.read_format(format);
        let function = if has_levels(format) { "embedded_level" } else { "embedded_float" };
        let id = format!("id_of(i, {}, {lowest})", ids.format == OperandFormat::Positions);
        format!("{function}({format}, b, {}, {id}, col)", table.shape.rows)
    }

    /// The product of the step's first operand with the one at `matrix`, which is called `name` and has so many `groups`.
    pub(super) fn product(&mut self, step: &BoundStep, matrix: usize, name: &str, groups: usize) -> String {
        let format = step.operands[matrix].weight_format;
        self.read_format(format);
        let inputs = step.operands[0].format;
        let (kernel, band) = match inputs {
            OperandFormat::Blocks => ("multiply_blocks", "SWEPT_ROWS"),
            _ if has_levels(format) => ("multiply_dequantised", "SWEPT_ROWS"),
            OperandFormat::Bf16 if self.features.matrix_side > 0 => {
                self.use_cooperative_matrices();
                ("multiply_cooperatively", "BAND")
            }
            _ => ("multiply_floats", "SWEPT_ROWS"),
        };
        // Each lane's sums of four rows by a panel.
        self.size("WORKSPACE", 16 * THREADS);
        let depth = step.operands[matrix].shape.cols / self.stage.max_parts;
        let outputs = step.out().shape.cols / groups;
        let is_bf16 = inputs == OperandFormat::Bf16;
        format!(
            "let whole = Products({format}, a, {is_bf16}, {name}, out, {depth}, {outputs});\n\
             for (var col = out.begin; col < out.begin + out.width; col += min({PANEL}, {outputs} - col % {outputs})) {{\n\
             for (var i = 0u; i < tile.count; i += {band}) {{ {kernel}(product_at(whole, col, i, {band})); }}\n\
             }}"
        )
    }

    fn use_cooperative_matrices(&mut self) {
        let side = self.features.matrix_side as usize;
        self.include(&[kernels!("features/cooperative")]);
        self.size("SIDE", side);
        // So many subgroups are sure to be there.
        self.size("TEAMS", (THREADS / self.features.subgroup_size as usize).clamp(1, 4));
        self.size("WORKSPACE", COOPERATIVE_BAND * PANEL);
        self.own_floats = (COOPERATIVE_BAND + PANEL) * COOPERATIVE_STRETCH / 2 + COOPERATIVE_BAND;
        for (alias, element, role) in [("Inputs", "f16", "A"), ("Weights", "f16", "B"), ("Sums", "f32", "C")] {
            self.declarations.insert(format!("alias {alias} = coop_mat{side}x{side}<{element}, {role}>;"));
        }
    }
}
