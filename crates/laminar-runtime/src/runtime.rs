//! The one implementation of `Backend`, over any device.

use std::collections::BTreeMap;

use laminar_check::Certified;
use laminar_ir::{Cut, EngineError};

use crate::activity::Activity;
use crate::backend::{Backend, Sealed};
use crate::collective::{Link, gather_padded};
use crate::device::{Device, NearMemory};
use crate::hook::{Call, Hook, within};
use crate::row::{Candidate, Input, Row};
use crate::sequences::{CacheEdit, CachePart, SequenceTracker};
use crate::transfer::{Inputs, Outputs, RotaryTables, RowBuffer};

/// The rows of some tensors, by their names in the program.
pub type NamedRows = BTreeMap<String, Vec<Vec<f32>>>;

/// A device, with all that makes a [`Backend`] of it.
pub struct Runtime {
    /// Dropped before the device, so that a hook can end the other ranks while this one is still whole.
    hooks: Vec<Box<dyn Hook>>,
    state: State,
    is_invariant: bool,
    /// The link to the other ranks, if there are any.
    link: Option<Link>,
}

/// What a call works on, once it has passed the hooks.
struct State {
    device: Box<dyn Device>,
    sequences: SequenceTracker,
    rotary: RotaryTables,
    inputs: StepInputs,
    outputs: Outputs,
    is_recording: bool,
    activity: Vec<Activity>,
}

/// The inputs of the step, and those of the draft step.
struct StepInputs([Inputs; 2]);

impl StepInputs {
    fn of(&mut self, cut: Cut) -> &mut Inputs {
        &mut self.0[usize::from(cut.step() == Cut::DraftStep)]
    }
}

impl Runtime {
    /// A back end on `device`, with every sequence empty.
    pub fn new(device: impl Device + 'static) -> Self {
        let certified = device.certified();
        Self {
            hooks: Vec::new(),
            is_invariant: device.is_invariant(),
            link: None,
            state: State {
                sequences: SequenceTracker::new(certified),
                rotary: RotaryTables::new(certified.layout()),
                inputs: StepInputs([Cut::Step, Cut::DraftStep].map(|step| Inputs::new(certified, step))),
                outputs: Outputs::new(certified),
                is_recording: false,
                activity: Vec::new(),
                device: Box::new(device),
            },
        }
    }

    /// Puts `hook` around every [`Call`], and around the hooks that were added before.
    pub fn add_hook(&mut self, hook: impl Hook + 'static) {
        self.hooks.push(Box::new(hook));
    }

    /// Makes it one rank of the group that `link` reaches, so that what is read of the KV cache has every rank's share.
    pub fn join(&mut self, link: Link) {
        self.link = Some(link);
    }

    /// Has [`Backend::is_invariant`] say no, because the device of another rank is not invariant.
    pub fn disclaim_invariance(&mut self) {
        self.is_invariant = false;
    }

    /// Runs one cut alone, to check its kernels. `rows` must start their sequences, and every sequence is empty afterwards.
    /// No hook is called.
    ///
    /// `given` has what the cut reads of earlier cuts: the residual, and any outputs that they compute. The program's
    /// inputs are zeros. The result has a row of the residual, the logits and each port for each of `rows`.
    pub fn run_cut(&mut self, cut: Cut, rows: &[Row], given: &NamedRows) -> Result<NamedRows, EngineError> {
        let state = &mut self.state;
        state.inputs.0.iter_mut().for_each(|inputs| inputs.zero_rows = 0);
        let buffers = RowBuffer::between_cuts(state.device.certified());
        let max_rows = state.device.certified().program().max_rows;
        for (name, buffer) in &buffers {
            for (row, values) in given.get(name).into_iter().flatten().enumerate().take(max_rows) {
                state
                    .device
                    .write(buffer.address_of(row), bytemuck::cast_slice(&values[..values.len().min(buffer.width)]))?;
            }
        }
        state.inputs.of(cut).check(rows, None)?;
        state.sequences = SequenceTracker::new(state.device.certified());
        let outcome = state.run(cut, rows, &[]);
        state.sequences = SequenceTracker::new(state.device.certified());
        outcome?;
        let mut results = NamedRows::new();
        for (name, buffer) in buffers {
            let mut values = vec![vec![0.0; buffer.width]; rows.len()];
            for (row, values) in values.iter_mut().enumerate() {
                state.device.read(buffer.address_of(row), bytemuck::cast_slice_mut(values))?;
            }
            results.insert(name, values);
        }
        Ok(results)
    }
}

