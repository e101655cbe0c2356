//! Finding where a call or a jump leads, even if it goes through a register.
//!
//! rustc, and C compilers with `-fno-plt`, load a function's address into a register before a loop that calls it. The
//! target is certain if every definition of the register that reaches the call gives it the same value.

use super::instruction::Decoded;
use super::{Flow, Instruction, aarch64, x86_64};
use rustc_hash::FxHashSet;
use std::collections::BTreeMap;

/// The search for a register's definitions gives up after this many instructions.
const MAX_INSTRUCTIONS_SEARCHED: usize = 4096;
/// A jump to a computed label follows the computation within this many instructions.
const MAX_COMPUTATION_LENGTH: usize = 8;

/// The target of a call or a jump.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum CodePointer {
    /// The code at this address.
    Direct(u64),
    /// The code that the pointer at this address points to.
    Slot(u64),
}

/// A general register, by its number in the encoding of instructions.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct PointerRegister(pub(super) usize);

/// What an instruction puts into a register.
#[derive(Clone, Copy)]
pub(super) enum Assignment {
    Address(u64),
    /// The pointer that is stored at this address.
    Load(u64),
    Copy(PointerRegister),
    Sum([PointerRegister; 2]),
}

impl Instruction {
    /// The target of a call or a jump, if the instruction itself states it.
    pub fn stated_target(&self) -> Option<CodePointer> {
        self.destination().map(CodePointer::Direct).or_else(|| self.slot().map(CodePointer::Slot))
    }

    /// The register that holds the target of a call or a jump.
    pub fn target_register(&self) -> Option<PointerRegister> {
        match &self.decoded {
            Decoded::Invalid => None,
            Decoded::X86_64(decoded) => x86_64::pointers::target_register(decoded),
            Decoded::Aarch64(decoded) => aarch64::pointers::target_register(decoded),
        }
    }

    /// The constant that it loads into a register, which may be a pointer to code.
    pub fn loaded_pointer(&self) -> Option<CodePointer> {
        match self.plain_assignment()? {
            (_, Assignment::Address(address)) => Some(CodePointer::Direct(address)),
            (_, Assignment::Load(slot)) => Some(CodePointer::Slot(slot)),
            _ => None,
        }
    }

    fn plain_assignment(&self) -> Option<(PointerRegister, Assignment)> {
        match &self.decoded {
            Decoded::Invalid => None,
            Decoded::X86_64(decoded) => x86_64::pointers::plain_assignment(decoded),
            Decoded::Aarch64(decoded) => aarch64::pointers::plain_assignment(decoded),
        }
    }
}

/// Tells which instructions write a register.
#[derive(Default)]
struct Writes(x86_64::pointers::Writes);

impl Writes {
    fn may_change(&mut self, instruction: &Instruction, register: PointerRegister) -> bool {
        match &instruction.decoded {
            Decoded::Invalid => true,
            Decoded::X86_64(decoded) => self.0.may_change(decoded, register),
            Decoded::Aarch64(decoded) => aarch64::pointers::may_change(decoded, register),
        }
    }

    /// The last instruction of `code` that writes `register`, and the code before it.
    fn last<'c>(
        &mut self,
        code: &'c [Instruction],
        register: PointerRegister,
    ) -> Option<(&'c Instruction, &'c [Instruction])> {
        let index = code.iter().rposition(|instruction| self.may_change(instruction, register))?;
        code.get(..=index)?.split_last()
    }
}

/// Whether `code` ends in a jump to a fixed address plus an offset. Hand-written assembly enters unrolled loops in this
/// way. A function pointer is never computed so.
pub fn ends_in_computed_jump(code: &[Instruction]) -> bool {
    let is_computed = || {
        let (jump, before) = code.split_last()?;
        let before = before.get(before.len().saturating_sub(MAX_COMPUTATION_LENGTH)..)?;
        let mut writes = Writes::default();
        let (sum, before) = writes.last(before, jump.target_register()?)?;
        let (_, Assignment::Sum(terms)) = sum.plain_assignment()? else { return None };
        let mut definitions = terms.into_iter().filter_map(|term| writes.last(before, term));
        Some(definitions.any(|(term, _)| matches!(term.loaded_pointer(), Some(CodePointer::Direct(_)))))
    };
    is_computed().unwrap_or(false)
}

/// Finds the definitions of a register that reach an instruction, by following a function's control flow backwards.
pub struct ReachingDefinitions<'c> {
    code: &'c [Instruction],
    entry: u64,
    /// The destination of each jump with the jump's index in `code`, sorted.
    jumps: Vec<(u64, usize)>,
    writes: Writes,
}

