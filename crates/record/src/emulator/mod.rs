//! Finding out which branches a stopped thread is about to take, by running its next instructions on a copy of its
//! registers and memory.
//!
//! Single-stepping the thread would tell the same, at about 20 µs for each instruction, and a tracer that died in the
//! middle would leave the trap flag set. Emulation is several hundred times as fast, and changes nothing in the thread.
//!
//! `operation` decides how each instruction is run. This module carries out those that change the flow of control or use
//! the stack, and `strings` the string instructions. `native` has the CPU compute all the others, so that no arithmetic
//! has to be imitated. `memory` and `registers` hold the copy.

mod memory;
mod native;
mod operation;
mod registers;
mod strings;
#[cfg(test)]
mod tests;

use crate::events::Task;
use anyhow::Result;
use iced_x86::{Decoder, DecoderOptions, Instruction, OpKind};
use memory::MemoryCopy;
use native::{ExtendedState, Stubs};
use operation::Operation;
use registers::{RBP, RCX, RSP, Registers};
use rustc_hash::FxHashMap;
use syscalls::Sysno;

const MAX_INSTRUCTION_SIZE: usize = 15;
const WORD_SIZE: u64 = size_of::<u64>() as u64;
/// The decoded instructions are forgotten once there are this many.
const MAX_CACHED_INSTRUCTIONS: usize = 200_000;

pub struct Emulator {
    /// The decoded instructions, by address. All processes share them, and programs can rewrite their code, so each is
    /// compared with the memory again after every `load`.
    cache: FxHashMap<u64, Cached>,
    /// The number of calls of `load` so far.
    generation: u64,
    machine: Machine,
}

struct Cached {
    instruction: Instruction,
    operation: Operation,
    bytes: [u8; MAX_INSTRUCTION_SIZE],
    /// The generation in which `bytes` were last found in memory.
    generation: u64,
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
        Ok(Self { cache: FxHashMap::default(), generation: 0, machine })
    }

    /// Starts from the state of a stopped thread, which must stay stopped for as long as `step` is called.
    /// `read_xstate` fills a buffer with the start of the thread's `NT_X86_XSTATE`, and returns whether it could.
    pub fn load(
        &mut self,
        task: Task,
        regs: &libc::user_regs_struct,
        read_xstate: impl FnOnce(&mut [u8]) -> bool,
    ) -> bool {
        if self.cache.len() >= MAX_CACHED_INSTRUCTIONS || self.machine.stubs.is_nearly_full() {
            self.cache.clear();
            self.machine.stubs.clear();
        }
        self.generation += 1;
        self.machine.registers = Registers::of(regs);
        self.machine.memory.reset(task);
        read_xstate(&mut self.machine.extended_state.0)
    }

    /// Runs one instruction. Returns `None` if it is not supported, if it faults, or if its memory cannot be read.
    pub fn step(&mut self) -> Option<Step> {
        let address = self.machine.registers.instruction_pointer;
        if let Some(cached) = self.cache.get(&address).filter(|cached| cached.generation == self.generation) {
            return self.machine.execute(&cached.instruction, &cached.operation);
        }
        self.fetch(address)?;
        self.step()
    }

    /// Brings the cache up to date for the instruction at `address`.
    fn fetch(&mut self, address: u64) -> Option<()> {
        let mut bytes = [0; MAX_INSTRUCTION_SIZE];
        let length = self.machine.memory.read_available(address, &mut bytes);
        let code = &bytes[..length];
        match self.cache.get_mut(&address) {
            Some(cached) if code.starts_with(&cached.bytes[..cached.instruction.len()]) => {
                cached.generation = self.generation;
            }
            _ => {
                let instruction = Decoder::with_ip(64, code, address, DecoderOptions::NONE).decode();
                let operation = Operation::of(&instruction, &mut self.machine.stubs)?;
                self.cache
                    .insert(address, Cached { instruction, operation, bytes, generation: self.generation });
            }
        }
        Some(())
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
