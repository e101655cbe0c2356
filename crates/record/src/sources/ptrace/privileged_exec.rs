//! Giving a set-user-ID program the privileges that tracing has cost it.
//!
//! The kernel ignores the set-user-ID bit and the capabilities of a file if a traced thread runs it. A sample can fall on
//! the first microseconds of an `execve`, and callsite learns of that only when the new program is loaded. None of its
//! code has run by then, so callsite has the thread make the same call again, without a tracer.

use super::requests::{self, Stop, Tracee};
use super::user_regs::SYSCALL_INSTRUCTION;
use crate::events::{Backing, Task};
use crate::process::process_tree;
use anyhow::{Context, Result, ensure};
use nix::errno::Errno;
use procfs::process::Process;
use std::ffi::{CStr, OsStr};
use std::fs::File;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{FileExt, MetadataExt};
use std::path::Path;
use syscalls::Sysno;

const WORD_SIZE: u64 = size_of::<u64>() as u64;

/// Detaches from a thread that is at `Stop::Exec`. Returns a warning if its program has to run without its privileges.
pub fn detach(tracee: Tracee) -> Option<String> {
    let result = if is_privileged(tracee.0) { repeat_exec(tracee) } else { Ok(()) };
    tracee.detach(None);
    result.err().map(|error| {
        format!(
            "A set-user-ID program started during a sample, and ran without its privileges ({error}). \
             `callsite record --sampler perf` never traces a program."
        )
    })
}

fn is_privileged(pid: u32) -> bool {
    let path = format!("/proc/{pid}/exe");
    std::fs::metadata(&path).is_ok_and(|file| file.mode() & (libc::S_ISUID | libc::S_ISGID) != 0)
        || rustix::fs::getxattr(&path, "security.capability", &mut [0; 0]).is_ok()
}

/// Leaves the thread stopped at an instruction that makes a system call, with the arguments of `execve` in its registers.
fn repeat_exec(tracee: Tracee) -> Result<()> {
    let pid = tracee.0;
    let memory = File::open(format!("/proc/{pid}/mem"))?;
    let path = *Process::new(pid as i32)?.auxv()?.get(&libc::AT_EXECFN).context("there is no AT_EXECFN")?;
    ensure!(leads_to_executable(pid, &memory, path)?, "its path no longer leads to it");
    let instruction = find_syscall_instruction(pid, &memory)?;
    // The kernel has yet to store the result of the first call, which would overwrite the number of the second.
    tracee.resume(None, true);
    let stop = loop {
        match requests::wait(pid) {
            Err(Errno::EINTR) => {}
            result => break result?.1,
        }
    };
    ensure!(stop == Stop::Syscall, "the thread did not return from the call");
    let regs = tracee.registers().context("the thread has gone")?;
    // A new program's stack holds `argc`, then `argv` and `envp`, each of which ends with a null pointer.
    let mut argc = [0; WORD_SIZE as usize];
    memory.read_exact_at(&mut argc, regs.stack_pointer())?;
    let argv = regs.stack_pointer() + WORD_SIZE;
    let envp = argv + (u64::from_ne_bytes(argc) + 1) * WORD_SIZE;
    tracee.set_registers(regs.with_syscall_at(instruction, Sysno::execve, [path, argv, envp, 0, 0, 0]));
    Ok(())
}

/// Whether the path at this address names the process's executable. That of `fexecve`, for example, may be closed by now.
fn leads_to_executable(pid: u32, memory: &File, address: u64) -> Result<bool> {
    let mut bytes = [0; libc::PATH_MAX as usize];
    let length = memory.read_at(&mut bytes, address)?;
    let path = Path::new(OsStr::from_bytes(CStr::from_bytes_until_nul(&bytes[..length])?.to_bytes()));
    let process = Path::new("/proc").join(pid.to_string());
    let path = match path.strip_prefix("/") {
        Ok(relative) => process.join("root").join(relative),
        Err(_) => process.join("cwd").join(path),
    };
    let [named, running] = [path, process.join("exe")].map(std::fs::metadata);
    let (named, running) = (named?, running?);
    Ok((named.dev(), named.ino()) == (running.dev(), running.ino()))
}

/// The vDSO makes a system call for each clock that it cannot read itself.
fn find_syscall_instruction(pid: u32, memory: &File) -> Result<u64> {
    let mappings = process_tree::mappings(Task { pid, tid: pid }).unwrap_or_default();
    let vdso =
        mappings.iter().find(|mapping| mapping.backing == Backing::Vdso).context("there is no vDSO")?;
    let mut code = vec![0; (vdso.range.end.0 - vdso.range.start.0) as usize];
    memory.read_exact_at(&mut code, vdso.range.start.0)?;
    let offset = memchr::memmem::find(&code, &SYSCALL_INSTRUCTION);
    Ok(vdso.range.start.0 + offset.context("the vDSO makes no system call")? as u64)
}
