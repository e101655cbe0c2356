//! The boundary around everything that depends on a processor architecture.
//!
//! Code is decoded and unwound by its own architecture, which is chosen at run time with [`of`]. So any machine can read a
//! profile or a `perf.data` file from any other. Each architecture has a folder that implements [`Arch`].

pub mod aarch64;
mod fingerprint;
mod instruction;
mod operation;
pub(crate) mod pointers;
mod registers;
mod wait;
pub mod x86_64;

pub use fingerprint::Fingerprint;
pub use instruction::{Flow, Instruction, Printer, Syntax, VectorUse};
pub use operation::{Location, MemoryAccess, Operation, OperationKind};
pub use registers::{Registers, Roles};
pub use wait::{system_call_of, wait_name};

use crate::derived_rules::machine::{Machine, Value};
use crate::unwind_tables::rule::{Cfa, RegisterRule, Rule, Step};
use callsite_profile::Architecture;
use std::collections::BTreeMap;
use std::fmt;
use std::ops::{ControlFlow, Range};

/// A register, by its DWARF number.
pub type Register = u16;

/// The size of a pointer in bytes. callsite reads only 64-bit little-endian ELF files.
pub const WORD: i64 = 8;

/// The architecture of this machine, and so of the programs that callsite records.
pub const HOST: Architecture =
    if cfg!(target_arch = "aarch64") { Architecture::Aarch64 } else { Architecture::X86_64 };

pub fn of(architecture: Architecture) -> &'static dyn Arch {
    match architecture {
        Architecture::X86_64 => &x86_64::X86_64,
        Architecture::Aarch64 => &aarch64::Aarch64,
    }
}

/// Returns the architecture for the `e_machine` field of an ELF header, if profiles have a name for it.
pub(crate) fn from_elf_machine(machine: object::Architecture) -> Option<Architecture> {
    match machine {
        object::Architecture::X86_64 => Some(Architecture::X86_64),
        object::Architecture::Aarch64 => Some(Architecture::Aarch64),
        _ => None,
    }
}

/// The error for code that cannot be decoded, because the profile does not state its architecture.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct NoDecoder;

impl fmt::Display for NoDecoder {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter.write_str("the profile does not say which architecture this code is for")
    }
}

impl std::error::Error for NoDecoder {}

/// What callsite needs to know about one architecture and its ABI in order to read a binary.
pub trait Arch: Sync {
    /// The page sizes that Linux can use on this architecture, smallest first.
    fn page_sizes(&self) -> &'static [u64];

    /// The size of the shortest instruction in bytes. Go calls this the PC quantum.
    fn min_instruction_size(&self) -> u8;

    /// The number of bytes before a return address that are enough to recognise the call.
    fn max_call_size(&self) -> usize;

