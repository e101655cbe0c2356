//! Merges the stacks of both profiles into one tree, for a differential flame graph.
//!
//! A node is as wide as its two costs together, so that code that has disappeared is visible too. The library frames
//! that lead to own code are left out. Tail calls and lost debug information make them differ between builds, which
//! would split everything under them. The kernel's frames are folded into the system call or fault that entered them.

use super::Comparison;
use super::pairing::Pair;
use super::run_costs::RunCosts;
use crate::queries::kernel;
use crate::reports::tree::{Node, Options, Tree, prune};
use crate::reports::{Position, Report};
use callsite_profile::StackEnd;
use rustc_hash::FxHashMap;

/// Tells a node from its siblings.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum NodeKey {
    Function(Pair),
    /// Stands for the callers that an incomplete stack lacks.
    Missing(StackEnd),
}

struct Branch {
    key: NodeKey,
    parent: Option<usize>,
    /// Whether the function is inlined in the later build, or in the earlier one if only that has this branch.
    inlined: bool,
    own: bool,
    kernel: bool,
    costs: [RunCosts; 2],
}

/// One frame of the stack that is being merged into the tree.
struct PathFrame {
    key: NodeKey,
    inlined: bool,
    own: bool,
    kernel: bool,
}

fn merge_stacks(comparison: &Comparison) -> Vec<Branch> {
    let mut branches = Vec::<Branch>::new();
    let mut indexes = FxHashMap::<(Option<usize>, NodeKey), usize>::default();
    for (number, side) in comparison.sides.iter().enumerate() {
        let (profile, ownership) = (side.selection.profile, &side.selection.ownership);
        for (weighted, run_costs) in side.stacks() {
            let mut path = Vec::from_iter(profile.frames(weighted.stack).map(|frame| PathFrame {
                key: NodeKey::Function(comparison.pairing.pair(number, frame.function)),
                inlined: frame.is_inlined(),
                own: ownership.is_own(&profile.tables, &frame),
                kernel: kernel::is_kernel(profile, &frame),
            }));
            kernel::fold(profile, weighted.stack, &mut path);
            if let Some(innermost_own) = path.iter().position(|frame| frame.own) {
                let callers = path.split_off(innermost_own);
                path.extend(callers.into_iter().filter(|frame| frame.own));
            }
            if weighted.end != StackEnd::Complete {
                let key = NodeKey::Missing(weighted.end);
                path.push(PathFrame { key, inlined: false, own: false, kernel: false });
            }
            let mut parent = None;
            for PathFrame { key, inlined, own, kernel } in path.into_iter().rev() {
                let index = *indexes.entry((parent, key)).or_insert_with(|| {
                    branches.push(Branch {
                        key,
                        parent,
                        inlined,
                        own,
                        kernel,
                        costs: comparison.zero_costs(),
                    });
                    branches.len() - 1
                });
                let branch = &mut branches[index];
                branch.inlined = inlined;
                branch.own |= own;
                branch.costs[number].add(run_costs);
                parent = Some(index);
            }
        }
    }
    branches
}

/// Returns the tree, and for each node the `number` of its function's row in the table of functions.
pub fn tree(
    comparison: &Comparison,
    min_share: f64,
    limit: Option<usize>,
) -> (Report<Tree>, Vec<Option<usize>>) {
    let branches = merge_stacks(comparison);
    let deltas = comparison.test_rows(branches.iter().map(|branch| &branch.costs));
    // The widths are rounded down, so that the children fit under their parent.
    let widths = Vec::from_iter(
        branches
            .iter()
            .map(|branch| (branch.parent, branch.costs.iter().map(RunCosts::mean).sum::<f64>() as u64)),
    );
    let mut self_costs = Vec::from_iter(widths.iter().map(|(_, width)| *width));
    for (parent, width) in &widths {
        if let Some(parent) = *parent {
            self_costs[parent] = self_costs[parent].saturating_sub(*width);
        }
    }
    let whole = widths.iter().filter(|(parent, _)| parent.is_none()).map(|(_, width)| width).sum();
    let (kept, omitted) = prune(&widths, whole, Options { min_share, limit, ..Options::default() });
    let nodes = kept.iter().map(|&(index, depth)| {
        let Branch { key, inlined, own, kernel, .. } = branches[index];
        let (name, declared) = match key {
            NodeKey::Function(pair) => {
                let (tables, function) = comparison.pairing.newest(pair);
                (function.name.clone(), Position::of(tables, function.declared))
            }
            NodeKey::Missing(end) => (end.label().unwrap_or_default(), Position::default()),
        };
        Node {
            depth,
            name,
            declared,
            inlined,
            // One node stands for a function's frames in both builds, however it left them.
            tail_call: false,
            own,
            kernel,
            is_missing: matches!(key, NodeKey::Missing(_)),
            function: None,
            called_at: None,
            may_be_own: false,
            self_cost: self_costs[index],
            total: widths[index].1,
            delta: Some(deltas[index]),
        }
    });
    let mut report =
        comparison.report(Tree { nodes: nodes.collect(), callers: false, omitted, assumed_own: None });
    report.selected.total = whole;
    let functions = kept.iter().map(|(index, _)| match branches[*index].key {
        NodeKey::Function(pair) => Some(pair.0),
        NodeKey::Missing(_) => None,
    });
    (report, functions.collect())
}
