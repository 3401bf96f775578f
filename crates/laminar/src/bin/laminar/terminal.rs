//! What goes to standard error: messages and the download bar.

use std::fmt::Display;
use std::io::{Write, stderr};

use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};
use laminar::Progress;

/// Writes a line. Unlike `eprintln!`, it does not panic when nobody is reading.
pub fn say(line: impl Display) {
    let _ = writeln!(stderr(), "{line}");
}

/// A listener for downloads. It draws only on a terminal, and clears its bar when dropped.
pub fn download_bar() -> impl FnMut(Progress) {
    let mut bar = None;
    move |Progress { file, done, total }| {
        let bar = bar.get_or_insert_with(|| {
            let style = ProgressStyle::with_template("{msg} {wide_bar} {bytes}/{total_bytes} {bytes_per_sec} {eta}");
            ProgressBar::new(total)
                .with_style(style.expect("the template is valid"))
                .with_finish(ProgressFinish::AndClear)
        });
        bar.set_length(total);
        bar.set_position(done);
        if bar.message() != file {
            bar.reset_eta();
            bar.set_message(file);
        }
    }
}

/// A number with its noun, as in `1 thread` and `2 threads`.
pub fn count(number: usize, noun: &str) -> String {
    format!("{number} {noun}{}", if number == 1 { "" } else { "s" })
}
