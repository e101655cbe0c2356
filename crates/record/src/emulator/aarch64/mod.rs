//! The emulator for arm64.
//!
//! `operation` decides how an instruction is run, which depends on nothing but its 32 bits. This module carries out those
//! that change the flow of control, and `native` has the CPU compute the others.

mod native;
mod operation;
mod registers;
mod stubs;

use super::Step;
use super::memory::MemoryCopy;
use crate::events::Task;
use crate::sources::ptrace::user_regs::UserRegs;
use anyhow::Result;
use callsite_binary::arch::aarch64::registers::{LINK_REGISTER, SYSCALL_NUMBER};
use callsite_binary::arch::aarch64::words::INSTRUCTION_SIZE;
use operation::{Operation, Target};
use registers::{Registers, VectorRegisters, without_signature, zeroed_block_size};
use rustc_hash::FxHashMap;
use stubs::Stubs;
use syscalls::Sysno;

/// All operations are forgotten once there are this many.
const MAX_OPERATIONS: usize = 200_000;

pub struct Emulator {
    /// The operation for each word. It is `None` if the instruction cannot be emulated.
    operations: FxHashMap<u32, Option<Operation>>,
    machine: Machine,
}

struct Machine {
    registers: Registers,
    vectors: Box<VectorRegisters>,
    memory: MemoryCopy,
    stubs: Stubs,
}

impl Emulator {
    pub fn new() -> Result<Self> {
        let machine = Machine {
            registers: Registers::default(),
            vectors: Box::default(),
            memory: MemoryCopy::default(),
            stubs: Stubs::new()?,
        };
        Ok(Self { operations: FxHashMap::default(), machine })
    }

    /// Starts from the state of a stopped thread, which must stay stopped for as long as `step` is called.
    /// Returns whether that state could be read.
    pub fn load(&mut self, task: Task, regs: &UserRegs) -> bool {
        let Machine { registers, vectors, memory, stubs } = &mut self.machine;
        if self.operations.len() >= MAX_OPERATIONS || stubs.is_nearly_full() {
            self.operations.clear();
            stubs.clear();
        }
        memory.reset(task);
        Registers::read(task, regs).map(|read| *registers = read).is_some() && vectors.read(task).is_some()
    }

    /// The instruction pointer and the general registers. The emulator adds no signatures, so they are left out.
    #[cfg(test)]
    pub(super) fn registers(&self) -> (u64, Vec<u64>) {
        let Registers { instruction_pointer, mut general, .. } = self.machine.registers;
        general[usize::from(LINK_REGISTER)] = without_signature(general[usize::from(LINK_REGISTER)]);
        (instruction_pointer, general.into())
    }

    /// Runs one instruction. Returns `None` if it is not supported, if it faults, or if its memory cannot be read.
    pub fn step(&mut self) -> Option<Step> {
        let Machine { registers, memory, stubs, .. } = &mut self.machine;
        let word = memory.read_integer(registers.instruction_pointer, INSTRUCTION_SIZE)? as u32;
        let operation = self.operations.entry(word).or_insert_with(|| Operation::of(word, stubs));
        self.machine.execute(operation.as_ref()?)
    }
}

impl Machine {
    fn execute(&mut self, operation: &Operation) -> Option<Step> {
        let address = self.registers.instruction_pointer;
        let next = address.wrapping_add(INSTRUCTION_SIZE as u64);
        let mut taken = None;
        match *operation {
            Operation::Nothing => {}
            Operation::Native(ref native) => native.run(self)?,
            Operation::Branch { target, condition, is_call } => {
                taken = self.registers.satisfies(condition).then(|| match target {
                    Target::Relative(offset) => address.wrapping_add_signed(offset),
                    Target::Register(register) => without_signature(self.registers.get(register)),
                });
                if is_call {
                    self.registers.set(LINK_REGISTER, next);
                }
            }
            Operation::LoadAddress { to, offset, from } => {
                self.registers.set(to, from.target(address, offset, u64::BITS))
            }
            Operation::ReadThreadPointer(to) => self.registers.set(to, self.registers.thread_pointer),
            Operation::RemoveSignature(of) => {
                self.registers.set(of, without_signature(self.registers.get(of)))
            }
            Operation::ZeroBlock(at) => {
                let size = zeroed_block_size();
                self.memory.write(self.registers.get(at) & !(size as u64 - 1), &vec![0; size])?;
            }
            Operation::SystemCall => {
                let call = Sysno::new(self.registers.get(SYSCALL_NUMBER) as u32 as usize);
                return Some(Step::SystemCall { call, next });
            }
        }
        self.registers.instruction_pointer = taken.unwrap_or(next);
        Some(taken.map_or(Step::Next, |to| Step::Taken { from: address, to }))
    }
}
