//! Following the addresses that a function builds in its registers, along its control flow.
//!
//! A compiler may load a page or a table's address long before it is used, and may spill it to the stack. Finding jump
//! tables needs those values, and so does telling which constants a linker has written.

use super::instruction::Decoded;
use super::operands::{NamedRegister, Operands};
use super::registers::{CHANGED_BY_CALL, FRAME_POINTER, STACK_POINTER};
use crate::arch::{Flow, Instruction, Register};
use exarmo_aarch64::{Cond, Mnemonic, ModifierKind, Offset, Operand};
use rustc_hash::FxHashMap;
use std::collections::VecDeque;

/// What a general register holds.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Contents {
    /// The result of `adrp`.
    Page(u64),
    Address(u64),
    /// The thread pointer, plus the offset of some thread-local variable.
    ThreadLocal,
    /// A number that a comparison has shown to be below this one.
    Below(u64),
    /// The address of some entry of a table.
    InTable(Table),
    /// An entry of a table.
    Entry(Table),
}

/// An array of addresses, or of offsets from `origin`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Table {
    pub address: u64,
    /// The number of its entries, if the index has been checked.
    pub length: Option<u64>,
    pub entry_size: usize,
    pub is_signed: bool,
    /// The address that an entry is added to, once it has been shifted left by `shift` bits.
    pub origin: Option<u64>,
    pub shift: u32,
}

#[derive(Clone, Copy, Default)]
pub struct State {
    registers: [Option<Contents>; 32],
    /// The register and the constant of the comparison that has set the flags.
    comparison: Option<(Register, u64)>,
}

impl State {
    pub fn get(&self, register: Register) -> Option<Contents> {
        *self.registers.get(usize::from(register))?
    }

    fn of(&self, register: NamedRegister) -> Option<Contents> {
        self.get(register.general()?)
    }

    /// The table that starts at the address in `base`, and is indexed by `index`.
    fn table(&self, base: Register, index: NamedRegister) -> Option<Table> {
        let (Contents::Address(address) | Contents::Page(address)) = self.get(base)? else { return None };
        let length = if let Some(Contents::Below(length)) = self.of(index) { Some(length) } else { None };
        Some(Table { address, length, entry_size: 0, is_signed: false, origin: None, shift: 0 })
    }

    /// What the instruction at `address` puts in its first operand.
    fn result(&self, operands: &Operands, address: u64) -> Option<Contents> {
        match (operands.mnemonic, operands.list.get(1), operands.list.get(2)) {
            (Mnemonic::Adrp, ..) => operands.label(address).map(Contents::Page),
            (Mnemonic::Adr, ..) => operands.label(address).map(Contents::Address),
            (Mnemonic::Mrs, Some(Operand::SysReg(register)), _) => {
                (register.name() == Some("tpidr_el0")).then_some(Contents::ThreadLocal)
            }
            (Mnemonic::Mov | Mnemonic::Sxtw | Mnemonic::Uxtb | Mnemonic::Uxth, ..) => {
                self.of(operands.register(1)?)
            }
            (Mnemonic::Add, _, Some(Operand::Reg(term))) => {
                let (base, offset) = (operands.pointer(1)?, NamedRegister::of(term.reg));
                let signs = [ModifierKind::Sxtb, ModifierKind::Sxth, ModifierKind::Sxtw];
                let extends_sign = term.modifier.is_some_and(|modifier| signs.contains(&modifier.kind));
                let shift = term.modifier.and_then(|modifier| modifier.amount).unwrap_or(0);
                match (self.get(base)?, self.of(offset)) {
                    (Contents::Address(origin), Some(Contents::Entry(table)))
                    | (Contents::Entry(table), Some(Contents::Address(origin))) => {
                        Some(Contents::Entry(Table {
                            origin: Some(origin),
                            shift,
                            is_signed: table.is_signed || extends_sign,
                            ..table
                        }))
                    }
                    _ => self.table(base, offset).map(Contents::InTable),
                }
            }
            (Mnemonic::Add, ..) => match self.get(operands.pointer(1)?)? {
                Contents::Page(start) | Contents::Address(start) => {
                    Some(Contents::Address(start.wrapping_add_signed(operands.immediate(2)?)))
                }
                Contents::ThreadLocal => Some(Contents::ThreadLocal),
                _ => None,
            },
            _ => self.loaded_entry(operands).map(Contents::Entry),
        }
    }

    fn loaded_entry(&self, operands: &Operands) -> Option<Table> {
        let access = operands.access().filter(|access| !access.is_store && access.registers == 1)?;
        let table = match (access.operand.offset, self.get(access.base)?) {
            (Offset::Reg { reg, .. }, _) => self.table(access.base, NamedRegister::of(reg))?,
            (_, Contents::InTable(table)) => {
                Table { address: table.address.wrapping_add_signed(access.displacement()?), ..table }
            }
            _ => return None,
        };
        let is_signed = matches!(operands.mnemonic, Mnemonic::Ldrsb | Mnemonic::Ldrsh | Mnemonic::Ldrsw);
        Some(Table { entry_size: access.size, is_signed, ..table })
    }

