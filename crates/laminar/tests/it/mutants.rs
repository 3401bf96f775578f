//! The checker against programs that have been damaged on purpose.

use std::collections::BTreeMap;

use laminar::ir::Property;
use laminar::{Compiled, Layout, OpKind, Options, Program, Quant, SpatialProgram, certify};
use laminar_cpu::{CpuDevice, Image, Isa};
use laminar_ir::{MemorySpace, OperandFormat, Reduction, RowSet, RowTiling, Stage, Task, Wait};
use laminar_runtime::Runtime;
use serde_json::{Value, json};

use crate::fixtures::{FAMILIES, compile, path, same_bits, tokens};

/// Mutants of each sort that are drawn for each family.
const DRAWS: u64 = 20;

/// Seeded choices.
struct Dice(std::vec::IntoIter<u32>);

impl Dice {
    fn new(seed: u64) -> Self {
        Self(tokens(seed, 16, 1 << 30).into_iter())
    }

    fn pick<T>(&mut self, items: impl IntoIterator<Item = T>) -> Option<T> {
        let mut items: Vec<_> = items.into_iter().collect();
        let at = (self.0.next()? as usize).checked_rem(items.len())?;
        Some(items.swap_remove(at))
    }

    fn layer<'a>(&mut self, program: &'a mut Program) -> Option<&'a mut SpatialProgram> {
        self.pick(&mut program.kinds).map(|kind| &mut kind.program)
    }

    fn stage<'a>(&mut self, program: &'a mut Program) -> Option<&'a mut Stage> {
        let stages = &mut self.layer(program)?.stages;
        self.pick(stages)
    }

    /// A kind that has an attention, and the index of that stage. The stage that merges its parts is the next.
    fn attention<'a>(&mut self, program: &'a mut Program) -> Option<(&'a mut SpatialProgram, usize)> {
        let kinds = program.kinds.iter_mut().map(|kind| &mut kind.program);
        self.pick(
            kinds.filter_map(|kind| kind.stages.iter().position(|stage| stage.parts > 1).map(|index| (kind, index))),
        )
    }

    fn reduction<'a>(&mut self, program: &'a mut Program) -> Option<&'a mut Reduction> {
        let buffers = program.kinds.iter_mut().flat_map(|kind| &mut kind.program.buffers);
        self.pick(
            buffers.filter_map(
                |buffer| if let OperandFormat::Partials(it) = &mut buffer.format { Some(it) } else { None },
            ),
        )
    }
}

/// Does one harm, unless it finds nothing to do it to.
type Mutation = fn(&mut Dice, &mut Program, &mut Layout) -> Option<()>;

