//! One contiguous piece of code as a list of operations, with what is known of the places that they lead to.

use crate::arch::{Arch, Flow, Operation};
use callsite_profile::{References, Target};
use std::ops::Range;

pub struct Listing<'a> {
    /// The operations, sorted by address and without padding.
    pub operations: Vec<Operation>,
    addresses: Range<u64>,
    references: &'a References,
}

impl<'a> Listing<'a> {
    pub fn new(arch: &dyn Arch, code: &[u8], address: u64, references: &'a References) -> Self {
        let addresses = address..address.saturating_add(code.len() as u64);
        Self { operations: arch.operations(code, address), addresses, references }
    }

    /// The index of the operation that a jump to `address` reaches, or `None` if that is outside this code.
    pub fn index_of(&self, address: u64) -> Option<usize> {
        let index = self.operations.partition_point(|each| each.instruction.address < address);
        self.addresses.contains(&address).then_some(index)
    }

    /// The index of each case in the table of an indirect jump, if the table is known.
    pub fn cases(&self, operation: &Operation) -> Option<Vec<Option<usize>>> {
        let mut tables = self.references.jump_tables.iter();
        let table = tables.find(|table| table.jumps.contains(&operation.instruction.address))?;
        Some(table.destinations.iter().map(|address| self.index_of(*address)).collect())
    }

    /// The operations that can run after the one at `index`. For a branch, the one that it falls through to is first.
    /// `None` stands for code outside this listing.
    pub fn successors(&self, index: usize) -> Vec<Option<usize>> {
        let operation = &self.operations[index];
        let all = match operation.instruction.flow() {
            Flow::Call if self.callee(operation).is_some_and(|callee| !callee.returns) => Vec::new(),
            Flow::Next | Flow::Call => vec![Some(index + 1)],
            Flow::Jump(to) => vec![self.index_of(to)],
            Flow::Branch(to) => vec![Some(index + 1), self.index_of(to)],
            Flow::IndirectJump => self.cases(operation).unwrap_or_default(),
            Flow::Exit | Flow::Unknown => Vec::new(),
        };
        all.into_iter().map(|next| next.filter(|next| *next < self.operations.len())).collect()
    }

    /// The function outside this code that an operation calls, jumps to or loads the address of, if it has a name.
    pub fn callee(&self, operation: &Operation) -> Option<&'a Target> {
        let targets = &self.references.targets;
        let address = operation.instruction.destination().or(operation.instruction.slot())?;
        let target = &targets[targets.binary_search_by_key(&address, |target| target.address).ok()?];
        (target.offset == 0 && !self.addresses.contains(&address)).then_some(target)
    }
}
