//! The sampler that is built on `perf_event_open(2)`, and the decoding of the kernel's records, which the reader of
//! `perf.data` files shares.
//!
//! `sampler` opens a `counter` for each event, thread and CPU. The kernel writes their records to a `ring_buffer` for
//! each CPU. The `drain_threads` wait for those buffers to fill. `drain` then empties them, has `decode` turn each record
//! into an event, and puts the events in order with `ordered_events`. `short_threads` adds a second clock for threads that
//! are too short for the first.

mod attr;
mod branch_stack;
mod catalogue;
mod counter;
mod decode;
mod drain;
mod drain_threads;
mod fields;
mod kernel;
mod layout;
mod ordered_events;
mod plan;
mod refusal;
mod ring_buffer;
mod sample;
mod sampler;
mod short_threads;
mod stack_copier;
mod topology;
mod tracepoint;

pub use attr::{fixed_period, is_clock};
pub use catalogue::name_of;
pub use decode::{Decoder, Record};
pub use fields::{Fields, RECORD_HEADER_SIZE};
pub use kernel::is_kernel_declined;
pub use layout::Layout;
pub use ordered_events::OrderedEvents;
pub use sample::CounterValues;
pub use sampler::{Sampler, Sampling, probe};
