//! How a recording was made and how it went: its command, events, runs and losses.

use super::{BranchSampling, EventId, HeapEvent, HeapSampling, RunId, Sample, Table};
use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Metadata {
    pub command: Vec<String>,
    /// The process that was attached to, if the command was already running.
    pub pid: Option<u32>,
    /// Whether every process of the machine was recorded.
    pub is_system_wide: bool,
    pub events: Table<EventId, EventKind>,
    pub runs: Table<RunId, Usage>,
    /// Whether the samples were taken with ptrace, in which case CPU time includes the time in the kernel.
    pub is_traced: bool,
    /// Whether callsite put a frame of the kernel on top of each sample that it took in the kernel.
    pub has_kernel_frames: bool,
    /// Whether the wall-clock samples of a thread that waited for a CPU have a `Wait::Runnable` frame. Without this, they
    /// look like those of a running thread.
    pub has_runnable_frames: bool,
    /// The system time that ptrace added to perf events which could not sample the kernel. It is `None` if ptrace was not
    /// meant to.
    pub traced_system_nanoseconds: Option<u64>,
    /// The most bytes of stack that a sample copied.
    pub stack_size: u32,
    pub losses: Losses,
    /// Whether the user asked to leave source out.
    pub source_withheld: bool,
    /// Warnings whose causes were visible only while recording or importing. Every report repeats them.
    pub notes: Vec<String>,
    /// The format that the profile was imported from, or `None` if callsite recorded it.
    pub format: Option<String>,
    /// Whether some samples come from a format that has no times.
    pub lacks_times: bool,
    /// Whether the file gave each stack's cost without the number of samples behind it, as a heap profile does. Each
    /// stack then counts as one sample, and reports do not speak of samples.
    pub lacks_sample_counts: bool,
    /// When the recording started, in nanoseconds since the Unix epoch.
    pub started: Option<u64>,
    /// The event that reports use without `--event`, if the imported file names one or the heap was recorded.
    pub default_event: Option<EventId>,
    pub pprof: Option<PprofExtras>,
    /// Whether the profile was made from the log of a recording that was killed, or is still going.
    pub is_unfinished: bool,
    pub machine: Option<Machine>,
    /// Two profiles have the same random number here if their runs took turns, one run of each in every round.
    pub series: Option<u64>,
    /// This is `None` unless branch records were asked for or imported.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub branches: Option<BranchSampling>,
    /// This is `None` unless callsite recorded an interpreter, and was meant to read its frames.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub script_frames: Option<ScriptFrames>,
    /// This is `None` unless the heap was recorded.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub heap: Option<HeapSampling>,
}

/// Whether a recording could read the frames of an interpreter.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum ScriptFrames {
    Read,
    /// The text completes the sentence "The frames are missing, because ...".
    Unavailable(String),
}

/// The machine that a profile was recorded on.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Machine {
    /// Its processor and its kernel.
    pub description: String,
    /// The kernel's `boot_id`, which tells apart machines of one kind. A host name would differ between containers.
    pub boot_id: Option<String>,
}

/// The fields of an imported pprof file that no report uses. They are kept so that an export can write them again.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct PprofExtras {
    pub period: i64,
    /// The name and the unit of what `period` counts.
    pub period_type: Option<(String, String)>,
    pub comments: Vec<String>,
    /// The name and the stated unit of each event whose unit callsite does not know.
    pub units: Vec<(String, String)>,
}

impl Metadata {
    /// The command line, with the program's file name in place of its path.
    pub fn short_command(&self) -> Option<String> {
        let (program, arguments) = self.command.split_first()?;
        let words = program.rsplit('/').take(1).chain(arguments.iter().map(String::as_str));
        Some(Vec::from_iter(words).join(" "))
    }

    /// Adds the four events of the heap after the others, and makes the first of them the default.
    pub fn add_heap_events(&mut self, interval: Option<u64>) {
        self.default_event = Some(self.events.next_key());
        self.events.extend(HeapEvent::ALL.map(HeapEvent::kind));
        self.heap = Some(HeapSampling { interval, ..HeapSampling::default() });
    }

    /// What an event measures, if its costs come from the history of the heap.
    pub fn heap_event(&self, event: EventId) -> Option<HeapEvent> {
        HeapEvent::named(&self.events[event].name).filter(|_| self.heap.is_some())
    }

    /// Whether the program ended with a status other than 0 in any run.
    pub fn has_failed_run(&self) -> bool {
        self.runs.iter().any(|run| matches!(run.end, Some(RunEnd::Exited(1..))))
    }

    /// The number of independent observations behind a row of samples. In a recording that is always 1, since one stop by
    /// ptrace can stand for several sampling periods.
    pub fn observations_in(&self, sample: &Sample) -> u64 {
        if self.format.is_none() && self.started.is_some() { 1 } else { sample.count }
    }

