//! Running the commands of a training, several at a time.

use super::pool::Pool;
use crate::builds::child_output::stderr_tail;
use anyhow::{Context, Result, bail};
use callsite_record::Signals;
use nix::sys::signal::{Signal, killpg};
use nix::unistd::Pid;
use std::fs::File;
use std::os::unix::process::CommandExt;
use std::process::{Child, Command, ExitStatus, Stdio};
use std::time::{Duration, Instant};

pub struct Outcome {
    pub run: usize,
    pub status: ExitStatus,
    pub elapsed: Duration,
    /// The last line that it wrote to standard error.
    pub stderr_tail: String,
    pub left_processes: bool,
}

/// With all that it started, it ends when this is dropped.
struct Running {
    run: usize,
    child: Child,
    started: Instant,
    errors: File,
}

impl Drop for Running {
    fn drop(&mut self) {
        if let Ok(None) = self.child.try_wait() {
            let _ = killpg(Pid::from_raw(self.child.id() as i32), Signal::SIGKILL);
            let _ = self.child.wait();
        }
    }
}

#[derive(Debug)]
pub struct Interrupted(Signal);

impl std::fmt::Display for Interrupted {
    fn fmt(&self, out: &mut std::fmt::Formatter) -> std::fmt::Result {
        write!(out, "the training was ended by {}", self.0)
    }
}

impl Running {
    fn outcome(&self, status: ExitStatus) -> Result<Outcome> {
        Ok(Outcome {
            run: self.run,
            status,
            stderr_tail: stderr_tail(&self.errors)?,
            left_processes: has_living_members(self.child.id() as i32),
            elapsed: self.started.elapsed(),
        })
    }
}

/// A signal finds an empty group at once, but does not tell zombies from the living.
fn has_living_members(group: i32) -> bool {
    if killpg(Pid::from_raw(group), None).is_err() {
        return false;
    }
    let processes = procfs::process::all_processes().into_iter().flatten();
    processes
        .filter_map(|process| process.ok()?.stat().ok())
        .any(|stat| stat.pgrp == group && stat.state != 'Z')
}

pub(super) fn run_all(
    commands: Vec<Command>,
    jobs: usize,
    pool: &mut Pool,
    mut ended: impl FnMut(Outcome),
) -> Result<()> {
    let signals = Signals::block()?;
    let (mut waiting, mut running) = (commands.into_iter().enumerate().peekable(), Vec::<Running>::new());
    while waiting.peek().is_some() || !running.is_empty() {
        for (run, mut command) in waiting.by_ref().take(jobs - running.len()) {
            let errors = tempfile::tempfile()?;
            command.env("LLVM_PROFILE_FILE", pool.open(run)?).process_group(0);
            command.stdin(Stdio::null()).stdout(Stdio::null()).stderr(errors.try_clone()?);
            callsite_record::restore_signals_in(&mut command);
            running.push(Running {
                run,
                child: command.spawn().context("cannot run sh")?,
                started: Instant::now(),
                errors,
            });
        }
        if let Some(interrupt) = signals.wait(Duration::from_secs(1)) {
            bail!(Interrupted(interrupt.signal));
        }
        for index in (0..running.len()).rev() {
            if let Some(status) = running[index].child.try_wait()? {
                let outcome = running.swap_remove(index).outcome(status)?;
                pool.close(outcome.run)?;
                ended(outcome);
            }
        }
    }
    signals.unblock()?;
    pool.merge()
}
