//! Checks a SentencePiece normalizer's compiled map of characters. The library indexes by its contents, and panics on bad ones.
//!
//! The map is the size of a trie, the trie as a double array of 32-bit units, and the replacements, each ended by a zero.

use std::collections::HashSet;

const HAS_LEAF: u32 = 1 << 8;
const IS_VALUE: u32 = 1 << 31;

/// What takes a unit's place to the place of its children.
fn offset(unit: u32) -> u32 {
    (unit >> 10) << if unit & (1 << 9) == 0 { 0 } else { 8 }
}

/// Whether every lookup stays within `map`.
pub(super) fn is_sound(map: &[u8]) -> bool {
    walk(map).is_some()
}

fn walk(map: &[u8]) -> Option<()> {
    let (size, rest) = map.split_first_chunk()?;
    let (trie, replacements) = rest.split_at_checked(u32::from_le_bytes(*size) as usize / 4 * 4)?;
    let replacements = str::from_utf8(replacements).ok()?;
    let unit = |place: u32| trie.as_chunks().0.get(place as usize).copied().map(u32::from_le_bytes);
    let mut pending = vec![offset(unit(0)?)];
    let mut seen = HashSet::new();
    while let Some(children) = pending.pop() {
        for byte in 1..=0xff {
            let child = unit(children ^ byte)?;
            if child & (IS_VALUE | 0xff) != byte {
                continue;
            }
            let next = children ^ byte ^ offset(child);
            if child & HAS_LEAF != 0 {
                replacements.get((unit(next)? & !IS_VALUE) as usize..)?;
            }
            if seen.insert(next) {
                pending.push(next);
            }
        }
    }
    Some(())
}

#[cfg(test)]
mod tests {
    use tokenizers::normalizers::Precompiled;

    use super::*;

    /// A map whose one key is `a`, with its leaf at `leaf`, and its replacement `start` bytes into `é`.
    fn map(leaf: u32, start: u32) -> Vec<u8> {
        let mut units = [0; 512];
        units[0x61] = (0x61 ^ leaf) << 10 | HAS_LEAF | 0x61;
        units[256] = IS_VALUE | start;
        [2048].iter().chain(&units).flat_map(|unit: &u32| unit.to_le_bytes()).chain("é\0".bytes()).collect()
    }

    #[test]
    fn a_map_that_points_outside_itself_or_into_a_character_is_refused() {
        assert!(is_sound(&map(256, 0)));
        assert_eq!(Precompiled::from(&map(256, 0)).unwrap().normalize_string("cab"), "céb");
        for bad in [map(512, 0), map(256, 1), map(256, 9), map(256, 0)[..100].into(), vec![0; 4], Vec::new()] {
            assert!(!is_sound(&bad));
        }
    }
}
