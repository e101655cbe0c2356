//! Draws the report of `callsite tree`.
//!
//! The call tree of optimised code is deep and narrow, so it is indented only where it branches.

use super::page;
use super::page::Page;
use super::table::{Column, Table};
use super::text::{BOLD, DIM, KERNEL, PLAIN, Text};
use callsite_analysis::reports::tree::{Node, Tree};
use callsite_analysis::{Omitted, Report};
use callsite_profile::text::units;

/// The margin is shortened if it would leave a name fewer columns than this.
const MIN_NAME_WIDTH: usize = 32;
/// The width of the two columns of shares.
const SHARES_WIDTH: usize = 16;

/// Where a node stands among its parent's children.
#[derive(Clone, Copy, PartialEq)]
enum SiblingPosition {
    Only,
    NotLast,
    Last,
}

pub fn tree(page: &mut Page, report: &Report<Tree>) {
    let (event, nodes) = (&report.event, &report.body.nodes);
    page.heading(if report.body.callers { "Callers" } else { "Call tree" }, report);
    let positions = sibling_positions(nodes);
    let mut table = Table::new([
        Column::Number("total".into()),
        Column::Number("self".into()),
        Column::KeepStart("function".into()),
    ]);
    // At each depth, this holds the margin for the children of the current node at that depth.
    let mut margins: Vec<String> = Vec::new();
    let mut index = 0;
    while let Some(node) = nodes.get(index) {
        margins.truncate(node.depth);
        let margin = margins.last().cloned().unwrap_or_default();
        let (branch, below) = match positions[index] {
            SiblingPosition::Only => ("", ""),
            SiblingPosition::NotLast => ("├─ ", "│  "),
            SiblingPosition::Last => ("└─ ", "   "),
        };
        let repeats = recursion_length(&nodes[index..], &positions[index..]);
        margins.resize(node.depth + repeats, format!("{margin}{below}"));
        index += repeats;

        let available = page.width.saturating_sub(SHARES_WIDTH);
        let margin = Text::new(DIM, margin + branch).tail(available.saturating_sub(MIN_NAME_WIDTH));
        let style = match node {
            Node { kernel: true, .. } => KERNEL,
            Node { own: true, .. } => BOLD,
            _ => PLAIN,
        };
        let name = Text::new(style, &node.name)
            .and(DIM, if node.inlined { " [inlined]" } else { "" })
            .and(DIM, if node.tail_call { " [tail call]" } else { "" })
            .and(PLAIN, if repeats > 1 { format!(" ×{repeats}") } else { String::new() })
            .tail(available.saturating_sub(margin.width()));
        table.row([
            page::share(node.total, event),
            page::share(nodes[index - 1].self_cost, event),
            margin.then(name),
        ]);
    }
    if !nodes.is_empty() {
        page.table(table);
        page.blank();
        let relation = if report.body.callers { "calls" } else { "is called by" };
        page.note(format!("A row with no branch mark {relation} the row above it."));
        if nodes.iter().any(|node| node.tail_call) {
            page.note(
                "[tail call] marks a function that had jumped to its callee, and was no longer on the stack.",
            );
        }
    }
    if let Omitted { rows: rows @ 1.., cost } = report.body.omitted {
        let (nodes, cost) = (units::count(rows as u64, "smaller node"), page::amount(cost, event));
        page.note(format!("Not listed: {nodes} with {cost}. --min-share and --limit show more."));
    }
    page.assumed_own(report.body.assumed_own.as_deref());
    page.warnings(&report.warnings);
}

/// Returns the position of each node among its siblings. The nodes are in preorder.
fn sibling_positions(nodes: &[Node]) -> Vec<SiblingPosition> {
    let mut positions = vec![SiblingPosition::Only; nodes.len()];
    // At each depth, this holds the last node seen so far under the current parent.
    let mut latest: Vec<usize> = Vec::new();
    for (index, node) in nodes.iter().enumerate() {
        if let Some(&sibling) = latest.get(node.depth) {
            (positions[sibling], positions[index]) = (SiblingPosition::NotLast, SiblingPosition::Last);
        }
        latest.truncate(node.depth);
        latest.push(index);
    }
    positions
}

/// Counts the nodes at the start that can share one row, because a function calls itself and passes all its cost on.
fn recursion_length(nodes: &[Node], positions: &[SiblingPosition]) -> usize {
    let continues = |(pair, position): &(&[Node], &SiblingPosition)| {
        let (above, below) = (&pair[0], &pair[1]);
        **position == SiblingPosition::Only
            && below.depth == above.depth + 1
            && above.self_cost == 0
            && (&below.name, &below.declared, below.inlined, below.tail_call, below.total)
                == (&above.name, &above.declared, above.inlined, above.tail_call, above.total)
    };
    1 + nodes.windows(2).zip(&positions[1..]).take_while(continues).count()
}

#[test]
fn a_terminal_may_be_narrower_than_the_shares() {
    use callsite_analysis::{Query, Selection};
    let profile = callsite_profile::testing::draw("main:1;a:5 2 \n main:2;b:9 1");
    let selection = Selection::new(&profile, &Query::default()).unwrap();
    let mut page = Page::for_stream(&std::io::stdout());
    (page.width, page.coloured) = (SHARES_WIDTH, false);
    tree(&mut page, &callsite_analysis::reports::tree::tree(&selection, Default::default()));
    let text = page.into_text();
    assert!(text.contains("66.7%") && text.lines().all(|line| line.chars().count() <= SHARES_WIDTH));
}
