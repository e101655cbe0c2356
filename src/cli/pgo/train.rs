//! The `callsite pgo train` command, which makes a profile for rustc, clang or gcc from an instrumented build.

use super::builder::BuildOptions;
use crate::cli::presentation::Presentation;
use crate::cli::{misuse, output};
use crate::terminal;
use anyhow::{Result, anyhow};
use callsite_formats::json;
use callsite_optimize::pgo::Feedback;
use callsite_optimize::pgo::building::Builder;
use callsite_optimize::pgo::training::saved_request;
use callsite_optimize::pgo::training::{BIN_PLACEHOLDER, TrainOptions, train};
use std::num::NonZeroUsize;
use std::path::{Path, PathBuf};

const DEFAULT_ROWS: usize = 10;

/// Build with instrumentation, run commands, and merge their counts for rustc, clang or gcc
#[derive(clap::Args)]
pub struct Args {
    /// A shell command to train with, which you may give several times. {bin} stands for the binary that Cargo built
    #[arg(long, value_name = "COMMAND", required = true)]
    run: Vec<String>,
    /// The profile to write
    #[arg(short, long, value_name = "FILE.profdata")]
    output: PathBuf,
    /// How many commands to run at a time [default: the number of cores]
    #[arg(short, long, value_name = "N")]
    jobs: Option<NonZeroUsize>,
    /// Add to the counts of the existing profile instead of replacing them
    #[arg(long)]
    add: bool,
    /// Update the counters atomically, so that threads do not overwrite each other's counts. This is slower
    #[arg(long)]
    atomic: bool,
    #[command(flatten)]
    build_options: BuildOptions,
    #[command(flatten)]
    presentation: Presentation,
}

impl Args {
    pub fn run(self) -> Result<()> {
        let Self { run, output: path, jobs, add, atomic, build_options, presentation } = self;
        if build_options.build.is_some() && run.iter().any(|command| command.contains(BIN_PLACEHOLDER)) {
            misuse("{bin} stands for the binary of a Cargo project. With --build, name the program in --run");
        }
        output::check(&path)?;
        let add_to = (add && path.exists()).then_some(&*path);
        let builder = build_options.builder(add_to)?;
        let jobs = jobs.or(std::thread::available_parallelism().ok()).map_or(1, usize::from);
        let options = TrainOptions {
            commands: &run,
            jobs,
            atomic_counters: atomic,
            add_to,
            note: output::note,
            warn: output::warning,
        };
        let (bytes, counts) = train(&builder, &options).map_err(|error| match path.exists() {
            true => anyhow!("{error:#}. {}", output::describe_unchanged(&path)),
            false => error,
        })?;

        output::file(&path, |out| out.write_all(&bytes))?;
        let mut saved = format!("Saved {}", path.display());
        match &builder {
            Builder::Cargo(project, _) => {
                let request_path = saved_request::path_for(&path);
                output::file(&request_path, |out| json::write(&project.request, out))?;
                saved += &format!(", and the build's settings in {}", request_path.display());
            }
            Builder::Command(_) if add_to.is_none() => saved_request::remove(&path)?,
            Builder::Command(_) => {}
        }
        presentation.show(
            &Feedback::Counts(counts).stats(presentation.limit_or(DEFAULT_ROWS)),
            terminal::pgo_stats,
        )?;
        output::lines(&[String::new(), saved + ".", format!("Next: {}", build_command(&builder, &path)?)]);
        Ok(())
    }
}

/// Returns the `pgo build` command that goes with a training.
fn build_command(builder: &Builder, profile: &Path) -> Result<String> {
    let flags = match builder {
        Builder::Cargo(project, _) => project.request.manifest_flags(),
        Builder::Command(command) => vec!["--build".to_owned(), command.clone()],
    };
    let words = ["callsite", "pgo", "build", &profile.to_string_lossy()].map(str::to_owned);
    Ok(shlex::try_join(words.iter().chain(&flags).map(String::as_str))?)
}
