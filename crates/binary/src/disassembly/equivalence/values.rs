//! Checking that two pieces of code apply their operations to the same values.
//!
//! Each pair of segments is executed symbolically, with value numbering. A forward data-flow analysis carries from
//! one pair to the next which locations of the two pieces hold equal values on every path.

use super::Budget;
use super::graph::{Node, Step};
use super::uses::Uses;
use crate::arch::{Location, MemoryAccess, OperationKind};
use crate::disassembly::listing::Listing;
use rustc_hash::FxHashMap;
use std::collections::BTreeSet;
use std::hash::{DefaultHasher, Hash, Hasher};

/// The analysis keeps a [`Partition`] for each node, and gives up if they would have more elements than this.
const MAX_CELLS: usize = 1 << 25;

/// A symbolic value. Equal numbers stand for equal values.
type Value = u64;

/// For each location of either piece, the number of its class. The locations of a class hold equal values.
type Partition = Vec<u32>;

/// For a piece and the origin of a value that it passes on, the receivers at which the other piece has another value.
type Mismatches = FxHashMap<(usize, usize), BTreeSet<usize>>;

fn hash(parts: impl Hash) -> Value {
    let mut hasher = DefaultHasher::new();
    parts.hash(&mut hasher);
    hasher.finish()
}

/// Puts the locations with equal keys in one class. Classes are numbered in the order in which they first appear.
fn partition<Key: Hash + Eq>(keys: impl IntoIterator<Item = Key>) -> Partition {
    let mut classes = FxHashMap::default();
    let class_of = |key| {
        let next = classes.len() as u32;
        *classes.entry(key).or_insert(next)
    };
    keys.into_iter().map(class_of).collect()
}

/// Iterates to a fixed point. Partitions only get finer, so segments that disagree once would always disagree.
pub fn check(listings: [&Listing; 2], uses: &[Uses; 2], nodes: &[Node], budget: &mut Budget) -> Option<()> {
    let machine = Machine::new(listings, uses);
    if nodes.len().saturating_mul(machine.indexes.len()) > MAX_CELLS {
        return None;
    }
    let mut at_entry: Vec<Option<Partition>> = vec![None; nodes.len()];
    let mut mismatches = Mismatches::default();
    for root in 0..nodes.len() {
        if at_entry[root].is_some() {
            continue;
        }
        at_entry[root] = Some(machine.at_root(root == 0));
        let mut pending = BTreeSet::from([root]);
        while let Some(number) = pending.pop_first() {
            let node = &nodes[number];
            budget.spend(machine.indexes.len() * (1 + node.successors.len()))?;
            let mut values =
                Vec::from_iter(at_entry[number].iter().flatten().map(|class| Value::from(*class)));
            if !machine.agrees(node, &mut values, &mut mismatches) {
                return None;
            }
            for &successor in &node.successors {
                let joined = match &at_entry[successor] {
                    Some(known) => partition(known.iter().zip(&values)),
                    None => partition(&values),
                };
                if at_entry[successor].as_ref() != Some(&joined) {
                    at_entry[successor] = Some(joined);
                    pending.insert(successor);
                }
            }
        }
    }
    Some(())
}

struct Machine<'a> {
    listings: [&'a Listing<'a>; 2],
    uses: &'a [Uses; 2],
    /// The index of each piece's locations in a [`Partition`].
    indexes: FxHashMap<(usize, Location), usize>,
}

