//! The events that a source of samples sends to the rest of the pipeline, in the order in which they happened.
//!
//! An event here is a message, such as a sample or a new mapping, and is the same for every source. What the samples
//! count, such as `cycles`, is identified by an `EventId`.

mod held_stack;
pub(crate) mod queue;
mod stack_copy;

pub use held_stack::HeldStack;
pub use stack_copy::{PagedCopy, StackCopy};

use callsite_binary::arch::Registers;
use callsite_profile::Wait;
use callsite_profile::address::{FileOffset, ProcessAddress};
use callsite_profile::{
    BranchRange, BranchSampling, EventId, HeapChange, HeapLosses, Losses, StackEnd, UnseenHeap, Usage,
};
use std::{ops::Range, path::PathBuf, sync::Arc, time::Instant};

/// A thread, with the process that it belongs to.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Task {
    pub pid: u32,
    pub tid: u32,
}

#[derive(Debug, PartialEq)]
pub enum Event {
    /// It is shared so that the thread that allocated it can also be the one to free it.
    Sample(Arc<Sample>),
    UnwoundSample(UnwoundSample),
    Branches(BranchSample),
    Heap(HeapUpdate),
    /// Code was mapped. It replaces whatever was at those addresses.
    Map(Mapping),
    /// A thread was created. If the two tasks differ in `pid`, it is the first thread of a new process.
    Fork {
        parent: Task,
        child: Task,
    },
    /// The process called `exec`. The next file that it maps is its executable.
    Exec {
        pid: u32,
        name: String,
    },
    /// A thread has a new name, which the kernel calls its `comm`.
    Name {
        task: Task,
        name: String,
    },
    Exit(Task),
    /// ptrace starts or ceases to add this thread's system time to a clock of perf events.
    ///
    /// A timer interrupt that is held back until a page fault returns arrives in user mode, with the resume flag (RF) set.
    /// Perf events count it as user time, and ptrace as system time. So that it counts only once, the perf samples of such
    /// a thread are dropped if they have that flag, and ptrace keeps all of its own that have it.
    TracedForSystemTime {
        task: Task,
        event: EventId,
        is_traced: bool,
    },
    /// A warning about the recording, which is saved in the profile and shown with its reports.
    Note(String),
    /// The times of the samples that follow count from this moment, and their processes are running.
    RunStarted(Instant),
    /// The times of the samples that follow count from these nanoseconds of `CLOCK_MONOTONIC`, which jitdump files use.
    ClockOrigin(u64),
    /// The total losses of this run so far.
    Losses(Losses),
    /// The time that the run has taken so far.
    Usage(Usage),
    /// An interval of `--every` has just ended. Some of its samples may still follow.
    IntervalEnd(IntervalEnd),
    /// This run of a repeated recording was stopped before its end.
    CutShort,
    /// The following events belong to the next run, which has its own processes, times and losses.
    NextRun,
}

/// The moment at which one interval ends and the next one starts.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct IntervalEnd {
    /// The nanoseconds on the clock of [`Event::ClockOrigin`].
    pub monotonic: u64,
    /// The nanoseconds since the Unix epoch.
    pub unix: Option<u64>,
    /// The time that the whole run has taken so far.
    pub usage: Usage,
}

impl IntervalEnd {
    pub fn now(usage: Usage) -> Self {
        let unix = std::time::UNIX_EPOCH.elapsed().ok().map(|time| time.as_nanos() as u64);
        Self { monotonic: monotonic_now(), unix, usage }
    }
}

/// News from the library that samples allocations.
#[derive(Debug, PartialEq)]
pub enum HeapUpdate {
    /// The heap of this run is about to be recorded.
    Start,
    /// The next rows of the heap's history, each with the nanoseconds since the start of the run.
    Changes(Vec<(u64, HeapChange)>),
    /// A process with this executable has loaded the library, or has inherited it through `fork`.
    Connected {
        pid: u32,
        path: PathBuf,
        is_forked: bool,
    },
    Unseen(UnseenHeap),
    /// The losses since the previous such update.
    Losses(HeapLosses),
}

/// The registers and the stack of a thread at its call of the allocator.
pub struct AllocationCall<'a> {
    pub task: Task,
    /// The first instruction of the allocator's function.
    pub address: ProcessAddress,
    pub registers: Registers,
    /// The copy of the stack, from the stack pointer upwards.
    pub stack: &'a [u8],
    /// Whether `stack` has the full size that was requested, so that the real stack may be longer.
    pub stack_at_limit: bool,
}

