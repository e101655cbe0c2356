//! `tree`: merges the stacks into a call tree, either from their roots down or from the sampled functions up.

use super::delta::Delta;
use super::{Omitted, Position, Report};
use crate::queries::kernel;
use crate::queries::ownership::Owner;
use crate::queries::select::Selection;
use callsite_profile::{FunctionId, SourceLine, StackEnd};
use rustc_hash::FxHashMap;
use serde::Serialize;
use std::cmp::Reverse;

#[derive(Clone, Copy, Default)]
pub struct Options {
    /// Whether the tree is inverted, with the sampled functions as its roots and their callers below them.
    pub callers: bool,
    /// Whether the cost of library frames is folded into the own code that called them.
    pub own_only: bool,
    /// Whether the kernel's frames are folded into the system call, fault or interrupt that entered them.
    pub folds_kernel: bool,
    /// Keeps at most this many nodes, the costliest.
    pub limit: Option<usize>,
    /// Leaves out the nodes that have less than this percentage of the selected cost.
    pub min_share: f64,
}

#[derive(Debug, Serialize)]
pub struct Tree {
    /// The nodes in pre-order. A tree can be thousands of levels deep, so it is flat and nothing recurses over it.
    #[serde(skip)]
    pub nodes: Vec<Node>,
    pub callers: bool,
    pub omitted: Omitted,
    /// What was taken as own code, if `own_only` is set and nothing is own code by default.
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
    /// Whether the function had left by a tail call, so that its frame was restored.
    pub tail_call: bool,
    pub own: bool,
    /// Whether the function is the kernel's.
    pub kernel: bool,
    /// Whether the node stands for the callers that an incomplete stack lacks.
    #[serde(skip)]
    pub is_missing: bool,
    #[serde(skip)]
    pub function: Option<FunctionId>,
    /// The line of the parent that calls this node, if there is only one such line.
    #[serde(skip)]
    pub called_at: Option<SourceLine>,
    /// Whether the node is in one of the user's binaries, and there is no debug information to tell whose code it is.
    #[serde(skip)]
    pub may_be_own: bool,
    #[serde(rename = "self")]
    pub self_cost: u64,
    pub total: u64,
    /// The node's cost in each profile, if the tree compares two.
    #[serde(skip)]
    pub delta: Option<Delta>,
}

/// The name of the node that stands for the stacks without own code, when libraries are folded.
pub(crate) const LIBRARY_LABEL: &str = "[library code]";

/// Tells a node from its siblings.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
enum NodeKey {
    Function {
        function: FunctionId,
        inlined: bool,
        tail_call: bool,
    },
    /// Stands for the callers that an incomplete stack lacks.
    Missing(StackEnd),
    /// Stands for a whole stack that has no own code.
    Library,
}

/// A node of the whole tree, before the tree is pruned and its nodes get their names.
struct Branch {
    key: NodeKey,
    parent: Option<usize>,
    called_at: Option<SourceLine>,
    own: bool,
    may_be_own: bool,
    kernel: bool,
    self_cost: u64,
    total: u64,
}

pub fn tree(selection: &Selection, options: Options) -> Report<Tree> {
    let branches = merge_stacks(selection, options);

    let totals = Vec::from_iter(branches.iter().map(|branch| (branch.parent, branch.total)));
    let (kept, omitted) = prune(&totals, selection.amount().total, options);
    let nodes = kept.into_iter().map(|(index, depth)| node(selection, &branches[index], depth)).collect();
    let assumed_own = selection.ownership.assumed.clone().filter(|_| options.own_only);
    Report::new(selection, Tree { nodes, callers: options.callers, omitted, assumed_own })
}

/// Chooses the nodes to show, given the parent and the total cost of each branch. Returns the index and the depth of
/// each chosen branch, in pre-order.
pub(crate) fn prune(
    branches: &[(Option<usize>, u64)],
    whole: u64,
    options: Options,
) -> (Vec<(usize, usize)>, Omitted) {
    // A parent comes before its children and costs no less, so after a stable sort every prefix is a connected tree.
    let mut kept: Vec<usize> = (0..branches.len()).collect();
    kept.sort_by_key(|index| Reverse(branches[*index].1));
    let min_cost = whole as f64 * options.min_share / 100.0;
    let above_minimum = kept.partition_point(|index| branches[*index].1 as f64 >= min_cost);
    let dropped = kept.split_off(above_minimum.min(options.limit.unwrap_or(usize::MAX)));
    let mut is_kept = vec![false; branches.len()];
    for index in &kept {
        is_kept[*index] = true;
    }
    // The omitted cost is that of the roots of the dropped subtrees.
    let cut_off = dropped
        .iter()
        .map(|index| branches[*index])
        .filter(|(parent, _)| parent.is_none_or(|parent| is_kept[parent]));
    let omitted = Omitted { rows: dropped.len(), cost: cut_off.map(|(_, total)| total).sum() };

    let mut children = FxHashMap::<Option<usize>, Vec<usize>>::default();
    for index in kept {
        children.entry(branches[index].0).or_default().push(index);
    }
    let mut take_children =
        |parent, depth| children.remove(&parent).into_iter().flatten().rev().map(move |index| (index, depth));
    let mut pending: Vec<(usize, usize)> = take_children(None, 0).collect();
    let mut ordered = Vec::new();
    while let Some((index, depth)) = pending.pop() {
        ordered.push((index, depth));
        pending.extend(take_children(Some(index), depth + 1));
    }
    (ordered, omitted)
}

