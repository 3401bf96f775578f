//! The name and the bytes of one entry.
//!
//! A file is named `POSITION-DIGEST.page` or `POSITION-DIGEST.state`. It holds `LAMINARKV`, the version as a little-endian
//! u32, the payload, and a BLAKE3 checksum of the file's name and of all the bytes before the checksum.

use std::fmt::{self, Display, Formatter};
use std::io::{self, Write};

const MAGIC: &[u8] = b"LAMINARKV";
const VERSION: u32 = 1;
const HEADER_BYTES: usize = MAGIC.len() + size_of::<u32>();

/// What an entry holds.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum EntryKind {
    /// The page of the KV cache in which the prefix ends.
    Page,
    /// The sliding windows and the recurrent state at the prefix's end.
    State,
}

/// Names an entry.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct EntryKey {
    /// What it holds.
    pub kind: EntryKind,
    /// The length of its prefix.
    pub position: usize,
    /// A hash of the prefix, and of all else that decides the entry's bits.
    pub digest: blake3::Hash,
}

impl Display for EntryKey {
    fn fmt(&self, f: &mut Formatter) -> fmt::Result {
        let extension = match self.kind {
            EntryKind::Page => "page",
            EntryKind::State => "state",
        };
        write!(f, "{}-{}.{extension}", self.position, self.digest)
    }
}

impl EntryKey {
    /// The key of the file of this name, if it is an entry's.
    pub(super) fn of_file(name: &str) -> Option<Self> {
        let (position, rest) = name.split_once('-')?;
        let (digest, kind) = match rest.split_once('.')? {
            (digest, "page") => (digest, EntryKind::Page),
            (digest, "state") => (digest, EntryKind::State),
            _ => return None,
        };
        let key = Self { kind, position: position.parse().ok()?, digest: digest.parse().ok()? };
        (key.to_string() == name).then_some(key)
    }

    /// Writes the entry's file.
    pub(super) fn encode(&self, payload: &[u8], out: &mut impl Write) -> io::Result<()> {
        let header = header();
        [&header, payload, self.checksum(&header, payload).as_bytes()].iter().try_for_each(|part| out.write_all(part))
    }

    /// The payload of the entry's `file`, unless that is damaged, of another version, or another entry's.
    pub(super) fn decode(&self, mut file: Vec<u8>) -> Option<Vec<u8>> {
        let (content, checksum) = file.split_last_chunk::<{ blake3::OUT_LEN }>()?;
        let header = header();
        let payload = content.strip_prefix(&header[..])?;
        if self.checksum(&header, payload) != *checksum {
            return None;
        }
        file.truncate(content.len());
        file.drain(..HEADER_BYTES);
        Some(file)
    }

    fn checksum(&self, header: &[u8], payload: &[u8]) -> blake3::Hash {
        blake3::Hasher::new().update(self.to_string().as_bytes()).update(header).update(payload).finalize()
    }
}

fn header() -> Vec<u8> {
    [MAGIC, &VERSION.to_le_bytes()].concat()
}

/// The size of the file of an entry with so many bytes of payload.
pub(super) fn file_bytes(payload: usize) -> u64 {
    (HEADER_BYTES + payload + blake3::OUT_LEN) as u64
}
