//! Jumps drawn as arrows in the margin of a listing.

/// More lanes than this are more than an eye can follow.
const MAX_LANES: usize = 6;

/// Where a row jumps to.
#[derive(Clone, Copy, PartialEq)]
pub enum Jump {
    None,
    ToRow(usize),
    /// To code that is not shown.
    Up,
    Down,
}

/// A margin for each row, all of one width. Short jumps get the lanes nearest to the code.
pub fn margins(jumps: &[Jump]) -> Vec<String> {
    // All jumps to one row share a lane.
    let mut sources = std::collections::BTreeMap::<usize, Vec<usize>>::new();
    for (row, jump) in jumps.iter().enumerate() {
        if let Jump::ToRow(target) = jump {
            sources.entry(*target).or_default().push(row);
        }
    }
    let span = |(target, sources): (usize, Vec<usize>)| {
        (sources[0].min(target)..sources[sources.len() - 1].max(target) + 1, target, sources)
    };
    let mut arrows = Vec::from_iter(sources.into_iter().map(span));
    arrows.sort_by_key(|(rows, ..)| rows.len());

    let mut lanes: Vec<Vec<char>> = Vec::new();
    let mut tips = Vec::from_iter(jumps.iter().enumerate().map(|(row, jump)| match *jump {
        Jump::None => ' ',
        Jump::ToRow(target) if target <= row => '↑',
        Jump::Up => '↑',
        Jump::ToRow(_) | Jump::Down => '↓',
    }));
    for (rows, target, sources) in arrows {
        let free = lanes
            .iter()
            .position(|lane| lane[rows.clone()].iter().all(|cell| *cell == ' '))
            .unwrap_or(lanes.len());
        if free == MAX_LANES {
            continue;
        }
        lanes.resize(lanes.len().max(free + 1), vec![' '; jumps.len()]);
        lanes[free][rows.clone()].fill('│');
        for row in sources.into_iter().chain([target]) {
            lanes[free][row] = if row == rows.start {
                '╭'
            } else if row + 1 == rows.end {
                '╰'
            } else {
                '├'
            };
            tips[row] = if row == target || tips[row] == '▶' { '▶' } else { '─' };
        }
    }
    let margin = |(row, tip): (usize, char)| {
        let mut is_joined = false;
        let cells = lanes.iter().rev().map(|lane| match (lane[row], is_joined) {
            (' ', true) => '─',
            ('│', true) => '┼',
            (cell, _) => {
                is_joined |= !matches!(cell, ' ' | '│');
                cell
            }
        });
        cells.chain([tip]).collect()
    };
    tips.into_iter().enumerate().map(margin).collect()
}

#[test]
fn nested_loops_get_nested_arrows() {
    let jumps = [Jump::None, Jump::None, Jump::Down, Jump::ToRow(1), Jump::ToRow(0)];
    assert_eq!(margins(&jumps), ["╭─▶", "│╭▶", "││↓", "│╰─", "╰──"]);
}
