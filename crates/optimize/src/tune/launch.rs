//! Starts a variant and times one run of it.

use crate::builds::child_output::stderr_tail;
use anyhow::{Context, Result, bail, ensure};
use callsite_profile::logging::LogError;
use callsite_profile::text::units::duration;
use callsite_record::kill_process_tree;
use md5::{Digest, Md5};
use nix::sys::resource::{UsageWho, getrusage};
use nix::sys::time::TimeValLike;
use std::ffi::{OsStr, OsString};
use std::fs::File;
use std::io::{BufRead, BufReader, Read};
use std::path::PathBuf;
use std::process::{Command, Stdio};
use std::sync::mpsc;
use std::time::{Duration, Instant};

/// The default capacity of a pipe, so that one read can empty it.
const PIPE_BYTES: usize = 64 << 10;
/// The kernel gives CPU time in microseconds. A time of 0 would have no ratio.
const MIN_CPU_SECONDS: f64 = 1e-6;

/// The command that runs a variant, in a form that can be cloned and started many times.
#[derive(Clone)]
pub struct Launch {
    /// The program, followed by its arguments.
    argv: Vec<OsString>,
    /// The variables to add to callsite's own environment.
    environment: Vec<(OsString, OsString)>,
    working_directory: Option<PathBuf>,
}

/// The result of one successful run.
pub struct TimedRun {
    /// The run's wall-clock time.
    pub seconds: f64,
    /// Its user and system time, with that of the processes that it waited for.
    pub cpu_seconds: f64,
    /// The MD5 digest of the run's standard output. It is meaningful only if it was asked for.
    pub output_digest: [u8; 16],
}

impl Launch {
    pub fn new(command: &Command) -> Self {
        Self {
            argv: [command.get_program()].into_iter().chain(command.get_args()).map(Into::into).collect(),
            environment: command
                .get_envs()
                .filter_map(|(name, value)| Some((name.into(), value?.into())))
                .collect(),
            working_directory: command.get_current_dir().map(Into::into),
        }
    }

    pub fn program(&self) -> &OsStr {
        &self.argv[0]
    }

    /// Returns the same run with another program.
    pub fn with_program(&self, program: &OsStr) -> Self {
        Self { argv: [&[program.to_owned()], &self.argv[1..]].concat(), ..self.clone() }
    }

    /// Returns the command for one run. `wrapper` is a program and its arguments to put in front, and may be empty.
    pub fn command(&self, wrapper: &[OsString]) -> Result<Command> {
        let argv = [wrapper, &self.argv].concat();
        let mut command = Command::new(&argv[0]);
        command.args(&argv[1..]).envs(self.environment.iter().cloned());
        callsite_record::restore_signals_in(&mut command);
        if let Some(folder) = &self.working_directory {
            command.current_dir(folder);
        }
        match stdin_file() {
            Some(path) => command.stdin(File::open(path)?),
            None => command.stdin(Stdio::null()),
        };
        Ok(command)
    }

    /// Returns the run as a shell command, with `program` in place of the real program.
    pub fn shell_text(&self, program: &str) -> Result<String> {
        match &self.working_directory {
            Some(folder) => {
                self.with_arguments(&format!("cd {} && {program}", shell_quote(folder.as_ref())?))
            }
            None => self.with_arguments(program),
        }
    }

    /// Returns the start of a shell command, followed by the run's arguments and its input.
    pub fn with_arguments(&self, start: &str) -> Result<String> {
        let mut words = vec![start.to_owned()];
        for argument in &self.argv[1..] {
            words.push(shell_quote(argument)?);
        }
        if let Some(file) = stdin_file() {
            words.push(format!("< {}", shell_quote(file.as_ref())?));
        }
        Ok(words.join(" "))
    }

    /// Runs the variant once, and kills it after `timeout`.
    ///
    /// Its output goes to a pipe, because a program may do less work for `/dev/null`. A run whose time matters should
    /// not ask for the digest, which could slow the program down.
    pub fn run(&self, with_digest: bool, timeout: Duration) -> Result<TimedRun> {
        let (stderr, mut command) = (tempfile::tempfile()?, self.command(&[])?);
        command.stdout(Stdio::piped()).stderr(stderr.try_clone()?);
        let (cpu_before, started) = (cpu_time_of_children()?, Instant::now());
        let mut child = command.spawn().context("it cannot be started")?;
        let pid = child.id();
        let (sender, receiver) = mpsc::channel();
        std::thread::spawn(move || {
            let digest = child.stdout.take().map(|stdout| drain(stdout, with_digest)).unwrap_or_default();
            sender.send((child.wait(), started.elapsed(), digest))
        });
        let Ok((status, elapsed, output_digest)) = receiver.recv_timeout(timeout) else {
            kill_process_tree(pid);
            bail!("it was stopped after {}", duration(timeout.as_nanos() as u64));
        };
        let (status, tail) = (status?, stderr_tail(&stderr)?);
        ensure!(status.success(), "it failed ({status}){}{tail}", if tail.is_empty() { "" } else { ": " });
        Ok(TimedRun {
            seconds: elapsed.as_secs_f64(),
            cpu_seconds: (cpu_time_of_children()? - cpu_before).max(MIN_CPU_SECONDS),
            output_digest,
        })
    }
}

/// The seconds of CPU time that all of callsite's children have used, as far as it has waited for them.
fn cpu_time_of_children() -> Result<f64> {
    let usage = getrusage(UsageWho::RUSAGE_CHILDREN)?;
    Ok((usage.user_time() + usage.system_time()).num_microseconds() as f64 / 1e6)
}

/// Returns the path of callsite's standard input if that is a regular file, which every run can read from the start.
fn stdin_file() -> Option<PathBuf> {
    std::fs::canonicalize("/dev/stdin").ok().filter(|path| path.is_file())
}

fn shell_quote(word: &OsStr) -> Result<String> {
    Ok(shlex::try_quote(word.to_str().context("an argument is not UTF-8")?)?.into_owned())
}

/// Reads a program's output to its end, and returns its digest if that is wanted.
fn drain(stdout: impl Read, with_digest: bool) -> [u8; 16] {
    let mut reader = BufReader::with_capacity(PIPE_BYTES, stdout);
    let mut digest = Md5::new();
    while let Some(bytes) = reader.fill_buf().ok_or_log("read the output of a variant")
        && !bytes.is_empty()
    {
        let length = bytes.len();
        if with_digest {
            digest.update(bytes);
        }
        reader.consume(length);
    }
    digest.finalize().into()
}
