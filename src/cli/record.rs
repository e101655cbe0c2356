//! The `callsite record` command. `callsite cargo` shares its options and its way of recording, in [`Recording`].

use super::input::DEFAULT_PROFILE;
use super::intervals::{self, Destination, Intervals};
use super::overwriting;
use super::overwriting::ProgramFiles;
use super::own_code::OwnCode;
use super::search::Search;
use super::values::{byte_count, seconds};
use super::{output, summary};
use crate::load;
use crate::terminal::StatusLine;
use anyhow::{Context, Result, ensure};
use callsite_binary::remarks::Records;
use callsite_profile::file::Output;
use callsite_profile::{HeapEvent, Profile, WALL_CLOCK};
use callsite_record::session::live::{Outcome, Progress};
use callsite_record::session::{continuous, live};
use callsite_record::{
    Ending, MAX_STACK_SIZE, Method, Rate, Scope, Settings, Signals, Target, Until, Update,
};
use clap::value_parser;
use nix::sys::signal::Signal;
use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::process::{Command, ExitCode};
use std::time::Duration;

/// As in a shell, a program that a signal killed has this exit status plus the number of the signal.
const SIGNAL_STATUS_BASE: i32 = 128;

/// Record a command, a running process or the whole machine, and show its hottest lines
#[derive(clap::Args)]
#[command(
    override_usage = "callsite record [OPTIONS] -- <COMMAND>...\n       callsite record [OPTIONS] --pid <PID>\n       callsite record [OPTIONS] --all"
)]
pub struct Args {
    /// Attach to this process, its threads and its children, and leave them running afterwards
    #[arg(long, conflicts_with_all = ["command", "wait_all"], value_parser = value_parser!(u32).range(1..=i32::MAX.into()))]
    pid: Option<u32>,
    /// Record every process of the machine, until Ctrl-C or the end of --duration. This needs root or CAP_PERFMON
    #[arg(long, conflicts_with_all = ["command", "pid", "wait_all"])]
    all: bool,
    /// Run this program with these arguments
    #[arg(required_unless_present_any = ["pid", "all"], trailing_var_arg = true)]
    command: Vec<OsString>,
    /// Keep the compiler's remarks on the sampled code. PATH is an *.opt.yaml file from LLVM, the output of gcc's
    /// -fopt-info, or a folder of such files
    #[arg(long, value_name = "PATH")]
    remarks: Vec<PathBuf>,
    #[command(flatten)]
    recording: Recording,
}

impl Args {
    pub fn run(self) -> Result<ExitCode> {
        if self.command.is_empty() && self.recording.repeat > 1 && self.recording.duration.is_none() {
            super::misuse("--repeat with --pid or --all needs --duration, for the length of each run");
        }
        let target = match self.pid {
            Some(pid) => Target::process(pid)?,
            None if self.all => Target::Machine,
            None => {
                let (program, arguments) =
                    self.command.split_first().context("there is no command to record")?;
                let mut command = Command::new(program);
                command.args(arguments);
                Target::command(command)
            }
        };
        self.recording.run(target, &self.remarks, |_| Ok(()))
    }
}

