//! Finding the table behind a computed jump. A compiler may load a table's address long before the
//! jump, and even spill it, so each register is followed along the flow: it holds something that
//! came from one table, or nothing of interest.

use super::{Flow, Instruction};
use iced_x86::{InstructionInfoFactory, InstructionInfoOptions, Mnemonic, OpAccess, OpKind, Register};
use rustc_hash::FxHashMap;
use std::collections::{BTreeMap, BTreeSet, VecDeque};

const LARGEST_TABLE: u64 = 4096;

pub trait ReadOnlyData {
    /// After relocation.
    fn pointer_at(&self, address: u64) -> Option<u64>;
    fn offset_at(&self, address: u64) -> Option<i32>;
}

/// For each general register, the table that its value came from.
type Sources = [Option<u64>; 16];

/// The address of each computed jump whose table was found, with where it can go. `code` is one
/// symbol's, in order of address.
pub fn jump_tables(code: &[Instruction], entry: u64, data: &impl ReadOnlyData) -> BTreeMap<u64, Vec<u64>> {
    let mut found = BTreeMap::new();
    if !code.iter().any(|instruction| instruction.flow() == Flow::ComputedJump) {
        return found;
    }
    let index_of = |address: u64| code.binary_search_by_key(&address, |instruction| instruction.address).ok();
    let tables = read_tables(code, data);
    let mut tracker =
        Tracker { tables: &tables, spills: FxHashMap::default(), info: InstructionInfoFactory::new() };
    let (mut seen, mut waiting) = (vec![false; code.len()], VecDeque::new());
    // After the entry, whatever it does not lead to.
    for start in index_of(entry).into_iter().chain(0..code.len()).filter(|_| !tables.is_empty()) {
        waiting.extend((!seen[start]).then(|| (start, Sources::default())));
        while let Some((index, mut sources)) = waiting.pop_front() {
            if std::mem::replace(&mut seen[index], true) {
                continue;
            }
            let (instruction, flow) = (&code[index], code[index].flow());
            let read = tracker.step(instruction, &mut sources);
            let goes_on = matches!(flow, Flow::Next | Flow::Call | Flow::Branch(_))
                && code.get(index + 1).is_some_and(|next| next.address == instruction.end());
            let targets = match (&flow, read) {
                (Flow::Jump(target) | Flow::Branch(target), _) => std::slice::from_ref(target),
                (Flow::ComputedJump, Some(table)) => {
                    found.insert(instruction.address, tables[&table].clone());
                    &tables[&table]
                }
                _ => &[],
            };
            let successors =
                goes_on.then_some(index + 1).into_iter().chain(targets.iter().copied().filter_map(index_of));
            waiting.extend(successors.filter(|next| !seen[*next]).map(|next| (next, sources)));
        }
    }
    found
}

/// The fixed address in an instruction that could be a table's.
fn mentioned(instruction: &Instruction) -> Option<u64> {
    let decoded = instruction.decoded.as_ref()?;
    if decoded.is_ip_rel_memory_operand() {
        Some(decoded.ip_rel_memory_address())
    } else if decoded.memory_base() == Register::None && decoded.memory_index() != Register::None {
        Some(decoded.memory_displacement64())
    } else {
        decoded.try_immediate(1).ok().filter(|_| decoded.mnemonic() == Mnemonic::Mov)
    }
}

/// A table is data whose entries lead to this symbol's instructions. It ends where they no longer
/// do, or where the next thing that the code mentions begins.
fn read_tables(code: &[Instruction], data: &impl ReadOnlyData) -> BTreeMap<u64, Vec<u64>> {
    let is_start =
        |address: &u64| code.binary_search_by_key(address, |instruction| instruction.address).is_ok();
    // LLVM sends the cases that cannot happen to the end of the function.
    let is_end = |address: u64| code.binary_search_by_key(&address, Instruction::end).is_ok();
    let starts: BTreeSet<u64> = code.iter().filter_map(mentioned).collect();
    let table = |&start: &u64| {
        let end = starts.range(start..).nth(1).copied().unwrap_or(u64::MAX);
        let entries = |size: u64, read: &dyn Fn(u64) -> Option<u64>| {
            let places = (start..end).step_by(size as usize).take(LARGEST_TABLE as usize);
            places
                .map_while(|place| read(place).filter(|target| is_start(target) || is_end(*target)))
                .filter(is_start)
                .collect::<BTreeSet<_>>()
        };
        let mut targets = entries(8, &|place| data.pointer_at(place));
        if targets.is_empty() {
            targets = entries(4, &|place| Some(start.wrapping_add_signed(data.offset_at(place)?.into())));
        }
        (!targets.is_empty() && !is_start(&start)).then(|| (start, Vec::from_iter(targets)))
    };
    starts.iter().filter_map(table).collect()
}

struct Tracker<'a> {
    tables: &'a BTreeMap<u64, Vec<u64>>,
    /// By base register and offset.
    spills: FxHashMap<(Register, u64), u64>,
    info: InstructionInfoFactory,
}

impl Tracker<'_> {
    /// Updates `sources`, and returns the table that the instruction read from.
    fn step(&mut self, instruction: &Instruction, sources: &mut Sources) -> Option<u64> {
        let decoded = instruction.decoded.as_ref()?;
        let table = mentioned(instruction).filter(|address| self.tables.contains_key(address));
        let number = |register: Register| register.is_gpr().then(|| register.full_register().number());
        let on_stack = matches!(decoded.memory_base(), Register::RSP | Register::RBP)
            && decoded.memory_index() == Register::None;
        let place = on_stack.then(|| (decoded.memory_base(), decoded.memory_displacement64()));
        // Most code has nothing to do with any table, and finding the registers that it uses is slow.
        if table.is_none()
            && *sources == Sources::default()
            && place.is_none_or(|place| !self.spills.contains_key(&place))
        {
            return None;
        }
        let used = self.info.info_options(decoded, InstructionInfoOptions::NO_MEMORY_USAGE).used_registers();

        let reads = used.iter().filter(|used| matches!(used.access(), OpAccess::Read | OpAccess::ReadWrite));
        let carries = matches!(
            decoded.mnemonic(),
            Mnemonic::Mov | Mnemonic::Movsxd | Mnemonic::Cdqe | Mnemonic::Lea | Mnemonic::Add | Mnemonic::Jmp
        );
        let read = table
            .or_else(|| sources[number(decoded.memory_base())?])
            .or_else(|| reads.filter_map(|used| sources[number(used.register())?]).next())
            .or_else(|| self.spills.get(&place?).copied())
            .filter(|_| carries);

        if let (OpKind::Memory, Some(place), Some(table)) = (decoded.op0_kind(), place, read) {
            self.spills.insert(place, table);
        }
        let writes =
            used.iter().filter(|used| matches!(used.access(), OpAccess::Write | OpAccess::ReadWrite));
        for written in writes.filter_map(|used| number(used.register())) {
            sources[written] = read;
        }
        if instruction.flow() == Flow::Call {
            [0, 1, 2, 6, 7, 8, 9, 10, 11].into_iter().for_each(|scratch| sources[scratch] = None);
        }
        read
    }
}
