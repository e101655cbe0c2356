//! The registers of a stopped arm64 thread.
//!
//! Before a thread stops for a signal or an interrupt, arm64's kernel forgets which system call it was in. If the call is to
//! be restarted, the kernel also moves the thread back to the `svc` instruction by then. x86-64's does both after the
//! stop. The methods here infer the call from the code, and present the registers as x86-64 would.

use super::{PAGE_SIZE, SYSCALL_LENGTH, lost_argument};
use crate::events::Task;
use crate::sources::ptrace::address_space::AddressSpace;
use crate::sources::ptrace::requests::Tracee;
use crate::sources::ptrace::restart::{ERESTARTNOHAND, RESTART_RESULTS};
use callsite_binary::arch::aarch64::operands::{NamedRegister, Operands, VECTOR_SIZE};
use callsite_binary::arch::aarch64::registers::SYSCALL_NUMBER;
use callsite_binary::arch::aarch64::words::SYSTEM_CALL;
use callsite_binary::arch::{HOST, Register, Registers};
use syscalls::Sysno;

pub const SYSCALL_INSTRUCTION: [u8; 4] = SYSTEM_CALL.to_le_bytes();
/// The register set that holds the number of the present system call, or -1.
pub(super) const NT_ARM_SYSTEM_CALL: i32 = 0x404;
/// The kernel's `struct user_pt_regs` has `x0` to `x30`, and then these words.
const SP: usize = 31;
const PC: usize = 32;
const PSTATE: usize = 33;

#[derive(Clone, Copy)]
pub struct UserRegs {
    words: [u64; PSTATE + 1],
    is_64_bit: bool,
    position: Position,
    /// The first argument of the system call. Its result overwrites that in `x0`.
    first_argument: u64,
    /// The instruction that the thread runs next.
    next_instruction: u32,
}

#[derive(Clone, Copy, PartialEq)]
enum Position {
    OutsideCall,
    /// The thread is in a system call, or has run no instruction since one.
    AfterSvc,
    /// The thread is about to make a system call, which it has almost always made before.
    AtSvc,
}

impl UserRegs {
    /// Whether a result that asks for a restart takes effect only after the stop. Here `with_result` has to move the thread
    /// back itself, and the kernel does not undo that if a signal handler runs.
    pub const KERNEL_RESTARTS_AFTER_STOP: bool = false;

    pub fn read(tracee: Tracee) -> nix::Result<Self> {
        let mut bytes = [[0; size_of::<u64>()]; PSTATE + 1];
        let is_64_bit =
            tracee.read_register_set(libc::NT_PRSTATUS, bytes.as_flattened_mut())? == size_of_val(&bytes);
        let words = bytes.map(u64::from_ne_bytes);
        // A thread that is exiting may have no memory left to read.
        let around =
            tracee.read_word(words[PC].wrapping_sub(SYSCALL_LENGTH)).filter(|_| is_64_bit).unwrap_or(0);
        let (previous, next_instruction) = (around as u32, (around >> 32) as u32);
        let position = match (previous, next_instruction) {
            (SYSTEM_CALL, _) => Position::AfterSvc,
            (_, SYSTEM_CALL) => Position::AtSvc,
            _ => Position::OutsideCall,
        };
        Ok(Self { words, is_64_bit, position, first_argument: words[0], next_instruction })
    }

    pub fn write(self, tracee: Tracee) -> nix::Result<()> {
        tracee.write_register_set(libc::NT_PRSTATUS, self.words.map(u64::to_ne_bytes).as_flattened())
    }

    /// The value of `x0` to `x30`, or of the stack pointer as number 31.
    pub fn general(&self, register: Register) -> u64 {
        self.words[usize::from(register)]
    }

    /// The processor state, whose top four bits are the condition flags.
    pub fn pstate(&self) -> u64 {
        self.words[PSTATE]
    }

    pub fn instruction_pointer(&self) -> u64 {
        self.words[PC] + if self.position == Position::AtSvc { SYSCALL_LENGTH } else { 0 }
    }

    pub fn stack_pointer(&self) -> u64 {
        self.words[SP]
    }