#[derive(clap::Args)]
#[command(next_help_heading = "Recording")]
pub struct Recording {
    /// Write the profile to this file. An existing file is kept as FILE.old. With --every, this names a folder
    /// [default: profile.callsite]
    #[arg(short, long, value_name = "FILE")]
    output: Option<PathBuf>,
    /// Sample this event, such as page-faults, cycles, cache-misses or a raw code like r01c2 [default: cpu-clock]
    #[arg(short, long, value_delimiter = ',')]
    event: Vec<String>,
    /// Record wall-clock time, by sampling every thread whether it is running or waiting
    #[arg(long)]
    wall: bool,
    /// Also record allocations, as the events allocated, allocations, peak and unfreed
    #[arg(long)]
    heap: bool,
    /// Let --heap sample one allocation in about this many bytes, such as 64k. 1 records every allocation [default: every
    /// allocation at first, and fewer as the program goes on]
    #[arg(long, value_name = "BYTES", requires = "heap", value_parser = byte_count)]
    heap_interval: Option<u64>,
    /// Also record which way branches go, for PGO and for the reports on assembly and loops
    #[arg(long)]
    branches: bool,
    /// Let --branches slow the program by up to this percentage. A higher one gives more branch records in a short run
    #[arg(long, value_name = "PERCENT", default_value_t = 25, requires = "branches", value_parser = value_parser!(u32).range(5..=1000))]
    branch_overhead: u32,
    /// Take samples in this way only [default: perf, with ptrace for whatever perf events cannot sample]
    #[arg(long, value_enum)]
    sampler: Option<Method>,
    /// Leave out the time in the kernel. With ptrace alone, that time stays, and only its [kernel] frame is left out
    #[arg(long)]
    user_only: bool,
    /// Leave out the Python frames of a CPython process, so that callsite need not stop it to read them
    #[arg(long)]
    no_python: bool,
    /// Take this many samples for each second that a thread runs [default: 999, or 249 with ptrace, or 49 with --every]
    #[arg(short = 'F', long, value_name = "HZ", value_parser = value_parser!(u64).range(1..))]
    frequency: Option<u64>,
    /// Take one sample every PERIOD occurrences of the event, or every PERIOD nanoseconds for a clock
    #[arg(short = 'c', long, conflicts_with = "frequency", value_parser = value_parser!(u64).range(1..1 << 62))]
    period: Option<u64>,
    /// Stop recording after this long. A program that callsite started is then terminated
    #[arg(long, value_name = "SECONDS", value_parser = positive_duration)]
    duration: Option<Duration>,
    /// Keep recording after the program exits, until all the processes that it started have exited too
    #[arg(long)]
    wait_all: bool,
    /// Record this many runs, so that `callsite diff` can tell how much they vary
    #[arg(long, value_name = "N", default_value_t = 1, value_parser = value_parser!(u32).range(1..=10_000))]
    repeat: u32,
    /// Copy at most this many bytes of the stack with each sample [default: 65528, the kernel's limit]
    #[arg(long, value_name = "BYTES", value_parser = value_parser!(u32).range(8..=i64::from(MAX_STACK_SIZE) + 8))]
    stack_size: Option<u32>,
    /// Print no progress and no summary
    #[arg(short, long)]
    quiet: bool,
    /// Leave source code out of the profile
    #[arg(long)]
    no_source: bool,
    #[command(flatten)]
    search: Search,
    #[command(flatten)]
    own_code: OwnCode,
    #[command(flatten)]
    intervals: Intervals,
}

fn positive_duration(text: &str) -> Result<Duration> {
    let duration = seconds(text)?;
    ensure!(!duration.is_zero(), "the duration must be more than 0");
    Ok(duration)
}

impl Recording {
    fn output(&self) -> &Path {
        let default =
            if self.intervals.every.is_some() { intervals::DEFAULT_FOLDER } else { DEFAULT_PROFILE };
        self.output.as_deref().unwrap_or(Path::new(default))
    }

    /// Chooses the sampler and its settings. Also returns a notice for the user if it had to fall back to ptrace.
    fn settings(&self, scope: Scope) -> Result<(Settings, Option<String>)> {
        let rate = self.frequency.map(Rate::Frequency).or(self.period.map(Rate::Period));
        let rate = rate.or(self.intervals.every.map(|_| Rate::Frequency(intervals::DEFAULT_FREQUENCY)));
        let (heap_events, mut events): (Vec<_>, Vec<_>) =
            self.event.iter().cloned().partition(|name| HeapEvent::named(name).is_some());
        if self.intervals.every.is_some() && !heap_events.is_empty() {
            super::misuse("--every cannot record the heap, whose history has to start with the program");
        }
        if self.wall {
            events.insert(0, WALL_CLOCK.to_owned());
        }
        let mut settings = Settings {
            events,
            rate,
            stack_size: self.stack_size,
            is_user_only: self.user_only,
            ignores_scripts: self.no_python,
            branch_overhead: self.branches.then_some(self.branch_overhead),
            has_heap: self.heap || !heap_events.is_empty(),
            heap_interval: self.heap_interval,
            interval: self.intervals.every,
            ..Settings::default()
        };
        callsite_record::choose_sampler(&mut settings, self.sampler, scope).map(|notice| (settings, notice))
    }

