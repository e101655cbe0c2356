//! Having callsite's own CPU compute the result of one of the program's instructions.
//!
//! The instruction is run with the copied registers. Its memory operand is pointed at a buffer, and another register
//! stands in for the stack pointer. That gives exact results and flags for every kind of arithmetic and vector instruction.
//!
//! The program is not trusted, so an instruction is admitted only if it can reach nothing but those registers and that
//! buffer.

use super::Machine;
use super::stubs::{Stub, Stubs};
use callsite_binary::arch::Register;
use callsite_binary::arch::aarch64::operands::{Access, NamedRegister, Operands, RegisterFile};
use callsite_binary::arch::aarch64::registers::STACK_POINTER;
use exarmo_aarch64::{Mnemonic, Operand};

/// Four SVE vectors of the largest size have this many bytes.
const MAX_OPERAND_SIZE: usize = 1024;
/// The positions of the fields `Rd`, `Rn` and `Rm` in an instruction. Every load and store has its base in `Rn`.
const RD: u32 = 0;
const RN: u32 = 5;
const RM: u32 = 16;
const FIELD_MASK: u32 = 0x1f;
/// The system registers that have the same value in every thread, or that `Stubs::run` loads from the copy.
const READABLE: [&str; 9] =
    ["nzcv", "fpcr", "fpsr", "cntvct_el0", "cntvctss_el0", "cntfrq_el0", "ctr_el0", "dczid_el0", "midr_el1"];
const WRITABLE: [&str; 3] = ["nzcv", "fpcr", "fpsr"];

pub struct NativeInstruction {
    stub: Stub,
    /// A register that the instruction does not use. In the stub it holds the base address, or else the stack pointer.
    spare: Register,
    memory: Option<MemoryOperand>,
    uses_stack_pointer: bool,
    /// The register that receives the status of an exclusive store.
    status: Option<Register>,
}

#[derive(Clone, Copy)]
enum MemoryOperand {
    Register(Access),
    /// A load of this many bytes from this offset to the instruction.
    Label(i64, usize),
}

/// It is aligned as atomic instructions need it to be.
#[repr(align(16))]
struct Buffer([u8; MAX_OPERAND_SIZE]);

impl NativeInstruction {
    pub fn new(word: u32, operands: &Operands, stubs: &mut Stubs) -> Option<Self> {
        if !is_pure(word, operands) {
            return None;
        }
        let is_named = |register| operands.named().any(|named| named.general() == Some(register));
        let spare = (0..STACK_POINTER).find(|register| !is_named(*register))?;
        let (rewritten, memory) = match (operands.access(), operands.label(0)) {
            (Some(access), _) => {
                let plain =
                    if operands.is_store_exclusive() { as_plain_store(word, operands)? } else { word };
                (with_field(plain, RN, spare), Some(MemoryOperand::Register(access)))
            }
            (None, Some(offset)) => {
                let (load, size) = as_load_from_register(word, operands)?;
                (with_field(load, RN, spare), Some(MemoryOperand::Label(offset as i64, size)))
            }
            (None, None) => (without_stack_pointer(word, spare), None),
        };
        let rewritten_operands = Operands::of_word(rewritten).filter(|each| stack_pointer_uses(each) == 0)?;
        let is_at_spare = rewritten_operands.access().is_some_and(|access| access.base == spare);
        if rewritten_operands.memory().is_some() != memory.is_some() || memory.is_some() && !is_at_spare {
            return None;
        }
        let status =
            operands.register(0).and_then(NamedRegister::general).filter(|_| operands.is_store_exclusive());
        // `cntb` and its relatives name no vector, and depend on their size.
        let uses_vectors = is_in_group(word, SVE)
            || matches!(operands.mnemonic, Mnemonic::Mrs | Mnemonic::Msr)
            || operands.named().any(|register| register.file == RegisterFile::Vector);
        let stub = stubs.add(rewritten, uses_vectors, is_in_group(word, SVE))?;
        Some(Self { stub, spare, memory, uses_stack_pointer: memory.is_none() && rewritten != word, status })
    }

