//! The tree that the selected stacks form, in depth-first order.
//!
//! Stacks share their outer frames. A pass over this tree meets each shared frame once, where a pass over the stacks would
//! meet it once for every stack below it.

use super::amounts::{Amount, WeightedStack};
use callsite_profile::{Caller, LocationId, Recording, StackId, Table};
use rustc_hash::FxHashMap;
use std::hash::Hash;

/// A node has this in place of the index of a stack if no sample ends in it.
const NO_STACK: u32 = u32::MAX;

#[derive(Clone, Copy, Default)]
pub struct Node {
    pub location: LocationId,
    /// The number of its callers.
    pub depth: u32,
    /// How many stacks end in the nodes before this one.
    stacks_before: u32,
    /// How many stacks end in this node or below it.
    stacks_below: u32,
    /// Whether a stack ends in this node itself. It is then the first of those.
    has_stack: bool,
}

pub struct CallTree {
    /// Each node comes before its callees.
    pub nodes: Vec<Node>,
    /// The indexes of the selection's stacks, in the order of their nodes.
    order: Vec<u32>,
    /// The sums of the first 0, 1, 2 and so on of those stacks.
    prefix_sums: Vec<Amount>,
}

/// What is known about a row of the recording's stacks while the tree is built.
#[derive(Clone, Copy, Default)]
struct Subtree {
    /// The numbers of its nodes and of its selected stacks. Once the row has its place, these are the positions at which
    /// those of its next callee go.
    nodes: u32,
    stacks: u32,
    depth: u32,
    own_stack: u32,
}

impl CallTree {
    pub fn new(recording: &Recording, stacks: &[WeightedStack]) -> Self {
        let empty = Subtree { own_stack: NO_STACK, ..Subtree::default() };
        let mut subtrees: Table<StackId, _> = vec![empty; recording.stacks.len()].into();
        for (weighted, own_stack) in stacks.iter().zip(0..) {
            subtrees[weighted.stack] = Subtree { stacks: 1, own_stack, ..empty };
        }
        // A caller is always an earlier row, so going backwards completes each subtree before it is added to its caller.
        let mut node_count = 0;
        for (id, stack) in recording.stacks.iter_enumerated().rev() {
            if subtrees[id].stacks > 0 {
                subtrees[id].nodes += 1;
                node_count += 1;
                if let (Caller::Stack(caller), Subtree { nodes, stacks, .. }) = (stack.caller, subtrees[id]) {
                    subtrees[caller].nodes += nodes;
                    subtrees[caller].stacks += stacks;
                }
            }
        }

        let (mut nodes, mut order, mut roots) =
            (vec![Node::default(); node_count], vec![0; stacks.len()], empty);
        for (id, stack) in recording.stacks.iter_enumerated() {
            let subtree = subtrees[id];
            if subtree.nodes == 0 {
                continue;
            }
            let parent =
                if let Caller::Stack(caller) = stack.caller { &mut subtrees[caller] } else { &mut roots };
            let Subtree { nodes: position, stacks: stacks_before, depth, .. } = *parent;
            parent.nodes += subtree.nodes;
            parent.stacks += subtree.stacks;
            let (stacks_below, has_stack) = (subtree.stacks, subtree.own_stack != NO_STACK);
            nodes[position as usize] =
                Node { location: stack.location, depth, stacks_before, stacks_below, has_stack };
            if has_stack {
                order[stacks_before as usize] = subtree.own_stack;
            }
            subtrees[id] = Subtree {
                nodes: position + 1,
                stacks: stacks_before + u32::from(has_stack),
                depth: depth + 1,
                ..empty
            };
        }

        let (mut prefix_sums, mut sum) = (vec![Amount::default()], Amount::default());
        prefix_sums.extend(order.iter().map(|index| {
            sum.add(stacks[*index as usize].amount);
            sum
        }));
        Self { nodes, order, prefix_sums }
    }

    /// The positions in `order` of the stacks that end in this node or below it.
    pub fn span(node: &Node) -> std::ops::Range<usize> {
        node.stacks_before as usize..(node.stacks_before + node.stacks_below) as usize
    }

    /// The indexes of the selection's stacks, such that those below any node are consecutive.
    pub fn order(&self) -> impl ExactSizeIterator<Item = usize> {
        self.order.iter().map(|index| *index as usize)
    }

    /// The index of the selection's stack whose innermost location is this node, if there is one.
    pub fn stack_ending_in(&self, node: &Node) -> Option<usize> {
        node.has_stack.then(|| self.order[node.stacks_before as usize] as usize)
    }

