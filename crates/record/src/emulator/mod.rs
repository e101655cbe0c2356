//! Finding out which branches a stopped thread is about to take, by running its next instructions on a copy of its
//! registers and memory.
//!
//! Single-stepping the thread would tell the same, at about 20 µs for each instruction, and a tracer that died in the
//! middle would leave the trap flag set. Emulation is hundreds of times as fast, and changes nothing in the thread.
//!
//! `cache` decodes each instruction, and `operation` decides how it is run.
//! This module carries out those that change the flow of control or use
//! the stack, and `strings` the string instructions. `native` has the CPU compute all the others, so that no arithmetic
//! has to be imitated. `memory` and `registers` hold the copy.

mod cache;
mod memory;
mod native;
mod operation;
mod registers;
mod strings;
#[cfg(test)]
mod tests;

use crate::events::Task;
use anyhow::Result;
use cache::InstructionCache;
use iced_x86::{Instruction, OpKind};
use memory::MemoryCopy;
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

/// What one instruction did.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Step {
    /// It went on to the next instruction.
    Next,
    /// It is a branch, a call or a return at the address `from`, and went to `to`.
    Taken { from: u64, to: u64 },
    /// It is a system call, which only the thread itself can make. The call returns to `next`.
    SystemCall { call: Option<Sysno>, next: u64 },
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
    /// `read_xstate` fills a buffer with the start of the thread's `NT_X86_XSTATE`, and returns whether it could.
    pub fn load(
        &mut self,
        task: Task,
        regs: &libc::user_regs_struct,
        read_xstate: impl FnOnce(&mut [u8]) -> bool,
    ) -> bool {
        self.instructions.begin_generation(&mut self.machine.stubs);
        self.machine.registers = Registers::of(regs);
        self.machine.memory.reset(task);
        read_xstate(&mut self.machine.extended_state.0)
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