    pub fn run(&self, machine: &mut Machine) -> Option<()> {
        let registers = machine.registers;
        let (address, size, base) = match self.memory {
            None if self.uses_stack_pointer => {
                let moved = self.run_stub(registers.get(STACK_POINTER), machine)?;
                machine.registers.set(STACK_POINTER, moved);
                return Some(());
            }
            None => return self.run_stub(0, machine).map(drop),
            Some(MemoryOperand::Label(offset, size)) => {
                let address = registers.instruction_pointer.wrapping_add_signed(offset);
                (address, size, address)
            }
            Some(MemoryOperand::Register(access)) => {
                let (address, size) =
                    access.locate(|register| registers.get(register), machine.vectors.size());
                (address, size, registers.get(access.base))
            }
        };
        let mut buffer = Buffer([0; _]);
        let bytes = buffer.0.get_mut(..size)?;
        // A store is read too, because a predicate may leave some of its bytes as they are. It may also leave out bytes that
        // are not mapped.
        let length = machine.memory.read_available(address, bytes);
        if length < size && !self.stub.is_sve {
            return None;
        }
        let moved_base = base.wrapping_add((bytes.as_mut_ptr() as u64).wrapping_sub(address));
        let increment = self.run_stub(moved_base, machine)?.wrapping_sub(moved_base);
        let Some(MemoryOperand::Register(access)) = self.memory else { return Some(()) };
        if increment != 0 {
            machine.registers.set(access.base, base.wrapping_add(increment));
        }
        if let Some(status) = self.status {
            machine.registers.set(status, 0);
        }
        if access.is_store { machine.memory.write(address, &bytes[..length]) } else { Some(()) }
    }

    /// Runs the stub with this value in the spare register, and returns the value that it leaves there.
    fn run_stub(&self, value: u64, Machine { registers, vectors, stubs, .. }: &mut Machine) -> Option<u64> {
        let saved = registers.get(self.spare);
        registers.set(self.spare, value);
        // SAFETY: `is_pure` has admitted the instruction, and the base register of its only memory operand leads to a buffer
        // that is large enough.
        let result = unsafe { stubs.run(self.stub, registers, vectors) }.map(|()| registers.get(self.spare));
        registers.set(self.spare, saved);
        result
    }
}

/// A group of encodings, as a mask and a value for bits 25 to 28 of an instruction.
type Group = (u32, u32);

const SVE: Group = (0b1111, 0b0010);
const IMMEDIATE_ARITHMETIC: Group = (0b1110, 0b1000);
const REGISTER_ARITHMETIC: Group = (0b0111, 0b0101);
const FLOATING_POINT_AND_NEON: Group = (0b0111, 0b0111);
const LOADS_AND_STORES: Group = (0b0101, 0b0100);

fn is_in_group(word: u32, (mask, value): Group) -> bool {
    word >> 25 & mask == value
}

fn is_pure(word: u32, operands: &Operands) -> bool {
    let name = operands.mnemonic.name();
    let system_register = operands.list.iter().find_map(|operand| match operand {
        Operand::SysReg(register) => Some(register.name().unwrap_or_default()),
        _ => None,
    });
    // These use the first-fault register, memory tags, the program's keys or a device.
    let needs_other_state =
        ["ldff", "ldnf", "ldg", "stg", "stz", "st2g", "ldra", "ld64", "st64", "lda64", "stl64"];
    let has_only_data = operands.named().all(|register| register.file != RegisterFile::Matrix)
        && !operands.list.iter().any(|operand| matches!(operand, Operand::ZaSlice(_) | Operand::Other));
    match (operands.mnemonic, system_register) {
        (Mnemonic::Mrs, Some(register)) => READABLE.contains(&register),
        (Mnemonic::Msr, Some(register)) => WRITABLE.contains(&register),
        _ if !has_only_data
            || name.ends_with("ffr")
            || needs_other_state.iter().any(|each| name.starts_with(each)) =>
        {
            false
        }
        _ if is_in_group(word, LOADS_AND_STORES) => {
            operands.access().is_some() || operands.label(0).is_some()
        }
        _ if is_in_group(word, SVE) => operands.memory().is_none() || operands.access().is_some(),
        _ => [IMMEDIATE_ARITHMETIC, REGISTER_ARITHMETIC, FLOATING_POINT_AND_NEON]
            .iter()
            .any(|group| is_in_group(word, *group)),
    }
}

