//! The address spaces in which a number can name code. Mixing them up works with some linkers and gives wrong names
//! with others, so each has a type.

use super::ScriptFunctionId;
use serde::{Deserialize, Serialize};
use std::num::NonZeroU32;

/// An address in a running process.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct ProcessAddress(pub u64);

/// A position in the file that a process mapped.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct FileOffset(pub u64);

/// An address as the ELF file, its symbols and its debug information state it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct ElfAddress(pub u64);

/// Where a location lies within its module. The file stores variants by position, so add new ones at the end.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum Address {
    /// The module's ELF file was read. Only its addresses can be looked up in symbols or machine code.
    Elf(ElfAddress),
    /// The module's file could not be read, so only the offset is known. In the kernel, the offset counts from the
    /// symbol at which perf anchors the mapping, such as `_text`.
    Offset(FileOffset),
    /// The code has no file, as with JIT code, or the location comes from a pprof file.
    Process(ProcessAddress),
    /// The location is no instruction. It says what the thread was waiting for.
    Wait(Wait),
    /// The location has no address, as in folded stacks, which give only names.
    None,
    /// The jump of a tail call, in the module's ELF file. Its frame was not on the stack, and has been restored.
    TailCall(ElfAddress),
    /// Like `TailCall`, if the function has several jumps that may have been taken. The address is that of the first.
    /// It tells the symbol, but no cost belongs to that instruction.
    AmbiguousTailCall(ElfAddress),
    /// An address that JIT code has used more than once. `load` counts through the code in the process's jitdump file.
    Reused { address: ProcessAddress, load: u32 },
    /// A line of a function that an interpreter runs.
    Interpreted { function: ScriptFunctionId, line: Option<NonZeroU32> },
}

/// What a thread that is not running waits for. The file stores variants by position, so add new ones at the end.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum Wait {
    /// The thread is blocked in the system call with this number.
    Call(u32),
    PageFault,
    /// A signal has stopped the thread, and it waits for `SIGCONT`.
    Stopped,
    /// The thread could run, and waits for a CPU.
    Runnable,
    /// The thread waits for Python's global interpreter lock.
    Gil,
}

impl Address {
    /// The address of the location's instruction in the ELF file, if that is known.
    pub fn elf(self) -> Option<ElfAddress> {
        match self {
            Self::Elf(address) | Self::TailCall(address) => Some(address),
            _ => None,
        }
    }

    /// The address of the location's instruction as the pieces of its symbol count. JIT code keeps its process address.
    pub fn in_pieces(self) -> Option<u64> {
        matches!(self, Self::Elf(_) | Self::TailCall(_) | Self::Process(_) | Self::Reused { .. })
            .then(|| self.number())
    }

    /// Some address of the location's symbol in the ELF file.
    pub fn in_symbol(self) -> Option<ElfAddress> {
        if let Self::AmbiguousTailCall(address) = self { Some(address) } else { self.elf() }
    }

    pub fn is_tail_call(self) -> bool {
        matches!(self, Self::TailCall(_) | Self::AmbiguousTailCall(_))
    }

    /// The bare number, for names and for other tools' formats, which have only one kind of address. Different waits
    /// get different numbers.
    pub fn number(self) -> u64 {
        match self {
            Self::Elf(ElfAddress(number))
            | Self::TailCall(ElfAddress(number))
            | Self::Offset(FileOffset(number))
            | Self::Process(ProcessAddress(number))
            | Self::Reused { address: ProcessAddress(number), .. } => number,
            Self::None
            | Self::AmbiguousTailCall(_)
            | Self::Interpreted { .. }
            | Self::Wait(Wait::PageFault) => 0,
            Self::Wait(Wait::Stopped) => 1,
            Self::Wait(Wait::Call(number)) => u64::from(number) + 2,
            Self::Wait(Wait::Runnable) => u64::from(u32::MAX) + 3,
            Self::Wait(Wait::Gil) => u64::from(u32::MAX) + 4,
        }
    }
}