/// What ptrace adds to the samples that perf events take of a thread.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct TracedParts {
    /// The time in the kernel.
    pub system_time: bool,
    /// The stacks that do not fit in the kernel's copy.
    pub uncopied_stacks: bool,
    /// The frames of an interpreter.
    pub script_frames: bool,
    /// Branch records.
    pub branches: bool,
}

impl TracedParts {
    /// Whether ptrace reads stacks that take the place of those of perf events.
    pub fn has_stacks(self) -> bool {
        self.uncopied_stacks || self.script_frames
    }
}

/// The present time, as [`Event::ClockOrigin`] counts it.
pub fn monotonic_now() -> u64 {
    let now =
        nix::time::clock_gettime(nix::time::ClockId::CLOCK_MONOTONIC).expect("Linux always has this clock");
    std::time::Duration::from(now).as_nanos() as u64
}

impl Event {
    /// Returns the memory that a sample's stack and call chain take. That of other events is negligible, and counts as 0.
    pub fn heap_size(&self) -> usize {
        if let Self::Sample(sample) = self { sample.heap_size() } else { 0 }
    }
}

/// A sample whose stack has not been unwound yet.
#[derive(Clone, Debug, PartialEq)]
pub struct Sample {
    pub task: Task,
    /// Nanoseconds since the start of the run.
    pub time: u64,
    pub event: EventId,
    /// The cost that the sample stands for, in the event's unit.
    pub weight: u64,
    /// The address of the sampled instruction.
    pub address: ProcessAddress,
    /// Whether the CPU itself recorded `address` in user space, as `precise_ip` asks for. The registers and the stack are
    /// then from a few instructions later, when the interrupt arrived.
    pub is_precise: bool,
    /// The frames inside the kernel, innermost first. The user-space frames are their callers.
    pub kernel: Vec<ProcessAddress>,
    pub callers: Callers,
    pub registers: Option<Registers>,
    pub stack: StackCopy,
    /// Whether `stack` has the full size that was requested, so that the real stack may be longer.
    pub stack_at_limit: bool,
    /// The branches that led up to the sample, if the CPU recorded them.
    pub branches: Option<BranchSample>,
}

/// The branch records of one branch stack, or of the part of a burst between two system calls.
#[derive(Clone, Debug, PartialEq)]
pub struct BranchSample {
    pub task: Task,
    /// The ranges, each with the number of times that it ran.
    pub ranges: Vec<(BranchRange<ProcessAddress>, u64)>,
    /// The weight of each of those times: the cost that the sample stands for, divided by the sample's length.
    pub weight: u64,
    /// What the sample adds to the profile's counts.
    pub counts: BranchSampling,
}

/// One or more samples whose stack an `Unwinder` has already unwound. `weight` is the total of all `count` of them.
#[derive(Clone, Debug, PartialEq)]
pub struct UnwoundSample<Stack = HeldStack> {
    pub task: Task,
    pub time: u64,
    pub event: EventId,
    pub stack: Stack,
    pub count: u64,
    pub weight: u64,
}

/// A thread that is stopped or blocked, so that its stack can be read in place.
pub struct StoppedThread<'a> {
    pub task: Task,
    pub address: ProcessAddress,
    pub registers: Option<Registers>,
    /// What the thread is waiting in, such as a system call.
    pub wait: Option<Wait>,
    /// The address of the futex, if the wait is for one.
    pub futex: Option<u64>,
    /// Whether the stack stands for no time of its own, and is read for the samples of perf events around it. That is done if
    /// it does not fit in the kernel's copy, or if the process has an interpreter.
    pub is_beside_perf: bool,
    /// Reads the word at an address in the thread's memory.
    pub memory: &'a dyn Fn(u64) -> Option<u64>,
    /// Fills a buffer from an address on, and returns the number of bytes that could be read.
    pub bytes: &'a dyn Fn(u64, &mut [u8]) -> usize,
}

/// A frame on top of the program's own, which says what the thread was doing.
#[derive(Clone, Copy)]
pub enum Leaf {
    /// It was running in the kernel, whose frames ptrace cannot see.
    Kernel,
    Wait(Wait),
}

