//! `tree`: the stacks merged from their roots down, or from the sampled functions up to their callers.

use super::{Omitted, Position, Report, Selection};
use crate::profile::{FunctionId, StackEnd};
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
    #[serde(rename = "self")]
    pub self_cost: u64,
    pub total: u64,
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
    own: bool,
    self_cost: u64,
    total: u64,
}

pub fn tree(selection: &Selection, options: Options) -> Report<Tree> {
    let branches = grow(selection, options);

    // A parent comes before its children and costs no less, so whatever is kept stays connected.
    let mut kept: Vec<usize> = (0..branches.len()).collect();
    kept.sort_by_key(|index| Reverse(branches[*index].total));
    let least = selection.amount().total as f64 * options.min_share / 100.0;
    let heavy = kept.partition_point(|index| branches[*index].total as f64 >= least);
    let dropped = kept.split_off(heavy.min(options.limit.unwrap_or(usize::MAX)));
    let mut is_kept = vec![false; branches.len()];
    kept.iter().for_each(|index| is_kept[*index] = true);
    let cut_off = dropped
        .iter()
        .map(|index| &branches[*index])
        .filter(|branch| branch.parent.is_none_or(|parent| is_kept[parent]));
    let omitted = Omitted { rows: dropped.len(), cost: cut_off.map(|branch| branch.total).sum() };

    let mut children = FxHashMap::<Option<usize>, Vec<usize>>::default();
    for index in kept {
        children.entry(branches[index].parent).or_default().push(index);
    }
    let mut below =
        |parent, depth| children.remove(&parent).into_iter().flatten().rev().map(move |index| (index, depth));
    let mut waiting: Vec<(usize, usize)> = below(None, 0).collect();
    let mut nodes = Vec::new();
    while let Some((index, depth)) = waiting.pop() {
        nodes.push(node(selection, &branches[index], depth));
        waiting.extend(below(Some(index), depth + 1));
    }
    let assumed_own = selection.ownership.assumed.clone().filter(|_| options.own_only);
    Report::new(selection, Tree { nodes, callers: options.callers, omitted, assumed_own })
}

fn grow(selection: &Selection, options: Options) -> Vec<Branch> {
    let (profile, ownership) = (selection.profile, &selection.ownership);
    let mut branches = Vec::<Branch>::new();
    let mut indexes = FxHashMap::<(Option<usize>, Step), usize>::default();
    let mut path = Vec::new();
    for weighted in &selection.stacks {
        let frames = || profile.frames(weighted.stack);
        let step = |frame: &crate::profile::Frame| Step::Function {
            function: frame.function,
            inlined: frame.inlined,
        };
        path.clear();
        path.extend(frames().map(|frame| (step(&frame), ownership.is_own(&profile.program, &frame))));
        if options.own_only {
            path.retain(|(_, own)| *own);
        }
        if path.is_empty() {
            // Without debug information, the symbols of the user's own binaries are the best there is.
            let symbols =
                frames().filter(|frame| frame.at.file.is_none() && ownership.may_be_own(frame.module));
            path.extend(symbols.map(|frame| (step(&frame), false)));
            if !matches!(ownership.owner(profile, weighted), super::ownership::Owner::Symbol(_))
                || path.is_empty()
            {
                path = vec![(Step::Library, false)];
            }
        }
        if weighted.end != StackEnd::Complete {
            path.push((Step::Missing(weighted.end), false));
        }
        if !options.callers {
            path.reverse();
        }
        let innermost = if options.callers { 0 } else { path.len() - 1 };
        let mut parent = None;
        for (depth, &(step, own)) in path.iter().enumerate() {
            let index = *indexes.entry((parent, step)).or_insert_with(|| {
                branches.push(Branch { step, parent, own: false, self_cost: 0, total: 0 });
                branches.len() - 1
            });
            let branch = &mut branches[index];
            branch.own |= own;
            branch.total += weighted.amount.total;
            branch.self_cost += if depth == innermost { weighted.amount.total } else { 0 };
            parent = Some(index);
        }
    }
    branches
}

fn node(selection: &Selection, branch: &Branch, depth: usize) -> Node {
    let program = &selection.profile.program;
    let (name, declared, inlined) = match branch.step {
        Step::Function { function, inlined } => {
            let function = &program.functions[function];
            (function.name.clone(), Position::of(program, function.declared), inlined)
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
        own: branch.own,
        self_cost: branch.self_cost,
        total: branch.total,
    }
}
