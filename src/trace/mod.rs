//! From events to samples with stacks: following each process's mappings, and unwinding.

mod chain;
mod expression;
mod mappings;
mod modules;
mod origins;
mod processes;
mod sites;
mod skid;
mod tracer;
mod unwind;

pub use origins::Provenance;
pub use tracer::{SharedTracer, Tracer};
