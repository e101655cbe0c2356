//! Finding the jump table behind an indirect jump.
//!
//! A compiler may load a table's address long before the jump, and may even spill it to the stack. So a data-flow
//! pass follows the control flow, and tracks for each register which table its value was derived from, if any.

use crate::arch::{Flow, Instruction, ReadOnlyData};
use iced_x86::{InstructionInfoFactory, InstructionInfoOptions, Mnemonic, OpAccess, OpKind, Register};
use rustc_hash::FxHashMap;
use std::collections::{BTreeMap, BTreeSet, VecDeque};

const MAX_TABLE_ENTRIES: usize = 4096;

/// The registers that a call may overwrite.
const CALLER_SAVED: [Register; 9] = {
    use Register::{R8, R9, R10, R11, RAX, RCX, RDI, RDX, RSI};
    [RAX, RCX, RDX, RSI, RDI, R8, R9, R10, R11]
};

/// For each general register, the address of the table that its value was derived from.
type RegisterState = [Option<u64>; 16];

/// The destinations in each table, by the table's address.
type Tables = BTreeMap<u64, Vec<u64>>;

pub fn find(code: &[Instruction], entry: u64, data: &dyn ReadOnlyData) -> BTreeMap<u64, Vec<u64>> {
    let mut destinations_by_jump = BTreeMap::new();
    if !code.iter().any(|instruction| instruction.flow() == Flow::IndirectJump) {
        return destinations_by_jump;
    }
    let tables = read_tables(code, data);
    if tables.is_empty() {
        return destinations_by_jump;
    }
    let index_of = |address: u64| code.binary_search_by_key(&address, |instruction| instruction.address).ok();
    let mut tracker =
        Tracker { tables: &tables, spills: FxHashMap::default(), info: InstructionInfoFactory::new() };
    let (mut visited, mut queue) = (vec![false; code.len()], VecDeque::new());
    // The pass starts at the entry point, and then at each instruction that it has not reached yet.
    for start in index_of(entry).into_iter().chain(0..code.len()) {
        if visited[start] {
            continue;
        }
        queue.push_back((start, RegisterState::default()));
        while let Some((index, mut state)) = queue.pop_front() {
            if visited[index] {
                continue;
            }
            visited[index] = true;
            let (instruction, flow) = (&code[index], code[index].flow());
            let table_read = tracker.step(instruction, &mut state);
            let falls_through = matches!(flow, Flow::Next | Flow::Call | Flow::Branch(_))
                && code.get(index + 1).is_some_and(|next| next.address == instruction.end());
            let targets = match (&flow, table_read) {
                (Flow::Jump(target) | Flow::Branch(target), _) => std::slice::from_ref(target),
                (Flow::IndirectJump, Some(table)) => {
                    destinations_by_jump.insert(instruction.address, tables[&table].clone());
                    &tables[&table]
                }
                _ => &[],
            };
            let jump_targets = targets.iter().copied().filter_map(index_of);
            let successors = falls_through.then_some(index + 1).into_iter().chain(jump_targets);
            queue.extend(successors.filter(|next| !visited[*next]).map(|next| (next, state)));
        }
    }
    destinations_by_jump
}

/// The constant address in an instruction's operands that could be the address of a table.
fn candidate_address(instruction: &Instruction) -> Option<u64> {
    let decoded = instruction.as_x86_64()?;
    if decoded.is_ip_rel_memory_operand() {
        Some(decoded.ip_rel_memory_address())
    } else if decoded.memory_base() == Register::None && decoded.memory_index() != Register::None {
        Some(decoded.memory_displacement64())
    } else if decoded.mnemonic() == Mnemonic::Mov {
        decoded.try_immediate(1).ok()
    } else {
        None
    }
}

