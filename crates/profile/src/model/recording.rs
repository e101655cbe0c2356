//! What was observed: samples and their stacks, as addresses in modules. These tables only grow,
//! so a log can hold them piece by piece.

use super::{EventId, LocationId, ModuleId, RunId, StackId, Table, ThreadId};
use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Recording {
    pub metadata: Metadata,
    pub threads: Table<ThreadId, Thread>,
    pub modules: Table<ModuleId, Module>,
    pub locations: Table<LocationId, Location>,
    pub stacks: Table<StackId, Stack>,
    pub samples: Samples,
}

/// How the recording was made, and how it went.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Metadata {
    pub command: Vec<String>,
    /// The process that was attached to, if the command was already running.
    pub pid: Option<u32>,
    pub events: Table<EventId, EventKind>,
    pub runs: Table<RunId, Usage>,
    /// Whether it was sampled with ptrace, whose CPU time includes that in the kernel.
    pub is_traced: bool,
    /// The most bytes of stack that a sample copied.
    pub stack_size: u32,
    pub losses: Losses,
    /// Whether the user asked to leave source out.
    pub source_withheld: bool,
    /// Limits on trust that only the recorder could know of.
    pub notes: Vec<String>,
    /// The kind of file that it was read from, unless callsite recorded it.
    pub format: Option<String>,
    /// Whether some samples come from a format that has no times.
    pub lacks_times: bool,
    /// Whether the file gave each stack's cost without the number of samples behind it, as a heap profile does. Each
    /// stack then counts as one sample, and reports do not speak of samples.
    pub lacks_sample_counts: bool,
    /// Nanoseconds since 1970.
    pub started: Option<u64>,
    /// The event that reports are of unless the user says, if the file names one.
    pub default_event: Option<EventId>,
    pub pprof: Option<PprofExtras>,
}

/// What a pprof file said that only another pprof file has a place for.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct PprofExtras {
    pub period: i64,
    /// A name and a unit.
    pub period_type: Option<(String, String)>,
    pub comments: Vec<String>,
    /// For each event that is a count of something that callsite has no unit for, its name and that unit.
    pub units: Vec<(String, String)>,
}

impl Metadata {
    /// With the program's folders left out.
    pub fn short_command(&self) -> Option<String> {
        let (tables, arguments) = self.command.split_first()?;
        let words = tables.rsplit('/').take(1).chain(arguments.iter().map(String::as_str));
        Some(Vec::from_iter(words).join(" "))
    }

    pub fn unsampled_system_nanoseconds(&self) -> u64 {
        if self.is_traced { 0 } else { self.usage().system_nanoseconds }
    }

    /// Of all runs together.
    pub fn usage(&self) -> Usage {
        let sum = |field: fn(&Usage) -> u64| self.runs.iter().map(field).fold(0, u64::saturating_add);
        Usage {
            wall_nanoseconds: sum(|run| run.wall_nanoseconds),
            user_nanoseconds: sum(|run| run.user_nanoseconds),
            system_nanoseconds: sum(|run| run.system_nanoseconds),
            ..Usage::default()
        }
    }
}

pub const WALL_CLOCK: &str = "wall-clock";

/// An event that was sampled, such as `cpu-clock`.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct EventKind {
    pub name: String,
    pub unit: Unit,
    /// The cost between two samples, where that is fixed.
    pub period: Option<u64>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "testing", derive(ts_rs::TS))]
#[serde(rename_all = "lowercase")]
pub enum Unit {
    Nanoseconds,
    Occurrences,
    Bytes,
    /// Millionths of an occurrence, for folded stacks whose counts have fractions.
    Millionths,
}

impl Unit {
    /// How many `Millionths` one occurrence is.
    pub const MILLION: u64 = 1_000_000;
}

impl EventKind {
    /// A column with negative values becomes two events, whose names end in these.
    pub const INCREASE: &str = "-increase";
    pub const DECREASE: &str = "-decrease";
    /// The events of folded stacks that have two counts on each line.
    pub const BEFORE_AND_AFTER: [&str; 2] = ["before", "after"];
}

/// The time that one run took, by the kernel's own accounts.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Usage {
    pub wall_nanoseconds: u64,
    pub user_nanoseconds: u64,
    pub system_nanoseconds: u64,
    /// Whether it is one of several, and did not come to its end as they did.
    #[serde(default)]
    pub is_cut_short: bool,
    #[serde(default)]
    pub end: Option<RunEnd>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum RunEnd {
    Exited(u8),
    /// By a time limit or a signal to callsite.
    Stopped,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Losses {
    pub samples: u64,
    /// Records of mappings, threads and processes.
    #[serde(rename = "bookkeeping")]
    pub side_band: u64,
    /// How often the kernel paused sampling because it took too much of the CPU.
    pub throttles: u64,
    /// Samples that were taken, and are not in the profile's file because it could not be written or was overwritten.
    pub unwritten: u64,
}

impl Losses {
    pub fn and(self, more: Self) -> Self {
        Self {
            samples: self.samples.saturating_add(more.samples),
            side_band: self.side_band.saturating_add(more.side_band),
            throttles: self.throttles.saturating_add(more.throttles),
            unwritten: self.unwritten.saturating_add(more.unwritten),
        }
    }
}

/// A thread under one name and one set of labels. After `exec` or a change of name it gets a new row.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Thread {
    pub pid: u32,
    pub tid: u32,
    pub name: String,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub labels: Vec<Label>,
}

/// What pprof tags a sample with.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Label {
    pub key: String,
    pub value: String,
    /// Only a number has one, which may be empty.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub unit: Option<String>,
}

