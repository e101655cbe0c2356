//! Reading the stack that is being unwound.

use super::UNUSABLE_RULE;
use crate::events::{PagedCopy, Sample, StackCopy};
use callsite_binary::arch::WORD;
use callsite_profile::{StackEnd, Truncation};

/// No thread's stack is larger than this, so an address that is further from the stack pointer is on another stack.
const MAX_STACK_BYTES: usize = 1 << 30;
/// This is more frames than fit in a stack of 8 MB.
const MAX_FRAMES: usize = 1 << 20;
/// A sample also has the kernel's frames, and those whose return address is in a register.
const MAX_FRAMES_OUTSIDE_COPY: usize = 1024;

pub enum Memory<'a> {
    /// The kernel's copy of the stack, which begins at the stack pointer.
    Copy {
        start: u64,
        bytes: &'a [u8],
        /// Whether the copy is as large as was asked for. The kernel stops earlier at a page that is not present.
        at_limit: bool,
    },
    /// The same, split into pages.
    PagedCopy { start: u64, copy: &'a PagedCopy, at_limit: bool },
    /// A function that reads a word from the memory of a stopped thread.
    Live(&'a dyn Fn(u64) -> Option<u64>),
}

impl<'a> Memory<'a> {
    pub fn copied_by(sample: &'a Sample) -> Self {
        let start = sample.registers.and_then(|registers| registers.stack_pointer()).unwrap_or(0);
        let at_limit = sample.stack_at_limit;
        match &sample.stack {
            StackCopy::Contiguous(bytes) => Self::Copy { start, bytes, at_limit },
            StackCopy::Paged(copy) => Self::PagedCopy { start, copy, at_limit },
        }
    }

    /// Reads the word at an address. The error says why the stack has to end if it needs this word.
    pub fn word(&self, address: u64) -> Result<u64, StackEnd> {
        let offset_from = |start| address.wrapping_sub(start) as usize;
        let (word, start, at_limit) = match *self {
            Self::Live(read) => return read(address).ok_or(UNUSABLE_RULE),
            Self::Copy { start, bytes, at_limit } => {
                (bytes.get(offset_from(start)..).and_then(<[u8]>::first_chunk).copied(), start, at_limit)
            }
            Self::PagedCopy { start, copy, at_limit } => (copy.word(offset_from(start)), start, at_limit),
        };
        match word {
            Some(word) => Ok(u64::from_ne_bytes(word)),
            None if offset_from(start) > MAX_STACK_BYTES => Err(StackEnd::Truncated(Truncation::OtherStack)),
            None if at_limit => Err(StackEnd::Truncated(Truncation::CopyLimit)),
            None => Err(StackEnd::Truncated(Truncation::UntouchedPage)),
        }
    }

    /// A bound on the depth of this stack, which ends a cycle. Each frame takes at least a word, so only a forged signal
    /// context could lead to more frames.
    pub(super) fn max_frames(&self) -> usize {
        match self {
            Self::Copy { bytes, .. } => bytes.len() / WORD as usize + MAX_FRAMES_OUTSIDE_COPY,
            Self::PagedCopy { copy, .. } => copy.len() / WORD as usize + MAX_FRAMES_OUTSIDE_COPY,
            Self::Live(_) => MAX_FRAMES,
        }
    }

    /// Follows the chain of frame pointers that starts with `first`. `second` is used if that one cannot be read.
    pub fn frame_pointers(&self, first: Option<u64>, second: Option<u64>) -> impl Iterator<Item = u64> {
        let next =
            move |pointer: &u64| self.word(*pointer).ok().or(second.filter(|_| Some(*pointer) == first));
        std::iter::successors(first, move |pointer| next(pointer).filter(|next| next != pointer))
            .take(self.max_frames())
    }
}
