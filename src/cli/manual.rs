//! `callsite completions` and `callsite man`, both made from the arguments.

use super::{Command, output};
use anyhow::{Context, Result};
use clap::CommandFactory;
use std::path::PathBuf;

/// Print a script that completes commands and flags in a shell
#[derive(clap::Args)]
#[command(after_help = "Example: callsite completions bash > callsite.bash")]
pub struct Completions {
    shell: clap_complete::Shell,
}

impl Completions {
    pub fn run(self) -> Result<()> {
        let mut script = Vec::new();
        clap_complete::generate(self.shell, &mut Command::command(), "callsite", &mut script);
        output::data(|out| out.write_all(&script))
    }
}

/// Print the man page, or write one for each command
#[derive(clap::Args)]
#[command(after_help = "Example: callsite man ~/.local/share/man/man1")]
pub struct Man {
    /// The folder to write the pages to
    folder: Option<PathBuf>,
}

impl Man {
    pub fn run(self) -> Result<()> {
        let command = Command::command().disable_help_subcommand(true);
        match self.folder {
            None => output::data(|out| clap_mangen::Man::new(command).render(out)),
            Some(folder) => std::fs::create_dir_all(&folder)
                .and_then(|()| clap_mangen::generate_to(command, &folder))
                .with_context(|| format!("cannot write to {}", folder.display())),
        }
    }
}
