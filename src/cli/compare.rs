//! The `callsite compare` command, which records two commands in shuffled rounds and prints their diff.

use super::cargo_target::CargoTarget;
use super::diff::Reporting;
use super::overwriting::ProgramFiles;
use super::{output, overwriting, values};
use anyhow::{Context, Result, ensure};
use callsite_analysis::comparisons::diff::verdict::{MIN_ROUNDS, Verdict, is_clear};
use callsite_analysis::comparisons::diff::{Comparison, Totals};
use callsite_optimize::builds::cargo::{Project, Request, criterion, for_profiling, revision};
use callsite_optimize::interleave::{self, Recorded, Round};
use callsite_optimize::rounds::Limits;
use callsite_optimize::tune::Launch;
use callsite_profile::file::{MAGIC, Output};
use callsite_profile::text::units;
use callsite_record::Method;
use clap::{ValueEnum, value_parser};
use nix::poll::{PollFd, PollFlags, poll};
use std::ffi::OsString;
use std::fs::File;
use std::io::Read;
use std::os::fd::AsFd;
use std::os::unix::fs::FileTypeExt;
use std::path::{Path, PathBuf, absolute};
use std::process::Command;
use std::time::Duration;

/// Without `--repeat`, the rounds end at these limits. The budget leaves time for the report within a minute.
const DEFAULT_LIMITS: Limits =
    Limits { min_rounds: MIN_ROUNDS, max_rounds: 500, budget: Duration::from_secs(55) };
/// The least time between two notes on the progress.
const PROGRESS_INTERVAL: Duration = Duration::from_secs(5);
/// Pipelines run in bash, because not every `sh` has the option `pipefail`.
const BASH: &str = "/bin/bash";
/// A command with any of these characters needs a shell.
const SHELL_CHARACTERS: &[char] =
    &['|', '&', ';', '<', '>', '(', ')', '$', '`', '*', '?', '[', '~', '#', '{', '!', '\n'];

/// Record two commands in shuffled rounds, and show which is faster and why
#[derive(clap::Args)]
#[command(
    override_usage = "callsite compare [OPTIONS] <BEFORE> <AFTER>\n       callsite compare [OPTIONS] --rev <REVISION> [-- <ARGS>...]"
)]
pub struct Args {
    /// The command to compare with, in quotes. It may use the syntax of the shell
    #[arg(required_unless_present = "rev", conflicts_with = "rev")]
    before: Option<String>,
    /// The command to judge, in quotes
    #[arg(required_unless_present = "rev")]
    after: Option<String>,
    /// Build this git revision of the Cargo project, and compare the working tree with it
    #[arg(long, value_name = "REVISION")]
    rev: Option<String>,
    /// With --rev, the arguments for the program
    #[arg(last = true, requires = "rev")]
    args: Vec<OsString>,
    /// Record at most this many rounds [default: as many as fit in a minute, and at least 5]
    #[arg(long, value_name = "N", value_parser = value_parser!(u16).range(1..=10_000))]
    repeat: Option<u16>,
    /// Write the two profiles to these files. An existing file is kept as FILE.old
    #[arg(short, long, value_name = "BEFORE,AFTER", default_value = "before.callsite,after.callsite", value_parser = two_paths)]
    output: [PathBuf; 2],
    #[command(flatten)]
    reporting: Reporting,
    #[command(flatten)]
    sampling: Sampling,
    #[command(flatten)]
    target: CargoTarget,
}

/// The options that are passed on to `callsite record`.
#[derive(clap::Args)]
#[command(next_help_heading = "Recording")]
struct Sampling {
    /// Compare wall-clock time, which includes waiting
    #[arg(long)]
    wall: bool,
    /// Compare the bytes that are allocated. --event chooses allocations, peak or unfreed instead
    #[arg(long, conflicts_with = "wall")]
    heap: bool,
    /// Take samples in this way only
    #[arg(long, value_enum)]
    sampler: Option<Method>,
    /// Take this many samples for each second that a thread runs
    #[arg(short = 'F', long, value_name = "HZ", value_parser = value_parser!(u64).range(1..))]
    frequency: Option<u64>,
    /// Stop each run after this long
    #[arg(long, value_name = "SECONDS", value_parser = values::seconds)]
    duration: Option<Duration>,
    /// Leave source code out of the profiles
    #[arg(long)]
    no_source: bool,
}

