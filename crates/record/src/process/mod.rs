//! The program that is recorded: a command to start, a process that is already running, or the whole machine.

pub(crate) mod allocator;
pub(crate) mod inherited;
pub(crate) mod machine;
pub(crate) mod maps;
pub(crate) mod memory;
pub(crate) mod process_tree;
mod replaced_code;
mod running;
pub(crate) mod signal_set;
pub(crate) mod signals;
mod tree_time;

pub(crate) use running::ChildExit;
pub use running::Running;

use anyhow::{Context, Result};
use callsite_profile::logging::LogError;
use procfs::process::{Process, Stat};
use std::path::{Path, PathBuf};
use std::process::Command;

/// What to record.
pub enum Target {
    Command(Command),
    Process(Box<Stat>),
    Machine,
}

/// Which threads a sampler covers. Each process counts with its descendants.
#[derive(Clone, Copy, PartialEq)]
pub enum Scope {
    /// The program that the calling thread starts next.
    NextChild,
    Process(u32),
    Machine,
}

impl Scope {
    /// The ID of the process to attach to.
    pub fn pid(self) -> Option<u32> {
        if let Self::Process(pid) = self { Some(pid) } else { None }
    }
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

    pub fn scope(&self) -> Scope {
        match self {
            Self::Command(_) => Scope::NextChild,
            Self::Process(stat) => Scope::Process(stat.pid as u32),
            Self::Machine => Scope::Machine,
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
            Self::Machine => Vec::new(),
        }
    }

    /// Begins one run: starts the command, or begins to measure the time that the process uses.
    pub fn start(&mut self) -> Result<Running> {
        match self {
            Self::Command(command) => Running::spawn(command),
            Self::Process(stat) => Ok(Running::attach(stat)),
            Self::Machine => Ok(Running::machine()),
        }
    }
}

/// Finds the file that `execvp` would run for this command.
pub fn find_executable(command: &Command) -> Option<PathBuf> {
    let (program, working_directory) =
        (command.get_program(), command.get_current_dir().unwrap_or(Path::new("")));
    if program.as_encoded_bytes().contains(&b'/') {
        return Some(working_directory.join(program));
    }
    std::env::split_paths(&std::env::var_os("PATH")?)
        .map(|folder| working_directory.join(folder).join(program))
        .find(|path| path.is_file())
}
