//! The sampler built on `perf_event_open`. The kernel's interface ends here: only events leave.

mod catalogue;
mod counter;
mod decode;
mod drain;
mod fields;
mod layout;
mod ordered_events;
mod plan;
mod refusal;
mod ring_buffer;
mod sampler;
mod topology;

pub use catalogue::name_of;
pub use decode::{Decoder, Record};
pub use fields::Fields;
pub use layout::{Layout, Readings, fixed_period, is_clock};
pub use ordered_events::Sorter;
pub use sampler::{Sampler, Sampling, refused};
