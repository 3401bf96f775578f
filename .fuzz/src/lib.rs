//! Fuzz targets for the parsers of untrusted input. `cargo fuzz` runs them from `src/bin`, and the plain tests include
//! this file and run them on a fixed series of mutants.

pub mod bundle;
pub mod calls;
mod edit;
pub mod gguf;
pub mod program;

use std::fmt::Display;
use std::path::{Path, PathBuf};
use std::sync::LazyLock;

pub use edit::Dice;

/// A parser, and what follows it, under test.
pub struct Target {
    /// Takes any bytes, and says whether they were accepted to the end. A finding is a panic.
    pub run: fn(&[u8]) -> bool,
    /// Inputs that are accepted.
    pub seeds: LazyLock<Vec<Vec<u8>>>,
    /// Makes one change that mostly keeps the syntax, and may borrow from another input.
    edit: fn(&mut Vec<u8>, &[u8], &mut Dice),
}

impl Target {
    /// Changes `input`. Now and then it starts again from a seed, so a fuzzer needs no corpus to begin with.
    pub fn mutate(&self, input: &mut Vec<u8>, dice: &mut Dice) {
        if input.len() < 8 || dice.one_in(8) {
            input.clone_from(dice.pick(&self.seeds));
        }
        for _ in 0..*dice.pick(&[1, 1, 1, 2, 3]) {
            let other = dice.pick(&self.seeds);
            if dice.one_in(10) { edit::bytes(input, dice) } else { (self.edit)(input, other, dice) }
        }
    }
}

/// The value, or `None` once the error has been put in words, as it would be for the user.
fn accepted<T>(result: Result<T, impl Display>) -> Option<T> {
    result.map_err(|error| assert!(!error.to_string().is_empty())).ok()
}

fn fixtures() -> PathBuf {
    let mut places = Path::new(env!("CARGO_MANIFEST_DIR")).ancestors().map(|folder| folder.join("tests/fixtures"));
    places.find(|place| place.is_dir()).expect("the repository has fixtures")
}

/// The GGUF file of each family.
fn models() -> Vec<PathBuf> {
    let paths = fixtures().read_dir().unwrap().map(|entry| entry.unwrap().path());
    let is_model = |path: &PathBuf| {
        path.extension().is_some_and(|end| end == "gguf") && path.with_extension("golden.json").exists()
    };
    let mut models: Vec<_> = paths.filter(is_model).collect();
    models.sort();
    models
}
