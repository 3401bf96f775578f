//! `laminar inspect`: what the compiler makes of a model, from its headers alone.

use std::collections::BTreeMap;
use std::io::{self, Write};

use indicatif::{DecimalBytes, HumanCount};
use laminar::{Compiled, Layout, Options, Program, StateKind};
use serde_json::{Value, json};

use crate::Failure;
use crate::flags::{ModelFlags, note_long_context};
use crate::terminal::{count, download_bar};

#[derive(clap::Args)]
pub struct Args {
    /// Print JSON, with the address of every tensor
    #[arg(long, conflicts_with = "emit")]
    json: bool,
    /// Print one of the compiler's forms in place of the report
    #[arg(long, value_name = "FORM")]
    emit: Option<Emit>,
    #[command(flatten)]
    model: ModelFlags,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum Emit {
    /// The model's program, one op a line
    Program,
}

pub fn execute(args: Args, out: &mut dyn Write) -> Result<(), Failure> {
    let options = args.model.options(Options::default());
    let compiled = Compiled::open_headers(&args.model.model, &options, &mut download_bar())?;
    note_long_context(&compiled);
    match args.emit {
        Some(Emit::Program) => write!(out, "{}", compiled.text)?,
        None if args.json => writeln!(out, "{}", to_json(&compiled))?,
        None => report(&compiled, out)?,
    }
    Ok(())
}

fn to_json(Compiled { spec, program, layout, .. }: &Compiled) -> Value {
    let kinds = program.kinds.iter().enumerate().map(
        |(i, kind)| json!({ "name": kind.name, "layers": program.layers_of(i), "carried": kind.carried, "tp": kind.tp }),
    );
    json!({
        "family": spec.family,
        "parameters": spec.parameters(),
        "max_positions": spec.max_positions,
        "kinds": kinds.collect::<Value>(),
        "layout": layout,
    })
}

fn report(Compiled { spec, program, layout, .. }: &Compiled, out: &mut dyn Write) -> io::Result<()> {
    let (parameters, layers) = (HumanCount(spec.parameters()), count(layout.blocks.len(), "layer"));
    writeln!(out, "{}: {parameters} parameters, {layers}, trained on {} positions", spec.family, spec.max_positions)?;
    writeln!(out, "\nKinds of layer")?;
    for (i, kind) in program.kinds.iter().enumerate() {
        let states = layout.blocks[kind.representative].states.iter();
        let states: Vec<_> =
            states.map(|state| format!("{} ({})", noun(state.kind), DecimalBytes(state.bytes))).collect();
        writeln!(out, "  {}", kind.name)?;
        writeln!(out, "    layers  {}", ranges(&program.layers_of(i)))?;
        writeln!(out, "    stages  {}", kind.program.stages.len())?;
        writeln!(out, "    state   {}", if states.is_empty() { "none".into() } else { states.join(", ") })?;
    }
    writeln!(out, "\nMemory for {} of {}", count(layout.sequences, "sequence"), count(layout.ctx, "position"))?;
    memory_map(program, layout, out)
}

fn memory_map(program: &Program, layout: &Layout, out: &mut dyn Write) -> io::Result<()> {
    let mut formats = BTreeMap::new();
    for tensor in &layout.tensors {
        *formats.entry(tensor.format).or_insert(0) += tensor.bytes;
    }
    let formats: Vec<_> = formats.iter().map(|(format, bytes)| format!("{format} {}", DecimalBytes(*bytes))).collect();
    let scratch = layout.scratch(program).residual;
    let rotary = layout.rotary.first().map_or(scratch, |(_, address)| *address);
    let threads = count(program.target.sites(), "thread");
    let parts = [
        ("weights", 0..rotary, formats.join(", ")),
        ("rotary", rotary..scratch, count(layout.rotary.len(), "table")),
        ("scratch", scratch..layout.regions, format!("{} a pass, {threads}", count(program.max_rows, "row"))),
        (
            "sequences",
            layout.regions..layout.bytes,
            format!("{} each, committed as touched", DecimalBytes(layout.region)),
        ),
    ];
    let size = |bytes| DecimalBytes(bytes).to_string();
    for (name, range, detail) in parts {
        writeln!(out, "  {name:<9}  {:#014x}  {:>9}  {detail}", range.start, size(range.end - range.start))?;
    }
    writeln!(out, "  {:<25}  {:>9}", "total", size(layout.bytes))
}

fn noun(kind: StateKind) -> &'static str {
    match kind {
        StateKind::Cache { window: None, .. } => "cache",
        StateKind::Cache { .. } => "window cache",
        StateKind::Ring { .. } => "convolution ring",
        StateKind::Recurrent { .. } => "recurrent state",
        _ => "state",
    }
}

/// Ascending numbers, as in `0-4, 6`.
fn ranges(numbers: &[usize]) -> String {
    let range = |run: &[usize]| match run {
        [first, .., last] => format!("{first}-{last}"),
        _ => run[0].to_string(),
    };
    numbers.chunk_by(|a, b| a + 1 == *b).map(range).collect::<Vec<_>>().join(", ")
}