    /// Whether a recording's CPU time includes the time in the kernel, or all but a small part of it.
    pub fn includes_system_time(&self) -> bool {
        self.samples_all_system_time()
            || self.traced_system_nanoseconds.is_some() && !self.misses_much_system_time()
    }

    fn samples_all_system_time(&self) -> bool {
        self.is_traced || self.has_kernel_frames
    }

    pub fn unsampled_system_nanoseconds(&self) -> u64 {
        if self.samples_all_system_time() {
            return 0;
        }
        self.usage().system_nanoseconds.saturating_sub(self.traced_system_nanoseconds.unwrap_or(0))
    }

    /// Whether the system time that was not sampled is a tenth of the CPU time or more. The kernel estimates system time
    /// from timer ticks, so a few ticks do not count.
    pub fn misses_much_system_time(&self) -> bool {
        const MIN_NANOSECONDS: u64 = 50_000_000;
        let (usage, unsampled) = (self.usage(), self.unsampled_system_nanoseconds());
        unsampled >= MIN_NANOSECONDS.max(usage.user_nanoseconds.saturating_add(usage.system_nanoseconds) / 10)
    }

    /// The times of all runs, added up.
    pub fn usage(&self) -> Usage {
        let sum = |field: fn(&Usage) -> u64| self.runs.iter().map(field).fold(0, u64::saturating_add);
        Usage {
            wall_nanoseconds: sum(|run| run.wall_nanoseconds),
            user_nanoseconds: sum(|run| run.user_nanoseconds),
            system_nanoseconds: sum(|run| run.system_nanoseconds),
            runnable_nanoseconds: sum(|run| run.runnable_nanoseconds),
            processes_left: sum(|run| run.processes_left),
            ..Usage::default()
        }
    }
}

/// The `format` of a profile that was merged from files of different formats.
pub(crate) const SEVERAL_FORMATS: &str = "several formats";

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
    /// The number of `Millionths` in one occurrence.
    pub const MILLION: u64 = 1_000_000;
}

impl EventKind {
    /// A column with negative values becomes two events, whose names end in these.
    pub const INCREASE: &str = "-increase";
    pub const DECREASE: &str = "-decrease";
    /// The events of folded stacks that have two counts on each line.
    pub const BEFORE_AND_AFTER: [&str; 2] = ["before", "after"];
}

/// The time that one run took, as the kernel accounts for it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Usage {
    pub wall_nanoseconds: u64,
    pub user_nanoseconds: u64,
    pub system_nanoseconds: u64,
    /// The time that threads waited for a CPU, added up. It misses the threads that lived only briefly.
    #[serde(default)]
    pub runnable_nanoseconds: u64,
    /// How many of the program's descendants were still running when it exited and the run ended.
    #[serde(default)]
    pub processes_left: u64,
    /// Whether the run was interrupted, so that it cannot be compared with others.
    #[serde(default)]
    pub is_cut_short: bool,
    #[serde(default)]
    pub end: Option<RunEnd>,
    /// If the run is an interval of `--every`, this is the length that was asked for.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub interval_nanoseconds: Option<u64>,
}

impl Usage {
    /// The times that have been added since an earlier measurement of the same run.
    pub fn since(self, earlier: Self) -> Self {
        Self {
            wall_nanoseconds: self.wall_nanoseconds.saturating_sub(earlier.wall_nanoseconds),
            user_nanoseconds: self.user_nanoseconds.saturating_sub(earlier.user_nanoseconds),
            system_nanoseconds: self.system_nanoseconds.saturating_sub(earlier.system_nanoseconds),
            runnable_nanoseconds: self.runnable_nanoseconds.saturating_sub(earlier.runnable_nanoseconds),
            ..self
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum RunEnd {
    Exited(u8),
    /// callsite ended the run, because of `--duration` or a signal.
    Stopped,
}

/// What a recording is known to have missed.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Losses {
    /// Samples that the kernel dropped because its ring buffer was full.
    pub samples: u64,
    /// Lost side-band records, which describe mappings, threads and processes.
    #[serde(rename = "bookkeeping")]
    pub side_band: u64,
    /// How often the kernel paused sampling because it took too much of the CPU.
    pub throttles: u64,
    /// Samples that were taken, and are not in the profile's file because it could not be written or was overwritten.
    pub unwritten: u64,
}

impl Losses {
    pub fn since(self, earlier: Self) -> Self {
        Self {
            samples: self.samples.saturating_sub(earlier.samples),
            side_band: self.side_band.saturating_sub(earlier.side_band),
            throttles: self.throttles.saturating_sub(earlier.throttles),
            unwritten: self.unwritten.saturating_sub(earlier.unwritten),
        }
    }

    pub fn and(self, more: Self) -> Self {
        Self {
            samples: self.samples.saturating_add(more.samples),
            side_band: self.side_band.saturating_add(more.side_band),
            throttles: self.throttles.saturating_add(more.throttles),
            unwritten: self.unwritten.saturating_add(more.unwritten),
        }
    }
}