    /// Fails if the recording could not start, so that the user does not wait for a build first.
    pub fn check(&self, arguments: &[OsString]) -> Result<()> {
        self.search.options(self.no_source)?;
        if self.intervals.every.is_some() {
            self.intervals.open(self.output())?;
        } else {
            overwriting::check(self.output(), &ProgramFiles::before_build(arguments))?;
            Output::check(self.output())?;
        }
        live::check(&self.settings(Scope::NextChild)?.0)
    }

    /// Records `target`, saves the profile, prints the summary, and then gives the profile to `after_saving`.
    ///
    /// The exit status is the program's own. If that is 0 and `after_saving` fails, it is 1.
    pub fn run(
        self,
        target: Target,
        remarks: &[PathBuf],
        after_saving: impl FnOnce(&Profile) -> Result<()>,
    ) -> Result<ExitCode> {
        if self.intervals.every.is_some() {
            return self.run_in_intervals(target, remarks);
        }
        overwriting::check(self.output(), &ProgramFiles::of(&target))?;
        let options = self.options(&target, remarks)?;
        let signals = Signals::block()?;
        let Outcome { profile, unsaved, mut running, ending, preload: _preload } =
            live::record(target, options, self.output(), &signals, self.progress())?;
        // The profile is saved in the background, while the program ends and the summary is printed.
        let (mut status, saved, report) = std::thread::scope(|scope| {
            let saving = scope.spawn(|| unsaved.save(&profile));
            let status = callsite_record::shut_down(&mut running, ending, &signals);
            let report = (!self.quiet).then(|| summary::show(&profile, &self.own_code));
            (status, saving.join().expect("a thread panicked"), report)
        });
        saved?;
        self.note_failure(ending);
        if let Some(report) = report {
            summary::suggest_next_command(report?, self.output(), &self.own_code);
        }
        if let Err(error) = after_saving(&profile) {
            output::error(&error);
            status = status.max(1);
        }
        // The process is about to exit, and freeing a large profile would only delay that.
        std::mem::forget(profile);
        Ok(status.into())
    }

    fn run_in_intervals(self, target: Target, remarks: &[PathBuf]) -> Result<ExitCode> {
        let options = self.options(&target, remarks)?;
        let signals = Signals::block()?;
        let own_code = (!self.quiet).then_some(&self.own_code);
        let mut destination = Destination::open(&self.intervals, self.output(), own_code)?;
        let (mut running, ending) =
            continuous::record(target, &options, &signals, self.progress(), |profile| {
                destination.take(profile)
            })?;
        let mut status = callsite_record::shut_down(&mut running, ending, &signals);
        self.note_failure(ending);
        if let Err(error) = destination.finish() {
            output::error(&error);
            status = status.max(1);
        }
        Ok(status.into())
    }

    fn options(&self, target: &Target, remarks: &[PathBuf]) -> Result<live::Options> {
        let load::Options { lookup, sources, .. } = self.search.options(self.no_source)?;
        let (settings, notice) = self.settings(target.scope())?;
        if let Some(notice) = notice.filter(|_| !self.quiet) {
            output::lines(&[notice]);
        }
        Ok(live::Options {
            settings,
            runs: self.repeat,
            until: Until { duration: self.duration, waits_for_all: self.wait_all },
            lookup,
            sources,
            remarks: Records::find(remarks)?,
        })
    }

    /// Returns the function that keeps the status line up to date.
    fn progress(&self) -> impl FnMut(Update<Progress>) {
        let mut status_line = StatusLine::default();
        move |update| match update {
            Update::Progress(progress) => status_line.show(Some(progress).filter(|_| !self.quiet)),
            Update::Suspending => status_line.show(None),
            Update::SlowExit => {
                status_line.show(None);
                output::note(
                    "callsite is still recording, and waiting for the program to exit. Ctrl-C kills it.",
                );
            }
        }
    }

    /// Tells the user if the program has failed.
    fn note_failure(&self, ending: Ending) {
        if let Ending::Exited(status @ 1..) = ending
            && !self.quiet
        {
            let signal = match Signal::try_from(i32::from(status) - SIGNAL_STATUS_BASE) {
                Ok(signal) => format!(" ({signal})"),
                Err(_) => String::new(),
            };
            output::note(&format!("The program exited with status {status}{signal}."));
        }
    }
}
