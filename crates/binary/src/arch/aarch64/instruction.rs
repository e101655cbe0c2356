//! Decoding, classifying and formatting arm64 instructions.
//!
//! An address takes two instructions: `adrp` puts its page in a register, and an `add` or a load supplies the rest. The
//! decoder follows such pairs through straight-line code, and gives the whole address to the second instruction.

use super::operands::{Operands, RegisterFile, VECTOR_SIZE};
use super::registers::{CHANGED_BY_CALL, INTRA_PROCEDURE_CALL, LINK_REGISTER, STACK_POINTER};
use super::words::INSTRUCTION_SIZE;
use crate::arch::{self, Flow, Instruction, Register, VectorUse};
use exarmo_aarch64::{BranchKind, Mnemonic, Operand};

/// The instructions that copy, clear, mask or shuffle whole registers. Scalar code uses these too, so they are no sign
/// of vectorisation.
#[rustfmt::skip]
const DATA_MOVEMENT: [Mnemonic; 21] = {
    use Mnemonic::*;
    [
        Mov, Movi, Mvni, Fmov, Movprfx, Dup, Ins, Umov, Smov, Ext, Zip1, Zip2, Uzp1, Uzp2, Trn1, Trn2, Rev64, Sel,
        Bif, Bit, Bsl,
    ]
};

#[derive(Clone, Copy, Debug)]
pub struct Decoded {
    pub(super) word: u32,
    inner: exarmo_aarch64::Instruction,
    flow: Flow,
    reference: Option<Reference>,
}

/// The fixed address that an instruction uses.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Reference {
    /// It calls this address or jumps to it.
    Destination(u64),
    /// It puts this address in a register.
    Address(u64),
    /// It loads a pointer from this address, or jumps through that pointer.
    Slot(u64),
    /// It loads or stores something else there.
    Data,
}

impl Decoded {
    pub(super) fn operands(&self) -> Operands {
        Operands::of(&self.inner)
    }

    pub(super) fn mnemonic(&self) -> Mnemonic {
        self.inner.mnemonic()
    }

    pub(super) fn flags(&self) -> exarmo_aarch64::FlagEffect {
        self.inner.flags()
    }

    pub(super) fn reference(&self) -> Option<Reference> {
        self.reference
    }

    pub fn flow(&self) -> Flow {
        self.flow
    }

    pub fn is_padding(&self) -> bool {
        matches!(self.mnemonic(), Mnemonic::Nop | Mnemonic::Udf | Mnemonic::Brk)
    }

    pub fn is_return(&self) -> bool {
        self.flow == Flow::Exit && self.inner.branch().kind == BranchKind::Return
    }

    pub fn address_taken(&self) -> Option<u64> {
        if let Some(Reference::Address(address)) = self.reference { Some(address) } else { None }
    }

    pub fn destination(&self) -> Option<u64> {
        if let Some(Reference::Destination(address)) = self.reference { Some(address) } else { None }
    }

    pub fn slot(&self) -> Option<u64> {
        if let Some(Reference::Slot(address)) = self.reference { Some(address) } else { None }
    }

    pub fn uses_scalable_vectors(&self) -> bool {
        self.operands().uses_scalable_vectors()
    }

    /// An SVE vector counts with its smallest possible width.
    pub fn vector_use(&self) -> VectorUse {
        let operands = self.operands();
        let vectors = operands.named().filter(|register| register.file == RegisterFile::Vector);
        let Some(size) = vectors.map(|register| register.size).max() else { return VectorUse::None };
        let has_lanes = operands.uses_scalable_vectors()
            || operands.list.iter().any(|operand| {
                let arrangement = match operand {
                    Operand::Reg(register) => register.arrangement,
                    Operand::List(list) => list.arrangement,
                    _ => None,
                };
                arrangement.and_then(|arrangement| arrangement.lanes()) > Some(1)
            });
        let bits = size as u32 * 8;
        if operands.memory().is_some() || self.reference.is_some() {
            let access = operands.access();
            let is_stack_slot =
                access.is_some_and(|at| at.base == STACK_POINTER && at.displacement().is_some());
            let is_whole =
                access.is_none_or(|access| access.is_scalable || access.size >= size * access.registers);
            let is_transfer =
                (has_lanes || size == VECTOR_SIZE) && is_whole && !is_stack_slot && self.reference.is_none();
            return if is_transfer { VectorUse::Transfer(bits) } else { VectorUse::None };
        }
        // Scalar code counts the bits of an integer in half a vector.
        let counts_bits = matches!(operands.mnemonic, Mnemonic::Cnt | Mnemonic::Addv | Mnemonic::Uaddlv);
        match has_lanes {
            true if matches!(
                operands.mnemonic,
                Mnemonic::And | Mnemonic::Orr | Mnemonic::Eor | Mnemonic::Bic
            ) =>
            {
                VectorUse::Transfer(bits)
            }
            _ if DATA_MOVEMENT.contains(&operands.mnemonic) || counts_bits && size < VECTOR_SIZE => {
                VectorUse::None
            }
            true => VectorUse::Arithmetic(bits),
            false => VectorUse::Scalar,
        }
    }

    /// The name in `target` replaces the address of a direct call or jump, and follows any other instruction.
    pub fn text(&self, address: u64, target: Option<&str>) -> String {
        let text = self.inner.at(address).to_string().replace('\t', " ");
        match (target, text.rsplit_once(' ')) {
            (Some(name), Some((start, _))) if self.inner.branch().kind.names_target() => {
                format!("{start} {name}")
            }
            (Some(name), _) => format!("{text} <{name}>"),
            (None, _) => text,
        }
    }
}

