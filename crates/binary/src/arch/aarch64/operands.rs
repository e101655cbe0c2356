//! The operands of an arm64 instruction: which registers it reads and writes, and which memory it accesses.
//!
//! The decoder lists operands as the assembly shows them, and does not say how each is used. The first one is the
//! destination, with the exceptions that are named here.

use crate::arch::Register;
use exarmo_aarch64::{
    Arrangement, BranchKind, DynRegSp, DynRegZr, Mem, Mnemonic, ModifierKind, Offset, Operand, Reg,
    RegOperand, Writeback,
};
use std::ops::Range;

/// The size of a NEON register in bytes. An SVE register has a multiple of this size, which depends on the CPU.
pub const VECTOR_SIZE: usize = 16;
/// An SVE predicate has one bit for each byte of a vector.
const PREDICATE_SIZE: usize = VECTOR_SIZE / 8;
/// In an instruction, this number stands for either the stack pointer or the zero register.
const LAST_NUMBER: u8 = 31;

/// The parts of the mnemonics whose vector destination is also an input.
#[rustfmt::skip]
const ACCUMULATING: [&str; 22] = [
    "mla", "mls", "mad", "msb", "dot", "aba", "adalp", "sra", "sli", "sri", "bsl", "bit", "bif", "tbx", "aes", "sha",
    "sm3", "sm4", "insr", "xtn2", "shrn2", "hn2",
];

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum RegisterFile {
    /// `x0` to `x30`, and the stack pointer as number 31.
    General,
    /// `xzr` or `wzr`.
    Zero,
    Vector,
    Predicate,
    /// The matrix registers of SME.
    Matrix,
}

/// A register as one operand names it.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct NamedRegister {
    pub file: RegisterFile,
    pub number: Register,
    /// The number of its bytes that the name covers.
    pub size: usize,
}

impl NamedRegister {
    pub fn of(register: Reg) -> Self {
        use RegisterFile::*;
        let or_zero = if register.num() == LAST_NUMBER { Zero } else { General };
        let (file, size) = match register {
            Reg::W(_) | Reg::WX(DynRegZr::W(_)) => (or_zero, 4),
            Reg::X(_) | Reg::WX(DynRegZr::X(_)) | Reg::Gp(_) => (or_zero, 8),
            Reg::WSp(_) | Reg::WXSp(DynRegSp::W(_)) => (General, 4),
            Reg::XSp(_) | Reg::WXSp(DynRegSp::X(_)) => (General, 8),
            Reg::B(_) => (Vector, 1),
            Reg::H(_) => (Vector, 2),
            Reg::S(_) => (Vector, 4),
            Reg::D(_) => (Vector, 8),
            Reg::Scalar(scalar) => (Vector, usize::from(scalar.size_bits() / 8)),
            Reg::Q(_) | Reg::V(_) | Reg::Z(_) => (Vector, VECTOR_SIZE),
            Reg::P(_) | Reg::PN(_) => (Predicate, PREDICATE_SIZE),
            Reg::ZA(_) | Reg::ZT0 => (Matrix, 0),
        };
        Self { file, number: register.num().into(), size }
    }

    /// Its number, if it is a general register or the stack pointer.
    pub fn general(self) -> Option<Register> {
        (self.file == RegisterFile::General).then_some(self.number)
    }

    fn with_arrangement(register: Reg, arrangement: Option<Arrangement>) -> Self {
        let whole = Self::of(register);
        Self {
            size: arrangement.and_then(Arrangement::bits).map_or(whole.size, |bits| usize::from(bits / 8)),
            ..whole
        }
    }
}

/// A load, a store or an atomic operation at an address that a general register holds.
#[derive(Clone, Copy, Debug)]
pub struct Access {
    pub base: Register,
    pub operand: Mem,
    /// The number of bytes. If `is_scalable` is set, it is the number for vectors of `VECTOR_SIZE` bytes.
    pub size: usize,
    pub is_scalable: bool,
    /// The number of registers that it transfers.
    pub registers: usize,
    pub is_load: bool,
    pub is_store: bool,
}

