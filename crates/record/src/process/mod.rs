//! The program that is recorded: either a command to start, or a process that is already running.

pub(crate) mod inherited;
pub(crate) mod process_tree;
mod running;
pub(crate) mod signal_set;
pub(crate) mod signals;

pub(crate) use running::ChildExit;
pub use running::Running;

use anyhow::{Context, Result};
use callsite_profile::logging::LogError;
use procfs::process::{Process, Stat};
use std::process::Command;

/// What to record.
pub enum Target {
    Command(Command),
    Process(Box<Stat>),
}

impl Target {
    /// A command, which will start with the signal state and the standard streams that it would have without callsite.
    pub fn command(mut command: Command) -> Self {
        inherited::restore_signals_in(&mut command);
        inherited::restore_streams_in(&mut command);
        Self::Command(command)
    }

    /// The process that has this ID, or that has a thread with this ID.
    pub fn process(id: u32) -> Result<Self> {
        let read_stat = || {
            let pid = Process::new(id as i32)?.status()?.tgid;
            Process::new(pid)?.stat()
        };
        let stat = read_stat()
            .ok_or_log(format_args!("read /proc/{id}"))
            .filter(process_tree::is_alive)
            .with_context(|| format!("there is no running process {id}"))?;
        Ok(Self::Process(Box::new(stat)))
    }

    /// The ID of the process to attach to. A command has none yet.
    pub fn pid(&self) -> Option<u32> {
        match self {
            Self::Command(_) => None,
            Self::Process(stat) => Some(stat.pid as u32),
        }
    }

    /// The program and its arguments. For a process whose arguments cannot be read, this is only its name.
    pub fn command_line(&self) -> Vec<String> {
        match self {
            Self::Command(command) => std::iter::once(command.get_program())
                .chain(command.get_args())
                .map(|word| word.to_string_lossy().into_owned())
                .collect(),
            Self::Process(stat) => Process::new(stat.pid)
                .and_then(|process| process.cmdline())
                .ok_or_log(format_args!("read /proc/{}/cmdline", stat.pid))
                .filter(|words| !words.is_empty())
                .unwrap_or_else(|| vec![stat.comm.clone()]),
        }
    }

    /// Begins one run: starts the command, or begins to measure the time that the process uses.
    pub fn start(&mut self) -> Result<Running> {
        match self {
            Self::Command(command) => Running::spawn(command),
            Self::Process(stat) => Ok(Running::attach(stat)),
        }
    }
}
