//! Other tools' formats, and reports as JSON.

pub mod firefox;
pub mod folded;
pub mod json;
pub mod kinds;
pub mod llvm_sample;
pub mod markdown;
mod named_stacks;
pub mod perf_data;
pub mod perf_script;
pub mod pprof;
pub mod svg;
#[cfg(test)]
mod tests;

use crate::profile::{Builder, Findings, Module, ModuleId};

/// Of the stacks in a file that is read. The kernel's own limit is 127, and a copy holds 8,191.
const DEEPEST_STACK: usize = 100_000;
const NO_STACK: &str = "[no stack]";
const NO_MODULE: &str = "(no module)";
const KERNEL: &str = "[kernel.kallsyms]";

/// For frames that a file gives only by name.
fn no_module(built: &mut Builder) -> ModuleId {
    let module = Module { path: NO_MODULE.to_owned(), executable: true, ..Module::default() };
    built.module(module, Findings { is_named_by_profile: true, ..Findings::default() })
}
