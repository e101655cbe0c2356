//! Following lines through an edit.

use callsite_profile::{FileId, Source, SymbolTables};
use rustc_hash::FxHashMap;
use similar::{Algorithm, DiffOp};
use std::ops::RangeInclusive;

/// The text that was compiled.
pub fn text_of(tables: &SymbolTables, file: FileId) -> Option<&str> {
    match &tables.files[file].source {
        Source::Text { text, has_changed: false } => Some(text),
        _ => None,
    }
}

/// From each of these earlier lines that is still among the later ones, or was edited in its place, to
/// its number there. Indentation does not count.
pub fn follow(texts: [&str; 2], lines: [RangeInclusive<u32>; 2]) -> FxHashMap<u32, u32> {
    let firsts = lines.each_ref().map(|lines| *lines.start());
    let [old, new] = [0, 1].map(|side| {
        let kept = texts[side].lines().take(*lines[side].end() as usize).skip(firsts[side] as usize - 1);
        Vec::from_iter(kept.map(str::trim))
    });
    let stretches = similar::capture_diff_slices(Algorithm::Patience, &old, &new).into_iter().filter_map(
        |step| match step {
            DiffOp::Equal { old_index, new_index, len } => Some((old_index, new_index, len)),
            DiffOp::Replace { old_index, old_len, new_index, new_len } if old_len == new_len => {
                Some((old_index, new_index, old_len))
            }
            _ => None,
        },
    );
    stretches
        .flat_map(|(old, new, count)| {
            (0..count).map(move |line| (firsts[0] + (old + line) as u32, firsts[1] + (new + line) as u32))
        })
        .collect()
}
