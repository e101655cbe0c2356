//! Finding the jumps by which a function can leave for another one, which are its tail calls.
//!
//! This reads the machine code. DWARF's call site entries describe the same jumps, but only some compilers and levels
//! of debug information have them.

use super::Binary;
use crate::arch::pointers::{CodePointer, ReachingDefinitions, ends_in_computed_jump};
use crate::arch::{Flow, Instruction};
use crate::elf::plt;
use crate::elf::symtab::SymbolKind;
use crate::unwind_tables::rule::Rule;
use callsite_profile::address::ElfAddress;
use callsite_profile::names;
use std::collections::BTreeMap;
use std::ops::Range;

/// A function with more pieces than this, or with a larger piece, is not analysed.
const MAX_PIECES: usize = 32;
const MAX_PIECE_SIZE: u64 = 1 << 20;
/// The suffixes of the symbols for blocks that gcc, LLVM or BOLT has moved out of a function.
const SPLIT_SUFFIXES: [&str; 4] = ["cold", "warm", "eh", "__part"];

/// A function's code, and the ways in which it can end without returning.
#[derive(Default)]
pub struct Exits {
    /// The function's own code, and the code that it continues in without a call, such as its `.cold` part.
    pub pieces: Vec<Range<u64>>,
    /// The address of each tail call's jump, with its target.
    pub tail_calls: Vec<(u64, CodePointer)>,
    /// Whether it can also jump to code that is not known, as a tail call through a function pointer does.
    pub has_unknown_exit: bool,
    pub makes_calls: bool,
}

/// The decoded code of a function.
pub(super) struct FunctionCode {
    entry: u64,
    pieces: Vec<Range<u64>>,
    /// These are sorted by address.
    pub instructions: Vec<Instruction>,
    /// Whether it continues in code that could not be found.
    is_incomplete: bool,
}

/// What a direct jump out of a piece of code is.
enum Transfer {
    TailCall,
    /// The function continues in this piece.
    Continuation(Range<u64>),
    Unknown,
}

/// Where a function's indirect jumps go.
#[derive(Default)]
pub(super) struct IndirectJumps {
    tables: BTreeMap<u64, Vec<u64>>,
    /// Whether some jump stays in the function, and has no table.
    lacks_a_table: bool,
    /// The indexes of the jumps that may leave the function.
    leaving: Vec<usize>,
}

impl FunctionCode {
    fn holds(&self, address: u64) -> bool {
        self.pieces.iter().any(|piece| piece.contains(&address))
    }

    /// Returns `None` if some of the control flow is unknown.
    pub fn reaching_definitions(&self, jumps: &IndirectJumps) -> Option<ReachingDefinitions<'_>> {
        let is_known = !self.is_incomplete && !jumps.lacks_a_table;
        is_known.then(|| ReachingDefinitions::new(&self.instructions, self.entry, &jumps.tables))
    }
}

