//! Files of weights on the hub, as far as their headers: read by ranges, and never put in the cache.

use std::io::Read;
use std::ops::Range;
use std::path::Path;

use super::client::Client;
use crate::checkpoint::mapped::{MappedFile, Tensor};
use crate::checkpoint::{gguf, safetensors};
use crate::{FormatError, GgufMetadata};

/// Enough for a GGUF file with a small vocabulary, and for most shards. Each further request takes four times as much.
const FIRST_GGUF_BYTES: u64 = 2 << 20;
const FIRST_SHARD_BYTES: u64 = 128 << 10;
/// Ten times the header of the largest vocabulary.
const MAX_HEADER_BYTES: u64 = 256 << 20;
/// The shards whose headers are asked for at once. A large model has hundreds.
const PARALLEL_SHARDS: usize = 8;

/// One file of a commit.
struct Remote<'a> {
    client: &'a Client<'a>,
    commit: &'a str,
    file: &'a str,
}

impl Remote<'_> {
    fn fetch(&self, range: Range<u64>, into: &mut Vec<u8>) -> Result<(), FormatError> {
        let Self { client, commit, file } = *self;
        let (start, body) = client.read(commit, file, range.start, Some(range.end))?;
        if start != range.start || range.end - start > MAX_HEADER_BYTES {
            return Err(client.bad_reply(format!("no way to read the header of {file} alone; download the file")));
        }
        match body.take(range.end - start).read_to_end(into) {
            Ok(len) if len as u64 == range.end - start => Ok(()),
            Ok(_) => Err(client.unreachable(format!("{file} stopped short"))),
            Err(error) => Err(client.unreachable(error)),
        }
    }

    /// Fetches ever more of the file's front, from `first` bytes, until `parse` has enough.
    fn header<T>(
        &self,
        first: u64,
        parse: fn(&MappedFile) -> Result<T, FormatError>,
    ) -> Result<(MappedFile, T), FormatError> {
        let size = self.client.describe(self.commit, self.file)?.size;
        let mut front = Vec::new();
        let mut wanted = first.min(size);
        loop {
            self.fetch(front.len() as u64..wanted, &mut front)?;
            let mapped = MappedFile::front(self.file.as_ref(), front.clone(), size);
            match parse(&mapped) {
                Err(FormatError::Truncated { needed, .. }) if needed <= size.min(MAX_HEADER_BYTES) => {
                    wanted = needed.max(4 * wanted).min(size).min(MAX_HEADER_BYTES);
                }
                parsed => return Ok((mapped, parsed?)),
            }
        }
    }
}

/// Fetches only the header of the GGUF file `name`, and the small tensors that stand in for settings.
pub(super) fn of_gguf(
    client: &Client,
    commit: &str,
    name: &Path,
) -> Result<(MappedFile, GgufMetadata, Vec<Tensor>), FormatError> {
    let remote = Remote { client, commit, file: &name.to_string_lossy() };
    let (mut mapped, (metadata, tensors)) = remote.header(FIRST_GGUF_BYTES, gguf::parse)?;
    for Tensor { range, .. } in tensors.iter().filter(|tensor| tensor.name.starts_with("rope_")) {
        let mut bytes = Vec::new();
        remote.fetch(range.start as u64..range.end as u64, &mut bytes)?;
        mapped.add_piece(range.start, bytes);
    }
    Ok((mapped, metadata, tensors))
}

/// Fetches only the headers of these safetensors, in order.
pub(super) fn of_shards(client: &Client, commit: &str, shards: &[&str]) -> Result<Vec<MappedFile>, FormatError> {
    let read = |files: &[&str]| {
        let header = |file| Ok(Remote { client, commit, file }.header(FIRST_SHARD_BYTES, safetensors::parse)?.0);
        files.iter().copied().map(header).collect::<Result<Vec<_>, FormatError>>()
    };
    std::thread::scope(|scope| {
        let shares = shards.chunks(shards.len().div_ceil(PARALLEL_SHARDS).max(1));
        let spawn = |files| std::thread::Builder::new().spawn_scoped(scope, move || read(files));
        let readers = shares.map(spawn).collect::<Result<Vec<_>, _>>().map_err(|error| client.unreachable(error))?;
        let mut files = Vec::new();
        for reader in readers {
            files.extend(reader.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))?);
        }
        Ok(files)
    })
}
