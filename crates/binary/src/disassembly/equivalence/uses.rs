//! Finding the values that a piece of code writes and does not read itself.
//!
//! A compiler does not write a value for nothing. So such a value is an argument or a result, or is read through a
//! pointer, and must be compared although no operation uses it.

use super::Budget;
use crate::arch::{Flow, Location, Operation, OperationKind};
use crate::disassembly::listing::Listing;
use rustc_hash::{FxHashMap, FxHashSet};

/// A set of an operation's `writes`, with a bit for each.
type Mask = u64;

pub struct Uses {
    /// Whether each operation does nothing but move a value to where later operations use it.
    pub is_plain_copy: Vec<bool>,
    /// For the index of a call or a return, the values that it may pass on.
    pub passed: FxHashMap<usize, Vec<PassedValue>>,
}

/// A value that is in a register at some calls or returns. At least one of them passes it on.
pub struct PassedValue {
    /// The index of the operation that writes it.
    pub origin: usize,
    pub locations: Vec<Location>,
    /// The number of those calls and returns.
    pub receivers: usize,
}

impl Uses {
    pub fn of(listing: &Listing, budget: &mut Budget) -> Option<Self> {
        let successors = Vec::from_iter((0..listing.operations.len()).map(|index| listing.successors(index)));
        let mut uses = Self { is_plain_copy: Vec::new(), passed: FxHashMap::default() };
        for (index, operation) in listing.operations.iter().enumerate() {
            let is_copy = operation.kind == OperationKind::Copy;
            let (mut is_read, mut receivers) = (true, Vec::new());
            // The other outputs of an operation, such as the remainder of a division, may well be unused.
            let result = result_of(operation);
            if is_copy || !result.is_empty() && operation.instruction.flow() == Flow::Next {
                (is_read, receivers) = follow(listing, &successors, index, budget)?;
            }
            let is_pop = !is_copy
                && operation.reads.iter().all(|each| matches!(each, Location::Stack(_)))
                && !operation.reads.is_empty();
            for receiver in receivers.iter().filter(|_| !is_read && !is_pop) {
                let value =
                    PassedValue { origin: index, locations: result.to_vec(), receivers: receivers.len() };
                uses.passed.entry(*receiver).or_default().push(value);
            }
            uses.is_plain_copy.push(is_copy && (is_read || !receivers.is_empty()));
        }
        Some(uses)
    }
}

/// The bytes of the first register or stack slot that an operation writes.
fn result_of(operation: &Operation) -> &[Location] {
    let continues = |a: &Location, b: &Location| match (a, b) {
        (Location::Register { number, byte, .. }, Location::Register { number: other, byte: next, .. }) => {
            number == other && byte < next
        }
        _ => matches!((a, b), (Location::Stack(_), Location::Stack(_))),
    };
    let first = operation.writes.chunk_by(continues).next().unwrap_or_default();
    let length = if matches!(first, [Location::Flag(_)]) { 0 } else { first.len().min(Mask::BITS as usize) };
    &first[..length]
}

fn mask_of(result: &[Location], is_wanted: impl Fn(usize, &Location) -> bool) -> Mask {
    let wanted = result.iter().enumerate().filter(|(bit, location)| is_wanted(*bit, location));
    wanted.fold(0, |mask, (bit, _)| mask | 1 << bit)
}

/// Follows the result of the operation at `start` along every path, until it is overwritten. Returns whether it is
/// read, and if not, the calls and returns that can pass it on.
fn follow(
    listing: &Listing,
    successors: &[Vec<Option<usize>>],
    start: usize,
    budget: &mut Budget,
) -> Option<(bool, Vec<usize>)> {
    let origin = &listing.operations[start];
    let result = result_of(origin);
    // A compiler often copies a whole register for the sake of its lowest byte.
    let mut unread = mask_of(result, |bit, location| {
        let is_constant = origin.kind == OperationKind::Copy
            && matches!(origin.reads.get(bit), Some(Location::Constant(1..)));
        bit == 0 || is_constant || matches!(location, Location::Stack(_))
    });
    let mut pending = vec![(start, unread)];
    let (mut seen, mut receivers) = (FxHashSet::default(), Vec::new());
    while let Some((previous, live)) = pending.pop() {
        for &index in successors[previous].iter().flatten().filter(|index| seen.insert((**index, live))) {
            let operation = &listing.operations[index];
            budget.spend(1 + operation.reads.len())?;
            let among = |locations: &[Location]| {
                mask_of(result, |bit, location| live >> bit & 1 == 1 && locations.contains(location))
            };
            unread &= !among(&operation.reads);
            if unread == 0 {
                return Some((true, Vec::new()));
            }
            let is_call =
                operation.instruction.flow() == Flow::Call || operation.kind == OperationKind::Barrier;
            let leaves = is_call || successors[index].is_empty() || successors[index].contains(&None);
            let is_passed = leaves && among(&operation.passes) != 0;
            receivers.extend(is_passed.then_some(index));
            let live = live & !among(&operation.writes) & !among(&operation.clears);
            if live & unread != 0 && !(is_passed && is_call) {
                pending.push((index, live));
            }
        }
    }
    receivers.sort_unstable();
    receivers.dedup();
    Some((false, receivers))
}
