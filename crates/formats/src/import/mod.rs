//! What the readers of several formats have in common.

pub(crate) mod lines;
pub(crate) mod named_stacks;
pub(crate) mod symbols;

use anyhow::{Context, Result, ensure};
use callsite_profile::{Builder, DebugInfoStatus, Module, ModuleId, ModuleKind};
use std::io::Read;

/// The most frames that a stack in an imported file may have. The kernel's call chains stop at 127 by default, and a
/// copied stack holds at most 8,191.
pub(crate) const MAX_STACK_DEPTH: usize = 100_000;
/// The name of the function that stands in for the frames of a sample that has none.
pub(crate) const NO_STACK: &str = "[no stack]";
pub(crate) const KERNEL: &str = "[kernel.kallsyms]";

/// Returns the module for frames that a file gives only by name.
pub(crate) fn no_module(builder: &mut Builder) -> ModuleId {
    let module = Module { executable: true, ..Module::of_kind(ModuleKind::NotGiven) };
    builder.module(module, DebugInfoStatus { is_named_by_profile: true, ..DebugInfoStatus::default() })
}

/// The magic number at the start of a gzip file.
pub const GZIP: &[u8] = b"\x1f\x8b";
/// The most bytes of an input that has to be held in memory, because it is gzipped or comes through a pipe.
const MAX_BUFFERED_BYTES: u64 = 512 << 20;

/// Appends all of `reader` to `bytes`, and fails if that is too much to hold in memory.
pub fn read_to_limit(reader: impl Read, bytes: &mut Vec<u8>) -> Result<()> {
    reader.take(MAX_BUFFERED_BYTES + 1).read_to_end(bytes).context("it is cut short or damaged")?;
    ensure!(
        bytes.len() as u64 <= MAX_BUFFERED_BYTES,
        "it holds more than the limit of {} MB",
        MAX_BUFFERED_BYTES >> 20
    );
    Ok(())
}
