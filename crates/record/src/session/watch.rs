//! Waiting for the end of a recording, and seeing the program off afterwards.

use crate::events::Event;
use crate::events::queue::Sender;
use crate::target::signals::Interrupt;
use crate::target::signals::Signals;
use crate::target::{Running, process_tree};
use callsite_profile::{RunEnd, Usage};
use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;
use procfs::process::Stat;
use std::time::{Duration, Instant};

const TICK: Duration = Duration::from_millis(100);
/// Reading the accounts of a family means reading all of `/proc`. It may take this share of the time.
const ACCOUNTING_SHARE: u32 = 100;
/// A signal that was sent to the whole process group has had its effect after this long.
const GROUP_SIGNAL_GRACE: Duration = Duration::from_millis(100);
const QUIET_WAIT: Duration = Duration::from_secs(1);
const TERMINATION_GRACE: Duration = Duration::from_secs(5);

#[derive(Clone, Copy, Debug)]
pub enum Ending {
    Exited(u8),
    TimeUp,
    Interrupted(Interrupt),
}

/// Returns when the recording should stop. Meanwhile it reports the run's usage, and calls `tick`
/// with the time so far, or with none before it is suspended.
pub fn watch(
    running: &mut Running,
    signals: &Signals,
    limit: Option<Duration>,
    events: &Sender,
    mut tick: impl FnMut(Option<Duration>),
) -> Ending {
    let mut next_accounting = TICK;
    let ending = loop {
        if let Some(status) = running.exit_status() {
            break Ending::Exited(status);
        }
        let now = running.elapsed();
        let left = limit.map_or(TICK, |limit| limit.saturating_sub(now));
        if left.is_zero() {
            break Ending::TimeUp;
        }
        if now >= next_accounting {
            events.send(vec![Event::Usage(running.usage())]);
            next_accounting = now + (running.elapsed() - now).saturating_mul(ACCOUNTING_SHARE).min(TICK * 5);
        }
        tick(Some(now));
        if let Some(interrupt) = signals.wait_or_suspend(left.min(TICK), || tick(None)) {
            break Ending::Interrupted(interrupt);
        }
    };
    let end =
        Some(if let Ending::Exited(status) = ending { RunEnd::Exited(status) } else { RunEnd::Stopped });
    events.send(vec![Event::Usage(Usage { end, ..running.usage() })]);
    ending
}

/// Ends a program that callsite started and that outlasts the recording, and gives the status to
/// exit with. `waiting` is called if the program takes its time. An attached process is left alone.
pub fn conclude(running: &mut Running, ending: Ending, signals: &Signals, waiting: impl FnOnce()) -> u8 {
    let interrupt = match ending {
        Ending::Exited(status) => return status,
        _ if !running.is_child() => return 0,
        Ending::TimeUp => None,
        Ending::Interrupted(interrupt) => Some(interrupt),
    };
    let family = running.family();
    let mut exits_within = |time| wait_for_exit(running, signals, time);
    let status = match interrupt {
        None => {
            signal_all(&family, Signal::SIGTERM);
            exits_within(TERMINATION_GRACE).ok()
        }
        Some(interrupt) => exits_within(GROUP_SIGNAL_GRACE).ok().or_else(|| {
            if !interrupt.from_terminal {
                signal_all(&family, interrupt.signal);
            }
            // A program may need long to shut down cleanly, so only the user can cut that short.
            match exits_within(QUIET_WAIT) {
                Err(Unfinished::TimeUp) => {
                    waiting();
                    exits_within(Duration::MAX).ok()
                }
                result => result.ok(),
            }
        }),
    };
    let status = status.unwrap_or_else(|| {
        signal_all(&family, Signal::SIGKILL);
        exits_within(TERMINATION_GRACE).unwrap_or(128 + Signal::SIGKILL as u8)
    });
    // Being stopped at the end of `--duration` is no failure of the program's.
    if interrupt.is_some() { status } else { 0 }
}

enum Unfinished {
    TimeUp,
    Interrupted,
}

fn wait_for_exit(running: &mut Running, signals: &Signals, time: Duration) -> Result<u8, Unfinished> {
    let started = Instant::now();
    loop {
        if let Some(status) = running.exit_status() {
            return Ok(status);
        }
        let left = time.checked_sub(started.elapsed()).ok_or(Unfinished::TimeUp)?;
        if signals.wait(left.min(TICK)).is_some() {
            return Err(Unfinished::Interrupted);
        }
    }
}

fn signal_all(family: &[Stat], signal: Signal) {
    for member in family.iter().filter(|member| process_tree::is_alive(member)) {
        // It may exit first. If it is stopped, it acts on the signal only once it continues.
        let _ = kill(Pid::from_raw(member.pid), signal);
        let _ = kill(Pid::from_raw(member.pid), Signal::SIGCONT);
    }
}

pub fn kill_family(pid: u32) {
    signal_all(&process_tree::family(pid, &[]), Signal::SIGKILL);
}
