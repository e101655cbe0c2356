//! What a source of samples tells the rest of the pipeline. Nothing here is particular to perf
//! events. Events arrive in the order in which they happened.

pub(crate) mod queue;

use callsite_binary::arch::Registers;
use callsite_profile::Wait;
use callsite_profile::address::{FileOffset, ProcessAddress};
use callsite_profile::{EventId, Losses, StackEnd, StackId, Usage};
use std::{ops::Range, path::PathBuf};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Task {
    pub pid: u32,
    pub tid: u32,
}

#[derive(Debug, PartialEq)]
pub enum Event {
    Sample(Box<Sample>),
    UnwoundSample(UnwoundSample),
    /// Code was mapped, in place of whatever was at those addresses.
    Map(Mapping),
    /// A new thread, or a new process if the two differ in `pid`.
    Fork {
        parent: Task,
        child: Task,
    },
    /// The process has a new program, and the next mapping is its executable.
    Exec {
        pid: u32,
        name: String,
    },
    Name {
        task: Task,
        name: String,
    },
    Exit(Task),
    /// Something that limits trust in the recording.
    Note(String),
    /// All the losses so far.
    Losses(Losses),
    /// The time that the run has taken so far.
    Usage(Usage),
    /// The run is one of several, and did not come to its end.
    CutShort,
    /// What follows is of another run, with its own processes, times and losses.
    NextRun,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Sample {
    pub task: Task,
    /// Nanoseconds since the start of the run.
    pub time: u64,
    pub event: EventId,
    pub weight: u64,
    pub address: ProcessAddress,
    /// Whether the processor itself noted `address` in the program, a few instructions before the kernel took the
    /// registers and the stack. That is what `precise_ip` asks for.
    pub is_precise: bool,
    /// The frames inside the kernel, innermost first. They come before those of the program.
    pub kernel: Vec<ProcessAddress>,
    pub callers: Callers,
    pub registers: Option<Registers>,
    /// The memory from the stack pointer upwards.
    pub stack: bytes::Bytes,
    /// Whether `stack` ends because no more was asked for.
    pub stack_at_limit: bool,
}

/// Samples on a stack that an `Unwinder` gave.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct UnwoundSample {
    pub task: Task,
    pub time: u64,
    pub event: EventId,
    pub stack: StackId,
    pub count: u64,
    pub weight: u64,
}

/// A thread that stands still, so that its stack can be read in place.
pub struct StoppedThread<'a> {
    pub task: Task,
    pub address: ProcessAddress,
    pub registers: Option<Registers>,
    pub wait: Option<Wait>,
    /// Gives the word at an address.
    pub memory: &'a dyn Fn(u64) -> Option<u64>,
}

/// The next stage, for a sampler that cannot let a thread go on until its stack has been read.
pub trait Unwinder: Send + Sync {
    fn take(&self, events: Vec<Event>);
    /// Keeps no stack whose end is not `wanted`.
    fn unwind(&self, stopped: &StoppedThread, wanted: &dyn Fn(StackEnd) -> bool)
    -> Result<StackId, StackEnd>;
}

/// What a sample has of the program's own stack.
#[derive(Clone, Debug, PartialEq)]
pub enum Callers {
    /// The registers and the copy, to be unwound. With them may come the kernel's call chain, which starts where
    /// the interrupt came.
    InCopy(Vec<ProcessAddress>),
    /// Where it stands, then the return addresses that frame pointers led to.
    Returns(Vec<ProcessAddress>),
    /// Where it stands, then the call instructions.
    Calls(Vec<ProcessAddress>),
    /// At most where it stands.
    Unknown(Option<ProcessAddress>),
    /// The thread is the kernel's own.
    None,
}

impl Sample {
    /// The bytes that it holds outside itself.
    pub fn size(&self) -> usize {
        let chain =
            if let Callers::InCopy(chain) | Callers::Returns(chain) | Callers::Calls(chain) = &self.callers {
                chain.len()
            } else {
                0
            };
        self.stack.len() + size_of::<ProcessAddress>() * (self.kernel.len() + chain)
    }
}

/// The process that the kernel's own mappings are given to.
pub const KERNEL_PID: u32 = u32::MAX;

#[derive(Clone, Debug, PartialEq)]
pub struct Mapping {
    pub task: Task,
    pub range: Range<ProcessAddress>,
    pub offset: FileOffset,
    pub backing: Backing,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Backing {
    File {
        path: PathBuf,
        identity: Identity,
    },
    Vdso,
    /// Code made at run time.
    Anonymous,
    /// The kernel or one of its modules. For the kernel that is running, `anchor` is the symbol that
    /// its offsets count from.
    Kernel {
        name: String,
        anchor: Option<String>,
        build_id: Option<Vec<u8>>,
    },
}

/// Tells the file that was mapped from another that has since taken its path.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Identity {
    BuildId(Vec<u8>),
    /// With its generation, or 0. A file system gives a new one whenever it uses the number again.
    Inode(u64, u32),
    Unknown,
}

impl Backing {
    /// From the name that the kernel gives a mapping.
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