impl<'c> ReachingDefinitions<'c> {
    /// `code` is a whole function, sorted by address. `jump_tables` must cover each indirect jump that stays in it.
    pub fn new(code: &'c [Instruction], entry: u64, jump_tables: &BTreeMap<u64, Vec<u64>>) -> Self {
        let mut jumps = Vec::new();
        for (index, instruction) in code.iter().enumerate() {
            match instruction.flow() {
                Flow::Jump(to) | Flow::Branch(to) => jumps.push((to, index)),
                Flow::IndirectJump => {
                    let table = jump_tables.get(&instruction.address).into_iter().flatten();
                    jumps.extend(table.map(|to| (*to, index)));
                }
                _ => {}
            }
        }
        jumps.sort_unstable();
        Self { code, entry, jumps, writes: Writes::default() }
    }

    /// The target of the call or jump through a register at `index`, if it is the same on every path to there.
    pub fn target_of(&mut self, index: usize) -> Option<CodePointer> {
        let mut pending = vec![(index, self.code.get(index)?.target_register()?)];
        let (mut seen, mut target) = (FxHashSet::default(), None);
        while let Some((index, register)) = pending.pop() {
            if !seen.insert((index, register)) {
                continue;
            }
            let (instruction, predecessors) = (self.code.get(index)?, self.predecessors(index));
            // Code that nothing leads to is padding, or else a landing pad, whose registers are unknown.
            let is_entered =
                instruction.address == self.entry || predecessors.is_empty() && !instruction.is_padding();
            if is_entered || seen.len() > MAX_INSTRUCTIONS_SEARCHED {
                return None;
            }
            for before in predecessors {
                let definition = self.code.get(before)?;
                if !self.writes.may_change(definition, register) {
                    pending.push((before, register));
                } else if let (_, Assignment::Copy(source)) = definition.plain_assignment()? {
                    pending.push((before, source));
                } else {
                    let value = definition.loaded_pointer()?;
                    if *target.get_or_insert(value) != value {
                        return None;
                    }
                }
            }
        }
        target
    }

    fn predecessors(&self, index: usize) -> Vec<usize> {
        let Some(address) = self.code.get(index).map(|instruction| instruction.address) else {
            return Vec::new();
        };
        let falls_through = |before: &usize| {
            self.code.get(*before).is_some_and(|before| {
                before.end() == address
                    && !matches!(before.flow(), Flow::Jump(_) | Flow::IndirectJump | Flow::Exit)
            })
        };
        let first_jump = self.jumps.partition_point(|(to, _)| *to < address);
        let jumps = self.jumps.iter().skip(first_jump).take_while(|(to, _)| *to == address);
        jumps.map(|(_, from)| *from).chain(index.checked_sub(1).filter(falls_through)).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::arch::Arch;

    const LOAD_RBX: &[u8] = b"\x48\x8b\x1d\x00\x01\0\0"; // mov rbx, [rip+0x100]
    const CALL_RBX: &[u8] = b"\xff\xd3";
    const SKIP_3: &[u8] = b"\x74\x03"; // je over the next three bytes

    fn decode(parts: &[&[u8]]) -> Vec<Instruction> {
        x86_64::X86_64.instructions(&parts.concat(), 0).collect()
    }

    fn target_of_last(parts: &[&[u8]]) -> Option<CodePointer> {
        let code = decode(parts);
        ReachingDefinitions::new(&code, 0, &BTreeMap::new()).target_of(code.len() - 1)
    }

    #[test]
    fn a_register_has_a_target_only_if_every_path_gives_it_the_same() {
        let (rbx_from_rdi, rax_from_rbx, call_rax) = (b"\x48\x89\xfb", b"\x48\x89\xd8", b"\xff\xd0");
        let slot = Some(CodePointer::Slot(0x107));
        assert_eq!(target_of_last(&[LOAD_RBX, CALL_RBX, CALL_RBX]), slot);
        assert_eq!(target_of_last(&[LOAD_RBX, rax_from_rbx, call_rax]), slot);
        assert_eq!(target_of_last(&[LOAD_RBX, rax_from_rbx, call_rax, call_rax]), None, "a call changes rax");
        assert_eq!(target_of_last(&[LOAD_RBX, SKIP_3, rbx_from_rdi, CALL_RBX]), None);
        assert_eq!(target_of_last(&[LOAD_RBX, b"\x74\x07", LOAD_RBX, CALL_RBX]), None, "the slots differ");
        assert_eq!(target_of_last(&[b"\x74\x07", LOAD_RBX, CALL_RBX]), None, "the load can be skipped");
        assert_eq!(target_of_last(&[LOAD_RBX, b"\x48\x0f\x44\xdf", CALL_RBX]), None, "cmove may change it");
    }

    #[test]
    fn only_an_offset_from_a_fixed_address_is_a_computed_jump() {
        let (lea_r9, add_r9, jump) = (b"\x4c\x8d\x0d\0\0\0\0", b"\x4c\x01\xc9", b"\xff\xe1");
        assert!(ends_in_computed_jump(&decode(&[lea_r9, add_r9, jump])));
        assert!(!ends_in_computed_jump(&decode(&[add_r9, jump])));
        assert!(!ends_in_computed_jump(&decode(&[lea_r9, jump])));
    }
}
