//! The command line, on programs that each test builds from source and whose right profile is known.

mod assembly;
mod bad_input;
mod cargo;
mod containers;
mod damage;
mod debug_forms;
mod debug_info;
mod debuginfod;
mod ending;
mod go;
mod importing;
mod lifetime;
mod limits;
mod loops;
mod names;
mod oracle;
mod perf_data;
mod pprof;
mod processes;
mod remarks;
mod source;
mod support;
mod text;
mod unwinding;
mod workloads;
