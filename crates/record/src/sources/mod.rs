//! The sources of samples: the kernel's perf events, ptrace, and `perf.data` files. Each of them produces `events`.

pub mod perf_data;
mod perf_events;
pub mod ptrace;
pub(crate) mod sampler;
mod scheduling;
pub(crate) mod settings;
