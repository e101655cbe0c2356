//! Having callsite's own CPU compute the result of one of the program's instructions.
//!
//! The instruction is encoded anew, with its memory operand pointed at a buffer, and is run with the copied registers.
//! That gives exact results and flags for every kind of arithmetic and vector instruction.
//!
//! The program is not trusted, so `purity` admits only instructions that can reach nothing but those registers and that
//! buffer. `stubs` holds the encoded instructions and runs them.

mod purity;
mod stubs;

pub use stubs::{ExtendedState, Stubs};

use super::Machine;
use super::registers::RSP;
use iced_x86::{Encoder, Instruction, InstructionInfoFactory, Mnemonic, OpAccess, OpKind, Register};
use stubs::Stub;

/// The size of a `zmm` register, which is also the strictest alignment that an instruction asks for.
const MAX_OPERAND_SIZE: usize = 64;
/// The registers that may stand in for another. Each can be encoded beside `ah`, which `r8` to `r15` cannot.
const SPARE_REGISTERS: [Register; 7] =
    [Register::RSI, Register::RDI, Register::RBX, Register::RBP, Register::RCX, Register::RDX, Register::RAX];

pub struct NativeInstruction {
    stub: Stub,
    memory: Option<MemoryOperand>,
    /// The number of the register that the stub uses in place of the stack pointer, which has to stay callsite's own.
    stack_pointer: Option<usize>,
}

struct MemoryOperand {
    /// Its position among the instruction's operands.
    position: u32,
    size: usize,
    is_written: bool,
    /// The number of the register through which the stub addresses the buffer.
    base: usize,
    /// For `bt` and its relatives, the register whose bit offset can lead beyond the operand.
    bit_offset: Option<Register>,
}

#[repr(align(64))]
struct Buffer([u8; MAX_OPERAND_SIZE]);

impl NativeInstruction {
    pub fn new(instruction: &Instruction, stubs: &mut Stubs) -> Option<Self> {
        let mut factory = InstructionInfoFactory::new();
        let info = factory.info(instruction);
        let components = purity::state_components(instruction, info)?;
        let is_unused = |spare: &Register| {
            info.used_registers().iter().all(|used| used.register().full_register() != *spare)
        };
        let mut spares = SPARE_REGISTERS.into_iter().filter(is_unused);

        let (mut rewritten, mut memory, mut stack_pointer) = (*instruction, None, None);
        for (position, kind) in (0..).zip(instruction.op_kinds()) {
            let register = instruction.op_register(position);
            if kind == OpKind::Memory {
                let base = spares.next()?;
                address_through(&mut rewritten, base);
                memory = Some(MemoryOperand::new(instruction, position, info.op_access(position), base)?);
            } else if kind == OpKind::Register && register.full_register() == Register::RSP {
                let spare = *stack_pointer.get_or_insert(spares.next()?);
                rewritten.set_op_register(position, part_of(spare, register.size())?);
            }
        }
        let mut encoder = Encoder::new(64);
        encoder.encode(&rewritten, 0).ok()?;
        let stub = stubs.add(encoder.take_buffer(), components)?;
        Some(Self { stub, memory, stack_pointer: stack_pointer.map(Register::number) })
    }

    pub(super) fn run(&self, instruction: &Instruction, machine: &mut Machine) -> Option<()> {
        let Some(operand) = &self.memory else { return self.run_stub(machine) };
        let beyond = operand.bit_offset.map_or(Some(0), |register| {
            let unused_bits = 64 - 8 * operand.size;
            let offset = (machine.registers.get(register)? << unused_bits) as i64 >> unused_bits;
            Some(offset.div_euclid(8 * operand.size as i64) * operand.size as i64)
        })?;
        let address =
            machine.registers.address_of(instruction, operand.position)?.wrapping_add_signed(beyond);
        let mut buffer = Buffer([0; MAX_OPERAND_SIZE]);
        // A store is read too, because a mask may leave some of its bytes as they are.
        machine.memory.read(address, &mut buffer.0[..operand.size])?;
        let base = (buffer.0.as_mut_ptr() as u64).wrapping_sub(beyond as u64);
        let saved = std::mem::replace(&mut machine.registers.general[operand.base], base);
        self.run_stub(machine)?;
        machine.registers.general[operand.base] = saved;
        if operand.is_written { machine.memory.write(address, &buffer.0[..operand.size]) } else { Some(()) }
    }

