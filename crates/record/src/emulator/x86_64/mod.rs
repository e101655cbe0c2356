//! The emulator for x86-64.
//!
//! `cache` decodes each instruction, and `operation` decides how it is run. This module carries out those that change the
//! flow of control or use the stack, `strings` the string instructions, and `native` has the CPU compute all the others.

mod cache;
mod native;
mod operation;
mod registers;
mod strings;

use super::Step;
use super::memory::MemoryCopy;
use crate::events::Task;
use crate::sources::ptrace::requests::Tracee;
use crate::sources::ptrace::user_regs::UserRegs;
use anyhow::Result;
use cache::InstructionCache;
use callsite_profile::logging::LogError;
use iced_x86::{Instruction, OpKind};
use native::{ExtendedState, Stubs};
use operation::Operation;
use registers::{RBP, RCX, RSP, Registers};
use syscalls::Sysno;

const WORD_SIZE: u64 = size_of::<u64>() as u64;

pub struct Emulator {
    instructions: InstructionCache,
    machine: Machine,
}

struct Machine {
    registers: Registers,
    extended_state: Box<ExtendedState>,
    memory: MemoryCopy,
    stubs: Stubs,
}

impl Emulator {
    pub fn new() -> Result<Self> {
        let machine = Machine {
            registers: Registers::default(),
            extended_state: Box::default(),
            memory: MemoryCopy::default(),
            stubs: Stubs::new()?,
        };
        Ok(Self { instructions: InstructionCache::default(), machine })
    }

    /// Starts from the state of a stopped thread, which must stay stopped for as long as `step` is called.
    /// Returns whether that state could be read.
    pub fn load(&mut self, task: Task, regs: &UserRegs) -> bool {
        const NT_X86_XSTATE: i32 = 0x202;
        self.instructions.begin_generation(&mut self.machine.stubs);
        self.machine.registers = Registers::of(&regs.0);
        self.machine.memory.reset(task);
        let read = Tracee(task.tid).read_register_set(NT_X86_XSTATE, &mut self.machine.extended_state.0);
        read.ok_or_log("read the vector registers").is_some()
    }

    /// The instruction pointer and the general registers.
    #[cfg(test)]
    pub(super) fn registers(&self) -> (u64, Vec<u64>) {
        (self.machine.registers.instruction_pointer, self.machine.registers.general.into())
    }

    /// Runs one instruction. Returns `None` if it is not supported, if it faults, or if its memory cannot be read.
    pub fn step(&mut self) -> Option<Step> {
        let Machine { registers, memory, stubs, .. } = &mut self.machine;
        let decoded = self.instructions.fetch(registers.instruction_pointer, memory, stubs)?;
        self.machine.execute(&decoded.instruction, &decoded.operation)
    }
}

impl Machine {
    fn execute(&mut self, instruction: &Instruction, operation: &Operation) -> Option<Step> {
        let next = instruction.next_ip();
        let mut target = None;
        match operation {
            Operation::Nothing => {}
            Operation::Native(native) => native.run(instruction, self)?,
            Operation::LoadAddress => {
                let address = self.registers.address_of(instruction, 1)?;
                self.registers.set(instruction.op0_register(), address);
            }
            Operation::Jump => target = Some(self.operand(instruction)?),
            Operation::JumpIf(condition) => {
                target = self.registers.satisfies(*condition).then(|| instruction.near_branch_target());
            }
            Operation::JumpIfCountIsZero => {
                target = (self.registers.general[RCX] == 0).then(|| instruction.near_branch_target());
            }
            Operation::Call => {
                target = Some(self.operand(instruction)?);
                self.push(next)?;
            }
            Operation::Return => target = Some(self.pop()?),
            Operation::Push => {
                let value = self.operand(instruction)?;
                self.push(value)?;
            }
            Operation::Pop => {
                let value = self.pop()?;
                self.registers.set(instruction.op0_register(), value);
            }
            Operation::Leave => {
                self.registers.general[RSP] = self.registers.general[RBP];
                self.registers.general[RBP] = self.pop()?;
            }
            Operation::SetDirection { is_backwards } => self.registers.is_backwards = *is_backwards,
            Operation::String(kind) => {
                strings::run(*kind, instruction, &mut self.registers, &mut self.memory)?
            }
            Operation::SystemCall => {
                let call = Sysno::new(self.registers.general[registers::RAX] as usize);
                return Some(Step::SystemCall { call, next });
            }
        }
        self.registers.instruction_pointer = target.unwrap_or(next);
        Some(target.map_or(Step::Next, |to| Step::Taken { from: instruction.ip(), to }))
    }

    /// The value of the only operand of a jump, a call or a `push`.
    fn operand(&mut self, instruction: &Instruction) -> Option<u64> {
        match instruction.op0_kind() {
            OpKind::NearBranch64 => Some(instruction.near_branch_target()),
            OpKind::Register => self.registers.get(instruction.op0_register()),
            OpKind::Memory => {
                self.memory.read_integer(self.registers.address_of(instruction, 0)?, WORD_SIZE as usize)
            }
            _ => instruction.try_immediate(0).ok(),
        }
    }

    fn push(&mut self, value: u64) -> Option<()> {
        let top = &mut self.registers.general[RSP];
        *top = top.wrapping_sub(WORD_SIZE);
        self.memory.write(*top, &value.to_le_bytes())
    }

    fn pop(&mut self) -> Option<u64> {
        let top = self.registers.general[RSP];
        self.registers.general[RSP] = top.wrapping_add(WORD_SIZE);
        self.memory.read_integer(top, WORD_SIZE as usize)
    }
}
