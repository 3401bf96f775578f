//! `laminar inspect`: what the compiler makes of a model, from its headers alone.

use std::collections::BTreeMap;
use std::io::{self, Write};

use crate::ir::PlacedState;
use crate::{Compiled, Cut, Error, LayerKind, Layout, Options, Program, Shard, StateKind, Storage};
use indicatif::{DecimalBytes, HumanCount};
use serde_json::{Value, json};

use crate::cli::failure::Failure;
use crate::cli::flags::{ModelFlags, note_long_context};
use crate::cli::terminal::{count, download_bar, print_escaped};

const TOWER_PROGRAMS: [&str; 2] = ["encoder", "projector"];

#[derive(clap::Args)]
pub struct Args {
    /// Print JSON, with the address of every tensor
    #[arg(long, conflicts_with = "emit")]
    json: bool,
    /// Print one of the compiler's forms in place of the report
    #[arg(long, value_name = "FORM")]
    emit: Option<Emit>,
    /// The cut to emit: embedding, head, step, draft-layer, draft-head or a layer's number [default: all; for dot, layer 0]
    #[arg(long, value_name = "CUT", requires = "emit", value_parser = parse_cut)]
    cut: Option<Cut>,
    /// Include the layer for multi-token prediction, as the other commands do with this flag
    #[arg(long, value_name = "mtp", value_parser = ["mtp"], hide_possible_values = true)]
    draft: Option<String>,
    #[command(flatten)]
    model: ModelFlags,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum Emit {
    /// The model's program, one op a line
    Program,
    /// One cut's graph, for Graphviz
    Dot,
    /// Each kind's stages, with their ranges and waits
    Stages,
}

fn parse_cut(name: &str) -> Result<Cut, &'static str> {
    let cuts = [Cut::Step, Cut::Embedding, Cut::Head, Cut::DraftLayer, Cut::DraftHead];
    let named = cuts.into_iter().find(|cut| cut.to_string().replace(' ', "-") == name);
    let numbered = name.parse().ok().map(Cut::Layer);
    named.or(numbered).ok_or("expected embedding, head, step, draft-layer, draft-head or a layer's number")
}

pub fn execute(args: Args, out: &mut dyn Write) -> Result<(), Failure> {
    print_escaped(out, |out| print(args, out))
}

fn print(args: Args, out: &mut dyn Write) -> Result<(), Failure> {
    let mut options = args.model.options(Options::default())?;
    options.mtp = args.draft.is_some();
    let compiled = Compiled::open_headers(args.model.name(), &options, &mut download_bar())?;
    compiled.certify()?;
    compiled.certify_chips()?;
    let tower = compiled.tower().ok();
    tower.iter().flatten().try_for_each(|program| program.certify().map(drop))?;
    note_long_context(&compiled);
    let program = largest_rank(&compiled).0;
    let graph = |cut: Cut| compiled.text.graph(cut, &|_| Storage::Unplaced).map_err(Error::from);
    if let Some(cut) = args.cut {
        // Building the graph refuses a cut that the program lacks.
        graph(cut)?;
    }
    match args.emit {
        Some(Emit::Program) => {
            write!(out, "{}", args.cut.map_or_else(|| compiled.text.clone(), |cut| compiled.text.only(cut)))?
        }
        Some(Emit::Dot) => write!(out, "{}", graph(args.cut.unwrap_or(program.cuts[1].cut))?.dot())?,
        Some(Emit::Stages) => {
            for binding in &program.cuts {
                let kind = program.kind_of(binding);
                if binding.cut == args.cut.filter(|cut| *cut != Cut::Step).unwrap_or(kind.identity.cut) {
                    writeln!(out, "== {} (lowered from {}) ==\n{}", kind.name, kind.identity.cut, kind.program)?;
                }
            }
        }
        None if args.json => writeln!(out, "{}", to_json(&compiled, tower.as_ref()))?,
        None => {
            write_report(&compiled, out)?;
            for (name, program) in TOWER_PROGRAMS.iter().zip(tower.iter().flatten()) {
                writeln!(
                    out,
                    "\nVision tower's {name}, once an image comes: {} parameters",
                    HumanCount(program.parameters())
                )?;
                write_memory_map(&program.program, &program.layout, out)?;
            }
        }
    }
    Ok(())
}

/// The program and the layout of the rank that holds most, which is rank 0.
fn largest_rank(compiled: &Compiled) -> (&Program, &Layout) {
    compiled.chips.first().map_or((&compiled.program, &compiled.layout), |rank| (&rank.program, &rank.layout))
}

fn to_json(compiled @ Compiled { about, chips, .. }: &Compiled, tower: Option<&[Compiled; 2]>) -> Value {
    let (program, layout) = largest_rank(compiled);
    let kinds = program.kinds.iter().enumerate().map(
        |(i, kind)| json!({ "name": kind.name, "layers": program.layers_of(i), "carried": kind.carried, "tp": kind.tp }),
    );
    let rank_layouts = Vec::from_iter(chips.iter().map(|rank| &rank.layout));
    json!({
        "family": about.family,
        "parameters": compiled.parameters(),
        "max_positions": about.max_positions,
        "kinds": kinds.collect::<Value>(),
        "layout": layout,
        "layouts": if rank_layouts.is_empty() { None } else { Some(rank_layouts) },
        "tower": tower.map(|[encoder, projector]| json!({ "encoder": encoder.layout, "projector": projector.layout })),
    })
}

