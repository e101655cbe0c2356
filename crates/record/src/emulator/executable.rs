//! Memory that callsite can both write and run.

use anyhow::{Context, Result};
use memmap2::MmapMut;
use nix::errno::Errno;

pub fn map(size: usize) -> Result<MmapMut> {
    let mut code = MmapMut::map_anon(size)?;
    let protection = libc::PROT_READ | libc::PROT_WRITE | libc::PROT_EXEC;
    // SAFETY: the mapping is ours, and stays readable and writable.
    Errno::result(unsafe { libc::mprotect(code.as_mut_ptr().cast(), code.len(), protection) })
        .context("the system forbids executable memory")?;
    Ok(code)
}
