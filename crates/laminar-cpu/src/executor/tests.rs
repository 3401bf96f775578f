//! Kernels that panic, stray or only watch, put in place of the real ones of a small program.

use std::ops::Range;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicBool, AtomicUsize};
use std::sync::{Arc, Mutex, mpsc};
use std::thread;
use std::time::Duration;

use laminar_check::{Certified, certify};
use laminar_formats::{Format, Storage};
use laminar_ir::{Cut, EngineError, EngineNumerics, Graphs, Layout, OpKind, Packing, RecognizedProgram, Target, Task};
use laminar_runtime::{Row, SequenceTracker};

use super::Executor;
use super::schedule::RunnableStage;
use crate::kernels::choose;
use crate::simd::{Isa, with_simd};
use crate::views::Views;
use crate::weights::Image;

const SITES: usize = 3;
const MAX_ROWS: usize = 8;
const CTX: usize = 128;

const PROGRAM: &str = "laminar 1
embedding {
    input tokens[1]
    const table[32, 512]
    x[512] = embed(tokens, table)
}
layer 0 {
    input x[512]
    const w[512, 512]
    const taps[512, 4]
    const gates[8, 512]
    state keys[512]
    state ring[4, 512]
    state memory[64, 512]
    k[512] = matmul(x, w)
    append(keys, k)
    heads[512] = attention(x, keys, keys, heads=8, kv_heads=8, scale=0.125)
    mixed[512] = conv(heads, taps, ring)
    gate[8] = matmul(x, gates)
    y[512] = delta(mixed, mixed, mixed, gate, gate, memory, key_heads=8, order=grouped)
    out[512] = matmul(y, w)
    scaled[512] = scale(out, by=0.5)
    add_to(x, scaled)
}
head {
    input x[512]
    const out[32, 512]
    logits[32] = matmul(x, out)
}";

fn certified(max_rows: usize, sequences: usize, ctx: usize) -> Certified {
    let numerics = EngineNumerics::EXACT;
    let text: RecognizedProgram = PROGRAM.parse().unwrap();
    let graphs = Graphs::lift(&text, &|_| Storage::Unplaced).unwrap();
    let packing = Packing::new(None, numerics.activations);
    let program =
        laminar_compile::compile(&graphs, &|_| Ok(Format::F32), Target::Cpu(SITES), packing, max_rows).unwrap();
    let layout = Layout::with_formats(numerics, &program, &|_| Format::F32, sequences, ctx).unwrap();
    certify(&graphs, program, layout).unwrap()
}

/// An executor whose stages a test has changed.
struct Rig {
    executor: Executor,
    tracker: SequenceTracker,
}

impl Rig {
    fn new(change: impl FnOnce(&mut [RunnableStage])) -> Self {
        let certified = certified(MAX_ROWS, 2, CTX);
        let mut stages = RunnableStage::all(&certified, Isa::best()).unwrap();
        change(&mut stages);
        let weights = Image::random(&certified).unwrap();
        Self {
            executor: Executor::with_stages(&certified, stages, weights, Isa::best(), SITES).unwrap(),
            tracker: SequenceTracker::new(&certified),
        }
    }

    /// Runs a full pass that starts sequence 0.
    fn pass(&mut self) -> Result<(), EngineError> {
        self.run(&rows(0, MAX_ROWS))
    }

    fn run(&mut self, rows: &[Row]) -> Result<(), EngineError> {
        self.executor.begin(&self.tracker.admit(rows, Cut::Step)?)?;
        let stages = self.executor.stages_of(Cut::Step);
        self.executor.run(stages)
    }
}

fn rows(sequence: usize, count: usize) -> Vec<Row> {
    (0..count).map(|position| Row::new(sequence, position, 1).logits(true)).collect()
}

/// Replaces the kernel of the first step of the op `name`, and gives that step's stage.
fn replace<'a>(
    stages: &'a mut [RunnableStage],
    name: &str,
    kernel: impl Fn(Views) + Send + Sync + 'static,
) -> &'a mut RunnableStage {
    for stage in stages {
        let steps = &stage.loaded.bound().steps;
        if let Some(step) = steps.iter().position(|step| matches!(&step.task, Task::Op(_, op) if op.name() == name)) {
            stage.kernels[step] = Box::new(kernel);
            return stage;
        }
    }
    panic!("the program has no `{name}`")
}