/// What the straight-line code so far has put in the general registers.
#[derive(Default)]
struct Known {
    pages: [Option<u64>; 32],
    /// The address or the slot that IP0 and IP1 were set from.
    stub_targets: [Option<Reference>; 2],
}

impl Known {
    fn decode(&mut self, word: u32, address: u64) -> Option<Decoded> {
        let inner = exarmo_aarch64::decode_word(word).ok()?;
        let branch = inner.at(address).branch();
        let mut decoded =
            Decoded { word, inner, flow: Flow::Next, reference: branch.target.map(Reference::Destination) };
        decoded.flow = match (branch.kind, branch.target) {
            (BranchKind::DirectCall | BranchKind::IndirectCall, _) => Flow::Call,
            (BranchKind::Direct, Some(to)) if branch.conditional => Flow::Branch(to),
            (BranchKind::Direct, Some(to)) => Flow::Jump(to),
            (BranchKind::None | BranchKind::SystemCall, _) => Flow::Next,
            (BranchKind::Return, _) if decoded.operands().pointer(0).is_none_or(|to| to == LINK_REGISTER) => {
                Flow::Exit
            }
            (BranchKind::Indirect | BranchKind::Return, _) => self.follow_jump(&mut decoded),
            _ => Flow::Exit,
        };
        match decoded.flow {
            Flow::Next => self.follow_data(&mut decoded, address),
            Flow::Branch(_) => {}
            Flow::Call => CHANGED_BY_CALL.into_iter().for_each(|each| self.forget(each)),
            _ => *self = Self::default(),
        }
        Some(decoded)
    }

    /// A PLT stub jumps through a slot that it has loaded into IP1, and a veneer to an address that it has put in IP0.
    fn follow_jump(&self, decoded: &mut Decoded) -> Flow {
        let register = decoded.operands().pointer(0);
        match (INTRA_PROCEDURE_CALL.iter().position(|each| Some(*each) == register), self.stub_targets) {
            (Some(0), [Some(Reference::Address(to)), _]) => {
                decoded.reference = Some(Reference::Destination(to));
                Flow::Jump(to)
            }
            (Some(1), [_, slot @ Some(Reference::Slot(_))]) => {
                decoded.reference = slot;
                Flow::Exit
            }
            _ => Flow::IndirectJump,
        }
    }

    fn follow_data(&mut self, decoded: &mut Decoded, address: u64) {
        let mnemonic = decoded.mnemonic();
        let may_have_label = matches!(mnemonic, Mnemonic::Adrp | Mnemonic::Adr | Mnemonic::Ldr);
        // Listing the operands is slow, and matters only near an address.
        if !may_have_label && self.pages.iter().all(Option::is_none) && self.stub_targets == [None; 2] {
            return;
        }
        let operands = decoded.operands();
        let (label, destination) = (operands.label(address), operands.pointer(0));
        let in_page =
            |base: Register, offset| Some(self.pages[usize::from(base)]?.wrapping_add_signed(offset));
        decoded.reference = match mnemonic {
            Mnemonic::Adrp => None,
            Mnemonic::Adr => label.map(Reference::Address),
            Mnemonic::Add => operands
                .pointer(1)
                .zip(operands.immediate(2))
                .and_then(|(base, offset)| in_page(base, offset))
                .map(Reference::Address),
            _ => {
                let in_memory = || operands.access().and_then(|at| in_page(at.base, at.displacement()?));
                let loads_pointer = mnemonic == Mnemonic::Ldr && destination.is_some();
                label
                    .or_else(in_memory)
                    .map(|at| if loads_pointer { Reference::Slot(at) } else { Reference::Data })
            }
        };
        operands
            .written()
            .filter_map(|register| register.general())
            .for_each(|register| self.forget(register));
        let Some(destination) = destination else { return };
        if mnemonic == Mnemonic::Adrp {
            self.pages[usize::from(destination)] = label;
        } else if let Some(index) = INTRA_PROCEDURE_CALL.iter().position(|each| *each == destination) {
            self.stub_targets[index] = decoded.reference;
        }
    }

    fn forget(&mut self, register: Register) {
        self.pages[usize::from(register)] = None;
        if let Some(index) = INTRA_PROCEDURE_CALL.iter().position(|each| *each == register) {
            self.stub_targets[index] = None;
        }
    }
}

pub(super) fn instructions(code: &[u8], start: u64) -> impl Iterator<Item = Instruction> {
    let mut known = Known::default();
    code.chunks(INSTRUCTION_SIZE).enumerate().map(move |(index, bytes)| {
        let address = start.wrapping_add((index * INSTRUCTION_SIZE) as u64);
        let decoded = bytes.try_into().ok().and_then(|word| known.decode(u32::from_le_bytes(word), address));
        let decoded =
            decoded.map_or(arch::instruction::Decoded::Invalid, arch::instruction::Decoded::Aarch64);
        Instruction { address, length: bytes.len() as u8, decoded }
    })
}

impl Instruction {
    /// The decoder's view of the instruction, if it is valid arm64.
    pub(super) fn as_aarch64(&self) -> Option<&Decoded> {
        match &self.decoded {
            arch::instruction::Decoded::Aarch64(decoded) => Some(decoded),
            _ => None,
        }
    }
}