/// One frame of the stack that is being merged into the tree.
struct PathFrame {
    key: NodeKey,
    own: bool,
    may_be_own: bool,
    kernel: bool,
    /// The frame's depth in the stack, counted from the innermost frame, and its line. A placeholder has neither.
    at: Option<(usize, SourceLine)>,
}

/// Builds the whole tree. Each branch comes after its parent.
fn merge_stacks(selection: &Selection, options: Options) -> Vec<Branch> {
    let (profile, ownership) = (selection.profile, &selection.ownership);
    let mut branches = Vec::<Branch>::new();
    let mut indexes = FxHashMap::<(Option<usize>, NodeKey), usize>::default();
    let mut path = Vec::new();
    let placeholder = |key| PathFrame { key, own: false, may_be_own: false, kernel: false, at: None };
    for weighted in &selection.stacks {
        path.clear();
        let owner = ownership.owner(profile, weighted);
        path.extend(profile.frames(weighted.stack).enumerate().map(|(depth, frame)| PathFrame {
            key: NodeKey::Function {
                function: frame.function,
                inlined: frame.is_inlined(),
                tail_call: frame.is_tail_call(),
            },
            own: ownership.is_own(&profile.tables, &frame),
            may_be_own: matches!(owner, Owner::Symbol(_)) && ownership.lacks_line_and_may_be_own(&frame),
            kernel: kernel::is_kernel(profile, &frame),
            at: Some((depth, frame.at)),
        }));
        if options.folds_kernel {
            kernel::fold(profile, weighted.stack, &mut path);
        }
        if options.own_only {
            match owner {
                Owner::Line(..) => path.retain(|frame| frame.own),
                // Without debug information, the symbols of the user's own binaries are the best there is.
                Owner::Symbol(_) => path.retain(|frame| frame.may_be_own),
                Owner::Nobody => path.clear(),
            }
        }
        if path.is_empty() {
            path.push(placeholder(NodeKey::Library));
        }
        if weighted.end != StackEnd::Complete {
            path.push(placeholder(NodeKey::Missing(weighted.end)));
        }
        if !options.callers {
            path.reverse();
        }
        let sampled_depth = if options.callers { 0 } else { path.len() - 1 };
        let (mut parent, mut above) = (None, None::<(usize, SourceLine)>);
        for (depth, &PathFrame { key, own, may_be_own, kernel, at }) in path.iter().enumerate() {
            // The parent's line is the call site only if the parent is the frame directly above this one.
            let called_at = match (above, at) {
                (Some((parent_depth, line)), Some((own_depth, _))) if parent_depth == own_depth + 1 => {
                    Some(line)
                }
                _ => None,
            };
            let index = *indexes.entry((parent, key)).or_insert_with(|| {
                branches.push(Branch {
                    key,
                    parent,
                    called_at,
                    own: false,
                    may_be_own,
                    kernel,
                    self_cost: 0,
                    total: 0,
                });
                branches.len() - 1
            });
            let branch = &mut branches[index];
            branch.own |= own;
            branch.may_be_own &= may_be_own;
            if branch.called_at != called_at {
                branch.called_at = None;
            }
            branch.total += weighted.amount.total;
            if depth == sampled_depth {
                branch.self_cost += weighted.amount.total;
            }
            (parent, above) = (Some(index), at);
        }
    }
    branches
}

fn node(selection: &Selection, branch: &Branch, depth: usize) -> Node {
    let tables = &selection.profile.tables;
    let (name, declared, inlined) = match branch.key {
        NodeKey::Function { function, inlined, .. } => {
            let function = &tables.functions[function];
            (function.name.clone(), Position::of(tables, function.declared), inlined)
        }
        NodeKey::Missing(end) => (end.label().unwrap_or_default(), Position::default(), false),
        NodeKey::Library => (LIBRARY_LABEL.to_owned(), Position::default(), false),
    };
    Node {
        depth,
        name,
        declared,
        inlined,
        tail_call: matches!(branch.key, NodeKey::Function { tail_call: true, .. }),
        is_missing: matches!(branch.key, NodeKey::Missing(_)),
        function: if let NodeKey::Function { function, .. } = branch.key { Some(function) } else { None },
        called_at: branch.called_at,
        own: branch.own,
        kernel: branch.kernel,
        may_be_own: branch.may_be_own,
        self_cost: branch.self_cost,
        total: branch.total,
        delta: None,
    }
}