/// Each harm, and the properties that it may be seen to break.
const HARMS: &[(&str, &[Property], Mutation)] = {
    use Property::{Bounds, NoDeadlock, NoRace, RightData, State};
    &[
        // Lowering emits no wait that others imply, so each is needed.
        ("drop a wait", &[NoRace], |dice, program, _| {
            let waits = &mut dice.stage(program)?.waits;
            waits.remove(dice.pick(0..waits.len())?);
            Some(())
        }),
        ("add a cycle", &[NoDeadlock], |dice, program, _| {
            let stages = &mut dice.layer(program)?.stages;
            let from = dice.pick(0..stages.len())?;
            let to = dice.pick(from..stages.len())?;
            stages[from].waits.push(Wait::Stage(to));
            Some(())
        }),
        ("overlap two live buffers", &[NoRace, RightData], overlap),
        ("shrink a buffer", &[Bounds], |dice, program, _| {
            let sizes = dice.layer(program)?.buffers.iter_mut().filter_map(|buffer| match &mut buffer.space {
                MemorySpace::Scratch { bytes, .. } | MemorySpace::Site { bytes, .. } => Some(bytes),
                _ => None,
            });
            dice.pick(sizes).map(|bytes| *bytes -= 64)
        }),
        ("shrink state", &[Bounds], |dice, _, layout| {
            dice.pick(layout.blocks.iter_mut().flat_map(|block| &mut block.states)).map(|state| state.bytes -= 1)
        }),
        ("swap two operands", &[RightData, Bounds, NoRace], |dice, program, _| {
            let harmless = |task: &Task| matches!(task, Task::Op(_, OpKind::Add {} | OpKind::Mul {}));
            let steps = dice.layer(program)?.stages.iter_mut().flat_map(|stage| &mut stage.steps);
            let operands =
                &mut dice.pick(steps.filter(|step| step.operands.len() > 1 && !harmless(&step.task)))?.operands;
            let a = dice.pick(0..operands.len())?;
            let b = dice.pick((0..operands.len()).filter(|b| operands[*b] != operands[a]))?;
            operands.swap(a, b);
            Some(())
        }),
        ("omit a carried tensor", &[State], |dice, program, _| {
            let carried = &mut dice.pick(program.kinds.iter_mut().filter(|kind| !kind.carried.is_empty()))?.carried;
            carried.take(&dice.pick(carried.clone())?).map(drop)
        }),
        ("drop a step", &[RightData], |dice, program, _| {
            let steps = &mut dice.stage(program)?.steps;
            steps.remove(dice.pick(0..steps.len())?);
            Some(())
        }),
        ("drop a tile", &[RightData], |dice, program, _| dice.stage(program).map(|stage| stage.column_tiles -= 1)),
        ("drop a part", &[RightData], |dice, program, _| {
            dice.attention(program).map(|(kind, at)| kind.stages[at].parts -= 1)
        }),
        ("add a part", &[Bounds, NoRace], |dice, program, _| dice.stage(program).map(|stage| stage.parts += 1)),
        ("cut a page", &[Bounds], |dice, program, _| dice.reduction(program).map(|reduction| reduction.segment -= 32)),
        ("merge another window", &[RightData], |dice, program, _| {
            dice.reduction(program)
                .map(|reduction| reduction.window = Some(reduction.window.map_or(100, |window| window + 1)))
        }),
        ("merge by another cut", &[RightData], |dice, program, _| {
            let (kind, at) = dice.attention(program)?;
            let partials = &mut kind.stages[at + 1].steps[0].operands[0];
            let mut other = kind.buffers[partials.buffer].clone();
            other.format = OperandFormat::Partials(Reduction { segment: 2048, ..other.format.reduction()? });
            partials.buffer = kind.buffers.len();
            kind.buffers.push(other);
            Some(())
        }),
        ("merge one part", &[RightData], |dice, program, _| {
            dice.attention(program).map(|(kind, at)| kind.stages[at + 1].steps[0].operands[0].rows = RowSet::Part)
        }),
        ("merge within the parts", &[NoRace], |dice, program, _| {
            let (kind, at) = dice.attention(program)?;
            let merge = kind.stages[at + 1].steps[0].clone();
            kind.stages[at].steps.push(merge);
            kind.stages[at].row_tiling = kind.stages[at + 1].row_tiling;
            Some(())
        }),
        ("shrink a page or a region", &[Bounds], |_, _, layout| {
            let bytes = if layout.pool.page > 0 { &mut layout.pool.page } else { &mut layout.region };
            *bytes -= 64;
            Some(())
        }),
        ("grow the pool", &[Bounds, NoRace], |_, _, layout| {
            layout.pool.page += 64;
            Some(())
        }),
        ("take state for paged, or not", &[Bounds], |dice, _, layout| {
            dice.pick(layout.blocks.iter_mut().flat_map(|block| &mut block.states)).map(|state| state.is_paged ^= true)
        }),
        ("bind another weight", &[RightData], |dice, program, _| {
            let index = dice.pick(program.cuts.iter_mut().flat_map(|binding| &mut binding.constants))?;
            *index = dice.pick((0..program.tensors.len()).filter(|other| other != index))?;
            Some(())
        }),
    ]
};

/// Moves a buffer of shared scratch onto one that is still to be read when it is written.
fn overlap(dice: &mut Dice, program: &mut Program, layout: &mut Layout) -> Option<()> {
    let spatial = dice.layer(program)?;
    let life = |buffer: usize| {
        let touches = |stage: &Stage| {
            stage.row_tiling == RowTiling::Experts(buffer)
                || stage.steps.iter().flat_map(|step| step.accesses()).any(|(access, _)| access.buffer == buffer)
        };
        Some(spatial.stages.iter().position(touches)?..=spatial.stages.iter().rposition(touches)?)
    };
    let shared = || {
        let place = |(i, buffer): (usize, &laminar_ir::Buffer)| {
            if let MemorySpace::Scratch { offset, bytes } = buffer.space { Some((i, offset, bytes)) } else { None }
        };
        spatial.buffers.iter().enumerate().filter_map(place)
    };
    // The residual's blocks are written anew after each update, and may be dead in between.
    let steps = || spatial.stages.iter().flat_map(|stage| &stage.steps);
    let is_written_once =
        |buffer| steps().filter(|step| step.result.is_some_and(|out| out.buffer == buffer)).count() == 1;
    let pairs = shared().filter(|a| is_written_once(a.0)).flat_map(|a| shared().map(move |b| (a, b)));
    let live =
        pairs.filter(|(a, b)| a.0 != b.0 && life(a.0).zip(life(b.0)).is_some_and(|(a, b)| a.contains(b.start())));
    let ((_, offset, _), (moved, _, bytes)) = dice.pick(live)?;
    spatial.buffers[moved].space = MemorySpace::Scratch { offset, bytes };
    spatial.scratch = spatial.scratch.max(offset + bytes);
    let laid_out = Layout::with_formats(layout.numerics, program, &layout.formats(), layout.sequences, layout.ctx);
    *layout = laid_out.unwrap();
    Some(())
}

