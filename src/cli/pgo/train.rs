//! `callsite pgo train`.

use super::builder::How;
use crate::cli::presentation::Presentation;
use crate::cli::{misuse, output};
use crate::terminal;
use anyhow::{Result, anyhow};
use callsite_formats::json;
use callsite_optimize::pgo::Feedback;
use callsite_optimize::pgo::llvm::builder::Builder;
use callsite_optimize::pgo::llvm::settings;
use callsite_optimize::pgo::llvm::train::{PROGRAM, Plan, train};
use std::num::NonZeroUsize;
use std::path::{Path, PathBuf};

/// Build with instrumentation, run commands, and merge their counts for rustc or clang
#[derive(clap::Args)]
#[command(
    after_help = "Example: callsite pgo train --run '{bin} small.txt' --run '{bin} large.txt' -o app.profdata"
)]
pub struct Args {
    /// A shell command to train with. {bin} stands for the binary that Cargo built
    #[arg(long, value_name = "COMMAND", required = true)]
    run: Vec<String>,
    /// The profile to write
    #[arg(short, long, value_name = "FILE.profdata")]
    output: PathBuf,
    /// How many commands run at a time [default: the number of cores]
    #[arg(short, long, value_name = "N")]
    jobs: Option<NonZeroUsize>,
    /// Add to the counts that the profile has
    #[arg(long)]
    add: bool,
    /// Count so that threads lose none of each other's counts, which is slower
    #[arg(long)]
    atomic: bool,
    #[command(flatten)]
    how: How,
    #[command(flatten)]
    presentation: Presentation,
}

impl Args {
    pub fn run(self) -> Result<()> {
        let Self { run, output: path, jobs, add, atomic, how, presentation } = self;
        if how.build.is_some() && run.iter().any(|command| command.contains(PROGRAM)) {
            misuse("{bin} stands for the binary of a Cargo project. With --build, name the program in --run");
        }
        output::check(&path)?;
        let earlier = (add && path.exists()).then_some(&*path);
        let builder = how.builder(earlier)?;
        let jobs = jobs.or(std::thread::available_parallelism().ok()).map_or(1, usize::from);
        let plan = Plan {
            commands: &run,
            jobs,
            is_atomic: atomic,
            earlier,
            say: output::note,
            warn: output::warning,
        };
        let (bytes, counts) = train(&builder, &plan).map_err(|error| match path.exists() {
            true => anyhow!("{error:#}. {}", output::as_it_was(&path)),
            false => error,
        })?;

        output::file(&path, |out| out.write_all(&bytes))?;
        let mut saved = format!("Saved {}", path.display());
        match &builder {
            Builder::Cargo(project, _) => {
                let beside = settings::path_for(&path);
                output::file(&beside, |out| json::write(&project.request, out))?;
                saved += &format!(", and the build's settings in {}", beside.display());
            }
            Builder::Command(_) if earlier.is_none() => settings::forget(&path)?,
            Builder::Command(_) => {}
        }
        presentation.show(&Feedback::Llvm(counts).stats(presentation.limit_or(10)), terminal::stats)?;
        output::lines(&[String::new(), saved + ".", format!("Next: {}", build_command(&builder, &path)?)]);
        Ok(())
    }
}

/// The `pgo build` that goes with a training.
fn build_command(builder: &Builder, profile: &Path) -> Result<String> {
    let flags = match builder {
        Builder::Cargo(project, _) => project.request.manifest_flags(),
        Builder::Command(command) => vec!["--build".to_owned(), command.clone()],
    };
    let words = ["callsite", "pgo", "build", &profile.to_string_lossy()].map(str::to_owned);
    Ok(shlex::try_join(words.iter().chain(&flags).map(String::as_str))?)
}
