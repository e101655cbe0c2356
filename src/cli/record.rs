//! `callsite record`, and the options and the closing summary that `callsite cargo` shares with it.

use super::input::{DEFAULT_PROFILE, OwnCode};
use super::overwriting;
use super::overwriting::ProgramFiles;
use super::search::Search;
use super::values::seconds;
use super::{output, summary};
use callsite_record::{Ending, MAX_STACK_SIZE, Method, Rate, Settings, Signals, Target};

use crate::load;
use crate::terminal::StatusLine;
use anyhow::{Context, Result};
use callsite_binary::remarks::Records;
use callsite_profile::{Profile, WALL_CLOCK};
use callsite_record::session::live;
use callsite_record::session::live::Outcome;
use clap::value_parser;
use nix::sys::signal::Signal;
use std::ffi::OsString;
use std::path::PathBuf;
use std::process::{Command, ExitCode};
use std::time::Duration;

/// Record a command or a running process, and show its hottest lines
#[derive(clap::Args)]
#[command(after_help = "Example: callsite record -- ./program input.txt")]
#[command(
    override_usage = "callsite record [OPTIONS] -- <COMMAND>...\n       callsite record [OPTIONS] --pid <PID>"
)]
pub struct Args {
    /// Attach to this process, its threads and its children, and leave them running afterwards
    #[arg(long, conflicts_with = "command", value_parser = value_parser!(u32).range(1..=i32::MAX.into()))]
    pid: Option<u32>,
    /// The program to run, and its arguments
    #[arg(required_unless_present = "pid", trailing_var_arg = true)]
    command: Vec<OsString>,
    /// Keep the compiler's remarks on sampled code: LLVM's *.opt.yaml or gcc's -fopt-info, or a folder with them
    #[arg(long, value_name = "PATH")]
    remarks: Vec<PathBuf>,
    #[command(flatten)]
    recording: Recording,
}

impl Args {
    pub fn run(self) -> Result<ExitCode> {
        if self.pid.is_some() && self.recording.repeat > 1 && self.recording.duration.is_none() {
            super::misuse("--repeat with --pid needs --duration, for the length of each run");
        }
        let target = match self.pid {
            Some(pid) => Target::process(pid)?,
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
    /// The profile to write. The one before it is kept as FILE.old
    #[arg(short, long, value_name = "FILE", default_value = DEFAULT_PROFILE)]
    output: PathBuf,
    /// An event to sample: cpu-clock (the default), page-faults, cycles, cache-misses, a raw code such as r01c2, and more
    #[arg(short, long, value_delimiter = ',')]
    event: Vec<String>,
    /// Record the wall clock: every thread, whether it runs or waits
    #[arg(long)]
    wall: bool,
    /// How to sample [default: perf, or ptrace where the kernel forbids perf events]
    #[arg(long, value_enum)]
    sampler: Option<Method>,
    /// Samples for each second that a thread runs [default: 999, or 249 with ptrace]
    #[arg(short = 'F', long, value_name = "HZ", value_parser = value_parser!(u64).range(1..))]
    frequency: Option<u64>,
    /// Sample once in so many occurrences, or nanoseconds for a clock
    #[arg(short = 'c', long, conflicts_with = "frequency", value_parser = value_parser!(u64).range(1..1 << 62))]
    period: Option<u64>,
    /// Stop after this long. A command is then terminated
    #[arg(long, value_name = "SECONDS", value_parser = duration)]
    duration: Option<Duration>,
    /// Run it this many times, so that `callsite diff` knows how much runs differ
    #[arg(long, value_name = "N", default_value_t = 1, value_parser = value_parser!(u32).range(1..=10_000))]
    repeat: u32,
    /// The most stack to copy for a sample [default: 65528, the kernel's limit]
    #[arg(long, value_name = "BYTES", value_parser = value_parser!(u32).range(8..=i64::from(MAX_STACK_SIZE) + 8))]
    stack_size: Option<u32>,
    /// Leave source code out of the profile
    #[arg(long)]
    no_source: bool,
    #[command(flatten)]
    search: Search,
    #[command(flatten)]
    own_code: OwnCode,
}

fn duration(text: &str) -> Result<Duration> {
    Some(seconds(text)?).filter(|time| !time.is_zero()).context("it must be more than 0")
}

impl Recording {
    /// Also a notice for the user.
    fn settings(&self, pid: Option<u32>) -> Result<(Settings, Option<String>)> {
        let rate = self.frequency.map(Rate::Frequency).or(self.period.map(Rate::Period));
        let events = self.wall.then(|| WALL_CLOCK.to_owned()).into_iter().chain(self.event.clone()).collect();
        let mut settings = Settings { events, rate, stack_size: self.stack_size, ..Settings::default() };
        callsite_record::choose(&mut settings, self.sampler, pid).map(|notice| (settings, notice))
    }

    /// Finds what would stop the recording, before a long build.
    pub fn check(&self, arguments: &[OsString]) -> Result<()> {
        overwriting::check(&self.output, &ProgramFiles::before_build(arguments))?;
        self.search.options(self.no_source)?;
        live::check(&self.settings(None)?.0, &self.output)
    }

    /// `then` is given the saved profile. Its failure outranks only a program's success.
    pub fn run(
        self,
        target: Target,
        remarks: &[PathBuf],
        then: impl FnOnce(&Profile) -> Result<()>,
    ) -> Result<ExitCode> {
        overwriting::check(&self.output, &ProgramFiles::of(&target))?;
        let load::Options { lookup, sources, .. } = self.search.options(self.no_source)?;
        let (settings, notice) = self.settings(target.pid())?;
        notice.inspect(|notice| output::lines(std::slice::from_ref(notice)));
        let options = live::Options {
            settings,
            output: self.output.clone(),
            runs: self.repeat,
            duration: self.duration,
            lookup,
            sources,
            remarks: Records::find(remarks)?,
        };
        let signals = Signals::block()?;
        let mut status_line = StatusLine::default();
        let Outcome { profile, unsaved, mut running, ending } =
            live::record(target, options, &signals, move |progress| status_line.show(progress))?;
        let (status, saved, report) = std::thread::scope(|scope| {
            let saving = scope.spawn(|| unsaved.save(&profile));
            let status = callsite_record::conclude(&mut running, ending, &signals, || {
                output::message(|page| {
                    page.note("The recording has ended. Waiting for the program to exit; Ctrl-C kills it.")
                });
            });
            let report = summary::show(&profile, &self.own_code);
            (status, saving.join().expect("a thread panicked"), report)
        });
        saved?;
        if let Ending::Exited(status @ 1..) = ending {
            let signal = Signal::try_from(i32::from(status) - 128).map(|signal| format!(" ({signal})"));
            let text = format!("The program exited with status {status}{}.", signal.unwrap_or_default());
            output::message(|page| page.note(text));
        }
        summary::say_what_next(&report?, &self.output, &self.own_code);
        let failed = then(&profile).inspect_err(output::error).is_err();
        std::mem::forget(profile); // the user would wait for it to be freed
        Ok(status.max(failed.into()).into())
    }
}
