//! The Jinja dialect of transformers, with Python's objects, evaluated within limits.
//!
//! A template comes with a model and is not trusted, so every step and every byte is counted (`budget`). Models have
//! learnt prompts as Python spells them, so the objects behave and print as Python's do. `syntax` parses a template,
//! `interpreter` walks the tree, `objects` has the types and their operators, and `builtins` has what a template can
//! call.

mod budget;
mod builtins;
mod fault;
mod interpreter;
mod objects;
mod scope;
mod syntax;

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, mpsc};
use std::thread;

use serde_json::{Map, Value};

use crate::{Bounds, TextError};
pub(super) use budget::Limits;
use fault::{Outcome, fail, past_limit};

const MAX_SOURCE_BYTES: usize = 256 << 10;
/// Several times what the limits on depth can take in a debug build. Only the part in use is committed.
const STACK_BYTES: usize = 64 << 20;

pub(super) fn render(
    source: &str,
    variables: &Map<String, Value>,
    limits: Limits,
    bounds: &Bounds,
) -> Result<String, TextError> {
    let is_abandoned = Arc::new(AtomicBool::new(false));
    // Nothing is sent: the channel closes when the rendering ends.
    let (running, ended) = mpsc::channel::<()>();
    let work = || {
        let _running = running;
        budget::start(limits, is_abandoned.clone());
        parse_and_render(source, variables, limits)
    };
    // A new thread has a stack of known size, and an unspent budget.
    thread::scope(|scope| {
        let builder = thread::Builder::new().name("laminar-template".into()).stack_size(STACK_BYTES);
        let outcome = match builder.spawn_scoped(scope, work) {
            Ok(thread) => {
                bounds.wait(&ended).inspect_err(|_| is_abandoned.store(true, Relaxed))?;
                thread.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))
            }
            Err(error) => fail(format!("its thread did not start: {error}")),
        };
        Ok(outcome?)
    })
}

fn parse_and_render(source: &str, variables: &Map<String, Value>, limits: Limits) -> Outcome<String> {
    if source.len() > MAX_SOURCE_BYTES {
        return past_limit(format!("it is longer than {MAX_SOURCE_BYTES} bytes"));
    }
    // Jinja reads every kind of line ending as `\n`, and drops one at the end of the template.
    let source = source.replace("\r\n", "\n").replace('\r', "\n");
    let template = syntax::parse(source.strip_suffix('\n').unwrap_or(&source))?;
    let text = interpreter::render(&template, variables)?;
    if text.len() > limits.output {
        return past_limit(format!("it wrote more than {} bytes", limits.output));
    }
    Ok(text.to_owned())
}