    /// The state on one side of a conditional branch.
    fn after_branch(mut self, operands: &Operands, is_taken: bool) -> Self {
        if let (Some((register, constant)), Some(Operand::Cond(condition))) =
            (self.comparison, operands.list.first())
        {
            let limit = match (condition, is_taken) {
                (Cond::Ls, true) | (Cond::Hi, false) => constant.saturating_add(1),
                (Cond::Cc, true) | (Cond::Cs, false) => constant,
                _ => return self,
            };
            self.registers[usize::from(register)] = Some(Contents::Below(limit));
        }
        self
    }
}

/// The contents of the stack slots that hold an address. A slot is a base register and an offset.
#[derive(Default)]
struct Spills(FxHashMap<(Register, i64), Contents>);

impl Spills {
    /// Applies one instruction to `state` and to the slots.
    fn step(&mut self, decoded: &Decoded, operands: &Operands, address: u64, state: &mut State) {
        let mut results = [state.result(operands, address), None];
        let on_stack =
            operands.access().filter(|access| [STACK_POINTER, FRAME_POINTER].contains(&access.base));
        if let Some((access, offset)) = on_stack.and_then(|access| Some((access, access.displacement()?))) {
            for (position, result) in results.iter_mut().enumerate().take(access.registers) {
                let slot = (access.base, offset + (position * access.size / access.registers) as i64);
                match operands.pointer(position).and_then(|register| state.get(register)) {
                    _ if access.is_load => *result = self.0.get(&slot).copied(),
                    Some(Contents::Below(_)) | None => drop(self.0.remove(&slot)),
                    Some(contents) => drop(self.0.insert(slot, contents)),
                }
            }
        }
        if decoded.flow() == Flow::Call || !decoded.flags().writes.is_empty() {
            let compared = operands.register(0).and_then(NamedRegister::general);
            let constant = operands.immediate(1).map(|constant| constant as u64);
            state.comparison = compared.zip(constant).filter(|_| operands.mnemonic == Mnemonic::Cmp);
        }
        let results = results.into_iter().chain(std::iter::repeat(None));
        for (register, result) in operands.written().zip(results) {
            if let Some(register) = register.general() {
                state.registers[usize::from(register)] = result;
                state.comparison.take_if(|(compared, _)| *compared == register);
            }
        }
        if decoded.flow() == Flow::Call {
            CHANGED_BY_CALL.into_iter().for_each(|each| state.registers[usize::from(each)] = None);
        }
    }
}

/// Calls `visit` once for each valid instruction of a function, with its index and the state before it. For an indirect
/// jump, `visit` returns the addresses that it can go to, if it knows them.
///
/// An instruction gets the state of the first path that reaches it. A compiler gives an address the same register on all.
pub fn follow(code: &[Instruction], entry: u64, mut visit: impl FnMut(usize, &Operands, &State) -> Vec<u64>) {
    let index_of = |address: u64| code.binary_search_by_key(&address, |instruction| instruction.address).ok();
    let (mut visited, mut queue, mut spills) = (vec![false; code.len()], VecDeque::new(), Spills::default());
    // Code that no known path reaches is a case of a `switch` or a landing pad. It starts with the state at such a jump.
    let (mut at_jump, mut at_call) = (None, State::default());
    for start in index_of(entry).into_iter().chain(0..code.len()) {
        if !visited[start] {
            queue.push_back((start, at_jump.unwrap_or(at_call)));
        }
        while let Some((index, mut state)) = queue.pop_front() {
            let instruction = &code[index];
            let is_new = !std::mem::replace(&mut visited[index], true);
            let Some(decoded) = instruction.as_aarch64().filter(|_| is_new) else { continue };
            let operands = decoded.operands();
            let cases = visit(index, &operands, &state);
            spills.step(decoded, &operands, instruction.address, &mut state);
            let next =
                code.get(index + 1).filter(|next| next.address == instruction.end()).map(|_| index + 1);
            match instruction.flow() {
                // Straight-line code goes first, so that the queue stays short.
                Flow::Next => next.into_iter().for_each(|next| queue.push_front((next, state))),
                Flow::Call => {
                    at_call = state;
                    queue.extend(next.map(|next| (next, state)));
                }
                Flow::Jump(to) => queue.extend(index_of(to).map(|to| (to, state))),
                Flow::Branch(to) => {
                    queue.extend(next.map(|next| (next, state.after_branch(&operands, false))));
                    queue.extend(index_of(to).map(|to| (to, state.after_branch(&operands, true))));
                }
                Flow::IndirectJump => {
                    at_jump = Some(state);
                    queue.extend(
                        cases
                            .into_iter()
                            .filter_map(index_of)
                            .filter(|to| !visited[*to])
                            .map(|to| (to, state)),
                    );
                }
                Flow::Exit | Flow::Unknown => {}
            }
        }
    }
}
