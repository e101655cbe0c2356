//! Adding up costs so that a stack counts once for a key, however often recursion repeats it.

use super::select::WeightedStack;
use callsite_profile::StackId;
use rustc_hash::FxHashMap;
use std::hash::Hash;

pub struct Tally<Key>(FxHashMap<Key, (u64, Option<StackId>)>);

impl<Key> Default for Tally<Key> {
    fn default() -> Self {
        Self(FxHashMap::default())
    }
}

impl<Key: Hash + Eq> Tally<Key> {
    /// All calls for one stack must come together.
    pub fn add(&mut self, key: Key, weighted: &WeightedStack) {
        let (cost, last) = self.0.entry(key).or_default();
        if last.replace(weighted.stack) != Some(weighted.stack) {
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