fn write_report(compiled @ Compiled { about, chips, .. }: &Compiled, out: &mut dyn Write) -> io::Result<()> {
    let (program, layout) = largest_rank(compiled);
    let parameters = HumanCount(compiled.parameters());
    let layers = count(program.layers(), "layer");
    writeln!(out, "{}: {parameters} parameters, {layers}, trained on {} positions", about.family, about.max_positions)?;
    writeln!(out, "\nKinds of layer")?;
    for (i, kind) in program.kinds.iter().enumerate() {
        let states = layout.blocks[kind.representative].states.iter();
        let states: Vec<_> = states.map(describe_state).collect();
        writeln!(out, "  {}", kind.name)?;
        writeln!(out, "    layers  {}", ranges(&program.layers_of(i)))?;
        writeln!(out, "    stages  {}", kind.program.stages.len())?;
        writeln!(out, "    state   {}", if states.is_empty() { "none".into() } else { states.join(", ") })?;
        write_shards(kind, chips.len(), out)?;
    }
    for kind in program.ends.iter().filter(|kind| kind.tp.is_some() || kind.identity.cut.is_layer()) {
        writeln!(out, "  {}", kind.name)?;
        write_shards(kind, chips.len(), out)?;
    }
    writeln!(out, "\nMemory for {} of {}", count(layout.sequences, "sequence"), count(layout.ctx, "position"))?;
    for (i, rank) in chips.iter().enumerate() {
        writeln!(out, "Chip {i}")?;
        write_memory_map(&rank.program, &rank.layout, out)?;
    }
    if chips.is_empty() { write_memory_map(program, layout, out) } else { Ok(()) }
}

/// A line for each tensor of a kind that is split for tensor parallel, with the rows and columns of each rank.
fn write_shards(kind: &LayerKind, ranks: usize, out: &mut dyn Write) -> io::Result<()> {
    for shards in kind.tp.iter().flat_map(|manifest| manifest.shards.chunk_by(|a, b| a.name == b.name)) {
        let each = shards.iter().map(|Shard { chip, slice: [rows, cols], .. }| format!("{chip}: [{rows}, {cols}]"));
        let is_replicated = shards.len() == ranks && shards.iter().all(|shard| shard.slice == shards[0].slice);
        let placement = if is_replicated { "whole on each chip".into() } else { each.collect::<Vec<_>>().join("  ") };
        writeln!(out, "    {:<28} {placement}", shards[0].name)?;
    }
    Ok(())
}

fn write_memory_map(program: &Program, layout: &Layout, out: &mut dyn Write) -> io::Result<()> {
    let mut formats = BTreeMap::new();
    for tensor in &layout.tensors {
        *formats.entry(tensor.format).or_insert(0) += tensor.bytes;
    }
    let formats: Vec<_> = formats.iter().map(|(format, bytes)| format!("{format} {}", DecimalBytes(*bytes))).collect();
    let scratch = layout.scratch(program).residual;
    let rotary = layout.rotary.first().map_or(scratch, |(_, address)| *address);
    let threads = count(program.target.sites(), "thread");
    let areas = [
        ("weights", 0..rotary, formats.join(", ")),
        ("rotary", rotary..scratch, count(layout.rotary.len(), "table")),
        ("scratch", scratch..layout.pool.address, format!("{} a pass, {threads}", count(program.max_rows, "row"))),
        (
            "pool",
            layout.pool.address..layout.regions,
            format!("{} of {}, committed as touched", count(layout.pool.pages, "page"), DecimalBytes(layout.pool.page)),
        ),
        (
            "sequences",
            layout.regions..layout.bytes,
            format!("{} each, committed as touched", DecimalBytes(layout.region)),
        ),
    ];
    let size = |bytes| DecimalBytes(bytes).to_string();
    for (name, range, detail) in areas {
        writeln!(out, "  {name:<9}  {:#014x}  {:>9}  {detail}", range.start, size(range.end - range.start))?;
    }
    writeln!(out, "  {:<25}  {:>9}", "total", size(layout.bytes))
}

fn describe_state(state: &PlacedState) -> String {
    let name = match state.kind {
        StateKind::Cache { window: None, .. } => "KV cache",
        StateKind::Cache { .. } => "sliding-window KV cache",
        StateKind::Ring { .. } => "convolution ring",
        StateKind::GroupCache { .. } => "compressed cache",
        StateKind::Recurrent { .. } | StateKind::RecurrentByChannel { .. } => "recurrent state",
        _ => "state",
    };
    format!("{name} ({}{})", DecimalBytes(state.bytes), if state.is_paged { " a page" } else { "" })
}

/// Ascending numbers as ranges, as in `0-4, 6`.
fn ranges(numbers: &[usize]) -> String {
    let range = |consecutive: &[usize]| match consecutive {
        [first, .., last] => format!("{first}-{last}"),
        _ => consecutive[0].to_string(),
    };
    numbers.chunk_by(|a, b| a + 1 == *b).map(range).collect::<Vec<_>>().join(", ")
}
