//! One run of a variant.

use crate::builds::child_output::stderr_tail;
use anyhow::{Context, Result, bail, ensure};
use callsite_profile::text::units::duration;
use callsite_record::kill_family;
use md5::{Digest, Md5};
use std::ffi::{OsStr, OsString};
use std::fs::File;
use std::io::{BufRead, BufReader, Read};
use std::path::PathBuf;
use std::process::{Command, Stdio};
use std::sync::mpsc;
use std::time::{Duration, Instant};

#[derive(Clone)]
pub struct Launch {
    pub words: Vec<OsString>,
    environment: Vec<(OsString, OsString)>,
    folder: Option<PathBuf>,
}

pub struct Ran {
    pub seconds: f64,
    /// Of its standard output, if that was asked for.
    pub digest: [u8; 16],
}

/// callsite's own standard input. Every run reads it from the start, so it must be a file.
fn input_file() -> Option<PathBuf> {
    std::fs::canonicalize("/dev/stdin").ok().filter(|path| path.is_file())
}

fn quoted(word: &OsStr) -> Result<String> {
    Ok(shlex::try_quote(word.to_str().context("an argument is not UTF-8")?)?.into_owned())
}

/// Reads to the end. A run that is timed takes no digest, which could slow it down.
fn drain(output: impl Read, wants_digest: bool) -> [u8; 16] {
    let mut output = BufReader::with_capacity(1 << 16, output);
    let mut digest = Md5::new();
    while let Ok(bytes @ [_, ..]) = output.fill_buf() {
        let length = bytes.len();
        if wants_digest {
            digest.update(bytes);
        }
        output.consume(length);
    }
    digest.finalize().into()
}

impl Launch {
    pub fn new(command: &Command) -> Self {
        Self {
            words: [command.get_program()].into_iter().chain(command.get_args()).map(Into::into).collect(),
            environment: command
                .get_envs()
                .filter_map(|(name, value)| Some((name.into(), value?.into())))
                .collect(),
            folder: command.get_current_dir().map(Into::into),
        }
    }

    /// As the last arguments of `wrapper`.
    pub fn command(&self, wrapper: &[OsString]) -> Result<Command> {
        let words = [wrapper, &self.words].concat();
        let mut command = Command::new(&words[0]);
        command.args(&words[1..]).envs(self.environment.iter().cloned());
        callsite_record::restore_signals_in(&mut command);
        if let Some(folder) = &self.folder {
            command.current_dir(folder);
        }
        command.stdin(input_file().map(File::open).transpose()?.map_or(Stdio::null(), Stdio::from));
        Ok(command)
    }

    /// For a shell, with `program` in place of its own.
    pub fn text(&self, program: &str) -> Result<String> {
        let mut words = Vec::new();
        if let Some(folder) = &self.folder {
            words.push(format!("cd {} &&", quoted(folder.as_ref())?));
        }
        words.push(program.to_owned());
        for argument in &self.words[1..] {
            words.push(quoted(argument)?);
        }
        if let Some(file) = input_file() {
            words.push(format!("< {}", quoted(file.as_ref())?));
        }
        Ok(words.join(" "))
    }

    /// Its output goes to a pipe, since a program may do less for `/dev/null`.
    pub fn run(&self, wants_digest: bool, limit: Duration) -> Result<Ran> {
        let (errors, mut command) = (tempfile::tempfile()?, self.command(&[])?);
        command.stdout(Stdio::piped()).stderr(errors.try_clone()?);
        let started = Instant::now();
        let mut child = command.spawn().context("it cannot be started")?;
        let pid = child.id();
        let (done, finished) = mpsc::channel();
        std::thread::spawn(move || {
            let digest = child.stdout.take().map(|output| drain(output, wants_digest)).unwrap_or_default();
            done.send((child.wait(), started.elapsed(), digest))
        });
        let Ok((status, elapsed, digest)) = finished.recv_timeout(limit) else {
            kill_family(pid);
            bail!("it was stopped after {}", duration(limit.as_nanos() as u64));
        };
        let (status, said) = (status?, stderr_tail(&errors)?);
        ensure!(status.success(), "it failed ({status}){}{said}", if said.is_empty() { "" } else { ": " });
        Ok(Ran { seconds: elapsed.as_secs_f64(), digest })
    }
}
