//! Folding the cold stretches of a listing.

/// A row is cold under one in this many of the listing's cost.
const COLD: u64 = 200;
/// A fold takes a row itself.
const SHORTEST_FOLD: usize = 4;

pub fn is_hot(cost: u64, whole: u64) -> bool {
    cost > 0 && cost >= whole / COLD
}

/// For each row, whether it is shown. `context` gives the rows to keep around one that must be.
pub fn shown(rows: usize, context: impl Fn(usize) -> Option<usize>) -> Vec<bool> {
    let mut shown = vec![false; rows];
    for (row, context) in (0..rows).filter_map(|row| Some((row, context(row)?))) {
        shown[row.saturating_sub(context)..(row + context + 1).min(rows)].fill(true);
    }
    shown
        .chunk_by_mut(|a, b| a == b)
        .filter(|stretch| stretch.len() < SHORTEST_FOLD)
        .for_each(|stretch| stretch.fill(true));
    shown
}

/// Stands for so many rows, of which the hottest has this cost.
pub fn note(rows: usize, noun: &str, hottest: u64, whole: u64) -> String {
    match (callsite_profile::text::units::count(rows as u64, noun), hottest) {
        (rows, 0) => format!("⋮ {rows} with no samples"),
        (rows, _) => {
            format!("⋮ {rows}, the hottest {}", callsite_profile::text::units::percent(hottest, whole))
        }
    }
}
