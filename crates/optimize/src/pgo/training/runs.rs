//! Runs the commands of a training, several at a time.

use super::raw_profiles::RawProfiles;
use crate::builds::child_output::stderr_tail;
use anyhow::{Context, Result, bail};
use callsite_profile::logging::LogError;
use callsite_record::Signals;
use nix::sys::signal::{Signal, killpg};
use nix::unistd::Pid;
use std::fs::File;
use std::os::unix::process::CommandExt;
use std::process::{Child, Command, ExitStatus, Stdio};
use std::time::{Duration, Instant};

/// The longest time between two checks for runs that have ended.
const POLL_INTERVAL: Duration = Duration::from_secs(1);

/// How one training command ended.
pub struct Outcome {
    /// The index of the command.
    pub run: usize,
    pub status: ExitStatus,
    pub elapsed: Duration,
    /// The last line that the command wrote to standard error, or the message of its panic.
    pub stderr_tail: String,
    /// Whether processes that the command started were still running when it exited.
    pub left_processes: bool,
}

/// The error for a training that a signal ended, as Ctrl-C does.
#[derive(Debug)]
pub struct Interrupted(Signal);

impl std::fmt::Display for Interrupted {
    fn fmt(&self, out: &mut std::fmt::Formatter) -> std::fmt::Result {
        write!(out, "the training was ended by {}", self.0)
    }
}

/// A command that runs in its own process group. If it is dropped before it has exited, the whole group is killed.
struct RunningCommand {
    run: usize,
    child: Child,
    started: Instant,
    stderr: File,
}

impl RunningCommand {
    fn spawn(run: usize, mut command: Command) -> Result<Self> {
        let stderr = tempfile::tempfile()?;
        command.process_group(0).stdin(Stdio::null()).stdout(Stdio::null()).stderr(stderr.try_clone()?);
        callsite_record::restore_signals_in(&mut command);
        let child = command.spawn().context("cannot run sh")?;
        Ok(Self { run, child, started: Instant::now(), stderr })
    }

    fn process_group(&self) -> Pid {
        Pid::from_raw(self.child.id() as i32)
    }

    fn outcome(&self, status: ExitStatus) -> Result<Outcome> {
        Ok(Outcome {
            run: self.run,
            status,
            stderr_tail: stderr_tail(&self.stderr)?,
            left_processes: has_live_process(self.process_group()),
            elapsed: self.started.elapsed(),
        })
    }
}

impl Drop for RunningCommand {
    fn drop(&mut self) {
        if let Ok(None) = self.child.try_wait() {
            killpg(self.process_group(), Signal::SIGKILL).ok_or_log("kill a training command");
            self.child.wait().ok_or_log("wait for a training command");
        }
    }
}

/// Whether a process group has a member that is not a zombie.
fn has_live_process(group: Pid) -> bool {
    // The null signal quickly shows that a group is empty, but it also succeeds for zombies.
    if killpg(group, None).is_err() {
        return false;
    }
    let processes = procfs::process::all_processes().ok_or_log("list the processes in /proc");
    let mut stats = processes.into_iter().flatten().filter_map(|process| process.ok()?.stat().ok());
    stats.any(|stat| stat.pgrp == group.as_raw() && stat.state != 'Z')
}

/// Runs the commands, at most `jobs` at a time, and merges their counts. `on_exit` is called as each of them ends.
pub(super) fn run_all(
    commands: Vec<Command>,
    jobs: usize,
    raw_profiles: &mut RawProfiles,
    mut on_exit: impl FnMut(Outcome),
) -> Result<()> {
    let signals = Signals::block()?;
    let mut waiting = commands.into_iter().enumerate();
    let mut running = Vec::new();
    loop {
        while running.len() < jobs
            && let Some((run, mut command)) = waiting.next()
        {
            raw_profiles.start_run(run, &mut command)?;
            running.push(RunningCommand::spawn(run, command)?);
        }
        if running.is_empty() {
            break;
        }
        if let Some(interrupt) = signals.wait(POLL_INTERVAL) {
            bail!(Interrupted(interrupt.signal));
        }
        for index in (0..running.len()).rev() {
            if let Some(status) = running[index].child.try_wait()? {
                let outcome = running.swap_remove(index).outcome(status)?;
                raw_profiles.finish_run(outcome.run)?;
                on_exit(outcome);
            }
        }
    }
    signals.unblock()?;
    raw_profiles.merge_pending()
}
