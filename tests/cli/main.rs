//! The command line, on programs that each test builds from source and whose right profile is known.

mod assembly;
mod bad_input;
mod cargo;
mod debug_info;
mod ending;
mod lifetime;
mod limits;
mod loops;
mod names;
mod oracle;
mod processes;
mod remarks;
mod support;
mod text;
mod unwinding;
mod workloads;