    /// The registers by their DWARF numbers, for unwinding. Returns `None` for a 32-bit program.
    pub fn dwarf_registers(&self) -> Option<Registers> {
        let mut registers = Registers::at(HOST, self.stack_pointer(), self.instruction_pointer());
        for (number, value) in (0..).zip(&self.words[..SP]) {
            registers.set(number, Some(*value));
        }
        self.is_64_bit.then_some(registers)
    }

    /// The system call that the thread is entering or leaving.
    pub fn syscall(&self) -> Option<Sysno> {
        Sysno::new(self.general(SYSCALL_NUMBER) as u32 as usize)
            .filter(|_| self.position != Position::OutsideCall)
    }

    /// Once the call has a result, the first of these is right only after `with_recovered_arguments`.
    pub fn arguments(&self) -> [u64; 6] {
        std::array::from_fn(|index| if index == 0 { self.first_argument } else { self.words[index] })
    }

    /// The result of the system call that the thread is leaving. An error is a negative `errno`.
    pub fn result(&self) -> i64 {
        if self.position == Position::AtSvc { ERESTARTNOHAND } else { self.words[0] as i64 }
    }

    /// The same registers with all the arguments of the call that the thread is leaving. Returns `None` if they are not
    /// certain. `was_seen_blocked` says that this stop is known to have woken the thread from a wait.
    pub fn with_recovered_arguments(self, task: Task, was_seen_blocked: bool) -> Option<Self> {
        Some(Self { first_argument: lost_argument::recover(&self, task, was_seen_blocked)?, ..self })
    }

    /// The same registers with the arguments that `earlier` has for the same call.
    pub fn with_arguments_of(self, earlier: &Self) -> Self {
        Self { first_argument: earlier.first_argument, ..self }
    }

    pub fn is_64_bit(&self) -> bool {
        self.is_64_bit
    }

    /// arm64 has nothing like x86's resume flag.
    pub fn has_resume_flag(&self) -> bool {
        false
    }

    /// Whether the registers alone allow that the thread has just had a page fault.
    pub fn may_follow_fault(&self) -> bool {
        Operands::of_word(self.next_instruction)
            .is_some_and(|next| next.access().is_some() || next.zeroes_block())
    }

    /// Whether it has, given that `may_follow_fault` holds and that the thread has had faults lately.
    ///
    /// Nothing in the registers tells a fault from an interrupt. The instruction is taken to have faulted if it is about to
    /// touch the first bytes of a page, or to store the first value in a page of zeros.
    pub fn follows_fault(&self, task: Task, memory: &mut AddressSpace) -> bool {
        let Some(next) = Operands::of_word(self.next_instruction) else { return false };
        let Some(access) = next.access() else {
            return next.pointer(1).is_some_and(|block| self.general(block).is_multiple_of(PAGE_SIZE));
        };
        let (address, size) = access.locate(|register| self.general(register), VECTOR_SIZE);
        let page = address - address % PAGE_SIZE;
        // An access that is not aligned may begin in the page before.
        let last_offset = address.wrapping_add(size as u64 - 1) % PAGE_SIZE;
        let stored = next.register(0).and_then(NamedRegister::general).filter(|_| access.is_store);
        last_offset < 2 * size as u64
            || stored.is_some_and(|register| self.general(register) != 0)
                && memory.read_words(task, page) == Some([0; PAGE_SIZE as usize / size_of::<u64>()])
    }

    pub fn with_result(mut self, result: i64) -> Self {
        let after_svc = self.instruction_pointer();
        (self.position, self.words[PC], self.words[0]) = match RESTART_RESULTS.contains(&result) {
            true => (Position::AtSvc, after_svc - SYSCALL_LENGTH, self.first_argument),
            false => (Position::AfterSvc, after_svc, result as u64),
        };
        self
    }

    /// Moves a thread to the `svc` instruction at this address, to make this call next.
    pub fn with_syscall_at(mut self, address: u64, syscall: Sysno, arguments: [u64; 6]) -> Self {
        self.words[..arguments.len()].copy_from_slice(&arguments);
        self.words[usize::from(SYSCALL_NUMBER)] = syscall.id() as u64;
        self.words[PC] = address;
        Self { position: Position::AtSvc, first_argument: arguments[0], ..self }
    }
}