impl Sampling {
    fn flags(&self) -> Vec<String> {
        let sampler = self.sampler.and_then(|method| method.to_possible_value());
        let flags = [
            self.wall.then(|| "--wall".to_owned()),
            self.heap.then(|| "--heap".to_owned()),
            sampler.map(|value| format!("--sampler={}", value.get_name())),
            self.frequency.map(|frequency| format!("--frequency={frequency}")),
            self.duration.map(|duration| format!("--duration={}", duration.as_secs_f64())),
            self.no_source.then(|| "--no-source".to_owned()),
        ];
        flags.into_iter().flatten().collect()
    }
}

fn two_paths(text: &str) -> Result<[PathBuf; 2]> {
    let (before, after) = text.split_once(',').context("it must be two files, with a comma between them")?;
    ensure!(
        path_clean::clean(absolute(before)?) != path_clean::clean(absolute(after)?),
        "the two files must differ"
    );
    Ok([before.into(), after.into()])
}

impl Args {
    pub fn run(self) -> Result<()> {
        let Self { before, after, rev, args, repeat, output: paths, reporting, sampling, target } = self;
        let (texts, request) = (before.zip(after), target.request());
        if rev.is_none() && request != Request::default() {
            super::misuse("Cargo's options need --rev");
        }
        let arguments = match &texts {
            Some((before, after)) => vec![before.into(), after.into()],
            None => args.clone(),
        };
        for path in &paths {
            overwriting::check(path, &ProgramFiles::before_build(&arguments))?;
            Output::check(path)?;
            ensure!(
                is_profile_or_empty(path),
                "{} is not a callsite profile, and -o would replace it",
                path.display()
            );
        }
        refuse_piped_input()?;
        let commands = match texts {
            Some((before, after)) => [parse_command(&before)?, parse_command(&after)?],
            None => build_both(request, &rev.unwrap_or_default(), &args)?,
        };
        let limits = repeat.map_or(DEFAULT_LIMITS, |rounds| Limits {
            max_rounds: rounds.into(),
            budget: Duration::MAX,
            ..DEFAULT_LIMITS
        });
        let options = Vec::from_iter(
            [sampling.flags(), reporting.filters.recording_flags()].concat().into_iter().map(OsString::from),
        );
        let launches = commands.each_ref().map(Launch::new);
        let Recorded { profiles, stderr_tails, was_interrupted } =
            interleave::record(launches.each_ref(), &options, limits, stopping_rule(&reporting))?;
        for ((path, profile), (name, tail)) in
            paths.iter().zip(&profiles).zip(["first", "second"].iter().zip(stderr_tails))
        {
            Output::save(path, profile)?;
            if profile.recording.metadata.has_failed_run() && !tail.is_empty() {
                output::note(&format!("The {name} command failed, and said: {tail}"));
            }
        }
        let [before, after] = paths.each_ref().map(|path| path.to_string_lossy());
        let view = shlex::try_join(["callsite", "view", "--base", &before, "-i", &after])?;
        output::lines(&[format!("Saved {before} and {after}. To explore them: {view}"), String::new()]);
        let verdict = reporting.report(profiles.each_ref())?;
        ensure!(verdict != Verdict::Invalid, "the comparison is invalid");
        ensure!(
            !was_interrupted || reporting.settings().gate.is_none(),
            "the comparison was interrupted before its answer was clear"
        );
        Ok(())
    }
}

