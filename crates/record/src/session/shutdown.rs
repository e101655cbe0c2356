//! Ending a program that callsite started and that is still running when the recording stops.

use super::watch::{Ending, POLL_INTERVAL};
use crate::process::signals::{Interrupt, Signals};
use crate::process::{Running, process_tree};
use callsite_profile::logging::LogError;
use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;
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

/// Ends the program and its descendants, if it is still running, and returns the status that callsite should exit with.
/// A process that callsite attached to is left alone. `on_slow_exit` is called if the program is slow to react to the
/// user's interrupt.
pub fn shut_down(
    running: &mut Running,
    ending: Ending,
    signals: &Signals,
    on_slow_exit: impl FnOnce(),
) -> u8 {
    let interrupt = match ending {
        Ending::Exited(status) => return status,
        _ if !running.is_child() => return 0,
        Ending::TimeUp => None,
        Ending::Interrupted(interrupt) => Some(interrupt),
    };
    let processes = running.processes();
    let exit = match interrupt {
        Some(interrupt) => forward_interrupt(running, &processes, interrupt, signals, on_slow_exit),
        None => {
            signal_all(&processes, Signal::SIGTERM);
            wait_for_exit(running, signals, TERMINATION_GRACE)
        }
    };
    let status = match exit {
        Ok(status) => status,
        Err(StillRunning::TimedOut | StillRunning::Interrupted) => {
            signal_all(&processes, Signal::SIGKILL);
            wait_for_exit(running, signals, TERMINATION_GRACE).unwrap_or(KILLED_STATUS)
        }
    };
    // A program that is stopped at the end of `--duration` has not failed.
    if interrupt.is_some() { status } else { 0 }
}

/// Makes sure that the program gets the signal that interrupted callsite, and waits for it to exit.
fn forward_interrupt(
    running: &mut Running,
    processes: &[Stat],
    interrupt: Interrupt,
    signals: &Signals,
    on_slow_exit: impl FnOnce(),
) -> Result<u8, StillRunning> {
    if let Ok(status) = wait_for_exit(running, signals, GROUP_SIGNAL_GRACE) {
        return Ok(status);
    }
    // A terminal sends its signal to the whole foreground process group, so the program has had that one already.
    if !interrupt.from_terminal {
        signal_all(processes, interrupt.signal);
    }
    match wait_for_exit(running, signals, SILENT_WAIT) {
        Err(StillRunning::TimedOut) => {
            on_slow_exit();
            // A program may need a long time to shut down cleanly, so only another interrupt ends this wait.
            wait_for_exit(running, signals, Duration::MAX)
        }
        result => result,
    }
}

/// The reason why a wait ended before the program did.
enum StillRunning {
    TimedOut,
    Interrupted,
}

fn wait_for_exit(running: &mut Running, signals: &Signals, timeout: Duration) -> Result<u8, StillRunning> {
    let started = Instant::now();
    loop {
        if let Some(status) = running.exit_status() {
            return Ok(status);
        }
        let remaining = timeout.checked_sub(started.elapsed()).ok_or(StillRunning::TimedOut)?;
        if signals.wait(remaining.min(POLL_INTERVAL)).is_some() {
            return Err(StillRunning::Interrupted);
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
