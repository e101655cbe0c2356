//! Recovering the first argument of a system call on arm64, where the call's result has overwritten it.
//!
//! The kernel keeps it as `orig_x0`, which ptrace does not show. `/proc/TID/syscall` does, if the thread is in a call.
//!
//! A thread that has just returned from a signal handler has the same registers as one that is leaving the interrupted
//! call, but its `orig_x0` is that of `rt_sigreturn`. That call was rightly interrupted, and must not be restarted. So in a
//! process with signal handlers, the argument counts only if something rules out such a return.

use super::host::NT_ARM_SYSTEM_CALL;
use super::{PAGE_SIZE, UserRegs};
use crate::events::Task;
use crate::process::{memory, signal_set};
use crate::sources::ptrace::proc_files::{ProcFiles, status};
use crate::sources::ptrace::requests::Tracee;
use crate::sources::ptrace::timeouts::{Direction, socket_timeout};
use syscalls::Sysno;

/// An instruction raises these signals, so they interrupt no system call. glibc keeps 32 and 33 for its own rare uses.
const UNRELATED_SIGNALS: [i32; 7] =
    [libc::SIGSEGV, libc::SIGBUS, libc::SIGILL, libc::SIGFPE, libc::SIGTRAP, 32, 33];
/// A signal frame has at most this many pages, even with the largest SVE registers.
const MAX_SIGNAL_FRAME_PAGES: u64 = 4;

pub fn recover(regs: &UserRegs, task: Task, was_seen_blocked: bool) -> Option<u64> {
    let (syscall, tracee) = (regs.syscall()?, Tracee(task.tid));
    let mut forgotten = [0; size_of::<i32>()];
    tracee.read_register_set(NT_ARM_SYSTEM_CALL, &mut forgotten).ok()?;
    tracee.write_register_set(NT_ARM_SYSTEM_CALL, &syscall.id().to_ne_bytes()).ok()?;
    let reported = ProcFiles::new(task, false).blocked_at();
    tracee.write_register_set(NT_ARM_SYSTEM_CALL, &forgotten).ok()?;
    let argument = reported?.arguments[0];

    // A handler may have run on an alternate stack, where its frame cannot be found. A wait is therefore checked further. A
    // transfer cannot be, since any number could be the descriptor of another file, so it stays short.
    let is_plausible_wait = || {
        regs.result() < 0
            && !has_signal_frame(regs, task)
            && match syscall {
                Sysno::epoll_pwait | Sysno::epoll_pwait2 => is_epoll(task, argument),
                Sysno::rt_sigtimedwait | Sysno::semop | Sysno::semtimedop | Sysno::io_getevents => true,
                _ => [Direction::Receive, Direction::Send]
                    .into_iter()
                    .any(|way| socket_timeout(task, argument, way).is_some()),
            }
    };
    (was_seen_blocked || !has_handlers(task) || is_plausible_wait()).then_some(argument)
}

fn is_epoll(task: Task, fd: u64) -> bool {
    let file = std::fs::read_link(format!("/proc/{}/fd/{}", task.tid, fd as i32));
    file.is_ok_and(|name| name.as_os_str() == "anon_inode:[eventpoll]")
}

fn has_handlers(task: Task) -> bool {
    let unrelated: u64 = UNRELATED_SIGNALS.into_iter().map(signal_set::bit).sum();
    status(task.tid).is_none_or(|status| status.sigcgt & !unrelated != 0)
}

/// Whether a signal frame that returns to these registers lies below the stack pointer. It has the stack pointer and the
/// instruction pointer side by side, at an address that is a multiple of 16.
fn has_signal_frame(regs: &UserRegs, task: Task) -> bool {
    let saved = [regs.stack_pointer(), regs.instruction_pointer()].map(u64::to_ne_bytes);
    let top = regs.stack_pointer() - regs.stack_pointer() % PAGE_SIZE;
    (0..=MAX_SIGNAL_FRAME_PAGES).any(|pages_below| {
        let mut page = [0; PAGE_SIZE as usize];
        let length = memory::read(task, top.wrapping_sub(pages_below * PAGE_SIZE), &mut page);
        page[..length].chunks_exact(size_of_val(&saved)).any(|pair| pair == saved.as_flattened())
    })
}