impl State {
    /// Runs `cut` over `rows`, whose `inputs` have been checked.
    fn run(&mut self, cut: Cut, rows: &[Row], inputs: &[Input]) -> Result<(), EngineError> {
        let device = &mut *self.device;
        let pass = self.sequences.admit(rows, cut)?;
        let mut run_on_device = || {
            let pool = device.certified().layout().pool;
            for &(from, to) in pass.page_copies.iter().filter(|_| pool.page > 0) {
                device.copy(pool.address_of(from), pool.address_of(to), pool.page)?;
            }
            self.rotary.cover(device, &pass)?;
            self.inputs.of(cut).feed(device, rows, inputs)?;
            device.run(&pass, self.is_recording.then_some(&mut self.activity))?;
            self.outputs.fetch(device, &pass)
        };
        let outcome = run_on_device();
        if outcome.is_err() {
            self.outputs.clear();
            self.sequences.discard_last_pass();
        }
        outcome
    }
}

impl Sealed for Runtime {}

impl Backend for Runtime {
    fn certified(&self) -> &Certified {
        self.state.device.certified()
    }

    fn pass(&mut self, rows: &[Row]) -> Result<(), EngineError> {
        self.pass_of(Cut::Step, rows, None)
    }

    fn pass_with(&mut self, rows: &[Row], inputs: &[Input]) -> Result<(), EngineError> {
        self.pass_of(Cut::Step, rows, Some(inputs))
    }

    fn pass_of(&mut self, step: Cut, rows: &[Row], inputs: Option<&[Input]>) -> Result<(), EngineError> {
        let has_step = step == Cut::Step || (step == Cut::DraftStep && self.program().has_draft_step());
        if !has_step {
            return Err(EngineError::Setting {
                name: "the step to run",
                found: step.to_string(),
                expected: "one that the program has".into(),
            });
        }
        self.state.inputs.of(step).check(rows, inputs)?;
        let inputs = inputs.unwrap_or_default();
        within(&mut self.hooks, Call::Pass { step, rows, inputs }, &mut || self.state.run(step, rows, inputs))
    }

    fn logits(&self, n: usize) -> Option<&[f32]> {
        self.state.outputs.logits(&*self.state.device, n)
    }

    fn best(&self, n: usize) -> Option<u32> {
        self.state.outputs.best(n)
    }

    fn candidates(&self, n: usize) -> Option<&[Candidate]> {
        self.state.outputs.candidates(&*self.state.device, n)
    }

    fn output(&self, name: &str, n: usize) -> Option<&[f32]> {
        self.state.outputs.named(&*self.state.device, name, n)
    }

    fn is_invariant(&self) -> bool {
        self.is_invariant
    }

    fn near_memory(&self) -> NearMemory {
        self.state.device.near_memory()
    }

    fn sequences(&self) -> &SequenceTracker {
        &self.state.sequences
    }

    fn edit_cache(&mut self, edit: CacheEdit) -> Result<(), EngineError> {
        let State { device, sequences, .. } = &mut self.state;
        within(&mut self.hooks, Call::EditCache(edit), &mut || sequences.edit(&mut **device, edit))
    }

    fn read_cache(&mut self, part: CachePart) -> Result<Vec<u8>, EngineError> {
        let State { device, sequences, .. } = &mut self.state;
        let mut bytes = Vec::new();
        within(&mut self.hooks, Call::ReadCache(part), &mut || {
            bytes = sequences.read(&mut **device, part)?;
            if let Some(link) = &self.link {
                bytes = gather_padded(link, &bytes)?;
            }
            Ok(())
        })?;
        Ok(bytes)
    }

    fn write_cache(&mut self, part: CachePart, bytes: &[u8]) -> Result<(), EngineError> {
        let State { device, sequences, .. } = &mut self.state;
        let (rank, ranks) = device.certified().place();
        let share = &bytes[rank * bytes.len() / ranks..][..bytes.len() / ranks];
        within(&mut self.hooks, Call::WriteCache(part, bytes), &mut || sequences.write(&mut **device, part, share))
    }

    fn record(&mut self, on: bool) {
        self.state.is_recording = on;
    }

    fn take_activity(&mut self) -> Vec<Activity> {
        std::mem::take(&mut self.state.activity)
    }
}
