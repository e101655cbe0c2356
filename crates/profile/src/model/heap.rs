//! The history of a program's heap, from which the analyses compute the four heap events.
//!
//! A block that was sampled appears when it is allocated and when it is freed. All other blocks appear only as sums. The
//! two together give exact totals.

use super::{EventKind, RunId, StackId, ThreadId, Unit};
use crate::names::file_name;
use crate::text::units::cost;
use serde::{Deserialize, Serialize};
use std::collections::BTreeSet;
use std::fmt;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum HeapEvent {
    /// The bytes of all allocations.
    Allocated,
    /// The number of allocations.
    Allocations,
    /// The bytes that were live when there were the most.
    Peak,
    /// The bytes that were still live when their process or the recording ended.
    Unfreed,
}

impl HeapEvent {
    pub const ALL: [Self; 4] = [Self::Allocated, Self::Allocations, Self::Peak, Self::Unfreed];

    pub fn name(self) -> &'static str {
        ["allocated", "allocations", "peak", "unfreed"][self as usize]
    }

    pub fn named(name: &str) -> Option<Self> {
        Self::ALL.into_iter().find(|event| event.name() == name)
    }

    pub fn kind(self) -> EventKind {
        let unit = if self == Self::Allocations { Unit::Occurrences } else { Unit::Bytes };
        EventKind { name: self.name().to_owned(), unit, period: None }
    }

    /// Whether the event is about the blocks that are live at one moment.
    pub fn is_live(self) -> bool {
        matches!(self, Self::Peak | Self::Unfreed)
    }
}

/// One row of the history. The rows of a run are together and in the order of their times, and the first is `Start`.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct HeapRow {
    pub run: RunId,
    /// Nanoseconds since the start of the run.
    pub time: u64,
    pub change: HeapChange,
}

/// The file stores variants by position, so add new ones at the end.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum HeapChange {
    /// The stack and the thread that get the bytes which no sample accounts for.
    Start {
        stack: StackId,
        thread: ThreadId,
    },
    Allocated(SampledBlock),
    /// `block` is the position of the block's `Allocated` row among the rows of the run.
    Freed {
        block: u32,
        cause: FreeCause,
    },
    /// The live bytes in blocks that were not sampled have risen to `peak` since the previous row, and are now `live`.
    UnsampledLive {
        peak: u64,
        live: u64,
    },
    /// More allocations have been made that were not sampled.
    UnsampledAllocations {
        bytes: u64,
        count: u64,
    },
    /// A process has ended with this many live bytes in blocks that were not sampled.
    UnsampledUnfreed(u64),
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct SampledBlock {
    pub stack: StackId,
    pub thread: ThreadId,
    pub size: u64,
    /// The number of blocks that it stands for, which is the inverse of the probability that it had of being sampled.
    pub weight: u32,
    /// Whether `realloc` made it from a smaller block.
    pub has_grown: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum FreeCause {
    /// The thread that allocated the block has freed it, after this many other allocations. The number stops at 255.
    SameThread(u8),
    OtherThread,
    Realloc,
    /// The block was never freed, but its process has ended.
    ProcessEnd,
    /// The block's address was allocated again, so the record of its end must have been lost.
    Unknown,
}

impl HeapChange {
    pub fn origin_mut(&mut self) -> Option<(&mut StackId, &mut ThreadId)> {
        match self {
            Self::Start { stack, thread } | Self::Allocated(SampledBlock { stack, thread, .. }) => {
                Some((stack, thread))
            }
            _ => None,
        }
    }
}

/// How the heap was recorded, and what the recording is known to miss.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct HeapSampling {
    /// The mean number of bytes between two samples, if the user chose it.
    pub interval: Option<u64>,
    pub losses: HeapLosses,
    pub unseen: BTreeSet<UnseenHeap>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct HeapLosses {
    /// The records of sampled blocks that were dropped because callsite had stalled. The totals still have those blocks.
    pub records: u64,
    /// The threads whose allocations were not counted.
    pub threads: u64,
    /// Single allocations that were not counted.
    pub allocations: u64,
    /// The blocks that are known to have been freed by a call that was not intercepted.
    pub frees: u64,
}

impl HeapLosses {
    pub fn and(self, more: Self) -> Self {
        Self {
            records: self.records.saturating_add(more.records),
            threads: self.threads.saturating_add(more.threads),
            allocations: self.allocations.saturating_add(more.allocations),
            frees: self.frees.saturating_add(more.frees),
        }
    }
}

impl HeapSampling {
    pub fn and(mut self, more: Self) -> Self {
        self.unseen.extend(more.unseen);
        let interval = self.interval.filter(|_| self.interval == more.interval);
        Self { interval, losses: self.losses.and(more.losses), unseen: self.unseen }
    }
}

/// A program whose memory is not in the profile, or not all of it.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct UnseenHeap {
    pub cause: UnseenCause,
    pub program: String,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum UnseenCause {
    Static,
    Go,
    /// The executable itself defines `malloc`.
    OwnMalloc,
    /// It has the allocator of this name, under other names than `malloc`.
    OtherAllocator(String),
    Sanitizer,
    NotLoaded,
    /// It had this many bytes of anonymous memory, far more than it allocated with `malloc`.
    OtherMemory(u64),
}

impl UnseenHeap {
    /// Whether the program's own allocations are certainly missing.
    pub fn is_certain(&self) -> bool {
        !matches!(self.cause, UnseenCause::OtherMemory(_))
    }
}

/// Whole sentences, which name the cause and what works instead.
impl fmt::Display for UnseenHeap {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        const PAGE_FAULTS: &str = "`callsite record -e page-faults` shows the lines that touch new memory.";
        let name = file_name(&self.program);
        let (reason, remedy) = match &self.cause {
            UnseenCause::Static => ("it is linked statically".to_owned(), "Link it dynamically."),
            UnseenCause::Go => (
                "Go has its own allocator".to_owned(),
                "Write Go's own heap profile with runtime/pprof, and open it with `callsite top -i FILE`.",
            ),
            UnseenCause::OwnMalloc => (
                "it defines its own malloc".to_owned(),
                "Build it with the system's allocator, or with its own as a shared library.",
            ),
            UnseenCause::OtherAllocator(allocator) => (
                format!("{allocator} is linked into it under other names than malloc"),
                "Build it with the system's allocator.",
            ),
            UnseenCause::Sanitizer => {
                ("a sanitizer replaces its allocator".to_owned(), "Build it without -fsanitize.")
            }
            UnseenCause::NotLoaded => (
                "it did not load callsite's library".to_owned(),
                "That happens if LD_PRELOAD is removed or replaced, if `ulimit -v` is low, or if the program is 32-bit, \
                 setuid or run by another user.",
            ),
            UnseenCause::OtherMemory(bytes) => {
                return write!(
                    formatter,
                    "{name} used {} of memory, far more than it allocated with malloc. The rest is not in the heap \
                     profile. It may come from mmap, another allocator, large variables or fragmentation. {PAGE_FAULTS}",
                    cost(*bytes, Unit::Bytes)
                );
            }
        };
        write!(
            formatter,
            "callsite cannot see the allocations of {name}, because {reason}. {remedy} {PAGE_FAULTS}"
        )
    }
}