impl Binary {
    /// The exits of the function that starts at `entry`.
    pub fn exits_of(&self, entry: u64) -> Exits {
        let Some(piece) = self.piece_around(entry).filter(|piece| piece.start == entry) else {
            return Exits { has_unknown_exit: true, ..Exits::default() };
        };
        let code = self.function_code(entry, vec![piece]);
        let mut exits = Exits { has_unknown_exit: code.is_incomplete, ..Exits::default() };
        for instruction in &code.instructions {
            match (instruction.flow(), instruction.stated_target()) {
                (Flow::Jump(to) | Flow::Branch(to), _) if code.holds(to) => {}
                (Flow::Jump(_) | Flow::Branch(_) | Flow::Exit, Some(target)) => {
                    exits.tail_calls.push((instruction.address, target));
                }
                // A retpoline makes an indirect jump by calling into itself and replacing the return address.
                (Flow::Call, Some(CodePointer::Direct(to))) if code.holds(to) && !self.is_entry(to) => {
                    exits.has_unknown_exit = true;
                }
                (Flow::Call, _) => exits.makes_calls = true,
                (Flow::Unknown, _) => exits.has_unknown_exit = true,
                _ => {}
            }
        }
        // Finding jump tables is slow, and they matter only for a jump that could be a tail call.
        let may_leave =
            |jump: &Instruction| jump.flow() == Flow::IndirectJump && !self.has_frame_at(jump.address);
        let jumps = if code.instructions.iter().any(may_leave) {
            self.indirect_jumps(&code)
        } else {
            IndirectJumps::default()
        };
        let mut definitions = if jumps.leaving.len() == 1 { code.reaching_definitions(&jumps) } else { None };
        for &index in &jumps.leaving {
            let target = definitions.as_mut().and_then(|definitions| definitions.target_of(index));
            match code.instructions.get(index).zip(target) {
                Some((jump, target)) => exits.tail_calls.push((jump.address, target)),
                None => exits.has_unknown_exit = true,
            }
        }
        Exits { pieces: code.pieces, ..exits }
    }

    /// The contiguous piece of a function that contains `address`. Go's functions give `None`. Their stacks are left as
    /// Go's own profiler reports them, because that is what Go's compiler expects for PGO.
    pub(super) fn piece_around(&self, address: u64) -> Option<Range<u64>> {
        if self.go_function(address).is_some() {
            return None;
        }
        let in_symbol_table = self.symbol_around(address).map(|(_, range)| range);
        let piece = in_symbol_table.or_else(|| self.function_around(ElfAddress(address)))?;
        let size = piece.end.saturating_sub(piece.start);
        (size <= MAX_PIECE_SIZE && self.elf.bytes_in(&piece).len() as u64 == size).then_some(piece)
    }

    /// Whether the names show that the symbol at `piece` was split off from the function at `entry`.
    pub fn is_named_as_piece_of(&self, piece: u64, entry: u64) -> bool {
        let name = |address| self.symbol_around(address).map(|(symbol, _)| symbol.name());
        name(piece).zip(name(entry)).is_some_and(|(piece, function)| {
            names::without_clone_suffix(piece) == names::without_clone_suffix(function)
                && is_piece_of(piece, function)
        })
    }

    pub(super) fn is_entry(&self, address: u64) -> bool {
        self.piece_around(address).is_some_and(|piece| piece.start == address)
    }

    /// Decodes `pieces`, and the other pieces that they continue in.
    pub(super) fn function_code(&self, entry: u64, pieces: Vec<Range<u64>>) -> FunctionCode {
        let mut code = FunctionCode { entry, pieces, instructions: Vec::new(), is_incomplete: false };
        let mut decoded = 0;
        while let Some(piece) = code.pieces.get(decoded).cloned() {
            decoded += 1;
            let instructions = Vec::from_iter(self.elf.instructions_in(&piece));
            let jumps = instructions.iter().filter_map(|instruction| match instruction.flow() {
                Flow::Jump(to) | Flow::Branch(to) => Some((to, Some(instruction))),
                _ => None,
            });
            let next = self.fall_through(&instructions).map(|to| (to, None));
            for (to, jump) in jumps.chain(next) {
                if code.holds(to) {
                    continue;
                }
                let transfer = match jump {
                    Some(jump) => self.transfer(jump, to, &piece),
                    None => self.piece_around(to).map_or(Transfer::Unknown, Transfer::Continuation),
                };
                match transfer {
                    Transfer::TailCall => {}
                    Transfer::Continuation(next) if code.pieces.len() < MAX_PIECES => code.pieces.push(next),
                    _ => code.is_incomplete = true,
                }
            }
            code.instructions.extend(instructions);
        }
        if code.pieces.len() > 1 {
            // The symbols of hand-written assembly can overlap.
            code.instructions.sort_by_key(|instruction| instruction.address);
            code.instructions.dedup_by_key(|instruction| instruction.address);
        }
        code
    }