/// A table is data whose entries point at this symbol's instructions. It ends at the first entry that does not, or
/// at the next address that the code refers to. Its entries are either pointers or 32-bit offsets from its start.
fn read_tables(code: &[Instruction], data: &dyn ReadOnlyData) -> Tables {
    let is_start =
        |address: &u64| code.binary_search_by_key(address, |instruction| instruction.address).is_ok();
    // LLVM points the entries of unreachable cases at the end of the function.
    let is_end = |address: u64| code.binary_search_by_key(&address, Instruction::end).is_ok();
    let candidates: BTreeSet<u64> = code.iter().filter_map(candidate_address).collect();
    let mut tables = Tables::new();
    for &start in candidates.iter().filter(|start| !is_start(start)) {
        let end = candidates.range(start..).nth(1).copied().unwrap_or(u64::MAX);
        let read_entries = |entry_size: usize, read: &dyn Fn(u64) -> Option<u64>| {
            (start..end)
                .step_by(entry_size)
                .take(MAX_TABLE_ENTRIES)
                .map_while(|entry| read(entry).filter(|target| is_start(target) || is_end(*target)))
                .filter(is_start)
                .collect::<BTreeSet<_>>()
        };
        let mut targets = read_entries(size_of::<u64>(), &|entry| data.pointer_at(entry));
        if targets.is_empty() {
            targets = read_entries(size_of::<i32>(), &|entry| {
                let offset = i32::from_le_bytes(*data.bytes_from(entry).first_chunk()?);
                Some(start.wrapping_add_signed(offset.into()))
            });
        }
        if !targets.is_empty() {
            tables.insert(start, Vec::from_iter(targets));
        }
    }
    tables
}

struct Tracker<'a> {
    tables: &'a Tables,
    /// The table that each stack slot's value was derived from. A slot is a base register and an offset.
    spills: FxHashMap<(Register, u64), u64>,
    info: InstructionInfoFactory,
}

impl Tracker<'_> {
    /// Applies one instruction to `state`, and returns the table that the instruction's input was derived from.
    fn step(&mut self, instruction: &Instruction, state: &mut RegisterState) -> Option<u64> {
        let decoded = instruction.as_x86_64()?;
        let named_table = candidate_address(instruction).filter(|address| self.tables.contains_key(address));
        let number = |register: Register| register.is_gpr().then(|| register.full_register().number());
        let is_on_stack = matches!(decoded.memory_base(), Register::RSP | Register::RBP)
            && decoded.memory_index() == Register::None;
        let stack_slot = is_on_stack.then(|| (decoded.memory_base(), decoded.memory_displacement64()));
        // Most instructions have nothing to do with any table, and finding the registers that one uses is slow.
        if named_table.is_none()
            && *state == RegisterState::default()
            && stack_slot.is_none_or(|slot| !self.spills.contains_key(&slot))
        {
            return None;
        }
        let used = self.info.info_options(decoded, InstructionInfoOptions::NO_MEMORY_USAGE).used_registers();

        let mut reads =
            used.iter().filter(|used| matches!(used.access(), OpAccess::Read | OpAccess::ReadWrite));
        let propagates = matches!(
            decoded.mnemonic(),
            Mnemonic::Mov | Mnemonic::Movsxd | Mnemonic::Cdqe | Mnemonic::Lea | Mnemonic::Add | Mnemonic::Jmp
        );
        let table_read = named_table
            .or_else(|| state[number(decoded.memory_base())?])
            .or_else(|| reads.find_map(|used| state[number(used.register())?]))
            .or_else(|| self.spills.get(&stack_slot?).copied())
            .filter(|_| propagates);

        if let (OpKind::Memory, Some(slot), Some(table)) = (decoded.op0_kind(), stack_slot, table_read) {
            self.spills.insert(slot, table);
        }
        let writes =
            used.iter().filter(|used| matches!(used.access(), OpAccess::Write | OpAccess::ReadWrite));
        for written in writes.filter_map(|used| number(used.register())) {
            state[written] = table_read;
        }
        if instruction.flow() == Flow::Call {
            for register in CALLER_SAVED {
                state[register.number()] = None;
            }
        }
        table_read
    }
}
