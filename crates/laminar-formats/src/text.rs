//! Text and JSON files, as editors and Python save them.

use std::fs;
use std::path::Path;

use crate::FormatError;

/// Reads a UTF-8 file, without its byte-order mark if it has one.
pub fn read_text(path: impl AsRef<Path>) -> Result<String, FormatError> {
    let path = path.as_ref();
    let bytes = fs::read(path).map_err(FormatError::io("read", path))?;
    let mut text = String::from_utf8(bytes).map_err(|error| {
        let valid = &error.as_bytes()[..error.utf8_error().valid_up_to()];
        FormatError::NotUtf8 { path: path.into(), line: valid.split(|&byte| byte == b'\n').count() }
    })?;
    if text.starts_with('\u{feff}') {
        text.remove(0);
    }
    refuse_lfs_pointer(path, text.as_bytes())?;
    Ok(text)
}

/// Reads a JSON file. The `NaN`, `Infinity` and `-Infinity` that Python writes are read as null.
pub fn read_json(path: impl AsRef<Path>) -> Result<serde_json::Value, FormatError> {
    let path = path.as_ref();
    let json = null_non_finite(read_text(path)?.as_bytes());
    serde_json::from_slice(&json).map_err(|error| FormatError::Json { path: path.into(), error })
}

pub(crate) fn refuse_lfs_pointer(path: &Path, bytes: &[u8]) -> Result<(), FormatError> {
    if bytes.starts_with(b"version https://git-lfs.github.com/spec/") {
        return Err(FormatError::LfsPointer { path: path.into() });
    }
    Ok(())
}

fn null_non_finite(mut rest: &[u8]) -> Vec<u8> {
    let mut json = Vec::with_capacity(rest.len());
    let (mut in_string, mut escaped) = (false, false);
    while let [byte, tail @ ..] = rest {
        if !in_string
            && matches!(byte, b'N' | b'I' | b'-')
            && let Some(tail) =
                ["NaN", "Infinity", "-Infinity"].iter().find_map(|word| rest.strip_prefix(word.as_bytes()))
        {
            json.extend_from_slice(b"null");
            rest = tail;
            continue;
        }
        in_string ^= *byte == b'"' && !escaped;
        escaped = *byte == b'\\' && !escaped;
        json.push(*byte);
        rest = tail;
    }
    json
}
