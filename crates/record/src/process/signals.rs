//! The signals that end or suspend a recording. They are blocked and read from a `signalfd`, so no handler is needed.

use anyhow::Result;
use callsite_profile::logging::LogError;
use nix::poll::{PollFd, PollFlags, PollTimeout, poll};
use nix::sys::signal::{SigSet, SigmaskHow, Signal, raise};
use nix::sys::signalfd::{SfdFlags, SignalFd};
use std::os::fd::AsFd;
use std::time::Duration;

/// A traced program receives its own `SIGTSTP` through callsite, so callsite waits this long before it stops itself.
const SUSPEND_DELAY: Duration = Duration::from_millis(50);

/// The blocked signals, which `wait` receives.
pub struct Signals {
    descriptor: SignalFd,
    original_mask: SigSet,
}

/// A signal that asks callsite to stop.
#[derive(Clone, Copy, Debug)]
pub struct Interrupt {
    pub signal: Signal,
    /// Whether the terminal sent the signal. It signals its whole foreground group, so the program has then had it too.
    pub from_terminal: bool,
}

impl Signals {
    /// Blocks the signals. Call this before the first thread is started, because threads inherit the signal mask.
    pub fn block() -> Result<Self> {
        use Signal::{SIGCHLD, SIGHUP, SIGINT, SIGQUIT, SIGTERM, SIGTSTP};
        let mut signals = SigSet::from_iter([SIGINT, SIGTERM, SIGQUIT, SIGCHLD]);
        // These two stay ignored if they were. Under `nohup`, for example, a hang-up must not end the recording.
        signals
            .extend([SIGHUP, SIGTSTP].into_iter().filter(|signal| !super::inherited::was_ignored(*signal)));
        let original_mask = signals.thread_swap_mask(SigmaskHow::SIG_BLOCK)?;
        let descriptor = SignalFd::with_flags(&signals, SfdFlags::SFD_CLOEXEC | SfdFlags::SFD_NONBLOCK)?;
        Ok(Self { descriptor, original_mask })
    }

    /// Restores the signal mask, so that the signals have their usual effect on callsite again.
    pub fn unblock(self) -> Result<()> {
        Ok(self.original_mask.thread_set_mask()?)
    }

    /// Sleeps until a signal arrives, a child changes state or the timeout passes. Returns only a signal that asks
    /// callsite to stop.
    pub fn wait(&self, timeout: Duration) -> Option<Interrupt> {
        self.wait_or_suspend(timeout, || ())
    }

    /// Does what `wait` does, and calls `before_suspend` if Ctrl-Z is about to suspend callsite.
    pub fn wait_or_suspend(&self, timeout: Duration, before_suspend: impl FnOnce()) -> Option<Interrupt> {
        let timeout = PollTimeout::try_from(timeout.as_micros().div_ceil(1000)).unwrap_or(PollTimeout::MAX);
        poll(&mut [PollFd::new(self.descriptor.as_fd(), PollFlags::POLLIN)], timeout)
            .ok_or_log("wait for a signal")?;
        let info = self.descriptor.read_signal().ok_or_log("read the signalfd")??;
        match Signal::try_from(info.ssi_signo as i32).ok()? {
            Signal::SIGCHLD => None,
            Signal::SIGTSTP => {
                before_suspend();
                std::thread::sleep(SUSPEND_DELAY);
                suspend_self();
                None
            }
            signal => Some(Interrupt {
                signal,
                from_terminal: info.ssi_code == libc::SI_KERNEL && signal != Signal::SIGHUP,
            }),
        }
    }
}

/// Stops callsite as Ctrl-Z would, and returns once it has been continued.
fn suspend_self() {
    let sigtstp = SigSet::from(Signal::SIGTSTP);
    raise(Signal::SIGTSTP).ok_or_log("raise SIGTSTP");
    // The signal stays pending until it is unblocked.
    sigtstp.thread_unblock().ok_or_log("unblock SIGTSTP");
    sigtstp.thread_block().ok_or_log("block SIGTSTP");
}