#[track_caller]
fn assert_kernel_error(outcome: Result<(), EngineError>, expected: &str) {
    assert!(matches!(&outcome, Err(EngineError::Kernel(message)) if message.contains(expected)), "{outcome:?}");
}

/// Has one tile of the first product panic, on the caller's thread or on a helper's. If `others_wait`, the other sites
/// have had time to finish the stage and wait on it. Otherwise they are still inside their tiles.
fn check_a_panic(on_caller: bool, others_wait: bool) {
    const A_WHILE: Duration = Duration::from_millis(100);
    let scenario = move || {
        let caller = thread::current().id();
        let has_culprit = AtomicBool::new(false);
        let arrived = AtomicUsize::new(0);
        let inside = Arc::new(AtomicUsize::new(0));
        let head_ran = Arc::new(AtomicBool::new(false));
        let mut rig = Rig::new(|stages| {
            let inside = inside.clone();
            let stage = replace(stages, "matmul", move |_| {
                // Every site holds a tile before any goes on.
                arrived.fetch_add(1, SeqCst);
                while arrived.load(SeqCst) < SITES {
                    thread::sleep(Duration::from_millis(1));
                }
                if (thread::current().id() == caller) == on_caller && !has_culprit.swap(true, SeqCst) {
                    thread::sleep(if others_wait { A_WHILE } else { A_WHILE / 4 });
                    panic!("a fault in {} tile", "one");
                }
                inside.fetch_add(1, SeqCst);
                thread::sleep(if others_wait { Duration::ZERO } else { A_WHILE });
                inside.fetch_sub(1, SeqCst);
            });
            assert!(stage.loaded.bound().column_tiles >= SITES);
            let head_ran = head_ran.clone();
            stages.last_mut().unwrap().kernels[0] = Box::new(move |_| head_ran.store(true, SeqCst));
        });
        assert_kernel_error(rig.pass(), "a fault in one tile");
        assert_eq!(inside.load(SeqCst), 0, "a site is still inside a tile");
        assert_kernel_error(rig.pass(), "a fault in one tile");
        assert_kernel_error(rig.executor.run(0..1), "a fault in one tile");
        drop(rig);
        assert!(!head_ran.load(SeqCst), "a stage ran on what the failed one left");
    };
    let (finish, finished) = mpsc::channel();
    thread::spawn(move || {
        scenario();
        finish.send(()).unwrap();
    });
    finished.recv_timeout(Duration::from_secs(60)).expect("the scenario neither fails nor hangs");
}

#[test]
fn a_panic_on_the_callers_thread_is_an_error() {
    check_a_panic(true, true);
    check_a_panic(true, false);
}

#[test]
fn a_panic_on_a_helper_thread_is_an_error() {
    check_a_panic(false, true);
    check_a_panic(false, false);
}

#[test]
fn a_view_that_strays_from_its_buffer_is_caught_inside_the_arena() {
    Rig::new(|_| {}).pass().unwrap();
    // The embedding writes the residual, and the rows that this stride puts past its end would land in scratch.
    let mut rig = Rig::new(|stages| {
        let stride = stages[0].loaded.bound().steps[0].out().stride;
        stages[0].loaded.set_result_stride(stride + 64);
    });
    assert_kernel_error(rig.pass(), "strays from its buffer");
}

#[test]
fn a_view_refuses_what_is_not_its_tiles() {
    type Stray = fn(Views);
    // Where a kernel asks for head 0 or column 0, every column tile but the first strays.
    let strays: [(&str, &str, Stray); 9] = [
        ("matmul", "the row is outside the tile", |views| _ = views.output.activation().row::<f32>(MAX_ROWS)),
        ("add_to", "is no input", |views| _ = views.inputs.activation(0)),
        ("add_to", "is not state", |views| _ = views.state.cache()),
        ("append", "is no activation", |views| _ = views.output.activation()),
        ("append", "the chunk is outside the tile", |views| _ = views.state.cache().chunk(0, 0, 0)),
        ("attention", "the head is outside the tile", |views| _ = views.inputs.cache(1).head(0, 0, 1)),
        ("attention", "past those that the tile sees", |views| {
            let head = views.inputs.cols(1).start / 64;
            views.inputs.cache(1).head(0, head, 64).block(64);
        }),
        ("conv", "outside the row's taps", |views| _ = views.state.ring().earlier(MAX_ROWS - 1, 4)),
        ("delta", "the head is outside the tile", |views| _ = views.state.recurrent().head(0, 0)),
    ];
    for (op, expected, stray) in strays {
        assert_kernel_error(Rig::new(|stages| _ = replace(stages, op, stray)).pass(), expected);
    }
}

