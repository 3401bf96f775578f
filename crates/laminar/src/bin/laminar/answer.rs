//! Streams one answer, for `run` and `chat`.

use std::io::Write;

use laminar::{Finish, Model, Request, Statistics};

use crate::Failure;
use crate::terminal::{count, say};

/// Writes the answer to `out` until it ends or is `stopped`, then says what it cost. Gives its text.
pub fn stream(
    model: &mut Model,
    request: &Request,
    out: &mut dyn Write,
    stopped: &dyn Fn() -> bool,
) -> Result<String, Failure> {
    let (threads, ctx) = (model.program().target.sites(), model.layout().ctx);
    let mut generation = model.generate(request)?;
    let mut text = String::new();
    while !stopped()
        && let Some(piece) = generation.step()
    {
        let piece = piece?;
        out.write_all(piece.as_bytes())?;
        out.flush()?;
        text += &piece;
    }
    writeln!(out)?;
    out.flush()?;

    let mut parts = vec![speeds(&generation.statistics()), count(threads, "thread")];
    let drawn = request.sampling.as_ref().filter(|sampling| sampling.temperature > 0.0);
    parts.extend(drawn.map(|sampling| format!("seed {}", sampling.seed)));
    parts.extend(match generation.finish() {
        None => Some("interrupted".into()),
        Some(Finish::Limit) => Some("stopped at the limit set by -n".into()),
        Some(Finish::ContextFull) => Some(format!("stopped because the context of {ctx} is full: raise --ctx")),
        Some(_) => None,
    });
    say(format_args!("[{}]", parts.join("; ")));
    Ok(text)
}

fn speeds(statistics: &Statistics) -> String {
    let mut line = format!("prompt: {}", count(statistics.prompt_tokens, "token"));
    if statistics.cached_tokens > 0 {
        line += &format!(" after {} cached", statistics.cached_tokens);
    }
    if let Some(speed) = statistics.prompt_tokens_per_s() {
        line += &format!(", {speed:.1} tokens/s");
    }
    line += &format!("; answer: {}", count(statistics.generated_tokens, "token"));
    if let Some((speed, bytes)) = statistics.generate_tokens_per_s().zip(statistics.generate_bytes_per_s()) {
        line += &format!(", {speed:.1} tokens/s, {:.1} GB/s", bytes / 1e9);
    }
    line
}
