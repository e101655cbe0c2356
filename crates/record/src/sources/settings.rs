//! The user's choice of what to sample, and how.

use std::time::Duration;

/// The largest `sample_stack_user`. A perf record holds at most 65,535 bytes, and the size must be a multiple of 8.
pub const MAX_STACK_SIZE: u32 = 65_528;

#[derive(Clone, Debug, Default)]
pub struct Settings {
    pub method: Method,
    /// The names of the events. If there are none, `cpu-clock` is sampled.
    pub events: Vec<String>,
    /// If this is `None`, the sampler chooses the rate.
    pub rate: Option<Rate>,
    /// How many bytes of the stack to copy with each sample. If this is `None`, the sampler chooses.
    pub stack_size: Option<u32>,
    /// Whether perf events leave out the kernel even if they are allowed to sample it.
    pub is_user_only: bool,
    /// Whether ptrace may sample what perf events cannot: the system time, uncopied stacks and the frames of scripts.
    pub may_trace: bool,
    /// Whether to leave out the frames of scripts.
    pub ignores_scripts: bool,
    /// If branches are to be recorded, the percentage by which emulating them may slow the program.
    pub branch_overhead: Option<u32>,
    /// Whether to sample allocations too.
    pub has_heap: bool,
    /// The mean number of bytes between two such samples. If this is `None`, it adapts to the program.
    pub heap_interval: Option<u64>,
    /// The length of each interval, if the recording is divided into intervals. Such a recording is meant to stay on, so
    /// callsite then wakes up less often.
    pub interval: Option<Duration>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Rate {
    /// The number of samples for each second that a thread runs.
    Frequency(u64),
    /// The cost between two samples, in nanoseconds for a clock and in occurrences for any other event.
    Period(u64),
}

#[derive(Clone, Copy, Debug, Default, PartialEq, clap::ValueEnum)]
pub enum Method {
    /// Use the kernel's perf events, which slow the program the least, and never trace it
    #[default]
    Perf,
    /// Stop each thread briefly, as a debugger does
    Ptrace,
}