#[test]
fn a_pass_of_another_program_is_refused() {
    let mut rig = Rig::new(|_| {});
    let tracker_of = |other: Certified| SequenceTracker::new(&other);
    let mut longer = tracker_of(certified(MAX_ROWS, 2, 2 * CTX));
    for start in (0..CTX).step_by(MAX_ROWS) {
        let rows = Vec::from_iter((start..start + MAX_ROWS).map(|position| Row::new(0, position, 1)));
        longer.admit(&rows, Cut::Step).unwrap();
    }
    let cases = [
        (tracker_of(certified(2 * MAX_ROWS, 2, CTX)), rows(0, MAX_ROWS + 1)),
        (tracker_of(certified(MAX_ROWS, 3, CTX)), rows(2, 1)),
        (longer, vec![Row::new(0, CTX, 1)]),
    ];
    for (mut tracker, rows) in cases {
        let error = rig.executor.begin(&tracker.admit(&rows, Cut::Step).unwrap()).unwrap_err().to_string();
        assert!(error.contains("what the pass was admitted for"), "{error}");
    }
    rig.pass().unwrap();
}

#[test]
fn an_op_with_no_kernel_is_named() {
    let task = Task::Op(0, OpKind::AllReduce { chips: 2 });
    let error = with_simd!(Isa::best(), s => choose(s, &task, EngineNumerics::EXACT)).err().unwrap();
    assert_eq!(error.to_string(), "the op `all_reduce`: the CPU has no kernel for it");
}

/// The rows of the tiles that a pass of `rows` gives the first step of the op `name`, in order and each once.
fn row_tiles(name: &str, rows: &[Row]) -> Vec<Range<usize>> {
    let seen = Arc::new(Mutex::new(Vec::new()));
    let log = seen.clone();
    let watch = move |views: Views| log.lock().unwrap().push(views.inputs.row_range());
    Rig::new(|stages| _ = replace(stages, name, watch)).run(rows).unwrap();
    let mut seen = seen.lock().unwrap().clone();
    seen.sort_by_key(|rows| rows.start);
    seen.dedup();
    seen
}

#[test]
fn narrow_stages_are_cut_by_rows_and_recurrences_only_between_sequences() {
    let two_sequences = [rows(0, 5), rows(1, 3)].concat();
    assert_eq!(row_tiles("embed", &two_sequences), Vec::from_iter((0..8).map(|row| row..row + 1)));
    assert_eq!(row_tiles("delta", &two_sequences), [0..5, 5..8]);
    assert_eq!(row_tiles("delta", &rows(0, 8)), Vec::from_iter(std::iter::once(0..8)));
}

#[test]
fn what_follows_the_last_state_runs_only_for_rows_that_want_logits() {
    let wanting = |wanted: &[usize]| {
        Vec::from_iter((0..MAX_ROWS).map(|position| Row::new(0, position, 1).logits(wanted.contains(&position))))
    };
    let covered = |name, wanted: &[usize]| Vec::from_iter(row_tiles(name, &wanting(wanted)).into_iter().flatten());
    assert_eq!(covered("scale", &[]), [0; 0]);
    assert_eq!(covered("scale", &[7]), [7]);
    assert_eq!(covered("scale", &[2, 4]), [2, 3, 4]);
    // The recurrence reads what this writes.
    assert_eq!(covered("attention", &[]), Vec::from_iter(0..MAX_ROWS));
}

#[test]
fn timing_the_tiles_runs_the_whole_pass() {
    let certified = certified(MAX_ROWS, 2, CTX);
    let start = certified.layout().scratch(certified.program()).logits as usize;
    let logits = |rig: &Rig| rig.executor.memory(start..start + 4 * 32).to_vec();
    let mut real = Rig::new(|_| {});
    real.pass().unwrap();
    let rows = rows(0, MAX_ROWS);
    let mut timed = Rig::new(|_| {});
    let stages = timed.executor.time_tiles(&timed.tracker.admit(&rows, Cut::Step).unwrap()).unwrap();
    assert!(logits(&real) == logits(&timed) && logits(&real).iter().any(|byte| *byte != 0));
    // The embedding has a tile for each row, and the first product one for each panel.
    assert_eq!([stages[0].tiles.len(), stages[1].tiles.len()], [MAX_ROWS, 512 / 32]);
}
