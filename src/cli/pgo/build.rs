//! The `callsite pgo build` command, which makes the optimised build.

use super::builder::BuildOptions;
use crate::cli::output;
use crate::cli::search::Search;
use crate::terminal;
use anyhow::{Context, Result, ensure};
use callsite_analysis::reports::exports::line_counts::line_counts;
use callsite_analysis::{Query, Selection};
use callsite_optimize::pgo::building::{BuildReport, sampled};
use callsite_optimize::pgo::{check_training, is_training};
use std::path::{Path, PathBuf};

/// Build with a training or a recording, and check that the compiler used it
#[derive(clap::Args)]
pub struct Args {
    /// Build with this profile, which `callsite pgo train` or `callsite record --branches` wrote. A perf.data file
    /// works too
    #[arg(value_name = "PROFILE")]
    file: PathBuf,
    #[command(flatten)]
    options: BuildOptions,
}

impl Args {
    pub fn run(self) -> Result<()> {
        if is_training(&self.file) { self.with_training() } else { self.with_recording() }
    }

    fn with_training(self) -> Result<()> {
        check_training(&self.file)?;
        let report = self.options.builder(Some(&self.file))?.build_trained(&self.file)?;
        show(
            &report,
            &self.file,
            None,
            "it gave weights to no branch of your code",
            "Run `callsite pgo train` again",
        )
    }

    fn with_recording(self) -> Result<()> {
        let profile = crate::load::load(&self.file, &Search::default().options(true)?)?;
        let counts = line_counts(&Selection::new(&profile, &Query::default().without_heap(&profile))?)
            .with_context(|| {
                format!(
                    "cannot build with {}. `callsite pgo train` and `callsite pgo bolt` also work with gcc",
                    self.file.display()
                )
            })?;
        output::message(|page| page.warnings(&counts.warnings));
        let binaries = Vec::from_iter(profile.recording.modules.iter().map(|module| Path::new(&module.path)));
        let report = sampled::build(&self.options.builder_for_recording()?, &counts.body, &binaries)?;
        let input = self.file.to_string_lossy();
        let export = ["callsite", "export", "--format", "llvm-sample", "-i", &input, "-o", sampled::CI_FILE];
        let export = shlex::try_join(export)?;
        show(
            &report,
            &self.file,
            Some(&export),
            "it applied next to none of its counts",
            "Record this build again",
        )
    }
}

/// Prints the report. If the compiler ignored the profile, it fails with the `evidence` for that and with `advice`.
fn show(report: &BuildReport, file: &Path, export: Option<&str>, evidence: &str, advice: &str) -> Result<()> {
    report.warning.iter().for_each(|warning| output::warning(warning));
    output::page(|page| terminal::pgo_build(page, report, export))?;
    ensure!(
        !report.profile_use.is_ignored,
        "the compiler ignored {}: {evidence}. The profile comes from another program, another version, or a build with other settings. {advice}",
        file.display()
    );
    Ok(())
}