/// A file of code, or a region such as `[vdso]`, that is on some stack.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(default)]
pub struct Module {
    pub path: String,
    /// `None` where it is unknown, as for a binary that could not be read.
    pub architecture: Option<super::Architecture>,
    /// In hexadecimal.
    pub build_id: Option<String>,
    /// Tells the file from a later one at its path, where there is no build ID.
    pub stamp: Option<FileStamp>,
    /// Whether a process ran it as its executable.
    pub executable: bool,
    /// Why the file could not be read.
    pub unreadable: Option<String>,
    /// Whether its locations are those of a process that mapped `code`, as in a pprof file.
    pub is_mapped: bool,
    /// The locations of one that could not be read are file offsets.
    pub code: Option<Segment>,
}

/// Where part of a file lies among a module's addresses.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Segment {
    pub address: u64,
    pub offset: u64,
    pub size: u64,
}

impl Module {
    /// Stands in a chain of frame pointers where it is known to pass over a caller.
    pub const GAP: &str = "[skipped caller]";
    /// Holds the innermost frame of a thread that waits.
    pub const WAITING: &str = "[waiting]";

    pub fn offset_of(&self, address: u64) -> u64 {
        self.code.map_or(address, |code| address.wrapping_sub(code.address).wrapping_add(code.offset))
    }

    pub fn is_shared_library(&self) -> bool {
        self.file_name().split('.').skip(1).any(|part| part == "so")
    }

    /// Its name without the brackets that a region has.
    pub fn bare_name(&self) -> &str {
        self.file_name().trim_matches(['[', ']'])
    }

    pub fn file_name(&self) -> &str {
        crate::names::file_name(&self.path)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct FileStamp {
    pub size: u64,
    pub modified_nanoseconds: i64,
}

/// An instruction on some stack. For a caller, the address is the last byte of its call.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Location {
    pub module: ModuleId,
    pub address: u64,
}

/// A node of the tree of all stacks: a location, and the stack that called it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Stack {
    pub location: LocationId,
    pub caller: Caller,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum Caller {
    /// Always an earlier row.
    Stack(StackId),
    None(StackEnd),
}

/// Why a stack has no further caller. The file stores variants by position: add at the end.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub enum StackEnd {
    Complete,
    Truncated(Truncation),
    Broken(UnwindError),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub enum Truncation {
    CopyLimit,
    UntouchedPage,
    OtherStack,
    NotRecorded,
    ChainEnded,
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
    pub fn reason(self) -> Option<&'static str> {
        Some(match self {
            Self::Complete => return None,
            Self::Truncated(Truncation::CopyLimit) => "the stack is deeper than the copy",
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

    /// The end that `label` gave this name.
    pub fn labelled(name: &str) -> Option<Self> {
        use {Truncation::*, UnwindError::*};
        name.strip_prefix('[')?;
        let truncated = [CopyLimit, UntouchedPage, OtherStack, NotRecorded, ChainEnded].map(Self::Truncated);
        let broken =
            [NoUnwindTable, NoBinary, UnmappedCode, FalseReturnAddress, UnusableRule, NoRegisters, Skid]
                .map(Self::Broken);
        truncated.into_iter().chain(broken).find(|end| end.label().as_deref() == Some(name))
    }

    /// The name that stands in for the missing callers.
    pub fn label(self) -> Option<String> {
        let kind = if matches!(self, Self::Truncated(_)) { "truncated" } else { "broken" };
        self.reason().map(|reason| format!("[{kind}: {reason}]"))
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Sample {
    pub stack: StackId,
    /// Nanoseconds since the start of its run.
    pub time: u64,
    pub thread: ThreadId,
    pub event: EventId,
    pub weight: u64,
    /// How many samples it stands for. Other tools add up those with one stack.
    pub count: u64,
    pub run: RunId,
}

/// All samples, a column for each field.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Samples {
    stack: Vec<StackId>,
    /// Each is the wrapping difference from the one before, which is small.
    time_step: Vec<i64>,
    thread: Vec<ThreadId>,
    event: Vec<EventId>,
    weight: Vec<u64>,
    /// It may end early, and is 1 from there on.
    count: Vec<u64>,
    run: Vec<RunId>,
    last_time: u64,
}

impl Samples {
    pub fn len(&self) -> usize {
        self.stack.len()
    }

    pub fn is_empty(&self) -> bool {
        self.stack.is_empty()
    }

    pub fn push(&mut self, sample: Sample) {
        if sample.count != 1 {
            self.count.resize(self.len(), 1);
            self.count.push(sample.count);
        }
        self.stack.push(sample.stack);
        self.time_step.push(sample.time.wrapping_sub(self.last_time) as i64);
        self.thread.push(sample.thread);
        self.event.push(sample.event);
        self.weight.push(sample.weight);
        self.run.push(sample.run);
        self.last_time = sample.time;
    }

    pub fn iter(&self) -> impl Iterator<Item = Sample> {
        let back = |time: u64, step: &i64| time.wrapping_sub(*step as u64);
        let mut time = self.time_step.iter().fold(self.last_time, back);
        (0..self.len()).map(move |index| {
            time = time.wrapping_add(self.time_step[index] as u64);
            Sample {
                stack: self.stack[index],
                time,
                thread: self.thread[index],
                event: self.event[index],
                weight: self.weight[index],
                count: self.count.get(index).copied().unwrap_or(1),
                run: self.run[index],
            }
        })
    }

    pub(crate) fn columns_agree(&self) -> bool {
        [self.time_step.len(), self.thread.len(), self.event.len(), self.weight.len(), self.run.len()]
            == [self.len(); 5]
    }
}

impl Extend<Sample> for Samples {
    fn extend<I: IntoIterator<Item = Sample>>(&mut self, samples: I) {
        samples.into_iter().for_each(|sample| self.push(sample));
    }
}
