//! Follows source lines through an edit, by a textual diff.

use callsite_profile::{FileId, Source, SymbolTables};
use rustc_hash::FxHashMap;
use similar::{Algorithm, DiffOp};
use std::ops::RangeInclusive;

/// The text of a file as it was compiled, or `None` if it is missing or was edited after the build.
pub fn text_of(tables: &SymbolTables, file: FileId) -> Option<&str> {
    match &tables.files[file].source {
        Source::Text { text, has_changed: false } => Some(text),
        _ => None,
    }
}

/// Maps the numbers of the earlier lines to those of the later lines, within the given range of each text. A line is
/// mapped if it is unchanged, apart from its indentation, or if it was edited in place.
pub fn follow(texts: [&str; 2], lines: [RangeInclusive<u32>; 2]) -> FxHashMap<u32, u32> {
    let first_lines = lines.each_ref().map(|lines| *lines.start());
    let [old, new] = [0, 1].map(|side| {
        let kept = texts[side].lines().take(*lines[side].end() as usize).skip(first_lines[side] as usize - 1);
        Vec::from_iter(kept.map(str::trim))
    });
    let mut moved_to = FxHashMap::default();
    for operation in similar::capture_diff_slices(Algorithm::Patience, &old, &new) {
        let (old_index, new_index, len) = match operation {
            DiffOp::Equal { old_index, new_index, len } => (old_index, new_index, len),
            DiffOp::Replace { old_index, old_len, new_index, new_len } if old_len == new_len => {
                (old_index, new_index, old_len)
            }
            _ => continue,
        };
        for offset in 0..len {
            let old_line = first_lines[0] + (old_index + offset) as u32;
            moved_to.insert(old_line, first_lines[1] + (new_index + offset) as u32);
        }
    }
    moved_to
}