/// Direct access to the sample processor, for a sampler that cannot resume a thread until its stack has been unwound.
pub trait Unwinder: Send + Sync {
    /// Processes these events before it returns.
    fn take(&self, events: Vec<Event>);
    /// Unwinds a thread's stack. If `wanted` rejects the way in which the stack ends, the stack is not stored, and that
    /// end is the error.
    fn unwind(
        &self,
        stopped: &StoppedThread,
        wanted: &dyn Fn(StackEnd) -> bool,
    ) -> Result<HeldStack, StackEnd>;
    /// Returns the stack with this innermost frame, in place of the frame of a wait if it has one.
    fn with_leaf(&self, stack: &HeldStack, leaf: Leaf) -> HeldStack;
    /// The threads that have started and not exited, according to the events so far.
    fn living_threads(&self) -> Vec<Task>;
    /// The processes in which perf events lose too many callers, because their stacks do not fit in the copy.
    fn processes_with_lost_callers(&self) -> Vec<u32>;
    /// The processes that have loaded an interpreter whose frames callsite can read.
    fn processes_with_scripts(&self) -> Vec<u32>;
}

/// The source of a sample's user-space frames. Every list starts with the innermost frame.
#[derive(Clone, Debug, PartialEq)]
pub enum Callers {
    /// The frames have to be unwound from the registers and the stack copy. The list is the frame-pointer call chain, if
    /// the kernel recorded one too, and starts at the instruction that the interrupt stopped.
    InCopy(Vec<ProcessAddress>),
    /// The current instruction, followed by the return addresses that the frame pointers led to.
    Returns(Vec<ProcessAddress>),
    /// The current instruction, followed by the call instructions from the last branch records (LBR).
    Calls(Vec<ProcessAddress>),
    /// The callers were not recorded. At most the current instruction is known.
    Unknown(Option<ProcessAddress>),
    /// The sample is from a kernel thread, which has no user-space frames.
    None,
}

impl Sample {
    fn heap_size(&self) -> usize {
        let user_frames = match &self.callers {
            Callers::InCopy(chain) | Callers::Returns(chain) | Callers::Calls(chain) => chain.len(),
            Callers::Unknown(_) | Callers::None => 0,
        };
        let branches = self.branches.as_ref().map_or(0, |branches| size_of_val(&branches.ranges[..]));
        self.stack.len() + branches + size_of::<ProcessAddress>() * (self.kernel.len() + user_frames)
    }
}

/// The PID, -1, under which perf lists the mappings of the kernel and its modules.
pub const KERNEL_PID: u32 = u32::MAX;

/// A range of executable memory in a process.
#[derive(Clone, Debug, PartialEq)]
pub struct Mapping {
    pub task: Task,
    pub range: Range<ProcessAddress>,
    /// The offset in the backing file at which the range starts.
    pub offset: FileOffset,
    pub backing: Backing,
    /// The mappings of files that were in this range before, if the source could not report them while they existed.
    pub replaces: Vec<Mapping>,
}

impl Mapping {
    /// The mapping that the loader made here, which is this one unless it replaced another.
    pub fn as_loaded(&self) -> &Self {
        self.replaces.first().unwrap_or(self)
    }
}

/// Where a mapping's code comes from.
#[derive(Clone, Debug, PartialEq)]
pub enum Backing {
    File {
        path: PathBuf,
        identity: Identity,
    },
    Vdso,
    /// Memory without a file, which holds code that was generated at run time.
    Anonymous,
    /// The kernel or one of its modules. `anchor` is the symbol that offsets count from, such as `_text`, which perf
    /// calls the `ref_reloc_sym`. It is kept only for the kernel that is running now.
    Kernel {
        name: String,
        anchor: Option<String>,
        build_id: Option<Vec<u8>>,
    },
    /// The running kernel, when it hides its addresses. All its code counts as one function.
    HiddenKernel,
}

/// Identifies the file that was mapped, so that it is not confused with a later file at the same path.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Identity {
    BuildId(Vec<u8>),
    /// An inode number and its generation, which is 0 if unknown. A file system changes the generation whenever it
    /// reuses the number.
    Inode(u64, u32),
    Unknown,
}

impl Backing {
    /// Interprets the name that the kernel gives a mapping in `/proc/PID/maps` or in a `PERF_RECORD_MMAP`.
    pub fn named(name: &[u8], identity: Identity) -> Self {
        use std::os::unix::ffi::OsStrExt;
        match name.strip_suffix(b" (deleted)").unwrap_or(name) {
            b"[vdso]" => Self::Vdso,
            b"//anon" | b"/dev/zero" | b"/anon_hugepage" => Self::Anonymous,
            path @ [b'/', ..] => Self::File { path: std::ffi::OsStr::from_bytes(path).into(), identity },
            _ => Self::Anonymous,
        }
    }
}