#[test]
fn every_harmful_mutant_is_rejected_for_its_harm() {
    let mut tried = BTreeMap::new();
    for (family, seed) in FAMILIES.iter().zip(0..) {
        let compiled =
            compile(&path(family), &Options::default().threads(2).quant((seed % 2 == 0).then_some(Quant::Q8_0)));
        compiled.certify().unwrap();
        for ((name, properties, mutate), draw) in HARMS.iter().flat_map(|harm| (0..DRAWS).map(move |draw| (harm, draw)))
        {
            let mut program = compiled.program.clone();
            let mut layout = compiled.layout.clone();
            if mutate(&mut Dice::new(seed * DRAWS + draw), &mut program, &mut layout).is_some() {
                let fault = certify(&compiled.graphs, program, layout)
                    .err()
                    .unwrap_or_else(|| panic!("{family}: {name}, draw {draw}"));
                assert!(properties.contains(&fault.property), "{family}: {name}: {fault}");
                *tried.entry(name).or_insert(0) += 1;
            }
        }
    }
    println!("{tried:?}");
    assert!(HARMS.iter().all(|(name, ..)| tried[name] == FAMILIES.len() * DRAWS as usize), "{tried:?}");
}

#[test]
fn a_fault_names_the_stage_the_tensor_and_the_cycle() {
    let compiled = compile(&path("llama"), &Options::default());
    let message = |mutate: fn(&mut Vec<Stage>)| {
        let mut program = compiled.program.clone();
        mutate(&mut program.kinds[0].program.stages);
        certify(&compiled.graphs, program, compiled.layout.clone()).unwrap_err().to_string()
    };
    let race = message(|stages| stages[1].waits = vec![Wait::LayerBoundary]);
    assert!(
        race.contains("a race in `attention` at stage 1 (q1: matmul rope) on `layer0/h`: it does not wait for stage 0"),
        "{race}"
    );
    let deadlock = message(|stages| stages[1].waits.push(Wait::Stage(3)));
    assert!(deadlock.contains("the cycle is 1 -> 3 -> 2 -> 1"), "{deadlock}");
}

fn whole_numbers<'a>(value: &'a mut Value, found: &mut Vec<&'a mut Value>) {
    match value {
        Value::Array(items) => items.iter_mut().for_each(|item| whole_numbers(item, found)),
        Value::Object(fields) => fields.values_mut().for_each(|field| whole_numbers(field, found)),
        number if number.is_u64() => found.push(number),
        _ => {}
    }
}

/// No list of harms is needed here: whatever the checker lets through must give the same bits.
#[test]
fn a_mutant_that_is_accepted_is_harmless() {
    let mut accepted = 0;
    let mut rejected = 0;
    for (family, seed) in ["mistral", "deepseek_v3", "qwen3_next"].into_iter().zip(0..) {
        let own: Compiled =
            compile(&path(family), &Options::default().threads(2).max_rows(16).ctx(64).quant(Quant::Q8_0));
        let image = Image::pack(&own.certify().unwrap(), &own.checkpoint).unwrap();
        let ids = tokens(seed, 20, own.program.vocab);
        let run = |certified| {
            Some(
                laminar_engine::logits(
                    &mut Runtime::new(CpuDevice::new(certified, image.clone(), Isa::best(), None).ok()?),
                    &ids,
                    11,
                )
                .unwrap()
                .concat(),
            )
        };
        let expected = run(own.certify().unwrap()).unwrap();
        let stored = json!([own.program.kinds, own.program.cuts, own.layout.blocks]);
        for draw in 0..150 {
            let mut dice = Dice::new(1000 * seed + draw);
            let mut mutant = stored.clone();
            let mut numbers = Vec::new();
            whole_numbers(&mut mutant, &mut numbers);
            let number = dice.pick(numbers).unwrap();
            let old = number.as_u64().unwrap();
            *number = dice
                .pick(
                    [0, 1, old + 1, old + 64, old.saturating_sub(1), old / 2, old * 2, u64::MAX]
                        .into_iter()
                        .filter(|new| *new != old),
                )
                .unwrap()
                .into();
            let mut program = own.program.clone();
            let mut layout = own.layout.clone();
            (program.kinds, program.cuts, layout.blocks) = serde_json::from_value(mutant).unwrap();
            match certify(&own.graphs, program, layout).ok().map(run) {
                Some(found) => {
                    assert!(found.is_some_and(|found| same_bits(&found, &expected)), "{family}, draw {draw}");
                    accepted += 1;
                }
                None => rejected += 1,
            }
        }
    }
    println!("{accepted} accepted, {rejected} rejected");
    assert!(accepted > 0 && rejected > 0);
}
