//! What a runtime keeps when its device fails.

use laminar_check::{Certified, certify};
use laminar_formats::{Format, Storage};
use laminar_ir::{EngineError, EngineNumerics, Graphs, Layout, Packing, RecognizedProgram, Target};
use laminar_runtime::{Activity, Backend, CacheEdit, Device, NearMemory, Pass, Row, Runtime, StateSlot};

const PROGRAM: &str = "laminar 1
embedding {
    input tokens[1]
    const table[32, 32]
    x[32] = embed(tokens, table)
}
layer 0 {
    input x[32]
    state keys[32]
    append(keys, x)
    y[32] = attention(x, keys, keys, heads=1, kv_heads=1, scale=1.0)
    add_to(x, y)
}
head {
    input x[32]
    const out[32, 32]
    logits[32] = matmul(x, out)
}";

/// The token that makes a pass fail.
const FATAL: u32 = 13;

/// A device whose memory reads as zeros, and which can make no copy.
struct Faulty(Certified);

impl Device for Faulty {
    fn certified(&self) -> &Certified {
        &self.0
    }

    fn is_invariant(&self) -> bool {
        true
    }

    fn near_memory(&self) -> NearMemory {
        NearMemory::all_of(self.0.layout())
    }

    fn write(&mut self, _: u64, _: &[u8]) -> Result<(), EngineError> {
        Ok(())
    }

    fn read(&mut self, _: u64, bytes: &mut [u8]) -> Result<(), EngineError> {
        bytes.fill(0);
        Ok(())
    }

    fn view(&self, _: u64, _: usize) -> Option<&[f32]> {
        None
    }

    fn copy(&mut self, _: u64, _: u64, _: u64) -> Result<(), EngineError> {
        Err(EngineError::Device("a copy failed".into()))
    }

    fn run(&mut self, pass: &Pass, _: Option<&mut Vec<Activity>>) -> Result<(), EngineError> {
        if pass.rows().iter().any(|row| row.token == FATAL) {
            return Err(EngineError::Device("a pass failed".into()));
        }
        Ok(())
    }

    fn best(&self, _: usize) -> Option<u32> {
        None
    }
}

/// A runtime whose two sequences hold one position each, and so both pages of the pool.
fn started() -> Runtime {
    let numerics = EngineNumerics::EXACT;
    let text: RecognizedProgram = PROGRAM.parse().unwrap();
    let graphs = Graphs::lift(&text, &|_| Storage::Unplaced).unwrap();
    let packing = Packing::new(None, numerics.activations);
    let program = laminar_compile::compile(&graphs, &|_| Ok(Format::F32), Target::Cpu(1), packing, 4).unwrap();
    let layout = Layout::with_formats(numerics, &program, &|_| Format::F32, 2, 8).unwrap();
    let mut runtime = Runtime::new(Faulty(certify(&graphs, program, layout).unwrap()));
    runtime.pass(&[Row::new(0, 0, 1).logits(true), Row::new(1, 0, 1)]).unwrap();
    runtime
}

fn lengths(runtime: &Runtime) -> [usize; 2] {
    [0, 1].map(|sequence| runtime.sequences().reached(sequence))
}

#[test]
fn a_refused_pass_changes_nothing() {
    let mut runtime = started();
    runtime.pass(&[Row::new(0, 1, 1), Row::new(1, 5, 1)]).unwrap_err();
    assert_eq!(lengths(&runtime), [1, 1]);
    assert!(runtime.logits(0).is_some());
}

#[test]
fn a_failed_pass_empties_its_sequences_and_has_no_logits() {
    let mut runtime = started();
    runtime.pass(&[Row::new(1, 1, FATAL).logits(true)]).unwrap_err();
    assert_eq!(lengths(&runtime), [1, 0]);
    assert!(runtime.logits(0).is_none());
    assert_eq!(runtime.sequences().pages().free(), 1);
}

#[test]
fn a_failed_copy_empties_the_sequence_that_it_wrote_to() {
    let mut runtime = started();
    let shared = [
        CacheEdit::Keep { page: 0 },
        CacheEdit::Attach { sequence: 1, index: 0, page: 0 },
        CacheEdit::Resume { sequence: 1, from: StateSlot::Live(0), position: 1 },
    ];
    shared.into_iter().for_each(|edit| runtime.edit_cache(edit).unwrap());
    // The page is shared, so the pass must copy it before it writes.
    let error = runtime.pass(&[Row::new(1, 1, 1)]).unwrap_err();
    assert!(error.to_string().contains("a copy failed"), "{error}");
    assert_eq!(lengths(&runtime), [1, 0]);
}

#[test]
fn a_pass_that_would_write_a_kept_page_is_refused_if_no_other_is_free() {
    let mut runtime = started();
    runtime.edit_cache(CacheEdit::Keep { page: 0 }).unwrap();
    let error = runtime.pass(&[Row::new(0, 1, 1)]).unwrap_err();
    assert!(matches!(error, EngineError::OutOfPages { needed: 1, free: 0 }), "{error}");
    assert_eq!(lengths(&runtime), [1, 1]);
}

#[test]
fn no_edit_can_name_a_page_or_a_position_that_is_not_there() {
    let mut runtime = started();
    runtime.edit_cache(CacheEdit::Keep { page: 0 }).unwrap();
    let refused = [
        CacheEdit::Keep { page: 2 },
        CacheEdit::Release { page: 1 },
        CacheEdit::Detach { sequence: 2 },
        CacheEdit::Attach { sequence: 0, index: 0, page: 1 },
        CacheEdit::Attach { sequence: 1, index: 1, page: 0 },
        CacheEdit::Allocate { sequence: 0 },
        CacheEdit::Resume { sequence: 0, from: StateSlot::Live(0), position: 65 },
        CacheEdit::Snapshot { sequence: 0, slot: 0 },
    ];
    for edit in refused {
        assert!(runtime.edit_cache(edit).is_err(), "{edit:?}");
    }
    runtime.edit_cache(CacheEdit::Detach { sequence: 1 }).unwrap();
    assert!(runtime.pass(&[Row::new(1, 1, 1)]).unwrap_err().to_string().contains("given up its pages"));
}