    /// The samples of the stacks that end in this node or below it.
    pub fn amount(&self, node: &Node) -> Amount {
        let span = Self::span(node);
        let (before, after) = (self.prefix_sums[span.start], self.prefix_sums[span.end]);
        Amount { samples: after.samples - before.samples, total: after.total - before.total }
    }

    /// For each of `count` keys, the cost of the stacks that have a location with that key.
    pub fn totals<Key: Into<usize>>(
        &self,
        count: usize,
        key_of: impl Fn(LocationId) -> Option<Key>,
    ) -> Vec<u64> {
        let mut totals = vec![Total::default(); count];
        for node in &self.nodes {
            if let Some(key) = key_of(node.location) {
                totals[key.into()].add(self, node);
            }
        }
        totals.into_iter().map(|total| total.amount.total).collect()
    }
}

/// Tells whether a node lies below an earlier node with the same key, as it does in a recursion. Each key has its own.
#[derive(Clone, Copy, Default)]
pub struct Covered {
    /// The position in `CallTree::order` up to which the stacks have been counted.
    end: u32,
}

impl Covered {
    /// Returns whether the node's stacks have yet to be counted for this key. Nodes must come in the tree's order.
    #[inline]
    pub fn extend(&mut self, node: &Node) -> bool {
        let is_new = node.stacks_before >= self.end;
        if is_new {
            self.end = node.stacks_before + node.stacks_below;
        }
        is_new
    }
}

/// The total of one key, in which a stack counts once however often it has that key.
#[derive(Clone, Copy, Default)]
pub struct Total {
    pub amount: Amount,
    covered: Covered,
}

impl Total {
    /// Adds the stacks of a node that has this key. Nodes must come in the tree's order.
    #[inline]
    pub fn add(&mut self, tree: &CallTree, node: &Node) {
        if self.covered.extend(node) {
            self.amount.add(tree.amount(node));
        }
    }
}

/// A `Total` for each of any number of keys.
pub struct Totals<Key>(FxHashMap<Key, Total>);

impl<Key> Default for Totals<Key> {
    fn default() -> Self {
        Self(FxHashMap::default())
    }
}

impl<Key: Clone + Eq + Hash> Totals<Key> {
    pub fn add(&mut self, key: &Key, tree: &CallTree, node: &Node) {
        match self.0.get_mut(key) {
            Some(total) => total.add(tree, node),
            None => self.0.entry(key.clone()).or_default().add(tree, node),
        }
    }

    pub fn get(&self, key: &Key) -> u64 {
        self.0.get(key).map_or(0, |total| total.amount.total)
    }

    pub fn iter(&self) -> impl Iterator<Item = (&Key, u64)> {
        self.0.iter().map(|(key, total)| (key, total.amount.total))
    }
}

/// A value for each node from the root to the present one, during a pass over the tree.
pub struct Path<Value>(Vec<Value>);

impl<Value> Default for Path<Value> {
    fn default() -> Self {
        Self(Vec::new())
    }
}

impl<Value: Copy> Path<Value> {
    /// The values of the callers of the next node, outermost first.
    pub fn callers_of(&self, node: &Node) -> &[Value] {
        &self.0[..node.depth as usize]
    }

    /// Moves on to this node, whose value is made from that of its caller.
    #[inline]
    pub fn enter(&mut self, node: &Node, value: impl FnOnce(Option<Value>) -> Value) {
        self.0.truncate(node.depth as usize);
        self.0.push(value(self.0.last().copied()));
    }
}

#[cfg(test)]
mod tests {
    use crate::{Query, Selection};
    use callsite_profile::testing::{any_drawing, draw, seeded};
    use proptest::prelude::*;

    proptest! {
        #![proptest_config(seeded())]
        #[test]
        fn a_total_is_the_cost_of_the_stacks_that_have_the_key(drawing in any_drawing()) {
            let profile = draw(&drawing);
            let selection = Selection::new(&profile, &Query::default()).unwrap();
            let symbol_of = |location: callsite_profile::LocationId| profile.tables.resolved[location].symbol;
            let totals = selection.call_tree().totals(profile.tables.symbols.len(), |location| Some(symbol_of(location)));
            for (symbol, total) in profile.tables.symbols.keys().zip(totals) {
                let through = selection.stacks.iter().filter(|weighted| {
                    profile.recording.locations_of(weighted.stack).any(|location| symbol_of(location) == symbol)
                });
                prop_assert_eq!(total, through.map(|weighted| weighted.amount.total).sum::<u64>());
            }
        }
    }
}
