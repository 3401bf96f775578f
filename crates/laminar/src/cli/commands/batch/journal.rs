//! The results so far, in `OUTPUT.partial`: a line that says what they are results of, and then a line for each as it came.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::io::{self, BufRead, BufReader, Read, Seek, SeekFrom, Take, Write};
use std::iter::Peekable;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::input::Row;
use crate::cli::failure::Failure;

const VERSION: u32 = 1;
/// What a header starts with, even one that was cut short.
const OPENING: &[u8] = br#"{"laminar_batch""#;

#[derive(Serialize, Deserialize)]
pub struct Header {
    laminar_batch: u32,
    input: String,
    model: String,
    settings: String,
}

#[derive(Deserialize)]
struct Entry {
    row: usize,
    result: Value,
}

pub struct Journal {
    path: PathBuf,
    /// It is locked, so that two runs do not write to one.
    file: File,
    done: usize,
}

/// Reads the entries that a journal had, window by window.
pub struct Results {
    path: PathBuf,
    lines: Peekable<io::Lines<BufReader<Take<Reading>>>>,
}

impl Header {
    pub fn new(input: &str, model: &str, settings: &str) -> Self {
        let settings = blake3::hash(settings.as_bytes()).to_string();
        Self { laminar_batch: VERSION, input: input.into(), model: model.into(), settings }
    }

    fn difference(&self, other: &Self) -> Option<&'static str> {
        let differences = [
            (self.laminar_batch != other.laminar_batch, "release of Laminar"),
            (self.input != other.input, "input"),
            (self.model != other.model, "model, or other numerics or kernels"),
            (self.settings != other.settings, "prompt, context or settings"),
        ];
        differences.into_iter().find(|(differs, _)| *differs).map(|(_, what)| what)
    }
}

/// Reads through the handle that holds the lock, since on Windows no other may. Writes move that handle, so it keeps its own place.
struct Reading {
    file: File,
    offset: u64,
}

impl Read for Reading {
    fn read(&mut self, bytes: &mut [u8]) -> io::Result<usize> {
        self.file.seek(SeekFrom::Start(self.offset))?;
        let len = self.file.read(bytes)?;
        self.offset += len as u64;
        Ok(len)
    }
}

impl Journal {
    /// Goes on with the journal of `output`, or starts one.
    pub fn open(output: &Path, header: &Header) -> Result<Self, Failure> {
        let path = output.with_added_extension("partial");
        if output.exists() && !output.is_file() {
            return Err(Failure::bad_file(output, "it is not a regular file, and so could not be resumed"));
        }
        let mut options = File::options();
        // Windows would not shorten a file that was opened to append.
        options.read(true).write(true).create(true).truncate(false);
        #[cfg(unix)]
        std::os::unix::fs::OpenOptionsExt::mode(&mut options, 0o600);
        let file = options.open(&path).map_err(|error| Failure::bad_file(&path, error))?;
        if matches!(file.try_lock(), Err(fs::TryLockError::WouldBlock)) {
            return Err(Failure::bad_file(path, "another run is writing to it"));
        }
        let mut journal = Self { path, file, done: 0 };
        journal.recover(header).map_err(|problem| Failure::bad_file(&journal.path, problem))?;
        Ok(journal)
    }

    /// Counts the entries, and cuts off one that an interruption has left unfinished.
    fn recover(&mut self, header: &Header) -> Result<(), Box<dyn std::error::Error>> {
        let mut reader = BufReader::new(&self.file);
        let mut first = Vec::new();
        let mut sound_bytes = reader.read_until(b'\n', &mut first)?;
        if !first.iter().zip(OPENING).all(|(found, expected)| found == expected) {
            return Err("it is no journal of a batch; move it away".into());
        }
        let mut line = Vec::new();
        while reader.read_until(b'\n', &mut line)? > 0
            && line.ends_with(b"\n")
            && serde_json::from_slice::<Entry>(&line).is_ok()
        {
            sound_bytes += std::mem::take(&mut line).len();
            self.done += 1;
        }
        if self.done == 0 {
            self.file.set_len(0)?;
            return Ok(self.append(&format!("{}\n", json!(header)))?);
        }
        match header.difference(&serde_json::from_slice(&first)?) {
            Some(what) => Err(format!(
                "its {} results are of another {what}; go back to that, or delete it to start again",
                self.done
            )
            .into()),
            None => Ok(self.file.set_len(sound_bytes as u64)?),
        }
    }

    fn append(&mut self, line: &str) -> io::Result<()> {
        self.file.seek(SeekFrom::End(0))?;
        self.file.write_all(line.as_bytes())
    }

    /// How many rows have a result.
    pub fn done(&self) -> usize {
        self.done
    }

    pub fn add(&mut self, row: usize, result: &Value) -> Result<(), Failure> {
        let line = format!("{}\n", json!({ "row": row, "result": result }));
        self.done += 1;
        self.append(&line).map_err(|error| Failure::bad_file(&self.path, error))
    }

    /// The entries that it has now.
    pub fn results(&self) -> Result<Results, Failure> {
        let open = || {
            Ok::<_, io::Error>(Reading { file: self.file.try_clone()?, offset: 0 }.take(self.file.metadata()?.len()))
        };
        let mut lines =
            BufReader::new(open().map_err(|error| Failure::bad_file(&self.path, error))?).lines().peekable();
        let _header = lines.next();
        Ok(Results { path: self.path.clone(), lines })
    }

    pub fn remove(self) -> Result<(), Failure> {
        fs::remove_file(&self.path).map_err(|error| Failure::bad_file(&self.path, error))
    }
}

impl Results {
    /// The results of the next `window`, by row. A window is finished before the next begins, so they lie together.
    pub fn of_window(&mut self, window: &[Row]) -> Result<BTreeMap<usize, Value>, Failure> {
        let last = window.last().map_or(0, |row| row.number);
        let mut results = BTreeMap::new();
        while let Some(line) = self.lines.peek() {
            let line = line.as_ref().map_err(|error| Failure::bad_file(&self.path, error))?;
            let Entry { row, result } =
                serde_json::from_str(line).map_err(|error| Failure::bad_file(&self.path, error))?;
            if row > last {
                break;
            }
            results.insert(row, result);
            self.lines.next();
        }
        Ok(results)
    }
}
