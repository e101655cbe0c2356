//! Draws the jumps of an assembly listing as arrows in its left margin.
//!
//! The margin consists of lanes, which are columns for the vertical parts of the arrows, and then a column of tips.

use std::collections::BTreeMap;
use std::ops::Range;

/// More lanes than this are too hard to follow. A jump that finds no free lane only gets a tip with its direction.
const MAX_LANES: usize = 6;

/// Where a row jumps to.
#[derive(Clone, Copy, PartialEq)]
pub enum Jump {
    None,
    ToRow(usize),
    /// The target is at a lower address, and is not shown.
    Up,
    /// The target is at a higher address, and is not shown.
    Down,
}

/// All the jumps to one row, which share a lane.
struct Arrow {
    target: usize,
    sources: Vec<usize>,
    /// The rows that the arrow spans.
    rows: Range<usize>,
}

/// Returns the margin of each row. All margins have the same width, and short jumps are nearest to the code.
pub fn margins(jumps: &[Jump]) -> Vec<String> {
    let mut lanes: Vec<Vec<char>> = Vec::new();
    let mut tips = Vec::from_iter(jumps.iter().enumerate().map(|(row, jump)| match *jump {
        Jump::None => ' ',
        Jump::ToRow(target) if target <= row => '↑',
        Jump::Up => '↑',
        Jump::ToRow(_) | Jump::Down => '↓',
    }));
    for Arrow { target, sources, rows } in arrows_by_length(jumps) {
        let is_free = |lane: &Vec<char>| lane[rows.clone()].iter().all(|cell| *cell == ' ');
        let lane = match lanes.iter().position(is_free) {
            Some(lane) => lane,
            None if lanes.len() == MAX_LANES => continue,
            None => {
                lanes.push(vec![' '; jumps.len()]);
                lanes.len() - 1
            }
        };
        lanes[lane][rows.clone()].fill('│');
        for row in sources.into_iter().chain([target]) {
            lanes[lane][row] = if row == rows.start {
                '╭'
            } else if row + 1 == rows.end {
                '╰'
            } else {
                '├'
            };
            tips[row] = if row == target || tips[row] == '▶' { '▶' } else { '─' };
        }
    }
    tips.into_iter().enumerate().map(|(row, tip)| margin(&lanes, row, tip)).collect()
}

/// Groups the jumps by their target, and returns the shortest arrow first.
fn arrows_by_length(jumps: &[Jump]) -> Vec<Arrow> {
    let mut sources_by_target = BTreeMap::<usize, Vec<usize>>::new();
    for (row, jump) in jumps.iter().enumerate() {
        if let Jump::ToRow(target) = jump {
            sources_by_target.entry(*target).or_default().push(row);
        }
    }
    let mut arrows = Vec::new();
    for (target, sources) in sources_by_target {
        let rows = sources[0].min(target)..sources[sources.len() - 1].max(target) + 1;
        arrows.push(Arrow { target, sources, rows });
    }
    arrows.sort_by_key(|arrow| arrow.rows.len());
    arrows
}

/// Draws one row of the margin. From the outermost arrow that starts or ends there, a line runs across to the tip.
fn margin(lanes: &[Vec<char>], row: usize, tip: char) -> String {
    let mut margin = String::new();
    let mut is_on_line = false;
    for lane in lanes.iter().rev() {
        let cell = lane[row];
        margin.push(match cell {
            ' ' if is_on_line => '─',
            '│' if is_on_line => '┼',
            _ => cell,
        });
        is_on_line |= !matches!(cell, ' ' | '│');
    }
    margin.push(tip);
    margin
}

#[test]
fn nested_loops_get_nested_arrows() {
    let jumps = [Jump::None, Jump::None, Jump::Down, Jump::ToRow(1), Jump::ToRow(0)];
    assert_eq!(margins(&jumps), ["╭─▶", "│╭▶", "││↓", "│╰─", "╰──"]);
}