fn with_field(word: u32, position: u32, register: Register) -> u32 {
    word & !(FIELD_MASK << position) | u32::from(register) << position
}

fn stack_pointer_uses(operands: &Operands) -> usize {
    operands.named().filter(|register| register.general() == Some(STACK_POINTER)).count()
}

/// Puts `spare` in each field that names the stack pointer. Only the decoder knows which fields those are.
fn without_stack_pointer(word: u32, spare: Register) -> u32 {
    let uses = |word| Operands::of_word(word).map_or(usize::MAX, |operands| stack_pointer_uses(&operands));
    [RD, RN, RM].into_iter().fold(word, |word, position| {
        let replaced = with_field(word, position, spare);
        if word >> position & FIELD_MASK == FIELD_MASK && uses(replaced) < uses(word) {
            replaced
        } else {
            word
        }
    })
}

/// An exclusive store fails if anything has come between it and its load, as the emulator always does. No other thread
/// writes to the copy, so it is run as a plain `str` or `stp`, and always succeeds.
fn as_plain_store(word: u32, operands: &Operands) -> Option<u32> {
    const STR: u32 = 0x3900_0000;
    const STP: u32 = 0x2900_0000;
    const RT2: u32 = FIELD_MASK << 10;
    let size = word >> 30;
    Some(match operands.access()?.registers {
        1 => STR | size << 30 | word & FIELD_MASK,
        _ => STP | (size & 1) << 31 | word & (RT2 | FIELD_MASK),
    })
}

/// Turns a load from a label into the same load from a base register. Returns it with the number of its bytes.
fn as_load_from_register(word: u32, operands: &Operands) -> Option<(u32, usize)> {
    let destination = operands.register(0)?;
    let (load, size) = match (operands.mnemonic, destination.file == RegisterFile::Vector, destination.size) {
        (Mnemonic::Ldrsw, ..) => (0xb980_0000, 4),
        (_, false, 4) => (0xb940_0000, 4),
        (_, false, _) => (0xf940_0000, 8),
        (_, true, 4) => (0xbd40_0000, 4),
        (_, true, 8) => (0xfd40_0000, 8),
        (_, true, _) => (0x3dc0_0000, 16),
    };
    Some((load | word & FIELD_MASK, size))
}

#[test]
fn an_instruction_that_could_reach_beyond_its_operands_is_not_run() {
    let mut stubs = Stubs::new().unwrap();
    let mut is_run =
        |word| NativeInstruction::new(word, &Operands::of_word(word).unwrap(), &mut stubs).is_some();
    assert!(is_run(0xa9bf_7bfd), "stp x29, x30, [sp, #-16]!");
    assert!(is_run(0xcb20_63ff), "sub sp, sp, x0");
    for (word, name) in [
        (0xd400_0001, "svc #0"),
        (0xd51b_d040, "msr tpidr_el0, x0"),
        (0xd50b_7420, "dc zva, x0"),
        (0xd503_477f, "smstart"),
        (0x1901_0440, "cpyfp [x0]!, [x1]!, x2!"),
        (0x19c2_0420, "setp [x0]!, x1!, x2"),
        (0xc5e0_c000, "ld1d z0.d, p0/z, [x0, z0.d, lsl #3]"),
        (0xf820_0420, "ldraa x0, [x1]"),
        (0x1400_0001, "b"),
    ] {
        assert!(!is_run(word), "{name}");
    }
}
