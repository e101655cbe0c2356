//! The state that callsite inherited from its parent, and passes on to the programs that it starts.
//!
//! Rust's runtime ignores SIGPIPE and opens `/dev/null` in place of a closed standard stream, all before `main`.
//! callsite then blocks some signals and handles others. A program must see none of that.

use super::signal_set::{self, MAX_SIGNAL};
use nix::sys::signal::{SaFlags, SigAction, SigHandler, SigSet, Signal, sigaction};
use std::os::unix::process::CommandExt;
use std::process::Command;
use std::ptr::{null, null_mut};
use std::sync::OnceLock;

/// The size of the kernel's `sigset_t`, which its system calls take as their last argument.
const SIGSET_SIZE: usize = size_of::<u64>();
const STANDARD_STREAMS: [i32; 3] = [libc::STDIN_FILENO, libc::STDOUT_FILENO, libc::STDERR_FILENO];

/// The kernel's own `struct sigaction`. The C library's functions refuse the two signals that it keeps for itself.
#[repr(C)]
#[derive(Default)]
struct KernelSigaction {
    handler: libc::sighandler_t,
    flags: u64,
    restorer: usize,
    mask: u64,
}

#[derive(Clone, Copy, Default)]
struct Inherited {
    /// This field and the next are in the form that `signal_set` describes.
    ignored_signals: u64,
    blocked_signals: u64,
    /// Whether each of `STANDARD_STREAMS` was closed.
    closed_streams: [bool; 3],
}

static INHERITED: OnceLock<Inherited> = OnceLock::new();

/// The dynamic linker calls the functions in `.init_array` before Rust's runtime starts.
#[used]
#[unsafe(link_section = ".init_array")]
static READ_BEFORE_MAIN: extern "C" fn() = {
    extern "C" fn read() {
        inherited();
    }
    read
};

fn inherited() -> Inherited {
    *INHERITED.get_or_init(|| {
        let mut state = Inherited::default();
        // SAFETY: each call only writes to the local variable that it is given, whose size it is told or knows.
        unsafe {
            for signal in 1..=MAX_SIGNAL {
                let mut action = KernelSigaction::default();
                libc::syscall(libc::SYS_rt_sigaction, signal, null::<u8>(), &raw mut action, SIGSET_SIZE);
                if action.handler == libc::SIG_IGN {
                    state.ignored_signals |= signal_set::bit(signal);
                }
            }
            let mask = &raw mut state.blocked_signals;
            libc::syscall(libc::SYS_rt_sigprocmask, libc::SIG_BLOCK, null::<u8>(), mask, SIGSET_SIZE);
            state.closed_streams = STANDARD_STREAMS.map(|stream| libc::fcntl(stream, libc::F_GETFD) < 0);
        }
        state
    })
}

/// Whether callsite was started with this signal ignored.
pub(crate) fn was_ignored(signal: Signal) -> bool {
    signal_set::contains(inherited().ignored_signals, signal as i32)
}

/// Makes the program start with the signal dispositions and the signal mask that callsite itself started with.
pub fn restore_signals_in(command: &mut Command) {
    let Inherited { ignored_signals, blocked_signals, .. } = inherited();
    // SAFETY: these system calls are safe between fork and exec, and only read the variables that they are given.
    unsafe {
        command.pre_exec(move || {
            for signal in 1..=MAX_SIGNAL {
                let handler =
                    if signal_set::contains(ignored_signals, signal) { libc::SIG_IGN } else { libc::SIG_DFL };
                let action = KernelSigaction { handler, ..KernelSigaction::default() };
                // This fails only for SIGKILL and SIGSTOP, which nobody can have changed.
                libc::syscall(
                    libc::SYS_rt_sigaction,
                    signal,
                    &raw const action,
                    null_mut::<u8>(),
                    SIGSET_SIZE,
                );
            }
            let mask = &raw const blocked_signals;
            libc::syscall(libc::SYS_rt_sigprocmask, libc::SIG_SETMASK, mask, null_mut::<u8>(), SIGSET_SIZE);
            Ok(())
        })
    };
}

/// Closes the standard streams that were closed when callsite started. The program must inherit callsite's streams.
pub(crate) fn restore_streams_in(command: &mut Command) {
    let streams = STANDARD_STREAMS.into_iter().zip(inherited().closed_streams);
    // SAFETY: `close` is safe between fork and exec, and these descriptors hold only `/dev/null`.
    unsafe {
        command.pre_exec(move || {
            for (stream, _) in streams.clone().filter(|(_, was_closed)| *was_closed) {
                libc::close(stream);
            }
            Ok(())
        })
    };
}

/// Sets the dispositions that every command of callsite needs.
pub fn set_own_dispositions() -> nix::Result<()> {
    extern "C" fn do_nothing(_: i32) {}
    let action = |handler, flags| SigAction::new(handler, flags, SigSet::empty());
    // SAFETY: the one handler does nothing.
    unsafe {
        // A file over `ulimit -f` then shows as a failed write. Unlike SIG_IGN, a handler is not passed on by `exec`.
        sigaction(Signal::SIGXFSZ, &action(SigHandler::Handler(do_nothing), SaFlags::SA_RESTART))?;
        // An ignored SIGCHLD would lose the exit status of every child.
        sigaction(Signal::SIGCHLD, &action(SigHandler::SigDfl, SaFlags::SA_NOCLDSTOP))?;
    }
    Ok(())
}
