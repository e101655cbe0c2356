//! Adds up costs so that a stack counts once for each key, however often recursion repeats that key in the stack.

use super::amounts::WeightedStack;
use callsite_profile::StackId;
use rustc_hash::FxHashMap;
use std::hash::Hash;

/// The cost of each key, together with the last stack that was added to it.
pub struct Tally<Key>(FxHashMap<Key, (u64, Option<StackId>)>);

impl<Key> Default for Tally<Key> {
    fn default() -> Self {
        Self(FxHashMap::default())
    }
}

impl<Key: Hash + Eq> Tally<Key> {
    /// Adds the stack's cost to the key, unless that was already done. All calls for one stack must be consecutive.
    pub fn add(&mut self, key: Key, weighted: &WeightedStack) {
        let (cost, last_stack) = self.0.entry(key).or_default();
        if *last_stack != Some(weighted.stack) {
            *last_stack = Some(weighted.stack);
            *cost += weighted.amount.total;
        }
    }

    pub fn get(&self, key: &Key) -> u64 {
        self.0.get(key).map_or(0, |(cost, _)| *cost)
    }

    pub fn iter(&self) -> impl Iterator<Item = (&Key, u64)> {
        self.0.iter().map(|(key, (cost, _))| (key, *cost))
    }
}
