//! Safe wrappers for the `ptrace` requests and for `waitpid`. Those of nix cannot represent real-time signals, and lack
//! `PTRACE_LISTEN`.

use super::user_regs::UserRegs;
use nix::errno::Errno;

const OPTIONS: i32 = libc::PTRACE_O_TRACECLONE
    | libc::PTRACE_O_TRACEFORK
    | libc::PTRACE_O_TRACEVFORK
    | libc::PTRACE_O_TRACEEXEC
    | libc::PTRACE_O_TRACEEXIT
    | libc::PTRACE_O_TRACESYSGOOD;
/// The signal number with which `PTRACE_O_TRACESYSGOOD` marks a syscall-stop.
const SYSCALL_TRAP: i32 = libc::SIGTRAP | 0x80;
/// A wait status has its `PTRACE_EVENT_*` above this many bits.
const EVENT_SHIFT: u32 = 16;

/// A traced thread, by its thread ID.
///
/// Any request may fail because the thread has been killed. `waitpid` reports its exit next, so most methods do not
/// return the error.
#[derive(Clone, Copy)]
pub struct Tracee(pub u32);

/// What `waitpid` reports about a traced thread. The names follow ptrace(2).
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Stop {
    /// The thread is about to receive this signal.
    SignalDelivery(i32),
    /// The thread has answered `PTRACE_INTERRUPT`, is new, or has been continued after a group-stop.
    Interrupt,
    /// Job control has stopped the thread.
    Group,
    /// The thread is entering or leaving a system call.
    Syscall,
    /// The thread has created another with `clone`, `fork` or `vfork`.
    Clone,
    Exec,
    /// The thread is about to exit, and its registers can still be read.
    Exit,
    /// The thread no longer exists. This is its wait status.
    Terminated(i32),
}

/// What `peek` has found.
#[derive(Clone, Copy, PartialEq)]
pub enum Pending {
    SignalDelivery(i32),
    OtherStop,
    Termination,
}

/// Waits as `wait` does, for any thread, but leaves the event to be reported again until the thread is resumed.
pub fn peek() -> nix::Result<(u32, Pending)> {
    // SAFETY: a `siginfo_t` may be all zeros, and `waitid` fills in `si_pid` and `si_status` when it succeeds.
    let (tid, code, status) = unsafe {
        let mut info: libc::siginfo_t = std::mem::zeroed();
        Errno::result(libc::waitid(libc::P_ALL, 0, &mut info, libc::WEXITED | libc::WNOWAIT | libc::__WALL))?;
        (info.si_pid() as u32, info.si_code, info.si_status())
    };
    // The status of any other stop has further bits above its signal.
    let pending = match (code, status) {
        (libc::CLD_TRAPPED, ..0x80) => Pending::SignalDelivery(status),
        (libc::CLD_TRAPPED, _) => Pending::OtherStop,
        _ => Pending::Termination,
    };
    Ok((tid, pending))
}

/// Sleeps until the thread `tid` stops or terminates. A signal ends the wait with `EINTR`.
pub fn wait(tid: u32) -> nix::Result<(u32, Stop)> {
    let mut status = 0;
    // SAFETY: `waitpid` writes one integer.
    let tid = Errno::result(unsafe { libc::waitpid(tid as i32, &mut status, libc::__WALL) })?;
    let stop = match (status >> EVENT_SHIFT, libc::WSTOPSIG(status)) {
        _ if !libc::WIFSTOPPED(status) => Stop::Terminated(status),
        (0, SYSCALL_TRAP) => Stop::Syscall,
        (0, signal) => Stop::SignalDelivery(signal),
        (libc::PTRACE_EVENT_STOP, libc::SIGTRAP) => Stop::Interrupt,
        (libc::PTRACE_EVENT_STOP, _) => Stop::Group,
        (libc::PTRACE_EVENT_EXEC, _) => Stop::Exec,
        (libc::PTRACE_EVENT_EXIT, _) => Stop::Exit,
        _ => Stop::Clone,
    };
    Ok((tid as u32, stop))
}

impl Tracee {
    /// Makes a request whose `data` is a number, and not a pointer.
    fn request(self, request: libc::c_uint, data: i32) -> nix::Result<()> {
        // SAFETY: the requests that are made through here touch no memory.
        Errno::result(unsafe { libc::ptrace(request as _, self.0, 0_usize, data as usize) }).map(drop)
    }

    /// Whether a request succeeded. A failure is logged, unless it only means that the thread has been killed.
    fn succeeded<T: Copy>(self, action: &str, result: nix::Result<T>) -> bool {
        if let Err(error) = result
            && error != Errno::ESRCH
        {
            log::debug!("cannot {action} thread {}: {error}", self.0);
        }
        result.is_ok()
    }

