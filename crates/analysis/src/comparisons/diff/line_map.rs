//! Follows source lines through an edit, by a textual diff.

use callsite_profile::{FileId, Source, SymbolTables};
use rustc_hash::FxHashMap;
use similar::{Algorithm, DiffOp};
use std::ops::{Range, RangeInclusive};

/// In a hunk that grew or shrank, a line counts as edited if it is at least this similar to the line that it replaces.
const MIN_SIMILARITY: f64 = 0.5;
/// Comparing every line of a hunk with every other takes quadratic time, so it is skipped above this many pairs.
const MAX_LINE_PAIRS: usize = 2500;
/// Only this many characters of a line count towards its similarity.
const MAX_LINE_LENGTH: usize = 200;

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
    let indented = [0, 1].map(|side| lines_in(texts[side], &lines[side]));
    let [old, new] = indented.each_ref().map(|lines| Vec::from_iter(lines.iter().map(|line| line.trim())));
    let mut pairs = Vec::new();
    for operation in similar::capture_diff_slices(Algorithm::Patience, &old, &new) {
        let (old_range, new_range) = (operation.old_range(), operation.new_range());
        match operation {
            DiffOp::Equal { .. } => pairs.extend(old_range.zip(new_range).map(<[usize; 2]>::from)),
            DiffOp::Replace { .. } => pairs.extend(edited_lines([&old, &new], [old_range, new_range])),
            DiffOp::Delete { .. } | DiffOp::Insert { .. } => {}
        }
    }
    prefer_equal_indentation(&mut pairs, &indented);
    let number = |side: usize, index: usize| lines[side].start() + index as u32;
    pairs.into_iter().map(|[old, new]| (number(0, old), number(1, new))).collect()
}

/// The lines of a text that have these numbers, counted from 1.
pub fn lines_in<'t>(text: &'t str, numbers: &RangeInclusive<u32>) -> Vec<&'t str> {
    text.lines().take(*numbers.end() as usize).skip(numbers.start().saturating_sub(1) as usize).collect()
}

/// Whether a line holds more than brackets and other punctuation.
pub fn has_words(line: &str) -> bool {
    line.contains(char::is_alphanumeric)
}

/// Pairs the lines of a hunk that was replaced. Similar lines pair up first. The lines between those pair up in order,
/// if both sides have equally many.
fn edited_lines(lines: [&[&str]; 2], hunk: [Range<usize>; 2]) -> Vec<[usize; 2]> {
    let ends = hunk.each_ref().map(|range| range.end);
    let mut starts = hunk.each_ref().map(|range| range.start);
    let mut pairs = Vec::new();
    for anchor in similar_lines(lines, &hunk).into_iter().chain([ends]) {
        let [old, new] = [0, 1].map(|side| starts[side]..anchor[side]);
        if old.len() == new.len() {
            let in_place = old.zip(new).map(<[usize; 2]>::from);
            pairs
                .extend(in_place.filter(|[old, new]| has_words(lines[0][*old]) == has_words(lines[1][*new])));
        }
        pairs.extend((anchor != ends).then_some(anchor));
        starts = anchor.map(|index| index + 1);
    }
    pairs
}

/// The pairs of similar lines that keep their order and have the highest similarity in sum.
fn similar_lines(lines: [&[&str]; 2], hunk: &[Range<usize>; 2]) -> Vec<[usize; 2]> {
    if hunk[0].len().saturating_mul(hunk[1].len()) > MAX_LINE_PAIRS {
        return Vec::new();
    }
    let shorten = |line: &&str| String::from_iter(line.chars().take(MAX_LINE_LENGTH));
    let [old, new] = [0, 1].map(|side| Vec::from_iter(lines[side][hunk[side].clone()].iter().map(shorten)));
    // `best[i][j]` is the highest sum for the lines from `old[i]` and `new[j]` on.
    let mut best = vec![vec![0.0; new.len() + 1]; old.len() + 1];
    for i in (0..old.len()).rev() {
        for j in (0..new.len()).rev() {
            let similarity = strsim::sorensen_dice(&old[i], &new[j]);
            let paired = if similarity >= MIN_SIMILARITY { similarity + best[i + 1][j + 1] } else { 0.0 };
            best[i][j] = paired.max(best[i + 1][j]).max(best[i][j + 1]);
        }
    }
    let (mut pairs, mut i, mut j) = (Vec::new(), 0, 0);
    while best[i][j] > 0.0 {
        if best[i][j] == best[i + 1][j] {
            i += 1;
        } else if best[i][j] == best[i][j + 1] {
            j += 1;
        } else {
            pairs.push([hunk[0].start + i, hunk[1].start + j]);
            (i, j) = (i + 1, j + 1);
        }
    }
    pairs
}

/// The diff ignores indentation, so it cannot tell the brace that closes a new block from the one after it. This moves
/// one end of such a pair to an unpaired line nearby that is indented as the other end is.
fn prefer_equal_indentation(pairs: &mut [[usize; 2]], lines: &[Vec<&str>; 2]) {
    for index in (0..pairs.len()).rev().chain(0..pairs.len()) {
        for side in [0, 1] {
            let wanted = lines[1 - side][pairs[index][1 - side]];
            if lines[side][pairs[index][side]] != wanted {
                let start = index.checked_sub(1).map_or(0, |previous| pairs[previous][side] + 1);
                let end = pairs.get(index + 1).map_or(lines[side].len(), |next| next[side]);
                if let Some(line) = (start..end).find(|line| lines[side][*line] == wanted) {
                    pairs[index][side] = line;
                }
            }
        }
    }
}

/// The line that closes the function declared on line `declared`, judging by indentation. It is not before `last_code`.
pub fn closing_line(text: &str, declared: u32, last_code: u32) -> Option<u32> {
    let indent = |line: &str| line.len() - line.trim_start().len();
    let mut lines = text.lines().zip(1..).skip(declared.saturating_sub(1) as usize).peekable();
    let outer_indent = indent(lines.peek()?.0);
    for (line, number) in lines.filter(|(line, number)| *number >= last_code && indent(line) <= outer_indent)
    {
        let line = line.trim();
        if line.starts_with('}') || number == last_code && line.trim_end_matches([';', ')']).ends_with('}') {
            return Some(number);
        }
        let continues = line.is_empty() || line.starts_with(['{', ')', '#', '/']) || line.ends_with(':');
        if !continues && number > last_code {
            break;
        }
    }
    None
}
