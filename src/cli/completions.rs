//! The `callsite completions` command, which generates a shell's completion script from the argument definitions.

use super::{Command, output};
use anyhow::Result;
use clap::CommandFactory;

/// Print a script that completes commands and flags in a shell
#[derive(clap::Args)]
pub struct Args {
    /// Write the script for this shell
    shell: clap_complete::Shell,
}

impl Args {
    pub fn run(self) -> Result<()> {
        // clap_complete panics if a write fails, so it writes to memory and not to a pipe that may be closed.
        let mut script = Vec::new();
        clap_complete::generate(self.shell, &mut Command::command(), "callsite", &mut script);
        output::data(|out| out.write_all(&script))
    }
}