    /// If a piece of hand-written assembly runs on into the next one, returns the first instruction after the padding.
    fn fall_through(&self, piece: &[Instruction]) -> Option<u64> {
        // A trap counts as padding, but nothing runs through it.
        let is_no_op =
            |instruction: &Instruction| instruction.is_padding() && instruction.flow() == Flow::Next;
        let last = piece.iter().rfind(|instruction| !is_no_op(instruction))?;
        if !matches!(last.flow(), Flow::Next | Flow::Branch(_)) {
            return None;
        }
        let next = self.elf.instructions_in(&(last.end()..u64::MAX)).find(|next| !is_no_op(next))?;
        (!next.is_padding()).then_some(next.address)
    }

    /// Classifies a jump from the piece `from` to the address `to` outside it.
    fn transfer(&self, jump: &Instruction, to: u64, from: &Range<u64>) -> Transfer {
        if plt::stub_at(&self.elf, to).is_some() {
            return Transfer::TailCall;
        }
        let Some(piece) = self.piece_around(to) else { return Transfer::Unknown };
        if piece.start != to || self.has_frame_at(to) {
            return Transfer::Continuation(piece);
        }
        let continues = match self.symbol_around(to) {
            Some((symbol, _)) => {
                let jumper = self.symbol_around(from.start).map_or("", |(jumper, _)| jumper.name());
                symbol.kind == SymbolKind::LocalLabel || is_piece_of(symbol.name(), jumper)
            }
            // Without a name, a branch to a `.cold` part looks just like a conditional tail call.
            None if matches!(jump.flow(), Flow::Branch(_)) => return Transfer::Unknown,
            None => {
                let mut destinations = self.elf.instructions_in(&piece).filter_map(|each| each.destination());
                destinations.any(|back| from.contains(&back) && back != from.start)
            }
        };
        if continues { Transfer::Continuation(piece) } else { Transfer::TailCall }
    }

    /// Whether the unwind table shows more on the stack than the return address. No tail call starts or ends there.
    pub(super) fn has_frame_at(&self, address: u64) -> bool {
        let rule = self.unwind_tables().find_map(|table| table.rule_at(address));
        matches!(rule, Some(Rule::Step(step)) if step.cfa != self.elf.arch().cfa_at_entry())
    }

    /// Whether an unwind table describes the code at `address`.
    pub fn has_unwind_table_at(&self, address: u64) -> bool {
        self.function_around(ElfAddress(address)).is_some()
    }

    pub(super) fn indirect_jumps(&self, code: &FunctionCode) -> IndirectJumps {
        let mut tables = self.elf.arch().jump_tables(&code.instructions, code.entry, self);
        // A table that leads to the function's entry is an array of function pointers.
        tables.retain(|_, destinations| !destinations.contains(&code.entry));
        let mut jumps = IndirectJumps { tables, ..IndirectJumps::default() };
        for (index, jump) in code.instructions.iter().enumerate() {
            if jump.flow() != Flow::IndirectJump || jumps.tables.contains_key(&jump.address) {
                continue;
            }
            if code.instructions.get(..=index).is_some_and(ends_in_computed_jump)
                || self.has_frame_at(jump.address)
            {
                jumps.lacks_a_table = true;
            } else {
                jumps.leaving.push(index);
            }
        }
        jumps
    }
}

/// Whether the symbol `name` is code that the compiler has split off from the function of the symbol `jumper`.
fn is_piece_of(name: &str, jumper: &str) -> bool {
    let function = names::without_clone_suffix(name);
    let mut suffixes = name.strip_prefix(function).unwrap_or_default().split('.');
    // gcc may inline the start of a function elsewhere, and a jump from there to its `.part` is a call.
    suffixes.any(|suffix| {
        SPLIT_SUFFIXES.contains(&suffix)
            || suffix == "part" && function == names::without_clone_suffix(jumper)
    })
}
