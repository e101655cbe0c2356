//! Carries out `pgo train`: it builds with instrumentation, runs the user's commands, and merges their counts.

mod format;
mod instrumented_build;
mod raw_profiles;
pub(crate) mod runs;
pub mod saved_request;

use super::building::Builder;
use super::counts::{Counts, split_record_name};
use anyhow::{Context, Result, ensure};
use callsite_profile::names::Name;
use callsite_profile::text::units::{duration, percent};
use raw_profiles::RawProfiles;
use runs::{Outcome, run_all};
use std::path::Path;
use std::process::Command;

/// In a training command, this stands for the instrumented binary that Cargo built.
pub const BIN_PLACEHOLDER: &str = "{bin}";

pub struct TrainOptions<'a> {
    /// The shell commands to train with.
    pub commands: &'a [String],
    /// How many commands run at a time.
    pub jobs: usize,
    /// Whether to update the counters atomically, so that threads do not overwrite each other's counts.
    pub atomic_counters: bool,
    /// An existing profile whose counts are added to the new ones.
    pub add_to: Option<&'a Path>,
    /// Shows the user a note on progress.
    pub note: fn(&str),
    /// Shows the user a warning.
    pub warn: fn(&str),
}

/// Trains, and returns the bytes of the resulting file and its counts.
pub fn train(builder: &Builder, options: &TrainOptions) -> Result<(Vec<u8>, Counts)> {
    if let Some(path) = options.add_to {
        super::check_training(path)?;
    }
    let scratch = tempfile::Builder::new().prefix("callsite-").tempdir()?;
    let build = instrumented_build::build(builder, options.atomic_counters, scratch.path())?;
    if let Some(warning) = &build.warning {
        (options.warn)(warning);
    }
    // The earlier profile is read now, so that a problem with it shows before the runs and not after them.
    let cannot_add = |path: &Path| format!("cannot add to {}", path.display());
    let earlier = match options.add_to {
        Some(path) => {
            Some((path, build.format.open(path, scratch.path()).with_context(|| cannot_add(path))?))
        }
        None => None,
    };

    let mut raw_profiles = RawProfiles::new(&build.format, scratch.path());
    run_commands(options, build.program.as_ref(), &mut raw_profiles)?;

    let merged = raw_profiles.merged_path();
    if let Some((path, (earlier_counts, profile))) = earlier {
        if let Some(warning) = outdated_warning(&earlier_counts, &build.format.read(&merged)?) {
            (options.warn)(&warning);
        }
        raw_profiles.merge_files(&[&profile]).with_context(|| cannot_add(path))?;
    }
    let counts = build.format.read(&merged)?;
    Ok((build.format.save(&merged, &counts)?, counts))
}

/// Runs the training commands and warns about those that went wrong. It fails unless a successful run wrote counts.
fn run_commands(
    options: &TrainOptions,
    program: Option<&Command>,
    raw_profiles: &mut RawProfiles,
) -> Result<()> {
    let commands = options.commands.iter().map(|text| shell_command(text, program)).collect::<Result<_>>()?;
    let mut outcomes = Vec::new();
    run_all(commands, options.jobs, raw_profiles, |outcome| {
        let (text, time) = (&options.commands[outcome.run], duration(outcome.elapsed.as_nanos() as u64));
        (options.note)(&format!("[{}/{}] {time}: {text}", outcomes.len() + 1, options.commands.len()));
        outcomes.push(outcome);
    })?;
    outcomes.sort_by_key(|outcome| outcome.run);
    for outcome in &outcomes {
        for warning in run_warnings(outcome, &options.commands[outcome.run], raw_profiles) {
            (options.warn)(&warning);
        }
    }
    ensure!(!raw_profiles.merged_runs.is_empty(), "no run wrote counts");
    ensure!(
        outcomes
            .iter()
            .any(|outcome| outcome.status.success() && raw_profiles.merged_runs.contains(&outcome.run)),
        "every run that wrote counts failed. If a command is meant to fail, end it with `|| true`"
    );
    Ok(())
}

/// Returns the command that runs `text` in a shell. With a `program` from Cargo, it gets Cargo's environment too.
fn shell_command(text: &str, program: Option<&Command>) -> Result<Command> {
    let mut shell = Command::new("sh");
    let mut text = text.to_owned();
    if let Some(program) = program {
        shell.envs(program.get_envs().filter_map(|(name, value)| Some((name, value?))));
        text = text.replace(BIN_PLACEHOLDER, &shlex::try_quote(&program.get_program().to_string_lossy())?);
    }
    shell.arg("-c").arg(text);
    Ok(shell)
}

/// Returns the warnings about one run: that it failed, that counts are missing, or that its files are damaged.
fn run_warnings(outcome: &Outcome, command: &str, raw_profiles: &RawProfiles) -> Vec<String> {
    let Outcome { run, status, stderr_tail, left_processes, .. } = outcome;
    let subject = format!("Run {}, `{command}`,", run + 1);
    let has_counts = raw_profiles.merged_runs.contains(run);
    let mut warnings = Vec::new();
    for (_, problem) in raw_profiles.damaged_files.iter().filter(|(writer, _)| writer == run) {
        warnings.push(format!("{subject} left a damaged file, whose counts are left out: {problem}."));
    }
    if !status.success() {
        let counts = if has_counts { "The counts that it wrote are kept" } else { "It wrote no counts" };
        let quote = if stderr_tail.is_empty() { String::new() } else { format!(" It said: {stderr_tail}") };
        warnings.insert(0, format!("{subject} failed ({status}). {counts}.{quote}"));
    } else if !has_counts && warnings.is_empty() {
        warnings.push(format!(
            "{subject} wrote no counts. It did not run the instrumented program, or the program died from a signal or called _exit. Make the program exit normally."
        ));
    } else if *left_processes {
        warnings.push(format!(
            "{subject} left processes running, whose counts are missing. Make them exit, and end the command with `wait`."
        ));
    } else if has_counts && raw_profiles.runs_with_empty_file.contains(run) {
        warnings.push(format!(
            "{subject} had a process that wrote no counts, because it died from a signal or called _exit. Make it exit normally."
        ));
    }
    warnings
}

/// Returns a warning if some of the earlier counts belong to functions that have changed since.
fn outdated_warning(earlier: &Counts, later: &Counts) -> Option<String> {
    let records = earlier.outdated_by(later);
    let (_, hottest_symbol) = split_record_name(&records.first()?.name);
    let outdated = records.iter().map(|record| record.sum()).fold(0, u64::saturating_add);
    Some(format!(
        "{} of the earlier counts are of functions that have changed since, above all {}. The compiler cannot use those counts, and they distort its threshold for hot code. Train without --add.",
        percent(outdated, earlier.total()),
        Name::of_symbol(hottest_symbol).short
    ))
}
