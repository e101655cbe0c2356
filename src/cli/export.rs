//! `callsite export`.

use super::input::Input;
use super::output;
use crate::analysis::stacks;
use crate::formats::{folded, json};
use anyhow::{Result, ensure};
use std::io::{self, Write};
use std::path::{Path, PathBuf};

/// Write a profile in a format for other tools
#[derive(clap::Args)]
#[command(after_help = "Example: callsite export --format folded -o stacks.txt")]
pub struct Args {
    #[arg(long, value_enum)]
    format: Format,
    /// The file to write, or - for standard output
    #[arg(short, long, value_name = "FILE", default_value = "-")]
    output: PathBuf,
    #[command(flatten)]
    input: Input,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum Format {
    /// A line for each stack, for flame graph tools
    Folded,
    /// JSON with the inline chain of every sampled address
    Chains,
}

impl Args {
    pub fn run(self) -> Result<()> {
        let is_input = self
            .output
            .canonicalize()
            .is_ok_and(|output| self.input.input.canonicalize().is_ok_and(|input| input == output));
        ensure!(!is_input, "{} is the profile itself. Choose another file with -o", self.output.display());
        self.input.select(|selection| match self.format {
            Format::Folded => {
                let report = stacks::named(selection);
                export(&self.output, &report.warnings, |out| folded::write(&report.body, out))
            }
            Format::Chains => {
                let report = stacks::addresses(selection);
                export(&self.output, &report.warnings, |out| json::write(&report.body, out))
            }
        })
    }
}

fn export(
    path: &Path,
    warnings: &[String],
    write: impl FnOnce(&mut dyn Write) -> io::Result<()>,
) -> Result<()> {
    if path == "-" { output::data(write) } else { output::file(path, write) }?;
    output::message(|page| page.warnings(warnings));
    Ok(())
}
