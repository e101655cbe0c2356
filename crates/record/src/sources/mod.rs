//! The sources of samples: the kernel's perf events, ptrace, `perf.data` files, and the library that samples the heap.
//! Each of them produces `events`.

pub(crate) mod heap;
pub mod perf_data;
mod perf_events;
pub mod ptrace;
pub(crate) mod sampler;
pub(crate) mod scheduling;
pub(crate) mod settings;
