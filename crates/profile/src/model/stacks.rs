//! Locations, the tree of stacks that is built from them, and the reasons why a stack can end early.

use super::address::Address;
use super::{LocationId, ModuleId, StackId};
use serde::{Deserialize, Serialize};

/// An instruction on some stack. For a caller, the address is the last byte of its call instruction.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Location {
    pub module: ModuleId,
    pub address: Address,
}

/// A node of the tree of all stacks: a location, and the stack that called it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Stack {
    pub location: LocationId,
    pub caller: Caller,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum Caller {
    /// The caller is always an earlier row of the table, so a chain of callers cannot loop.
    Stack(StackId),
    None(StackEnd),
}

/// Why a stack has no further caller. The file stores the variants of this enum and of those below by position, so
/// add new ones at the end.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub enum StackEnd {
    /// The stack reaches the thread's start.
    Complete,
    /// The stack was unwound correctly as far as the recorded data went.
    Truncated(Truncation),
    /// Unwinding failed.
    Broken(UnwindError),
    /// The stack reaches the thread's start, but the unwind tables and the copy of the stack were not enough for that.
    /// `Recording::stack_ends` gives such a stack as `Complete`.
    Recovered(Recovery),
}

/// How a stack's callers were recovered. A stack that needed several ways has the last of them.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub enum Recovery {
    /// A frame was unwound by what its function's instructions do.
    Instructions,
    FramePointers,
    /// The outer frames are those of another stack, which had the same frame at the same stack address.
    Joined,
    /// ptrace stopped the thread and read its stack, in a recording with perf events.
    Traced,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub enum Truncation {
    CopyLimit,
    UntouchedPage,
    OtherStack,
    NotRecorded,
    ChainEnded,
    LargeFrame,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub enum UnwindError {
    NoUnwindTable,
    NoBinary,
    UnmappedCode,
    FalseReturnAddress,
    UnusableRule,
    NoRegisters,
    Skid,
}

impl StackEnd {
    pub fn is_complete(self) -> bool {
        matches!(self, Self::Complete | Self::Recovered(_))
    }

    /// Why the stack is incomplete, in words, or `None` if it is complete.
    pub fn reason(self) -> Option<&'static str> {
        Some(match self {
            Self::Complete | Self::Recovered(_) => return None,
            Self::Truncated(Truncation::CopyLimit) => "the stack is deeper than the copy",
            Self::Truncated(Truncation::LargeFrame) => "a large frame does not fit in the copy",
            Self::Truncated(Truncation::UntouchedPage) => "the copy ended at an untouched page",
            Self::Truncated(Truncation::OtherStack) => "the callers are on another stack",
            Self::Truncated(Truncation::NotRecorded) => "the callers were not recorded",
            Self::Truncated(Truncation::ChainEnded) => "the recorded call chain ends early",
            Self::Broken(UnwindError::NoUnwindTable) => "no unwind table",
            Self::Broken(UnwindError::NoBinary) => "the binary could not be read",
            Self::Broken(UnwindError::UnmappedCode) => "code in no known mapping",
            Self::Broken(UnwindError::FalseReturnAddress) => "the unwind table led to no call",
            Self::Broken(UnwindError::UnusableRule) => "an unwind rule could not be followed",
            Self::Broken(UnwindError::NoRegisters) => "no 64-bit registers",
            Self::Broken(UnwindError::Skid) => "the registers were taken after the precise address",
        })
    }

    /// The inverse of `label`, for reading callsite's own exports.
    pub fn labelled(name: &str) -> Option<Self> {
        use {Truncation::*, UnwindError::*};
        name.strip_prefix('[')?;
        let truncated =
            [CopyLimit, UntouchedPage, OtherStack, NotRecorded, ChainEnded, LargeFrame].map(Self::Truncated);
        let broken =
            [NoUnwindTable, NoBinary, UnmappedCode, FalseReturnAddress, UnusableRule, NoRegisters, Skid]
                .map(Self::Broken);
        truncated.into_iter().chain(broken).find(|end| end.label().as_deref() == Some(name))
    }

    /// The name that trees and exports show in place of the missing callers.
    pub fn label(self) -> Option<String> {
        let kind = if matches!(self, Self::Truncated(_)) { "truncated" } else { "broken" };
        self.reason().map(|reason| format!("[{kind}: {reason}]"))
    }
}
