//! `pgo train`: build with instrumentation, run the commands, and merge their counts.

use super::builder::Builder;
use super::counts::{Counts, split};
use super::pool::Pool;
use super::runs::{Outcome, run_all};
use anyhow::{Context, Result, ensure};
use callsite_profile::names::Name;
use callsite_profile::text::units::{duration, percent};
use std::path::Path;
use std::process::Command;

pub const PROGRAM: &str = "{bin}";

pub struct Plan<'a> {
    /// For `sh`.
    pub commands: &'a [String],
    pub jobs: usize,
    pub is_atomic: bool,
    /// A profile to add to.
    pub earlier: Option<&'a Path>,
    pub say: fn(&str),
    pub warn: fn(&str),
}

/// Returns the bytes of the profile, and its counts.
pub fn train(builder: &Builder, plan: &Plan) -> Result<(Vec<u8>, Counts)> {
    plan.earlier.map(Counts::check).transpose()?;
    let scratch = tempfile::Builder::new().prefix("callsite-").tempdir()?;
    let built = builder.instrumented(plan.is_atomic, scratch.path())?;
    if let Some(warning) = &built.warning {
        (plan.warn)(warning);
    }
    let mut pool = Pool::new(&built.tool, scratch.path());
    let cannot_add = |path: &Path| format!("cannot add to {}", path.display());
    let earlier = plan
        .earlier
        .map(|path| Counts::read(path, &built.tool).with_context(|| cannot_add(path)))
        .transpose()?;

    let commands =
        plan.commands.iter().map(|text| shell(text, built.program.as_ref())).collect::<Result<_>>()?;
    let mut outcomes = Vec::new();
    run_all(commands, plan.jobs, &mut pool, |outcome| {
        let (text, time) = (&plan.commands[outcome.run], duration(outcome.elapsed.as_nanos() as u64));
        (plan.say)(&format!("[{}/{}] {time}: {text}", outcomes.len() + 1, plan.commands.len()));
        outcomes.push(outcome);
    })?;
    outcomes.sort_by_key(|outcome| outcome.run);
    for outcome in &outcomes {
        for fault in faults(outcome, &plan.commands[outcome.run], &pool) {
            (plan.warn)(&fault);
        }
    }
    ensure!(!pool.counted.is_empty(), "no run wrote counts");
    ensure!(
        outcomes.iter().any(|outcome| outcome.status.success() && pool.counted.contains(&outcome.run)),
        "every run that wrote counts failed. Where that is right, end its command with `|| true`"
    );
    if let Some((path, earlier)) = plan.earlier.zip(earlier) {
        if let Some(warning) = outdated(&earlier, &Counts::read(&pool.merged(), &built.tool)?) {
            (plan.warn)(&warning);
        }
        pool.add([&*std::path::absolute(path)?].into_iter()).with_context(|| cannot_add(path))?;
    }
    Ok((std::fs::read(pool.merged())?, Counts::read(&pool.merged(), &built.tool)?))
}

fn outdated(earlier: &Counts, later: &Counts) -> Option<String> {
    let records = earlier.outdated_by(later);
    Some(format!(
        "{} of the earlier counts are of functions that have changed since, above all {}. The compiler cannot use them, and they skew what it takes to be hot. Train without --add.",
        percent(records.iter().map(|record| record.sum()).fold(0, u64::saturating_add), earlier.total()),
        Name::of_symbol(split(&records.first()?.name).1).short
    ))
}

fn shell(text: &str, program: Option<&Command>) -> Result<Command> {
    let mut shell = Command::new("sh");
    let mut text = text.to_owned();
    if let Some(program) = program {
        shell.envs(program.get_envs().filter_map(|(name, value)| Some((name, value?))));
        text = text.replace(PROGRAM, &shlex::try_quote(&program.get_program().to_string_lossy())?);
    }
    shell.arg("-c").arg(text);
    Ok(shell)
}

fn faults(
    Outcome { run, status, stderr_tail, left_processes, .. }: &Outcome,
    text: &str,
    pool: &Pool,
) -> Vec<String> {
    let name = format!("Run {}, `{text}`,", run + 1);
    let damaged = pool.damaged.iter().filter(|(of, _)| of == run);
    let mut faults = Vec::from_iter(
        damaged.map(|(_, fault)| format!("{name} left a damaged file, whose counts are left out: {fault}.")),
    );
    let is_counted = pool.counted.contains(run);
    if !status.success() {
        let counts = if is_counted { "The counts that it wrote are kept" } else { "It wrote no counts" };
        let said = if stderr_tail.is_empty() { String::new() } else { format!(" It said: {stderr_tail}") };
        faults.insert(0, format!("{name} failed ({status}). {counts}.{said}"));
    } else if !is_counted && faults.is_empty() {
        faults.push(format!(
            "{name} wrote no counts. It did not run the instrumented program, or that left by a signal or by _exit."
        ));
    } else if *left_processes {
        faults.push(format!("{name} left processes running, whose counts are missing. Have them exit, and end the command with `wait`."));
    } else if is_counted && pool.unwritten.contains(run) {
        faults.push(format!("{name} had a process that wrote no counts. It left by a signal or by _exit."));
    }
    faults
}
