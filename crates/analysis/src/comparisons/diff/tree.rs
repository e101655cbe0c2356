//! The stacks of both profiles as one tree. A node is as wide as its two costs together, so that code
//! that is gone has a place too. The library frames that lead to own code are left out: tail calls and
//! lost debug information make them differ between builds, which would part all that lies under them.

use super::Comparison;
use super::noise::RunCosts;
use super::pairing::Pair;
use crate::reports::tree::{Node, Options, Tree, costliest};
use crate::reports::{Position, Report};
use callsite_profile::StackEnd;
use rustc_hash::FxHashMap;

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Step {
    Function(Pair),
    /// In place of the callers that a stack lacks.
    Missing(StackEnd),
}

struct Branch {
    step: Step,
    parent: Option<usize>,
    /// In the later build, if it has this branch.
    inlined: bool,
    own: bool,
    costs: [RunCosts; 2],
}

fn grow(comparison: &Comparison) -> Vec<Branch> {
    let mut branches = Vec::<Branch>::new();
    let mut indexes = FxHashMap::<(Option<usize>, Step), usize>::default();
    for (number, side) in comparison.sides.iter().enumerate() {
        let (profile, ownership) = (side.selection.profile, &side.selection.ownership);
        for (weighted, measured) in side.stacks() {
            let frames = profile.frames(weighted.stack).map(|frame| {
                let step = Step::Function(comparison.pairing.pair(number, frame.function));
                (step, frame.is_inlined(), ownership.is_own(&profile.tables, &frame))
            });
            let mut path = Vec::from_iter(frames);
            let mut leads_to_own = false;
            path.retain(|(_, _, own)| {
                leads_to_own |= own;
                *own || !leads_to_own
            });
            if weighted.end != StackEnd::Complete {
                path.push((Step::Missing(weighted.end), false, false));
            }
            let mut parent = None;
            for (step, inlined, own) in path.into_iter().rev() {
                let index = *indexes.entry((parent, step)).or_insert_with(|| {
                    branches.push(Branch { step, parent, inlined, own, costs: comparison.zero_costs() });
                    branches.len() - 1
                });
                let branch = &mut branches[index];
                branch.inlined = inlined;
                branch.own |= own;
                branch.costs[number].add(measured);
                parent = Some(index);
            }
        }
    }
    branches
}

/// Also the function of each node, by its number among the changed functions.
pub fn tree(
    comparison: &Comparison,
    min_share: f64,
    limit: Option<usize>,
) -> (Report<Tree>, Vec<Option<usize>>) {
    let branches = grow(comparison);
    let shifts = comparison.test_rows(branches.iter().map(|branch| &branch.costs));
    // Rounded down, so that children fit under their parent.
    let widths = Vec::from_iter(
        branches
            .iter()
            .map(|branch| (branch.parent, branch.costs.iter().map(RunCosts::mean).sum::<f64>() as u64)),
    );
    let mut selves = Vec::from_iter(widths.iter().map(|(_, width)| *width));
    for (parent, width) in &widths {
        if let Some(parent) = *parent {
            selves[parent] = selves[parent].saturating_sub(*width);
        }
    }
    let whole = widths.iter().filter(|(parent, _)| parent.is_none()).map(|(_, width)| width).sum();
    let (kept, omitted) = costliest(&widths, whole, Options { min_share, limit, ..Options::default() });
    let nodes = kept.iter().map(|&(index, depth)| {
        let Branch { step, inlined, own, .. } = branches[index];
        let (name, declared) = match step {
            Step::Function(pair) => {
                let (tables, function) = comparison.pairing.newest(pair);
                (function.name.clone(), Position::of(tables, function.declared))
            }
            Step::Missing(end) => (end.label().unwrap_or_default(), Position::default()),
        };
        Node {
            depth,
            name,
            declared,
            inlined,
            own,
            is_missing: matches!(step, Step::Missing(_)),
            function: None,
            called_at: None,
            may_be_own: false,
            self_cost: selves[index],
            total: widths[index].1,
            shift: Some(shifts[index]),
        }
    });
    let mut report =
        comparison.report(Tree { nodes: nodes.collect(), callers: false, omitted, assumed_own: None });
    report.selected.total = whole;
    let functions = kept.iter().map(|(index, _)| match branches[*index].step {
        Step::Function(pair) => Some(pair.0),
        Step::Missing(_) => None,
    });
    (report, functions.collect())
}
