//! The `callsite man` command, which generates man pages from the argument definitions and the examples.

use super::{Command, examples, output};
use anyhow::{Context, Result};
use clap::CommandFactory;
use clap_mangen::Man;
use clap_mangen::roff::{Roff, bold, roman};
use std::fs;
use std::io::{self, Write};
use std::path::{Path, PathBuf};

const EXIT_STATUS: &str = "The status is 0 for success, 1 for a failure or a failed check, and 2 for wrong usage. \
                           The commands record and cargo pass on the status of the recorded program.";
const ENVIRONMENT: [(&str, &str); 3] = [
    (
        "CALLSITE_LOG",
        "Set this to debug to see the files that callsite looks for, and the errors that it passes over.",
    ),
    ("DEBUGINFOD_URLS", "The debuginfod servers to ask for missing debug information, separated by spaces."),
    (
        "DEBUGINFOD_HEADERS_FILE",
        "A file of HTTP headers to send to those servers, with one header on each line.",
    ),
];

/// Print the main man page, or write a page for each command
#[derive(clap::Args)]
pub struct Args {
    /// Write the pages of all commands into this folder
    folder: Option<PathBuf>,
}

impl Args {
    pub fn run(self) -> Result<()> {
        let mut root = Command::command().disable_help_subcommand(true);
        // Building gives each subcommand its full name.
        root.build();
        match self.folder {
            None => output::data(|out| render(&root, out)),
            Some(folder) => fs::create_dir_all(&folder)
                .and_then(|()| write_pages(&root, &folder))
                .with_context(|| format!("cannot write to {}", folder.display())),
        }
    }
}

/// Writes the page of `command`, and the page of every command under it.
fn write_pages(command: &clap::Command, folder: &Path) -> io::Result<()> {
    let mut page = Vec::new();
    render(command, &mut page)?;
    fs::write(folder.join(Man::new(command.clone()).get_filename()), page)?;
    command.get_subcommands().try_for_each(|subcommand| write_pages(subcommand, folder))
}

/// Renders the sections that clap_mangen generates, and then those that it has no way to express.
fn render(command: &clap::Command, out: &mut dyn Write) -> io::Result<()> {
    Man::new(command.clone()).source(concat!("callsite ", env!("CARGO_PKG_VERSION"))).render(out)?;
    let mut section = Roff::new();
    section.control("SH", ["EXAMPLES"]);
    for example in examples::of(command.get_bin_name().unwrap_or(command.get_name())) {
        section.control("PP", []).text([roman(example.description)]);
        // The command is indented and never wrapped, so that it can be copied.
        section.control("IP", []).control("nf", []).text([bold(example.command_line)]).control("fi", []);
    }
    section.control("SH", ["EXIT STATUS"]).text([roman(EXIT_STATUS)]);
    section.control("SH", ["ENVIRONMENT"]);
    for (name, description) in ENVIRONMENT {
        section.control("TP", []).text([bold(name)]).text([roman(description)]);
    }
    if command.get_name() != "callsite" {
        section.control("SH", ["SEE ALSO"]).text([bold("callsite"), roman("(1)")]);
    }
    section.to_writer(out)
}
