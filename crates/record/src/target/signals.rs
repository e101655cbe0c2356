//! The signals that end a recording. They are blocked and read from a descriptor, so no handler is
//! installed.

use anyhow::Result;
use nix::poll::{PollFd, PollFlags, PollTimeout, poll};
use nix::sys::signal::{SigSet, SigmaskHow, Signal, raise};
use nix::sys::signalfd::{SfdFlags, SignalFd};
use std::os::fd::AsFd;
use std::time::Duration;

/// A traced program gets its own Ctrl-Z through callsite, which must not stop before it.
const BEFORE_SUSPENDING: Duration = Duration::from_millis(50);

pub struct Signals {
    descriptor: SignalFd,
    original_mask: SigSet,
}

/// A signal that asks callsite to stop.
#[derive(Clone, Copy, Debug)]
pub struct Interrupt {
    pub signal: Signal,
    /// The terminal signals its whole foreground group, so the program has had this one too.
    pub from_terminal: bool,
}

impl Signals {
    /// Must come before the first thread is started, since threads inherit the mask.
    pub fn block() -> Result<Self> {
        use Signal::{SIGCHLD, SIGHUP, SIGINT, SIGQUIT, SIGTERM, SIGTSTP};
        let mut signals = SigSet::from_iter([SIGINT, SIGTERM, SIGQUIT, SIGCHLD]);
        // Under nohup, a hang-up is not meant to end anything.
        signals
            .extend([SIGHUP, SIGTSTP].into_iter().filter(|signal| !super::inherited::was_ignored(*signal)));
        let original_mask = signals.thread_swap_mask(SigmaskHow::SIG_BLOCK)?;
        let descriptor = SignalFd::with_flags(&signals, SfdFlags::SFD_CLOEXEC | SfdFlags::SFD_NONBLOCK)?;
        Ok(Self { descriptor, original_mask })
    }

    /// The signals end callsite again.
    pub fn unblock(self) -> Result<()> {
        Ok(self.original_mask.thread_set_mask()?)
    }

    /// Sleeps until a signal comes, a child changes state or the time is up.
    pub fn wait(&self, timeout: Duration) -> Option<Interrupt> {
        self.wait_or_suspend(timeout, || ())
    }

    /// `suspending` is called before Ctrl-Z stops callsite.
    pub fn wait_or_suspend(&self, timeout: Duration, suspending: impl FnOnce()) -> Option<Interrupt> {
        let timeout = PollTimeout::try_from(timeout.as_micros().div_ceil(1000)).unwrap_or(PollTimeout::MAX);
        poll(&mut [PollFd::new(self.descriptor.as_fd(), PollFlags::POLLIN)], timeout).ok()?;
        let info = self.descriptor.read_signal().ok()??;
        match Signal::try_from(info.ssi_signo as i32).ok()? {
            Signal::SIGCHLD => None,
            Signal::SIGTSTP => {
                suspending();
                std::thread::sleep(BEFORE_SUSPENDING);
                let stop = SigSet::from(Signal::SIGTSTP);
                let _ = raise(Signal::SIGTSTP).and(stop.thread_unblock()).and(stop.thread_block());
                None
            }
            signal => Some(Interrupt {
                signal,
                from_terminal: info.ssi_code == libc::SI_KERNEL && signal != Signal::SIGHUP,
            }),
        }
    }
}
