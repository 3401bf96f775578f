//! The crate's public API, tried on the fixtures and on files made to be wrong.

mod codec;
mod folder;
mod gguf;
#[cfg(unix)]
mod mapping;
#[cfg(unix)]
mod output;
mod prefix_store;
mod text;
mod view;

use std::fmt::Debug;
use std::path::{Path, PathBuf};

use laminar_formats::FormatError;

fn fixture(name: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("../../tests/fixtures").join(name)
}

#[track_caller]
fn assert_refused<T: Debug>(result: Result<T, FormatError>, words: &[&str]) {
    let message = result.unwrap_err().to_string();
    for word in words {
        assert!(message.contains(word), "{word:?} is not in: {message}");
    }
}
