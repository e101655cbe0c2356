//! The `callsite export` command, which writes a profile in another format.

use super::base::Base;
use super::input::Input;
use super::output;
use crate::web;
use crate::web::Api;
use anyhow::{Result, ensure};
use callsite_analysis::comparisons::diff;
use callsite_analysis::reports::exports::binary_branches::binary_branches;
use callsite_analysis::reports::exports::line_counts::line_counts;
use callsite_analysis::reports::exports::stacks;
use callsite_analysis::reports::exports::timeline::timeline;
use callsite_analysis::reports::tree;
use callsite_analysis::{Report, Selection};
use callsite_formats::{bolt, firefox, folded, json, llvm_sample, pprof, svg};
use callsite_profile::names::file_name;
use std::io::{self, IsTerminal, Write};
use std::path::{Path, PathBuf};

/// A flame graph leaves out frames with a smaller share than this, which is a tenth of a pixel before zooming.
const MIN_FRAME_PERCENT: f64 = 0.01;

const CLANG_INSTRUCTIONS: &str = "Build again with the same flags, and add -fprofile-sample-use=FILE.";
const BOLT_INSTRUCTIONS: &str =
    "Give them to llvm-bolt with `--pa -p FILE`, or let `callsite pgo bolt` do that.";
const RUSTC_INSTRUCTIONS: &str = "From version 1.100 on, rustc takes this file as -Cprofile-sample-use=FILE. Before \
    that, only a nightly rustc takes it, as -Zprofile-sample-use=FILE. `rustc -C help` shows whether yours has the option.";

/// Write a profile in a format for other tools
#[derive(clap::Args)]
pub struct Args {
    /// Write the profile in this format
    #[arg(long, value_enum)]
    format: Format,
    /// Write to this file, or to standard output if FILE is -
    #[arg(short, long, value_name = "FILE", default_value = "-")]
    output: PathBuf,
    /// Leave source code out of the HTML page
    #[arg(long)]
    no_source: bool,
    /// For BOLT, take the executable or library with this file name [default: the one of yours that ran the most]
    #[arg(long, value_name = "NAME")]
    module: Option<String>,
    #[command(flatten)]
    base: Base,
    #[command(flatten)]
    input: Input,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum Format {
    /// Write one line for each stack, as flame graph tools expect
    Folded,
    /// Write a file for `go tool pprof`, Go's PGO, Pyroscope and Parca
    Pprof,
    /// Write a file for profiler.firefox.com
    Firefox,
    /// Draw a flame graph as a self-contained image
    Svg,
    /// Write the page of `callsite view` as a single file
    Html,
    /// Write a profile for clang's -fprofile-sample-use
    LlvmSample,
    /// Write the branch records of one binary for llvm-bolt
    Bolt,
    /// Write JSON with the inline chain of every sampled address
    Chains,
}

impl Args {
    fn check(&self) -> Result<()> {
        if self.base.base.is_some() && !matches!(self.format, Format::Html | Format::Svg) {
            super::misuse("--base works only with --format html and --format svg");
        }
        if self.module.is_some() && !matches!(self.format, Format::Bolt) {
            super::misuse("--module works only with --format bolt");
        }
        ensure!(
            !output::replaces(&self.output, self.base.base.iter().chain([&self.input.input])),
            "{} is the profile itself. Choose another file with -o",
            self.output.display()
        );
        let is_binary = matches!(self.format, Format::Pprof);
        ensure!(
            !(is_binary && self.output == *"-" && io::stdout().is_terminal()),
            "a pprof file is binary, so it is not printed to a terminal. Name a file with -o"
        );
        Ok(())
    }

    pub fn run(self) -> Result<()> {
        self.check()?;
        let (mut profile, mut base) = match self.format {
            // A compiler needs every native frame, so none is folded.
            Format::LlvmSample | Format::Bolt => (self.input.load()?, None),
            _ => self.base.load(&self.input)?,
        };
        if self.no_source {
            profile.tables.withhold_source();
            if let Some(base) = &mut base {
                base.tables.withhold_source();
            }
        }
        let page_input = self.base.page_input(&self.input, &profile, base.as_ref())?;
        let query = match self.format {
            Format::LlvmSample | Format::Bolt => page_input.query.clone().without_heap(&profile),
            _ => page_input.query.clone(),
        };
        let selection = &Selection::new(&profile, &query)?;
        let runs = profile.recording.metadata.runs.len();
        if runs > 1 && matches!(self.format, Format::Folded | Format::Pprof) {
            output::note(&format!(
                "This format cannot keep runs apart, so its costs are the sum of all {runs} runs. To compare runs, give `callsite diff` the profile itself."
            ));
        }
        match self.format {
            Format::Html => {
                let (page, left_out) = web::export(&Api::new(page_input)?)?;
                export(&self.output, &Report::new(selection, ()).warnings, |out| {
                    out.write_all(page.as_bytes())
                })?;
                if let Some(left_out) = left_out {
                    output::note(&left_out);
                }
                Ok(())
            }
            Format::Folded => {
                let report = stacks::named(selection);
                export(&self.output, &report.warnings, |out| {
                    folded::write(&report.body, report.event.unit, out)
                })
            }
            Format::Pprof => {
                let report = stacks::summed(selection);
                export(&self.output, &report.warnings, |out| pprof::write(&report.body, out))
            }
            Format::Firefox => {
                let report = timeline(selection);
                export(&self.output, &report.warnings, |out| firefox::write(&report.body, out))
            }
            Format::Svg => {
                let report = match &page_input.base {
                    Some(comparison) => diff::tree::tree(comparison, MIN_FRAME_PERCENT, None).0,
                    None => tree::tree(
                        selection,
                        tree::Options {
                            min_share: MIN_FRAME_PERCENT,
                            folds_kernel: true,
                            ..Default::default()
                        },
                    ),
                };
                let overall = page_input.base.as_ref().map(diff::Comparison::overall);
                export(&self.output, &report.warnings, |out| {
                    svg::write(&report, overall, &page_input.title, &page_input.flags, out)
                })
            }
            Format::LlvmSample => {
                let report = line_counts(selection)?;
                export(&self.output, &report.warnings, |out| llvm_sample::write(&report.body, out))?;
                output::note(if report.body.has_rust { RUSTC_INSTRUCTIONS } else { CLANG_INSTRUCTIONS });
                Ok(())
            }
            Format::Bolt => {
                let name = self.module.as_deref().map(file_name);
                let report =
                    binary_branches(selection, |module| name.is_none_or(|name| module.file_name() == name))?;
                export(&self.output, &report.warnings, |out| bolt::write(&report.body, out))?;
                output::note(&format!(
                    "These are the branches of {}. {BOLT_INSTRUCTIONS}",
                    report.body.module.path
                ));
                Ok(())
            }
            Format::Chains => {
                let report = stacks::addresses(selection);
                export(&self.output, &report.warnings, |out| json::write(&report.body, out))
            }
        }
    }
}

/// Writes the exported data, and then prints the warnings of the report that it came from.
fn export(
    path: &Path,
    warnings: &[String],
    write: impl FnOnce(&mut dyn Write) -> io::Result<()>,
) -> Result<()> {
    if path == "-" {
        output::data(write)?;
    } else {
        output::file(path, write)?;
    }
    output::message(|page| page.warnings(warnings));
    Ok(())
}