impl<'a> Machine<'a> {
    fn new(listings: [&'a Listing; 2], uses: &'a [Uses; 2]) -> Self {
        let mut indexes = FxHashMap::default();
        for (side, listing) in listings.iter().enumerate() {
            let used = listing
                .operations
                .iter()
                .flat_map(|each| each.reads.iter().chain(&each.writes).chain(&each.clears));
            for location in used.chain([&Location::Constant(0)]) {
                // A register that only one piece mentions may still pass an argument in both.
                for side in if matches!(location, Location::Stack(_)) { side..side + 1 } else { 0..2 } {
                    let next = indexes.len();
                    indexes.entry((side, *location)).or_insert(next);
                }
            }
        }
        Self { listings, uses, indexes }
    }

    /// At the function's entry, the arguments are where the ABI puts them. A callee-saved register and a fresh slot
    /// hold nothing of use, so any one is as good as another. At a landing pad, nothing is known of the way there, so
    /// only the data flow from there on is compared.
    fn at_root(&self, is_entry: bool) -> Partition {
        let mut contents = vec![None; self.indexes.len()];
        for ((_, location), index) in &self.indexes {
            let is_known = match location {
                Location::Constant(_) | Location::SlotAddress => true,
                Location::Register { is_callee_saved: true, .. } | Location::Stack(..0) => false,
                _ => is_entry,
            };
            contents[*index] = is_known.then_some(location);
        }
        partition(contents)
    }

    fn index_of(&self, side: usize, location: Location) -> Option<usize> {
        self.indexes.get(&(side, location)).copied()
    }

    /// Executes both segments of a node on `values`, and says whether they may have computed the same.
    fn agrees(&self, node: &Node, values: &mut [Value], mismatches: &mut Mismatches) -> bool {
        let passed = Vec::from_iter((0..2).flat_map(|side| {
            let receiver = node.segments[side].last().map_or(0, |last| last.index);
            self.uses[side]
                .passed
                .get(&receiver)
                .into_iter()
                .flatten()
                .map(move |value| (side, receiver, value))
        }));
        let locations = Vec::from_iter(passed.iter().map(|(.., value)| &value.locations[..]));
        let [(results, arguments), (other_results, other_arguments)] =
            [0, 1].map(|side| self.execute(side, &node.segments[side], &locations, values));
        let differing = passed
            .iter()
            .zip(arguments.iter().zip(&other_arguments))
            .filter(|(_, (one, other))| one != other);
        for ((side, receiver, value), _) in differing {
            let receivers = mismatches.entry((*side, value.origin)).or_default();
            receivers.insert(*receiver);
            if receivers.len() == value.receivers {
                return false;
            }
        }
        results == other_results
    }

    /// Returns the values of the operations, sorted, and the value that the last one finds in each of `passed`.
    fn execute(
        &self,
        side: usize,
        segment: &[Step],
        passed: &[&[Location]],
        values: &mut [Value],
    ) -> (Vec<Value>, Vec<Value>) {
        let (mut results, mut arguments) = (Vec::new(), Vec::new());
        let mut stores = Vec::<(Value, &MemoryAccess, Value)>::new();
        for (position, step) in segment.iter().enumerate() {
            let operation = &self.listings[side].operations[step.index];
            let read = |locations: &[Location]| {
                Vec::from_iter(locations.iter().filter_map(|each| Some(values[self.index_of(side, *each)?])))
            };
            if position + 1 == segment.len() {
                arguments = passed.iter().map(|locations| hash(read(locations))).collect();
            }
            let mut inputs = read(&operation.reads);
            let access = operation.memory.as_ref().map(|access| (hash(read(&access.registers)), access));
            // An access depends on the last store that is known to overlap it. It may move past any other.
            let last_store = access.and_then(|(base, access)| {
                stores.iter().rfind(|(other_base, other, _)| *other_base == base && access.overlaps(other))
            });
            let result = hash((step.label, &inputs, last_store.map(|(.., value)| value)));
            results.extend(step.label.map(|_| result));
            stores.extend(
                access.filter(|(_, access)| access.is_store).map(|(base, access)| (base, access, result)),
            );

            if operation.kind != OperationKind::Copy {
                inputs = (0..operation.writes.len()).map(|number| hash((result, number))).collect();
            }
            let zeros = read(&[Location::Constant(0)]).into_iter().cycle();
            for (location, value) in
                operation.writes.iter().zip(inputs).chain(operation.clears.iter().zip(zeros))
            {
                if let Some(index) = self.index_of(side, *location) {
                    values[index] = value;
                }
            }
        }
        results.sort_unstable();
        (results, arguments)
    }
}
