//! The sampler built on `perf_event_open`. The kernel's interface ends here: only events leave.

mod catalogue;
mod counter;
mod decode;
mod drain;
mod machine;
mod order;
mod plan;
mod refusal;
mod ring;
mod sampler;

pub use sampler::Sampler;