    /// Decodes `code`, which starts at `address`. Every byte belongs to exactly one instruction.
    fn instructions<'a>(&self, code: &'a [u8], address: u64) -> Box<dyn Iterator<Item = Instruction> + 'a>;

    /// Finds the jump tables of one symbol, whose instructions are `code`, sorted by address. The result maps the
    /// address of each indirect jump whose table was found to the addresses that it can go to.
    fn jump_tables(
        &self,
        code: &[Instruction],
        entry: u64,
        data: &dyn ReadOnlyData,
    ) -> BTreeMap<u64, Vec<u64>>;

    /// Summarises a function's code in a way that does not depend on how it was linked.
    fn fingerprint(&self, code: &[u8], address: u64) -> Fingerprint;

    /// Describes the data flow of a function's instructions. Padding is left out, as it is from the fingerprint.
    fn operations(&self, code: &[u8], address: u64) -> Vec<Operation>;

    /// Whether `code` can end in a call instruction, as the bytes before a true return address do.
    fn ends_in_call(&self, code: &[u8]) -> bool;

    /// If `code` ends in a direct call, returns the address that it calls. `end` is the address after `code`.
    fn direct_call_destination(&self, code: &[u8], end: u64) -> Option<u64>;

    /// Whether `code` starts with the `rt_sigreturn` system call that a signal handler returns to.
    fn is_signal_trampoline(&self, code: &[u8]) -> bool;

    /// Whether `code` is the start of glibc's `__start_context`. `makecontext` makes that the return address of a
    /// coroutine's first function.
    fn is_coroutine_start(&self, code: &[u8]) -> bool;

    /// Whether the first instruction of `code` copies the stack pointer to the frame pointer.
    fn sets_frame_pointer(&self, code: &[u8]) -> bool;

    /// Whether `code` ends in the `clone` system call, or a few instructions after it. A new thread begins there.
    fn ends_after_clone(&self, code: &[u8]) -> bool;

    /// Whether the code seems to load this number of a system call, and to make the call soon after.
    fn makes_system_call(&self, code: &[u8], number: u32) -> bool;

    /// Whether a thread is in a system call, or has not run an instruction since one. `code_before` ends at its address.
    fn is_at_system_call(&self, registers: &Registers, code_before: &[u8]) -> bool;

    fn system_call_name(&self, number: u32) -> Option<&'static str>;

    /// Applies the effect of `instruction` on the general registers and the stack to a symbolic execution. It breaks
    /// if the instruction is invalid or ends the thread.
    fn execute(&self, instruction: &Instruction, machine: &mut Machine) -> ControlFlow<()>;

    /// The address that a return instruction would go to.
    fn return_address(&self, machine: &Machine) -> Value;

    fn roles(&self) -> &'static Roles;

    /// The registers that a sample asks for, as bits of `sample_regs_user`.
    fn perf_register_mask(&self) -> u64;

    /// Which extensions of DWARF its unwind tables may use.
    fn dwarf_vendor(&self) -> gimli::Vendor;

    /// The CFA rule at a function's first instruction, which holds again once the epilogue has removed the frame.
    fn cfa_at_entry(&self) -> Cfa;

    /// The unwind rule of a signal trampoline. The kernel fixes this layout, and only glibc describes it with CFI.
    fn signal_return_rule(&self) -> Rule;

    /// The unwind rule of a function that has set up the frame pointer, as far as that is the same for all of them.
    ///
    /// The frame pointer points at a frame record, which holds the caller's frame pointer and then the return address. Nothing
    /// tells where other registers are saved. On arm64 the record can be anywhere in its frame, so the CFA is only a lower bound.
    fn frame_pointer_step(&self) -> Step {
        let Roles { frame_pointer, instruction_pointer, callee_saved, .. } = *self.roles();
        let lost = callee_saved.iter().filter(|register| **register != frame_pointer);
        let saved = lost.map(|register| (*register, RegisterRule::Undefined)).chain([
            (frame_pointer, RegisterRule::Offset(-2 * WORD)),
            (instruction_pointer, RegisterRule::Offset(-WORD)),
        ]);
        Step { cfa: Cfa::Offset(frame_pointer, 2 * WORD), saved: saved.collect(), signal: false }
    }

    /// The unwind rule of a Go function at an instruction where its `pcsp` table has the value `frame_size`.
    /// `is_injected` says that Go's signal handler has faked the call to it, from an instruction that it interrupted.
    fn go_rule(&self, frame_size: i64, is_injected: bool) -> Rule;

    /// The unwind rule of Go's `runtime.asmcgocall` at the start of `code`, if that is its call of C and the frame pointer
    /// does not lead back from there to the goroutine's stack.
    fn go_rule_above_c(&self, code: &[u8], frame_size: i64) -> Option<Rule>;

    /// Whether a frame with this unwind rule has not set up the frame pointer. A chain of frame pointers then leads
    /// from it to its caller's caller. `is_go` says that the frame is in a Go binary.
    fn is_frameless(&self, step: &Step, function: FunctionBytes, is_go: bool) -> bool;

    /// The addresses of the stub that contains `address`, which lies in `plt`.
    fn plt_stub_at(&self, plt: &PltSection, address: u64) -> Range<u64>;

    /// The unwind rule at `address`, which lies in `plt`.
    fn plt_rule(&self, plt: &PltSection, address: u64) -> Rule;

    /// The address of the GOT slot that the PLT stub `code`, which starts at `address`, jumps through.
    fn plt_got_slot(&self, code: &[u8], address: u64) -> Option<u64>;

    /// The unwind rule at the start of `code`, if that lies in a veneer. A linker puts one between a call and a function
    /// that is out of its reach, and gives it no unwind table.
    fn veneer_rule(&self, code: &[u8]) -> Option<Rule>;
}

/// The code of a function, and the position of a frame in it. It is empty if the code is not known.
#[derive(Clone, Copy, Default)]
pub struct FunctionBytes<'a> {
    pub code: &'a [u8],
    pub position: usize,
}

/// Read access to a binary's constant data, where its jump tables are.
pub trait ReadOnlyData {
    /// The pointer at `address`, with its dynamic relocation applied.
    fn pointer_at(&self, address: u64) -> Option<u64>;

    /// The bytes from `address` to the end of its segment.
    fn bytes_from(&self, address: u64) -> &[u8];
}

/// A section of procedure linkage table (PLT) stubs, such as `.plt` or `.plt.sec`.
pub struct PltSection<'a> {
    pub addresses: Range<u64>,
    pub code: &'a [u8],
}

impl PltSection<'_> {
    /// The part of the section's code that lies in `range`.
    fn code_in(&self, range: Range<u64>) -> &[u8] {
        let offset =
            |address: u64| (address.saturating_sub(self.addresses.start) as usize).min(self.code.len());
        self.code.get(offset(range.start)..offset(range.end)).unwrap_or_default()
    }
}
