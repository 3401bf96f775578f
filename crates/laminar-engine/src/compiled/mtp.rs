//! Multi-token prediction (MTP): whether a program has the draft step that the engine can drive.

use laminar_ir::ports::{DRAFT_INPUT, DRAFT_STATE, HIDDEN_STATE};
use laminar_ir::{Cut, GraphError, Program};

/// Refuses a program, which must be an edited one, that lacks a part of what [`Options::mtp`](crate::Options) needs.
pub(super) fn check_draft_step(program: &Program) -> Result<(), GraphError> {
    let lacks =
        |what: String| Err(GraphError::new("the edited program", format!("multi-token prediction needs {what}")));
    if !program.has_draft_step() {
        return lacks("its `draft layer` and `draft head`".into());
    }
    let width = program.width;
    let gives = |name: &str, step: Cut, of_head: bool| {
        let port = program.ports.iter().find(|port| port.name == name && !port.is_input);
        port.is_some_and(|port| port.width == width && port.step == step && port.of_head == of_head)
    };
    if !gives(HIDDEN_STATE, Cut::Step, false) {
        return lacks(format!("a layer to have `output {HIDDEN_STATE}[{width}]`"));
    }
    if !gives(DRAFT_STATE, Cut::DraftStep, true) {
        return lacks(format!("the draft head to have `output {DRAFT_STATE}[{width}]`"));
    }
    if !program.inputs_of(Cut::DraftStep).map(|(_, port)| (&*port.name, port.width)).eq([(DRAFT_INPUT, width)]) {
        return lacks(format!("the draft layer to have `input {DRAFT_INPUT}[{width}]`, and no input of its own"));
    }
    Ok(())
}
