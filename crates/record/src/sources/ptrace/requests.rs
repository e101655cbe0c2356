//! `ptrace` and `waitpid` themselves. nix's know no real-time signal, and lack `PTRACE_LISTEN`.

use super::user_regs::Context;
use nix::errno::Errno;
use std::mem::MaybeUninit;

const OPTIONS: i32 = libc::PTRACE_O_TRACECLONE
    | libc::PTRACE_O_TRACEFORK
    | libc::PTRACE_O_TRACEVFORK
    | libc::PTRACE_O_TRACEEXEC
    | libc::PTRACE_O_TRACEEXIT
    | libc::PTRACE_O_TRACESYSGOOD;

/// Any request may fail because the thread has been killed. Its exit is reported next, so most ignore that.
#[derive(Clone, Copy)]
pub struct Tracee(pub u32);

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Stop {
    /// It is about to get this signal.
    Signal(i32),
    /// It was asked to, is new, or has been continued.
    Interrupted,
    /// By job control.
    Suspended,
    /// At the start or the end of a system call.
    Call,
    Fork,
    Exec,
    Exiting,
    /// With the status of `waitpid`.
    Gone(i32),
}

/// The thread that `wait` has news of, and whether it has exited. The news stays.
pub fn peek() -> nix::Result<(u32, bool)> {
    // SAFETY: a `siginfo_t` may be all zeros, and waitid fills in the process when it succeeds.
    unsafe {
        let mut news: libc::siginfo_t = std::mem::zeroed();
        Errno::result(libc::waitid(libc::P_ALL, 0, &mut news, libc::WEXITED | libc::WNOWAIT | libc::__WALL))?;
        Ok((news.si_pid() as u32, news.si_code != libc::CLD_TRAPPED))
    }
}

/// Sleeps until this thread or any stops or exits, or a signal comes.
pub fn wait(thread: Option<u32>) -> nix::Result<(u32, Stop)> {
    let thread = thread.map_or(-1, |tid| tid as i32);
    let mut status = 0;
    // SAFETY: waitpid writes one integer.
    let tid = Errno::result(unsafe { libc::waitpid(thread, &mut status, libc::__WALL) })?;
    let stop = match (status >> 16, libc::WSTOPSIG(status)) {
        _ if !libc::WIFSTOPPED(status) => Stop::Gone(status),
        (0, signal) if signal == libc::SIGTRAP | 0x80 => Stop::Call,
        (0, signal) => Stop::Signal(signal),
        (libc::PTRACE_EVENT_STOP, libc::SIGTRAP) => Stop::Interrupted,
        (libc::PTRACE_EVENT_STOP, _) => Stop::Suspended,
        (libc::PTRACE_EVENT_EXEC, _) => Stop::Exec,
        (libc::PTRACE_EVENT_EXIT, _) => Stop::Exiting,
        _ => Stop::Fork,
    };
    Ok((tid as u32, stop))
}

impl Tracee {
    /// For the requests that touch no memory.
    fn ask(self, request: libc::c_uint, number: i32) -> nix::Result<()> {
        // SAFETY: the last argument is a number.
        Errno::result(unsafe { libc::ptrace(request as _, self.0, 0_usize, number as usize) }).map(drop)
    }

    /// It goes on running.
    pub fn seize(self) -> nix::Result<()> {
        self.ask(libc::PTRACE_SEIZE as _, OPTIONS)
    }

    pub fn interrupt(self) -> bool {
        self.ask(libc::PTRACE_INTERRUPT as _, 0).is_ok()
    }

    pub fn resume(self, signal: i32, stops_at_calls: bool) {
        let _ = self.ask(if stops_at_calls { libc::PTRACE_SYSCALL } else { libc::PTRACE_CONT } as _, signal);
    }

    /// It stays suspended, until a `SIGCONT`.
    pub fn listen(self) {
        let _ = self.ask(libc::PTRACE_LISTEN as _, 0);
    }

    pub fn context(self) -> Option<Context> {
        let mut registers = MaybeUninit::uninit();
        // SAFETY: the kernel fills the whole structure if it succeeds.
        unsafe {
            (libc::ptrace(libc::PTRACE_GETREGS, self.0, 0_usize, registers.as_mut_ptr()) == 0)
                .then(|| Context(registers.assume_init()))
        }
    }

    pub fn set_context(self, Context(registers): Context) {
        // SAFETY: the kernel only reads the structure.
        unsafe { libc::ptrace(libc::PTRACE_SETREGS, self.0, 0_usize, &raw const registers) };
    }

    /// The first that wait for any thread of its process.
    pub fn shared_signals(self) -> Vec<i32> {
        const MOST: usize = 4;
        let wanted =
            libc::ptrace_peeksiginfo_args { off: 0, flags: libc::PTRACE_PEEKSIGINFO_SHARED, nr: MOST as i32 };
        // SAFETY: a `siginfo_t` may be all zeros, and the kernel writes at most `nr` of them.
        let (found, count) = unsafe {
            let mut found: [libc::siginfo_t; MOST] = std::mem::zeroed();
            let count = libc::ptrace(libc::PTRACE_PEEKSIGINFO, self.0, &raw const wanted, found.as_mut_ptr());
            (found, count)
        };
        found.iter().take(count.max(0) as usize).map(|signal| signal.si_signo).collect()
    }

    /// After `exec`, the ID that the thread had before.
    pub fn former_id(self) -> Option<u32> {
        let mut id: libc::c_ulong = 0;
        // SAFETY: the kernel writes one word.
        (unsafe { libc::ptrace(libc::PTRACE_GETEVENTMSG, self.0, 0_usize, &raw mut id) } == 0)
            .then_some(id as u32)
    }
}
