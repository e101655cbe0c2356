//! Decides which rows of a listing are hidden because they are cold. A stretch of hidden rows is called a fold.

use callsite_profile::text::units;

/// A row is hot if it has at least the listing's cost divided by this, which is 0.5%.
const HOT_DIVISOR: u64 = 200;
/// Fewer rows than this are not worth hiding, because the note on a fold takes a row itself.
const MIN_FOLD_ROWS: usize = 4;

pub fn is_hot(cost: u64, whole: u64) -> bool {
    cost > 0 && cost >= whole / HOT_DIVISOR
}

/// Returns, for each row, whether it is shown.
///
/// For a row that must be shown, `context` gives the number of rows to show on each side of it.
/// For any other row it gives `None`.
pub fn shown(rows: usize, context: impl Fn(usize) -> Option<usize>) -> Vec<bool> {
    let mut shown = vec![false; rows];
    for row in 0..rows {
        if let Some(context) = context(row) {
            shown[row.saturating_sub(context)..(row + context + 1).min(rows)].fill(true);
        }
    }
    for stretch in shown.chunk_by_mut(|a, b| a == b) {
        if stretch.len() < MIN_FOLD_ROWS {
            stretch.fill(true);
        }
    }
    shown
}

/// Returns the note that replaces a fold of this many rows, of which the hottest has the cost `hottest`.
pub fn note(rows: usize, noun: &str, hottest: u64, whole: u64) -> String {
    let rows = units::count(rows as u64, noun);
    match hottest {
        0 => format!("⋮ {rows} with no samples"),
        _ => format!("⋮ {rows}, the hottest {}", units::percent(hottest, whole)),
    }
}