impl Access {
    /// The distance from the base to the address, if it is a constant.
    pub fn displacement(&self) -> Option<i64> {
        match self.operand.offset {
            _ if self.operand.writeback == Writeback::Post => Some(0),
            Offset::None => Some(0),
            Offset::Imm { value, mul_vl } if !mul_vl || value == 0 => Some(value),
            _ => None,
        }
    }

    /// The address that is accessed, and the number of bytes, on a CPU whose SVE vectors have `vector_size` bytes.
    pub fn locate(&self, value_of: impl Fn(Register) -> u64, vector_size: usize) -> (u64, usize) {
        let size = if self.is_scalable { self.size * vector_size / VECTOR_SIZE } else { self.size };
        let offset = match self.operand.offset {
            _ if self.operand.writeback == Writeback::Post => 0,
            Offset::Imm { value, mul_vl: true } => value * (size / self.registers) as i64,
            Offset::Reg { reg, modifier } => {
                let index = NamedRegister::of(reg).general().map_or(0, &value_of);
                let extended = match modifier.map(|modifier| modifier.kind) {
                    Some(ModifierKind::Uxtw) => i64::from(index as u32),
                    Some(ModifierKind::Sxtw) => i64::from(index as i32),
                    _ => index as i64,
                };
                extended << modifier.and_then(|modifier| modifier.amount).unwrap_or(0)
            }
            _ => self.displacement().unwrap_or(0),
        };
        // The CPU ignores the top byte of an address, in which a program may keep a tag.
        (value_of(self.base).wrapping_add_signed(offset) << 8 >> 8, size)
    }

    /// The constant that the instruction adds to its base register, or `None` if it adds another register.
    pub fn base_increment(&self) -> Option<i64> {
        match (self.operand.writeback, self.operand.offset) {
            (Writeback::None, _) => Some(0),
            (_, Offset::Imm { value, .. }) => Some(value),
            _ => None,
        }
    }
}

pub struct Operands {
    pub mnemonic: Mnemonic,
    pub list: exarmo_aarch64::Operands,
    is_branch: bool,
}

impl Operands {
    pub fn of(instruction: &exarmo_aarch64::Instruction) -> Self {
        let is_branch = instruction.branch().kind != BranchKind::None;
        Self { mnemonic: instruction.mnemonic(), list: instruction.operands(), is_branch }
    }

    /// Returns `None` if the word is no valid instruction.
    pub fn of_word(word: u32) -> Option<Self> {
        exarmo_aarch64::decode_word(word).ok().as_ref().map(Self::of)
    }

    /// Whether it is `dc zva`, which fills a block of memory with zeros. Its second operand has the address.
    pub fn zeroes_block(&self) -> bool {
        matches!(self.list.first(), Some(Operand::SysOp(operation)) if operation.def().name == "zva")
    }

    /// The register at this position, if nothing such as a shift is applied to it.
    pub fn register(&self, position: usize) -> Option<NamedRegister> {
        match self.list.get(position)? {
            Operand::Reg(RegOperand { reg, modifier: None, index: None, arrangement, .. }) => {
                Some(NamedRegister::with_arrangement(*reg, *arrangement))
            }
            _ => None,
        }
    }

    /// The number of the whole general register at this position.
    pub fn pointer(&self, position: usize) -> Option<Register> {
        self.register(position).filter(|register| register.size == size_of::<u64>())?.general()
    }

    /// The constant at this position, with its shift applied.
    pub fn immediate(&self, position: usize) -> Option<i64> {
        let Operand::Imm { value, modifier } = self.list.get(position)? else { return None };
        value.checked_shl(modifier.and_then(|shift| shift.amount).unwrap_or(0))
    }

    /// The constant that an `add` or a `sub` adds to its second operand. A `mov` of a register adds 0.
    pub fn addend(&self) -> Option<i64> {
        match self.mnemonic {
            Mnemonic::Add => self.immediate(2),
            Mnemonic::Sub => self.immediate(2).map(i64::wrapping_neg),
            Mnemonic::Mov => self.register(1).map(|_| 0),
            _ => None,
        }
    }

