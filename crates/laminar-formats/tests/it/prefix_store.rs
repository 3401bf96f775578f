//! The entries of `--cache-dir`, against a frozen file of version 1.

use std::fs;

use laminar_formats::{EntryKey, EntryKind, PrefixStore};

use crate::fixture;

#[test]
fn version_1_is_read_and_written_byte_for_byte() {
    let key = EntryKey { kind: EntryKind::Page, position: 64, digest: [0xab; 32].into() };
    let payload = Vec::from_iter(0..=255);
    let name = format!("64-{}.page", "ab".repeat(32));
    let frozen = fs::read(fixture("prefix-v1").join(&name)).unwrap();
    let folder = tempfile::tempdir().unwrap();
    let open = || PrefixStore::open(folder.path(), 1 << 20).unwrap();
    let file = folder.path().join("prefixes").join(&name);

    open().write(key, payload.clone());
    assert_eq!(fs::read(&file).unwrap(), frozen);
    assert!(open().contains(&key));
    assert_eq!(open().read(&key), Some(payload));

    // Under another entry's name, the same bytes are damage.
    let other = EntryKey { position: 128, ..key };
    fs::rename(&file, file.with_file_name(other.to_string())).unwrap();
    assert_eq!(open().read(&other), None);
    assert_eq!(fs::read_dir(folder.path().join("prefixes")).unwrap().count(), 0);
}
