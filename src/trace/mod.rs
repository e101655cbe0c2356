//! From events to samples with stacks: following each process's mappings, and unwinding.

mod expression;
mod mappings;
mod modules;
mod processes;
mod sites;
mod tracer;
mod unwind;

pub use tracer::Tracer;
