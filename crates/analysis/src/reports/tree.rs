//! `tree`: the stacks merged from their roots down, or from the sampled functions up to their callers.

use super::{Omitted, Position, Report};
use crate::comparisons::diff::Delta;
use crate::queries::ownership::Owner;
use crate::queries::select::Selection;
use callsite_profile::{FunctionId, SourceLine, StackEnd};
use rustc_hash::FxHashMap;
use serde::Serialize;
use std::cmp::Reverse;

#[derive(Clone, Copy, Default)]
pub struct Options {
    pub callers: bool,
    pub own_only: bool,
    /// Keeps this many of the costliest nodes.
    pub limit: Option<usize>,
    /// Leaves out nodes under this percentage of the selected cost.
    pub min_share: f64,
}

#[derive(Debug, Serialize)]
pub struct Tree {
    /// Each is followed by its descendants. A tree can be thousands deep, so nothing recurses over it.
    #[serde(skip)]
    pub nodes: Vec<Node>,
    pub callers: bool,
    pub omitted: Omitted,
    pub assumed_own: Option<String>,
}

#[derive(Debug, Serialize)]
pub struct Node {
    #[serde(skip)]
    pub depth: usize,
    pub name: String,
    #[serde(flatten)]
    pub declared: Position,
    /// Whether the function is inlined into its caller.
    pub inlined: bool,
    pub own: bool,
    /// Whether it stands for callers that a stack lacks.
    #[serde(skip)]
    pub is_missing: bool,
    #[serde(skip)]
    pub function: Option<FunctionId>,
    /// The line of its parent that calls it, if there is just one.
    #[serde(skip)]
    pub called_at: Option<SourceLine>,
    /// Whether it is in one of the user's binaries, which has no debug information to tell whose it is.
    #[serde(skip)]
    pub may_be_own: bool,
    #[serde(rename = "self")]
    pub self_cost: u64,
    pub total: u64,
    /// In a tree of two profiles.
    #[serde(skip)]
    pub shift: Option<Delta>,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
enum Step {
    Function {
        function: FunctionId,
        inlined: bool,
    },
    /// In place of the callers that a stack lacks.
    Missing(StackEnd),
    /// In place of a stack that has no own code.
    Library,
}

struct Branch {
    step: Step,
    parent: Option<usize>,
    called_at: Option<SourceLine>,
    own: bool,
    may_be_own: bool,
    self_cost: u64,
    total: u64,
}

pub fn tree(selection: &Selection, options: Options) -> Report<Tree> {
    let branches = grow(selection, options);

    let totals = Vec::from_iter(branches.iter().map(|branch| (branch.parent, branch.total)));
    let (kept, omitted) = costliest(&totals, selection.amount().total, options);
    let nodes = kept.into_iter().map(|(index, depth)| node(selection, &branches[index], depth)).collect();
    let assumed_own = selection.ownership.assumed.clone().filter(|_| options.own_only);
    Report::new(selection, Tree { nodes, callers: options.callers, omitted, assumed_own })
}

/// From the parent and the total of each branch to the index and depth of those to show, each followed by
/// its descendants.
pub(crate) fn costliest(
    branches: &[(Option<usize>, u64)],
    whole: u64,
    options: Options,
) -> (Vec<(usize, usize)>, Omitted) {
    // A parent comes before its children and costs no less, so whatever is kept stays connected.
    let mut kept: Vec<usize> = (0..branches.len()).collect();
    kept.sort_by_key(|index| Reverse(branches[*index].1));
    let least = whole as f64 * options.min_share / 100.0;
    let heavy = kept.partition_point(|index| branches[*index].1 as f64 >= least);
    let dropped = kept.split_off(heavy.min(options.limit.unwrap_or(usize::MAX)));
    let mut is_kept = vec![false; branches.len()];
    kept.iter().for_each(|index| is_kept[*index] = true);
    let cut_off = dropped
        .iter()
        .map(|index| branches[*index])
        .filter(|(parent, _)| parent.is_none_or(|parent| is_kept[parent]));
    let omitted = Omitted { rows: dropped.len(), cost: cut_off.map(|(_, total)| total).sum() };

    let mut children = FxHashMap::<Option<usize>, Vec<usize>>::default();
    for index in kept {
        children.entry(branches[index].0).or_default().push(index);
    }
    let mut below =
        |parent, depth| children.remove(&parent).into_iter().flatten().rev().map(move |index| (index, depth));
    let mut waiting: Vec<(usize, usize)> = below(None, 0).collect();
    let mut ordered = Vec::new();
    while let Some((index, depth)) = waiting.pop() {
        ordered.push((index, depth));
        waiting.extend(below(Some(index), depth + 1));
    }
    (ordered, omitted)
}

/// A frame of one stack.
struct Passed {
    step: Step,
    own: bool,
    may_be_own: bool,
    /// Its place in the stack, from the innermost, and its line.
    at: Option<(usize, SourceLine)>,
}

fn grow(selection: &Selection, options: Options) -> Vec<Branch> {
    let (profile, ownership) = (selection.profile, &selection.ownership);
    let mut branches = Vec::<Branch>::new();
    let mut indexes = FxHashMap::<(Option<usize>, Step), usize>::default();
    let mut path = Vec::new();
    let stand_in = |step| Passed { step, own: false, may_be_own: false, at: None };
    for weighted in &selection.stacks {
        path.clear();
        let owner = ownership.owner(profile, weighted);
        path.extend(profile.frames(weighted.stack).enumerate().map(|(depth, frame)| Passed {
            step: Step::Function { function: frame.function, inlined: frame.is_inlined() },
            own: ownership.is_own(&profile.tables, &frame),
            may_be_own: matches!(owner, Owner::Symbol(_))
                && frame.at.file.is_none()
                && ownership.may_be_own(frame.module),
            at: Some((depth, frame.at)),
        }));
        if options.own_only {
            match owner {
                Owner::Line(..) => path.retain(|frame| frame.own),
                // Without debug information, the symbols of the user's own binaries are the best there is.
                Owner::Symbol(_) => path.retain(|frame| frame.may_be_own),
                Owner::Nobody => path.clear(),
            }
        }
        if path.is_empty() {
            path.push(stand_in(Step::Library));
        }
        if weighted.end != StackEnd::Complete {
            path.push(stand_in(Step::Missing(weighted.end)));
        }
        if !options.callers {
            path.reverse();
        }
        let innermost = if options.callers { 0 } else { path.len() - 1 };
        let (mut parent, mut above) = (None, None::<(usize, SourceLine)>);
        for (depth, &Passed { step, own, may_be_own, at }) in path.iter().enumerate() {
            let called_at =
                above.zip(at).filter(|(above, at)| above.0 == at.0 + 1).map(|((_, line), _)| line);
            let index = *indexes.entry((parent, step)).or_insert_with(|| {
                branches.push(Branch {
                    step,
                    parent,
                    called_at,
                    own: false,
                    may_be_own,
                    self_cost: 0,
                    total: 0,
                });
                branches.len() - 1
            });
            let branch = &mut branches[index];
            branch.own |= own;
            branch.may_be_own &= may_be_own;
            branch.called_at = branch.called_at.filter(|line| Some(*line) == called_at);
            branch.total += weighted.amount.total;
            branch.self_cost += if depth == innermost { weighted.amount.total } else { 0 };
            (parent, above) = (Some(index), at);
        }
    }
    branches
}

fn node(selection: &Selection, branch: &Branch, depth: usize) -> Node {
    let tables = &selection.profile.tables;
    let (name, declared, inlined) = match branch.step {
        Step::Function { function, inlined } => {
            let function = &tables.functions[function];
            (function.name.clone(), Position::of(tables, function.declared), inlined)
        }
        Step::Missing(end) => (end.label().unwrap_or_default(), Position::default(), false),
        Step::Library => ("[library code]".to_owned(), Position::default(), false),
    };
    Node {
        depth,
        name,
        declared,
        inlined,
        is_missing: matches!(branch.step, Step::Missing(_)),
        function: if let Step::Function { function, .. } = branch.step { Some(function) } else { None },
        called_at: branch.called_at,
        own: branch.own,
        may_be_own: branch.may_be_own,
        self_cost: branch.self_cost,
        total: branch.total,
        shift: None,
    }
}
