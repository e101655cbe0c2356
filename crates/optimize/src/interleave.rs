//! Recording two programs in shuffled rounds, for `compare` and `tune --explain`.

use crate::builds::child_output::stderr_tail;
use crate::rounds::{Limits, Rounds};
use crate::tune::Launch;
use anyhow::{Context, Result, bail, ensure};
use callsite_profile::file::{Contents, parse};
use callsite_profile::{Profile, merge};
use callsite_record::Signals;
use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::process::Stdio;
use std::time::Duration;

/// What the caller learns after each round, and after the warm-up, which is round 0.
pub struct Round<'a> {
    pub number: usize,
    pub elapsed: Duration,
    pub profiles: [&'a Profile; 2],
}

/// The two profiles, which hold one run for each round.
pub struct Recorded {
    pub profiles: [Profile; 2],
    /// The end of what each program wrote to standard error in its latest run.
    pub stderr_tails: [String; 2],
    pub was_interrupted: bool,
}

/// Records both programs in every round, until `is_enough` says so, the limits are reached or the user interrupts.
/// `options` go to `callsite record`.
///
/// A warm-up round comes first, which fills the caches. It is kept only if `is_enough` ends the recording there.
pub fn record(
    launches: [&Launch; 2],
    options: &[OsString],
    limits: Limits,
    mut is_enough: impl FnMut(Round) -> Result<bool>,
) -> Result<Recorded> {
    let (folder, signals, mut rounds) = (tempfile::tempdir()?, Signals::block()?, Rounds::new(limits));
    let (mut kept, mut stderr_tails) = (Vec::<[PathBuf; 2]>::new(), <[String; 2]>::default());
    let (mut next_order, mut was_interrupted) = (Some(vec![0, 1]), false);
    'rounds: while let Some(order) = next_order {
        let number = rounds.number();
        let files = [0, 1].map(|side| folder.path().join(format!("{side}-{number}")));
        for side in order {
            let recorded = record_once(launches[side], options, &files[side]);
            // Ctrl-C has ended the program too, so this round does not count.
            if signals.wait(Duration::ZERO).is_some() {
                was_interrupted = true;
                break 'rounds;
            }
            stderr_tails[side] = recorded?;
        }
        let [before, after] = [load(&files[0])?, load(&files[1])?];
        let is_last = is_enough(Round { number, elapsed: rounds.elapsed(), profiles: [&before, &after] })?;
        if number > 0 || is_last {
            kept.push(files);
        }
        next_order = if is_last { None } else { rounds.next(vec![0, 1]) };
    }
    signals.unblock()?;
    ensure!(!kept.is_empty(), "the comparison was interrupted before its first round had ended");
    let series = Some(fastrand::u64(..1 << 53));
    let [before, after] = [0, 1].map(|side| merge(kept.iter().map(|files| load(&files[side]))));
    let mut profiles = [before?, after?];
    profiles.iter_mut().for_each(|profile| profile.recording.metadata.series = series);
    Ok(Recorded { profiles, stderr_tails, was_interrupted })
}

/// Runs a program under `callsite record`, and returns the end of its standard error. The profile says how it ended.
pub(crate) fn record_once(launch: &Launch, options: &[OsString], output: &Path) -> Result<String> {
    let start: [OsString; 5] =
        [std::env::current_exe()?.into(), "record".into(), "--quiet".into(), "-o".into(), output.into()];
    let recorder = [&start, options, &["--".into()]].concat();
    let stderr = tempfile::tempfile()?;
    let mut child = launch.command(&recorder)?.stdout(Stdio::piped()).stderr(stderr.try_clone()?).spawn()?;
    // A program may do less work for `/dev/null`. A daemon that it leaves behind may never close the pipe.
    if let Some(mut stdout) = child.stdout.take() {
        std::thread::spawn(move || std::io::copy(&mut stdout, &mut std::io::sink()));
    }
    child.wait()?;
    let tail = stderr_tail(&stderr)?;
    ensure!(output.exists(), "{}", tail.trim_start_matches("error: "));
    Ok(tail)
}

pub(crate) fn load(path: &Path) -> Result<Profile> {
    match parse(&std::fs::read(path)?).context("cannot read the profile of a run")? {
        Contents::Finished(profile) => Ok(*profile),
        Contents::Log(_) => bail!(
            "the recording of a run did not finish. Is the disk of {} full?",
            std::env::temp_dir().display()
        ),
    }
}
