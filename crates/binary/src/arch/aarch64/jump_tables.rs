//! Finding the jump table behind an indirect jump.
//!
//! Most tables hold offsets of one or two bytes, so the data after a table often leads to instructions too. The length
//! comes from the comparison that guards the jump. Without one, the table is taken to end at the last entry that leads to
//! code which nothing else reaches.

use super::addresses::{Contents, Table, follow};
use crate::arch::{Flow, Instruction, ReadOnlyData};
use rustc_hash::{FxHashMap, FxHashSet};
use std::collections::{BTreeMap, BTreeSet};

const MAX_TABLE_ENTRIES: u64 = 4096;

pub fn find(code: &[Instruction], entry: u64, data: &dyn ReadOnlyData) -> BTreeMap<u64, Vec<u64>> {
    let mut destinations_by_jump = BTreeMap::new();
    if !code.iter().any(|instruction| instruction.flow() == Flow::IndirectJump) {
        return destinations_by_jump;
    }
    let reader = Reader {
        code,
        data,
        referenced: code.iter().filter_map(Instruction::address_taken).collect(),
        jump_targets: code.iter().filter_map(Instruction::destination).collect(),
    };
    let mut tables = FxHashMap::default();
    follow(code, entry, |index, operands, state| {
        let jump = &code[index];
        let target = operands.pointer(0).filter(|_| jump.flow() == Flow::IndirectJump);
        let Some(Contents::Entry(table)) = target.and_then(|register| state.get(register)) else {
            return Vec::new();
        };
        let destinations: &Vec<u64> = tables.entry(table).or_insert_with(|| reader.destinations(table));
        if !destinations.is_empty() {
            destinations_by_jump.insert(jump.address, destinations.clone());
        }
        destinations.clone()
    });
    destinations_by_jump
}

struct Reader<'a> {
    code: &'a [Instruction],
    data: &'a dyn ReadOnlyData,
    /// The addresses that the function puts in registers. Each of them ends the table before it.
    referenced: BTreeSet<u64>,
    jump_targets: FxHashSet<u64>,
}

impl Reader<'_> {
    fn destinations(&self, table: Table) -> Vec<u64> {
        let end = self.referenced.range(table.address..).find(|next| **next > table.address);
        let room = end.map(|end| (end - table.address) / table.entry_size as u64);
        let length = table.length.into_iter().chain(room).fold(MAX_TABLE_ENTRIES, u64::min);
        // LLVM points the entries of unreachable cases at the end of the function.
        let is_end = |address: &u64| self.code.binary_search_by_key(address, Instruction::end).is_ok();
        let entries = (0..length).map_while(|index| {
            self.entry(table, index).filter(|target| self.index_of(*target).is_some() || is_end(target))
        });
        let mut targets = Vec::from_iter(entries.filter(|target| self.index_of(*target).is_some()));
        if table.length.is_none() && table.entry_size < size_of::<u32>() {
            targets.truncate(self.unchecked_length(&targets));
        }
        targets.sort_unstable();
        targets.dedup();
        targets
    }

    fn entry(&self, table: Table, index: u64) -> Option<u64> {
        let address = table.address.wrapping_add(index * table.entry_size as u64);
        let Some(origin) = table.origin else {
            return self.data.pointer_at(address).filter(|_| table.entry_size == size_of::<u64>());
        };
        let mut bytes = [0; size_of::<u64>()];
        bytes
            .get_mut(..table.entry_size)?
            .copy_from_slice(self.data.bytes_from(address).get(..table.entry_size)?);
        let (value, unused_bits) = (i64::from_le_bytes(bytes), 64 - 8 * table.entry_size);
        let offset = if table.is_signed { value << unused_bits >> unused_bits } else { value };
        Some(origin.wrapping_add_signed(offset.checked_shl(table.shift)?))
    }

    fn index_of(&self, address: u64) -> Option<usize> {
        self.code.binary_search_by_key(&address, |instruction| instruction.address).ok()
    }

    /// Whether the code before `address`, apart from padding, cannot run on into it. A call might never return.
    fn follows_end_of_block(&self, address: u64) -> bool {
        let before = &self.code[..self.index_of(address).unwrap_or(0)];
        let last = before.iter().rfind(|last| !last.is_padding() || last.flow() != Flow::Next);
        last.is_none_or(|last| !matches!(last.flow(), Flow::Next | Flow::Branch(_)))
    }

    /// How many of these possible entries belong to a table whose index is not checked.
    fn unchecked_length(&self, targets: &[u64]) -> usize {
        let starts_block =
            |target: &u64| self.follows_end_of_block(*target) || self.jump_targets.contains(target);
        // One case may be reached only from the table and by falling into it. Two in a row are taken for other data.
        let end = targets.windows(2).position(|pair| !pair.iter().any(starts_block) && pair[0] != pair[1]);
        let mut seen = FxHashSet::default();
        let mut length = 0;
        for (index, target) in targets.iter().enumerate().take(end.unwrap_or(usize::MAX)) {
            if seen.insert(target)
                && self.follows_end_of_block(*target)
                && !self.jump_targets.contains(target)
            {
                length = index + 1;
            }
        }
        length
    }
}