    /// The address that its label stands for, if the instruction is at `address`.
    pub fn label(&self, address: u64) -> Option<u64> {
        self.list.iter().find_map(|operand| match operand {
            Operand::Label { offset, pc } => Some(pc.target(address, *offset, u64::BITS)),
            _ => None,
        })
    }

    pub fn memory(&self) -> Option<&Mem> {
        self.list
            .iter()
            .find_map(|operand| if let Operand::Mem(memory) = operand { Some(memory) } else { None })
    }

    pub fn uses_scalable_vectors(&self) -> bool {
        self.list.iter().any(|operand| match operand {
            Operand::Reg(operand) => matches!(operand.reg, Reg::Z(_) | Reg::P(_) | Reg::PN(_)),
            Operand::List(list) => matches!(list.regs(), [Reg::Z(_), ..]),
            _ => false,
        })
    }

    /// Whether it reads and writes memory in one step, as `ldadd`, `stadd`, `swp` and `cas` do.
    pub fn is_atomic(&self) -> bool {
        const OPERATIONS: [&str; 8] = ["add", "clr", "eor", "set", "smax", "smin", "umax", "umin"];
        let name = self.mnemonic.name();
        let operation = name.strip_prefix("ld").or(name.strip_prefix("st")).unwrap_or_default();
        name.starts_with("swp")
            || name.starts_with("cas")
            || OPERATIONS.iter().any(|each| operation.starts_with(each))
    }

    /// Whether it is the store of an exclusive pair. Its first operand then receives 0 if the store succeeds.
    pub fn is_store_exclusive(&self) -> bool {
        ["stx", "stlx"].iter().any(|prefix| self.mnemonic.name().starts_with(prefix))
    }

    /// Returns `None` for a gather, a scatter, a prefetch, a load from a label, and the instructions for `memcpy`.
    pub fn access(&self) -> Option<Access> {
        let (operand, name, is_atomic) = (*self.memory()?, self.mnemonic.name(), self.is_atomic());
        let (is_load, is_store) = (is_atomic || name.starts_with("ld"), is_atomic || name.starts_with("st"));
        let base = NamedRegister::of(operand.base).general()?;
        if !is_load && !is_store || matches!(operand.offset, Offset::Vector { .. }) {
            return None;
        }
        let first = usize::from(self.is_store_exclusive());
        let (element, registers) = match self.list.get(first)? {
            Operand::List(list) => {
                let arrangement = list.arrangement?;
                let lane = usize::from(arrangement.element_width().bits() / 8);
                let element = match (list.regs(), name.strip_prefix("ld1r")) {
                    ([Reg::Z(_), ..], Some(rest)) if rest.starts_with('q') => VECTOR_SIZE,
                    ([Reg::Z(_), ..], Some(rest)) if rest.starts_with('o') => 2 * VECTOR_SIZE,
                    ([Reg::Z(_), ..], Some(_)) => size_in_mnemonic(name)?,
                    ([Reg::Z(_), ..], None) => VECTOR_SIZE / lane * size_in_mnemonic(name)?,
                    _ if name.ends_with('r') => lane,
                    _ => arrangement.bits().map_or(lane, |bits| usize::from(bits / 8)),
                };
                (element, list.regs().len())
            }
            _ => {
                let is_pair = name.starts_with("casp") || !is_atomic && self.register(first + 1).is_some();
                let narrow =
                    size_in_mnemonic(name).filter(|size| *size < 8 && self.mnemonic != Mnemonic::Ldrab);
                let narrow = narrow.filter(|_| !name.ends_with('w') || name.ends_with("sw"));
                (narrow.unwrap_or(self.register(first)?.size), 1 + usize::from(is_pair))
            }
        };
        let is_scalable = self.uses_scalable_vectors() && !name.starts_with("ld1r");
        Some(Access { base, operand, size: element * registers, is_scalable, registers, is_load, is_store })
    }

