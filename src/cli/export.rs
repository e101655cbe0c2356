//! `callsite export`.

use super::input::{Base, Input};
use super::output;
use crate::web;
use crate::web::Api;
use anyhow::{Result, ensure};
use callsite_analysis::comparisons::diff;
use callsite_analysis::reports::exports::line_counts::line_counts;
use callsite_analysis::reports::exports::stacks;
use callsite_analysis::reports::exports::timeline::timeline;
use callsite_analysis::reports::tree;
use callsite_analysis::{Report, Selection};
use callsite_formats::{firefox, folded, json, llvm_sample, pprof, svg};
use std::io::{self, IsTerminal, Write};
use std::path::{Path, PathBuf};

/// In percent. It is a tenth of a pixel before zooming.
const NARROWEST_FRAME: f64 = 0.01;

const USE_IN_CLANG: &str = "Build again with the same flags, and -fprofile-sample-use=FILE.";
const USE_IN_RUSTC: &str = "rustc takes this as -Cprofile-sample-use=FILE from version 1.100 on. Before that only a \
    nightly does, as -Zprofile-sample-use=FILE. `rustc -C help` shows whether yours has it.";

/// Write a profile in a format for other tools
#[derive(clap::Args)]
#[command(after_help = "Example: callsite export --format folded -o stacks.txt")]
pub struct Args {
    #[arg(long, value_enum)]
    format: Format,
    /// The file to write, or - for standard output
    #[arg(short, long, value_name = "FILE", default_value = "-")]
    output: PathBuf,
    /// Leave source code out of the page
    #[arg(long)]
    no_source: bool,
    #[command(flatten)]
    base: Base,
    #[command(flatten)]
    input: Input,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum Format {
    /// A line for each stack, for flame graph tools
    Folded,
    /// For go tool pprof, Go's PGO, Pyroscope and Parca
    Pprof,
    /// For profiler.firefox.com
    Firefox,
    /// A flame graph that stands alone
    Svg,
    /// The page of `callsite view`, as one file
    Html,
    /// For clang's -fprofile-sample-use
    LlvmSample,
    /// JSON with the inline chain of every sampled address
    Chains,
}

impl Args {
    fn check(&self) -> Result<()> {
        if self.base.base.is_some() && !matches!(self.format, Format::Html | Format::Svg) {
            super::misuse("--base is for the formats html and svg");
        }
        ensure!(
            !output::replaces(&self.output, self.base.base.iter().chain([&self.input.input])),
            "{} is the profile itself. Choose another file with -o",
            self.output.display()
        );
        let is_binary = matches!(self.format, Format::Pprof);
        ensure!(
            !(is_binary && self.output == *"-" && io::stdout().is_terminal()),
            "a pprof file is not text. Name one with -o"
        );
        Ok(())
    }

    pub fn run(self) -> Result<()> {
        self.check()?;
        let (mut profile, mut base) = self.base.load(&self.input)?;
        if self.no_source {
            base.iter_mut().chain([&mut profile]).for_each(|profile| profile.tables.withhold_source());
        }
        let subject = self.base.subject(&self.input, &profile, base.as_ref())?;
        let selection = &Selection::new(&profile, &subject.query)?;
        let runs = profile.recording.metadata.runs.len();
        if runs > 1 && matches!(self.format, Format::Folded | Format::Pprof) {
            output::note(&format!(
                "This format has no runs, so its costs are the sum of all {runs}. Give `diff` the profile itself."
            ));
        }
        match self.format {
            Format::Html => {
                let (page, left_out) = web::export(&Api::new(subject)?)?;
                export(&self.output, &Report::new(selection, ()).warnings, |out| {
                    out.write_all(page.as_bytes())
                })?;
                output::note(&left_out);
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
                let report = match &subject.base {
                    Some(comparison) => diff::tree::tree(comparison, NARROWEST_FRAME, None).0,
                    None => tree::tree(
                        selection,
                        tree::Options { min_share: NARROWEST_FRAME, ..Default::default() },
                    ),
                };
                let overall = subject.base.as_ref().map(diff::Comparison::overall);
                export(&self.output, &report.warnings, |out| {
                    svg::write(&report, overall, &subject.title, out)
                })
            }
            Format::LlvmSample => {
                let report = line_counts(selection)?;
                export(&self.output, &report.warnings, |out| llvm_sample::write(&report.body, out))?;
                output::note(if report.body.has_rust { USE_IN_RUSTC } else { USE_IN_CLANG });
                Ok(())
            }
            Format::Chains => {
                let report = stacks::addresses(selection);
                export(&self.output, &report.warnings, |out| json::write(&report.body, out))
            }
        }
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
