//! What the readers of several formats have in common.

pub(crate) mod named_stacks;

use anyhow::{Context, Result, ensure};
use callsite_profile::{Builder, DebugInfoStatus, Module, ModuleId, ModuleKind};
use std::io::Read;

/// Of the stacks in a file that is read. The kernel's own limit is 127, and a copy holds 8,191.
pub(crate) const DEEPEST_STACK: usize = 100_000;
pub(crate) const NO_STACK: &str = "[no stack]";
pub(crate) const KERNEL: &str = "[kernel.kallsyms]";

/// For frames that a file gives only by name.
pub(crate) fn no_module(built: &mut Builder) -> ModuleId {
    let module = Module { executable: true, ..Module::of_kind(ModuleKind::NotGiven) };
    built.module(module, DebugInfoStatus { is_named_by_profile: true, ..DebugInfoStatus::default() })
}

pub const GZIP: &[u8] = b"\x1f\x8b";
/// The most bytes of an input that has to be held in memory, because it is gzipped or comes through a pipe.
const LARGEST_EXPANDED: u64 = 512 << 20;

pub fn read_to_limit(reader: impl Read, bytes: &mut Vec<u8>) -> Result<()> {
    reader.take(LARGEST_EXPANDED + 1).read_to_end(bytes).context("it is cut short or damaged")?;
    ensure!(
        bytes.len() as u64 <= LARGEST_EXPANDED,
        "it holds more than the limit of {} MB",
        LARGEST_EXPANDED >> 20
    );
    Ok(())
}