/// Whether `-o` may replace this file. A missing or unreadable file passes, since `Output::check` decides about it.
fn is_profile_or_empty(path: &Path) -> bool {
    let mut start = Vec::new();
    let read = File::open(path).and_then(|file| file.take(MAGIC.len() as u64).read_to_end(&mut start));
    read.is_err() || start.is_empty() || start == MAGIC
}

/// Only one run could read a pipe. A CI job's standard input is often a pipe that nobody writes to, which does no harm.
fn refuse_piped_input() -> Result<()> {
    const WAIT_MILLISECONDS: u8 = 100;
    let stdin = std::io::stdin();
    if std::fs::metadata("/dev/stdin").is_ok_and(|file| file.file_type().is_fifo()) {
        let mut descriptors = [PollFd::new(stdin.as_fd(), PollFlags::POLLIN)];
        poll(&mut descriptors, WAIT_MILLISECONDS)?;
        ensure!(
            !descriptors[0].revents().is_some_and(|events| events.contains(PollFlags::POLLIN)),
            "standard input is a pipe, which only one run could read. Redirect it from a file, or from /dev/null"
        );
    }
    Ok(())
}

/// Returns a callback that reports the progress, and says when the answer is clear or the comparison is invalid.
fn stopping_rule(reporting: &Reporting) -> impl FnMut(Round) -> Result<bool> {
    let (query, settings) = (reporting.filters.query(), reporting.settings());
    let (mut totals, mut next_note) = (Totals::default(), Duration::ZERO);
    move |Round { number, elapsed, profiles }| {
        let (round, has_failed) = Comparison::of_round(profiles, &query, settings)?;
        if elapsed >= next_note && !has_failed {
            next_note = elapsed + PROGRESS_INTERVAL;
            output::note(&match number {
                0 => "Recording both commands in turns, until the answer is clear. Ctrl-C stops sooner."
                    .to_owned(),
                _ => format!("{} in {} s", units::count(number as u64, "round"), elapsed.as_secs()),
            });
        }
        if number > 0 {
            totals.extend(round);
        }
        Ok(has_failed || is_clear(&totals, settings.gate))
    }
}

/// Runs a simple command directly, so that the profile has no shell in it.
fn parse_command(text: &str) -> Result<Command> {
    let words =
        shlex::split(text).with_context(|| format!("the command {text} has a quote that is not closed"))?;
    let (program, arguments) = words.split_first().context("a command is empty")?;
    let (program, arguments) = if text.contains('|') && Path::new(BASH).exists() {
        // A crash must count wherever in a pipeline it happens. SIGPIPE, with its status 141, is how pipelines end.
        (
            BASH,
            vec![
                "-o".into(),
                "pipefail".into(),
                "-c".into(),
                format!("{text}\nexit $(($? == 141 ? 0 : $?))"),
            ],
        )
    } else if text.contains(SHELL_CHARACTERS) || program.contains('=') {
        ("sh", vec!["-c".into(), text.into()])
    } else {
        (program.as_str(), arguments.to_vec())
    };
    let mut command = Command::new(program);
    command.args(arguments);
    Ok(command)
}

/// Builds the project at the revision and in the working tree, and returns the commands that run them.
fn build_both(request: Request, revision: &str, args: &[OsString]) -> Result<[Command; 2]> {
    let current = Project::open(request)?;
    let earlier = revision::open(&current, revision)?;
    let build = |project: &Project, name: &str| {
        output::note(&format!("Building {name}"));
        let (mut command, _) =
            for_profiling::build(project, false).with_context(|| format!("cannot build {name}"))?;
        command.args(args);
        ensure!(
            !project.is_benchmark() || !criterion::accepts_profile_time(&command, args),
            "criterion runs a benchmark for a fixed time, so both sides would cost the same. Compare a binary or an example"
        );
        project.with_configured_runner(command)
    };
    Ok([build(&earlier, &format!("revision {revision}"))?, build(&current, "the working tree")?])
}