    /// Starts to trace the thread, without stopping it.
    pub fn seize(self) -> nix::Result<()> {
        self.request(libc::PTRACE_SEIZE as _, OPTIONS)
    }

    /// Starts to trace the thread, but not the threads and processes that it creates.
    pub fn seize_alone(self) -> nix::Result<()> {
        self.request(libc::PTRACE_SEIZE as _, libc::PTRACE_O_TRACEEXEC | libc::PTRACE_O_TRACESYSGOOD)
    }

    /// Ends the stop and the tracing, and delivers `signal` to the thread.
    pub fn detach(self, signal: Option<i32>) {
        self.succeeded("detach from", self.request(libc::PTRACE_DETACH as _, signal.unwrap_or(0)));
    }

    /// Asks the thread to stop. Returns false if that failed, so that no stop will come.
    pub fn interrupt(self) -> bool {
        self.succeeded("interrupt", self.request(libc::PTRACE_INTERRUPT as _, 0))
    }

    /// Ends the stop, and delivers `signal` to the thread.
    pub fn resume(self, signal: Option<i32>, stops_at_syscalls: bool) {
        let request = if stops_at_syscalls { libc::PTRACE_SYSCALL } else { libc::PTRACE_CONT };
        self.succeeded("resume", self.request(request as _, signal.unwrap_or(0)));
    }

    /// Leaves the thread in its group-stop until a `SIGCONT` comes.
    pub fn listen(self) {
        self.succeeded("listen to", self.request(libc::PTRACE_LISTEN as _, 0));
    }

    pub fn registers(self) -> Option<UserRegs> {
        let regs = UserRegs::read(self);
        self.succeeded("read the registers of", regs).then(|| regs.ok())?
    }

    pub fn set_registers(self, regs: UserRegs) {
        self.succeeded("set the registers of", regs.write(self));
    }

    /// Fills `buffer` with the start of the register set that has this `NT_*` number, and returns how many bytes that took.
    pub fn read_register_set(self, kind: i32, buffer: &mut [u8]) -> nix::Result<usize> {
        let mut vector = libc::iovec { iov_base: buffer.as_mut_ptr().cast(), iov_len: buffer.len() };
        // SAFETY: the kernel writes at most `iov_len` bytes, and updates that length.
        Errno::result(unsafe {
            libc::ptrace(libc::PTRACE_GETREGSET, self.0, kind as usize, &raw mut vector)
        })?;
        Ok(vector.iov_len)
    }

    #[cfg(target_arch = "aarch64")]
    pub fn write_register_set(self, kind: i32, bytes: &[u8]) -> nix::Result<()> {
        let mut vector = libc::iovec { iov_base: bytes.as_ptr().cast_mut().cast(), iov_len: bytes.len() };
        // SAFETY: the kernel only reads the bytes.
        Errno::result(unsafe { libc::ptrace(libc::PTRACE_SETREGSET, self.0, kind as usize, &raw mut vector) })
            .map(drop)
    }

    /// Reads a word of the thread's memory. A word of all ones cannot be told from an error.
    #[cfg(target_arch = "aarch64")]
    pub fn read_word(self, address: u64) -> Option<u64> {
        // SAFETY: the C library returns the word, and touches none of our memory.
        let word = unsafe { libc::ptrace(libc::PTRACE_PEEKTEXT, self.0, address, 0_usize) };
        (word != -1).then_some(word as u64)
    }

    /// The first few signals that are pending for the whole process, which any of its threads may take.
    pub fn shared_pending_signals(self) -> Vec<i32> {
        const MAX_SIGNALS: usize = 4;
        const PTRACE_PEEKSIGINFO_SHARED: u32 = 1;
        let arguments = libc::ptrace_peeksiginfo_args {
            off: 0,
            flags: PTRACE_PEEKSIGINFO_SHARED,
            nr: MAX_SIGNALS as i32,
        };
        // SAFETY: a `siginfo_t` may be all zeros, and the kernel writes at most `nr` of them.
        let (pending, count) = unsafe {
            let mut pending: [libc::siginfo_t; MAX_SIGNALS] = std::mem::zeroed();
            let count =
                libc::ptrace(libc::PTRACE_PEEKSIGINFO, self.0, &raw const arguments, pending.as_mut_ptr());
            (pending, count)
        };
        if !self.succeeded("read the pending signals of", Errno::result(count)) {
            return Vec::new();
        }
        pending.iter().take(count as usize).map(|info| info.si_signo).collect()
    }
}