    fn run_stub(&self, Machine { registers, extended_state, stubs, .. }: &mut Machine) -> Option<()> {
        let spare = self.stack_pointer.unwrap_or(RSP);
        registers.general.swap(RSP, spare);
        // SAFETY: `purity` has admitted the instruction, and the base register of its only memory operand leads to a buffer
        // that is large enough.
        let result = unsafe { stubs.run(self.stub, registers, extended_state) };
        registers.general.swap(RSP, spare);
        result
    }
}

impl MemoryOperand {
    fn new(instruction: &Instruction, position: u32, access: OpAccess, base: Register) -> Option<Self> {
        let size =
            Some(instruction.memory_size().size()).filter(|size| (1..=MAX_OPERAND_SIZE).contains(size))?;
        let tests_bit =
            matches!(instruction.mnemonic(), Mnemonic::Bt | Mnemonic::Btc | Mnemonic::Btr | Mnemonic::Bts);
        Some(Self {
            position,
            size,
            is_written: !matches!(access, OpAccess::Read | OpAccess::CondRead),
            base: base.number(),
            bit_offset: (tests_bit && instruction.op1_kind() == OpKind::Register)
                .then(|| instruction.op1_register()),
        })
    }
}

/// Makes the instruction's memory operand `[base]`.
fn address_through(instruction: &mut Instruction, base: Register) {
    instruction.set_segment_prefix(Register::None);
    instruction.set_memory_base(base);
    instruction.set_memory_index(Register::None);
    instruction.set_memory_index_scale(1);
    instruction.set_memory_displacement64(0);
    instruction.set_memory_displ_size(0);
}

/// The low `size` bytes of a 64-bit register, for the sizes in which programs use the stack pointer.
fn part_of(register: Register, size: usize) -> Option<Register> {
    match size {
        8 => Some(register),
        4 => Some(register.full_register32()),
        1 => Register::values().find(|low| low.is_gpr8() && low.full_register() == register),
        _ => None,
    }
}

#[test]
fn an_instruction_that_could_reach_beyond_its_operands_is_not_run() {
    use iced_x86::{Decoder, DecoderOptions};
    let mut stubs = Stubs::new().unwrap();
    let mut is_run = |code: &[u8]| {
        NativeInstruction::new(&Decoder::new(64, code, DecoderOptions::NONE).decode(), &mut stubs).is_some()
    };
    assert!(is_run(b"\x64\x48\x03\x24\x25\x28\0\0\0"), "add rsp, fs:[0x28]");
    for (code, name) in [
        (&b"\x0f\x05"[..], "syscall"),
        (b"\xcd\x80", "int 0x80"),
        (b"\x9d", "popfq"),
        (b"\xd7", "xlat"),
        (b"\xac", "lodsb"),
        (b"\x8e\xe0", "mov fs, eax"),
        (b"\x0f\xb4\x00", "lfs eax, [rax]"),
        (b"\xf3\x48\x0f\xae\xd0", "wrfsbase rax"),
        (b"\x66\x0f\xf7\xc1", "maskmovdqu xmm0, xmm1"),
        (b"\xc4\xe2\x6d\x90\x04\x88", "vpgatherdd"),
        (b"\x0f\xae\x20", "xsave [rax]"),
        (b"\x0f\xae\x00", "fxsave [rax]"),
        (b"\xa3\0\0\0\0\x01\0\0\0", "mov [0x100000000], eax"),
        (b"\xe2\xfe", "loop"),
        (b"\xfd", "std"),
        (b"\x06", "an invalid byte"),
    ] {
        assert!(!is_run(code), "{name}");
    }
}
