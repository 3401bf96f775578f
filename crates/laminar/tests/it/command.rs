//! Runs the `laminar` binary.

use std::io::{Seek, Write};
use std::process::{Command, Output};

use serde_json::Value;

#[derive(Debug)]
pub struct Outcome {
    pub code: Option<i32>,
    pub stdout: String,
    pub stderr: String,
}

pub fn command(args: &[&str]) -> Command {
    let mut command = Command::new(env!("CARGO_BIN_EXE_laminar"));
    // What these tests expect of the command is what a CPU gives.
    command.args(args).env("LAMINAR_DEVICE", "cpu");
    command
}

pub fn laminar(args: &[&str]) -> Outcome {
    laminar_with_input(args, "")
}

pub fn laminar_with_input(args: &[&str], input: &str) -> Outcome {
    let mut stdin = tempfile::tempfile().unwrap();
    stdin.write_all(input.as_bytes()).unwrap();
    stdin.rewind().unwrap();
    command(args).stdin(stdin).output().unwrap().into()
}

impl From<Output> for Outcome {
    fn from(output: Output) -> Self {
        let [stdout, stderr] = [output.stdout, output.stderr].map(|bytes| String::from_utf8(bytes).unwrap());
        Self { code: output.status.code(), stdout, stderr }
    }
}

impl Outcome {
    #[track_caller]
    pub fn ok(self) -> Self {
        assert_eq!(self.code, Some(0), "{self:?}");
        self
    }

    #[track_caller]
    pub fn json(self) -> Value {
        serde_json::from_str(&self.ok().stdout).unwrap()
    }

    /// Asserts that the command exited 1 with no result and one message, which holds each of `words`.
    #[track_caller]
    pub fn refused(self, words: &[&str]) {
        assert_eq!((self.code, self.stdout.len(), self.stderr.lines().count()), (Some(1), 0, 1), "{}", self.stderr);
        assert!(words.iter().all(|word| self.stderr.contains(word)), "{words:?} are not all in {:?}", self.stderr);
    }
}
