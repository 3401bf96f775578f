//! Laminar from end to end, through its library and its command, on tiny checkpoints with known answers.
//!
//! `LAMINAR_FIXTURES` names another folder written by `scripts/make_fixtures.py`, to run on other seeds and shapes.

mod backends;
mod checkpoints;
mod command;
mod commands;
mod fixtures;
mod formats;
mod generation;
mod golden;
mod invariance;
mod memory;
mod perplexity;
mod refusals;
mod rounding;
mod scratch;
mod smollm2;
