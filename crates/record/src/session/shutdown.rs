//! Ending a program that callsite started, after an interrupt or when the recording stops.

use super::watch::{Ending, POLL_INTERVAL};
use crate::process::signals::{Interrupt, Signals};
use crate::process::{Running, process_tree};
use callsite_profile::logging::LogError;
use nix::sys::signal::{Signal, kill};
use nix::unistd::{Pid, getpgrp};
use procfs::process::Stat;
use std::time::{Duration, Instant};

/// A signal to callsite may have been sent to its whole process group. The program gets this long to exit from such a
/// signal before callsite forwards it.
const GROUP_SIGNAL_GRACE: Duration = Duration::from_millis(100);
/// If the program takes longer than this to exit, the user is told that callsite is waiting for it.
const SILENT_WAIT: Duration = Duration::from_secs(1);
/// How long the program gets to exit after callsite's own SIGTERM or SIGKILL.
const TERMINATION_GRACE: Duration = Duration::from_secs(5);
/// The status that a shell reports for a process that SIGKILL ended.
const KILLED_STATUS: u8 = 128 + Signal::SIGKILL as u8;

/// The first signal that asked callsite to stop, while the program reacts to it.
pub struct Interruption {
    interrupt: Interrupt,
    received: Instant,
    is_forwarded: bool,
    is_reported: bool,
}

impl Interruption {
    pub fn new(interrupt: Interrupt) -> Self {
        Self { interrupt, received: Instant::now(), is_forwarded: false, is_reported: false }
    }

    /// Makes sure in time that the program gets the signal, and calls `on_slow_exit` once if it is slow to react.
    pub fn advance(&mut self, running: &mut Running, on_slow_exit: impl FnOnce()) {
        if !self.is_forwarded && self.received.elapsed() >= GROUP_SIGNAL_GRACE {
            self.is_forwarded = true;
            let mut processes = running.processes();
            // A terminal signals its whole foreground group. Other groups are the program's concern while it lives.
            if self.interrupt.from_terminal {
                let has_exited = running.exit_status().is_some();
                processes.retain(|process| has_exited && process.pgrp != getpgrp().as_raw());
            }
            signal_all(&processes, self.interrupt.signal);
        }
        if !self.is_reported && self.received.elapsed() >= SILENT_WAIT {
            self.is_reported = true;
            on_slow_exit();
        }
    }
}

/// Ends the program and its descendants, if it is still running, and returns the status that callsite should exit with.
/// A process that callsite attached to is left alone.
pub fn shut_down(running: &mut Running, ending: Ending, signals: &Signals) -> u8 {
    let kill_all = |running: &mut Running, processes: &[Stat]| {
        signal_all(processes, Signal::SIGKILL);
        wait_for_exit(running, signals).unwrap_or(KILLED_STATUS)
    };
    match ending {
        Ending::Exited(status) | Ending::Interrupted(Some(status)) => status,
        _ if !running.is_child() => 0,
        Ending::Interrupted(None) => kill_all(running, &running.processes()),
        Ending::TimeUp => {
            let processes = running.processes();
            signal_all(&processes, Signal::SIGTERM);
            if wait_for_exit(running, signals).is_none() {
                kill_all(running, &processes);
            }
            // A program that is stopped at the end of `--duration` has not failed.
            0
        }
    }
}

/// Returns the program's status, unless `TERMINATION_GRACE` passes or callsite is interrupted first.
fn wait_for_exit(running: &mut Running, signals: &Signals) -> Option<u8> {
    let started = Instant::now();
    loop {
        if let Some(status) = running.exit_status() {
            return Some(status);
        }
        let remaining = TERMINATION_GRACE.checked_sub(started.elapsed())?;
        if signals.wait(remaining.min(POLL_INTERVAL)).is_some() {
            return None;
        }
    }
}

fn signal_all(processes: &[Stat], signal: Signal) {
    for process in processes.iter().filter(|process| process_tree::is_alive(process)) {
        let pid = Pid::from_raw(process.pid);
        kill(pid, signal).ok_or_log(format_args!("send {signal} to process {pid}"));
        // A stopped process acts on the signal only when it continues. One that was running may already be gone.
        let _ = kill(pid, Signal::SIGCONT);
    }
}

/// Sends SIGKILL to a process and all its descendants.
pub fn kill_process_tree(pid: u32) {
    signal_all(&process_tree::subtree(pid, &[]), Signal::SIGKILL);
}