    /// The positions of the operands that receive a result.
    fn destinations(&self) -> Range<usize> {
        use Mnemonic::*;
        let name = self.mnemonic.name();
        match self.mnemonic {
            _ if self.is_branch => 0..0,
            Cmp | Cmn | Tst | Ccmp | Ccmn | Fcmp | Fcmpe | Fccmp | Fccmpe | Ptest | Rmif | Setf8 | Setf16 => {
                0..0
            }
            _ if self.is_store_exclusive() => 0..1,
            _ if name.starts_with("st") => 0..0,
            _ if name.starts_with("casp") => 0..2,
            _ if self.is_atomic() && !name.starts_with("cas") => 1..2,
            Ldp | Ldpsw | Ldnp | Ldxp | Ldaxp | Ldiapp => 0..2,
            _ => 0..1,
        }
    }

    /// Whether a part of the first operand's old value can reach the result.
    fn reads_destination(&self) -> bool {
        use Mnemonic::*;
        let name = self.mnemonic.name();
        let merges = self
            .list
            .iter()
            .any(|each| matches!(each, Operand::Reg(RegOperand { predication: Some('m'), .. })));
        let has_no_source = !matches!(self.list.get(1), Some(Operand::Reg(_)));
        match self.list.first() {
            Some(Operand::Reg(RegOperand { index: Some(_), .. })) => true,
            Some(Operand::List(list)) => list.index.is_some(),
            _ if matches!(self.mnemonic, Movk | Bfi | Bfxil | Bfc | Bfm | Fcvtn2) => true,
            _ if matches!(self.mnemonic, Orr | Bic) && has_no_source => true,
            _ if ["cas", "pac", "aut", "xpac", "inc", "dec"]
                .iter()
                .any(|prefix| name.starts_with(prefix)) =>
            {
                true
            }
            Some(Operand::Reg(RegOperand { reg: Reg::V(_) | Reg::Z(_) | Reg::Q(_), .. })) => {
                merges || ACCUMULATING.iter().any(|part| name.contains(part))
            }
            _ => merges,
        }
    }

    /// The registers that the operand at `position` names.
    fn registers_at(&self, position: usize) -> impl Iterator<Item = NamedRegister> {
        let mut named = [None; 4];
        match self.list.get(position) {
            Some(Operand::Reg(operand)) => {
                named[0] = Some(NamedRegister::with_arrangement(operand.reg, operand.arrangement));
            }
            Some(Operand::List(list)) => {
                for (slot, register) in named.iter_mut().zip(list.regs()) {
                    *slot = Some(NamedRegister::with_arrangement(*register, list.arrangement));
                }
            }
            Some(Operand::Mem(memory)) => {
                named[0] = Some(NamedRegister::of(memory.base));
                if let Offset::Reg { reg, .. } | Offset::Vector { reg, .. } = memory.offset {
                    named[1] = Some(NamedRegister::of(reg));
                }
            }
            _ => {}
        }
        named.into_iter().flatten()
    }

    /// All the registers that it names.
    pub fn named(&self) -> impl Iterator<Item = NamedRegister> {
        (0..self.list.len()).flat_map(|position| self.registers_at(position))
    }

    /// The registers that it writes, with a base register that it advances last. What a call changes is not included.
    pub fn written(&self) -> impl Iterator<Item = NamedRegister> {
        let advanced = self.memory().filter(|memory| memory.writeback != Writeback::None);
        let results = self.destinations().flat_map(|position| self.registers_at(position));
        results.chain(advanced.map(|memory| NamedRegister::of(memory.base)))
    }

    pub fn read(&self) -> impl Iterator<Item = NamedRegister> {
        let outputs = if self.reads_destination() { 0..0 } else { self.destinations() };
        let inputs = (0..self.list.len()).filter(move |position| !outputs.contains(position));
        inputs.flat_map(|position| self.registers_at(position))
    }
}

/// The size that the last letter of a load or a store gives each element in memory.
fn size_in_mnemonic(name: &str) -> Option<usize> {
    let last = name.chars().last().filter(|_| !name.ends_with("add"))?;
    "bhwdq".find(last).map(|power| 1 << power)
}
