//! What the user asked to be sampled.

/// A record of the kernel's holds at most 65,535 bytes, and the copy is a multiple of 8.
pub const MAX_STACK_SIZE: u32 = 65_528;

#[derive(Clone, Debug, Default)]
pub struct Settings {
    pub method: Method,
    /// Empty for the default, `cpu-clock`.
    pub events: Vec<String>,
    /// What is `None` is the sampler's to choose.
    pub rate: Option<Rate>,
    pub stack_size: Option<u32>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Rate {
    /// Samples for each second that a thread runs.
    Frequency(u64),
    /// The cost between two samples.
    Period(u64),
}

#[derive(Clone, Copy, Debug, Default, PartialEq, clap::ValueEnum)]
pub enum Method {
    /// The kernel's perf events, which cost the least
    #[default]
    Perf,
    /// Stopping threads as a debugger does
    Ptrace,
}
