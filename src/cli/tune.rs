//! `callsite tune`.

use super::cargo_target::CargoTarget;
use super::diff::FUNCTIONS_SHOWN;
use super::{output, values};
use crate::analysis::Query;
use crate::analysis::diff::{Comparison, functions};
use crate::builds::cargo::{Project, Request};
use crate::formats::json;
use crate::terminal;
use crate::tune::report::Tuning;
use crate::tune::settings::{self, Settings};
use crate::tune::{Built, Variant, cargo, commands, config, explain, race::race};
use crate::units::{count, duration};
use anyhow::{Context, Result, anyhow, ensure};
use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::time::Duration;

const MOST_VARIANTS: usize = 64;
const BETWEEN_NOTES: Duration = Duration::from_secs(5);

/// Build variants of a program, and find out which is the fastest
#[derive(clap::Args)]
#[command(after_help = "Example: callsite tune --lto off,thin,fat --pgo -- input.txt")]
pub struct Args {
    /// The kinds of LTO to try: off, thin, fat, or Cargo's default, false
    #[arg(long, value_name = "LIST", value_delimiter = ',', value_parser = lto)]
    lto: Vec<String>,
    /// The optimisation levels to try: 0, 1, 2, 3, s or z
    #[arg(long, value_name = "LIST", value_delimiter = ',', value_parser = level)]
    opt_level: Vec<String>,
    /// The numbers of codegen units to try
    #[arg(long, value_name = "LIST", value_delimiter = ',', value_parser = units)]
    codegen_units: Vec<String>,
    /// Try PGO too, trained on the same arguments
    #[arg(long)]
    pgo: bool,
    /// The variants of a project that is not Cargo's [default: callsite.toml, if it is here]
    #[arg(long, value_name = "FILE")]
    config: Option<PathBuf>,
    /// The most time to spend on timing, after building. Three rounds are always run
    #[arg(long, value_name = "SECONDS", default_value = "60", value_parser = values::seconds)]
    budget: Duration,
    /// Profile the winner and the baseline, and show what differs
    #[arg(long)]
    explain: bool,
    /// Print JSON
    #[arg(long)]
    json: bool,
    /// Arguments for the program
    #[arg(last = true)]
    args: Vec<OsString>,
    #[command(flatten)]
    target: CargoTarget,
}

fn one_of(words: &[&str], text: &str) -> Result<String> {
    let word = text.trim().to_lowercase();
    words.contains(&&*word).then_some(word).with_context(|| format!("it is one of {}", words.join(", ")))
}

fn lto(text: &str) -> Result<String> {
    one_of(&["off", "thin", "fat", "false", "true"], text)
}

fn level(text: &str) -> Result<String> {
    one_of(&["0", "1", "2", "3", "s", "z"], text)
}

fn units(text: &str) -> Result<String> {
    Ok(text.trim().parse::<std::num::NonZeroU32>().ok().context("it is a number from 1 up")?.to_string())
}

enum Source {
    Cargo(Box<cargo::Variants>),
    Commands(commands::Variants),
}

impl Args {
    pub fn run(self) -> Result<()> {
        let (lists, request) = ([self.lto, self.opt_level, self.codegen_units], self.target.request());
        let is_for_cargo =
            self.pgo || lists.iter().any(|list| !list.is_empty()) || request != Request::default();
        if is_for_cargo && self.config.is_some() {
            super::misuse("--config names the variants itself, so it takes none of Cargo's flags");
        }
        let source = match self
            .config
            .or((!is_for_cargo && Path::new(config::FILE).exists()).then(|| config::FILE.into()))
        {
            Some(path) => Source::Commands(commands::Variants::open(&path, self.args)?),
            None => {
                let project = Project::open(request).map_err(|error| {
                    anyhow!("{error:#}\nFor any other project, name the variants in {}", config::FILE)
                })?;
                let plan = settings::plan(&Settings::of(&project)?, &lists, self.pgo);
                Source::Cargo(cargo::Variants { project, plan, arguments: self.args }.into())
            }
        };
        let (variants, warnings) = source.build_all(self.budget)?;
        let mut last_note = None;
        let race = race(&variants, self.budget, |round, elapsed| {
            if round <= 1 || last_note.is_none_or(|last| elapsed >= last + BETWEEN_NOTES) {
                last_note = Some(elapsed);
                output::note(&match round {
                    0 => "Running each once, to compare what they print".to_owned(),
                    _ => format!(
                        "Timing round {round}, after {} s of at most {} s",
                        elapsed.as_secs(),
                        self.budget.as_secs_f64()
                    ),
                });
            }
        });
        let mut tuning = Tuning::new(&variants, &race);
        tuning.warnings.extend(warnings);
        let explained =
            if self.explain { source.explain(&variants, &mut tuning, self.json) } else { Ok(None) };
        output::lines(&[String::new()]);
        if self.json {
            output::data(|out| json::write(&tuning, out))?;
        } else {
            let training = match (&source, &variants[0].built) {
                (Source::Cargo(cargo), Ok(baseline)) if self.pgo => {
                    cargo.training_commands(&baseline.launch).unwrap_or_default().into()
                }
                _ => Vec::new(),
            };
            output::page(|page| terminal::tune(page, &tuning, &training))?;
        }
        ensure!(
            tuning.variants[0].reason.is_none(),
            "the baseline failed, so there is nothing to compare with"
        );
        explained
            .context("cannot explain the difference")?
            .inspect(|next| output::lines(&[format!("Next: {next}")]));
        Ok(())
    }
}

impl Source {
    /// Stops at a baseline that fails. Also returns warnings.
    fn build_all(&self, budget: Duration) -> Result<(Vec<Variant>, Vec<String>)> {
        let names = match self {
            Self::Cargo(cargo) => cargo.names(),
            Self::Commands(commands) => commands.names(),
        };
        ensure!(
            names.len() <= MOST_VARIANTS,
            "that makes {} variants, and the limit is {MOST_VARIANTS}",
            names.len()
        );
        let listed = names
            .iter()
            .enumerate()
            .map(|(index, name)| format!("  {name}{}", if index == 0 { "  (the baseline)" } else { "" }));
        let heading = format!(
            "The plan: build {}, and time them for at most {} s.",
            count(names.len() as u64, "variant"),
            budget.as_secs_f64()
        );
        output::lines(&Vec::from_iter([heading].into_iter().chain(listed)));
        if let Self::Cargo(cargo) = self {
            cargo.project.fetch();
        }
        let mut variants = Vec::<Variant>::new();
        for (index, name) in names.iter().enumerate() {
            output::note(&format!("[{}/{}] Building {name}", index + 1, names.len()));
            let variant = match self {
                Self::Cargo(cargo) => {
                    cargo.build(index, variants.first().and_then(|first| first.built.as_ref().ok()), false)?
                }
                Self::Commands(commands) => commands.build(index),
            };
            match &variant.built {
                Ok(Built { is_reused: true, .. }) => output::note("      reused an earlier build"),
                Ok(Built { seconds, .. }) => {
                    output::note(&format!("      {} from nothing", duration((seconds * 1e9) as u64)))
                }
                Err(_) => output::note("      failed"),
            }
            variants.push(variant);
            if variants[0].built.is_err() {
                break;
            }
        }
        let warnings = match self {
            Self::Cargo(cargo) => cargo.warnings()?,
            Self::Commands(commands) => commands.set_apart(&mut variants)?,
        };
        Ok((variants, warnings))
    }

    /// Returns the command that shows more.
    fn explain(&self, variants: &[Variant], tuning: &mut Tuning, in_full: bool) -> Result<Option<String>> {
        let Some(best) = tuning.best().map(|row| row.index) else { return Ok(None) };
        let (timed, mut rebuilt) = ([&variants[0], &variants[best]], Vec::new());
        let folder = match self {
            Self::Cargo(cargo) => {
                for index in [0, best] {
                    output::note(&format!("Building {} with debug information", variants[index].name));
                    rebuilt.push(cargo.build(index, variants[0].built.as_ref().ok(), true)?);
                }
                cargo.folder()
            }
            Self::Commands(commands) => commands.folder.clone(),
        };
        let launch = |side: usize| {
            rebuilt
                .get(side)
                .unwrap_or(timed[side])
                .built
                .as_ref()
                .map(|built| &built.launch)
                .map_err(|reason| anyhow!("{reason}"))
        };
        output::note(&format!("Recording each {} times", explain::RUNS));
        let paths = ["baseline.callsite", "best.callsite"].map(|name| folder.join(name));
        let profiles = explain::profiles([launch(0)?, launch(1)?], &paths)?;
        let options =
            functions::Options { notable_only: !in_full, limit: (!in_full).then_some(FUNCTIONS_SHOWN) };
        tuning.explanation = Some(functions::functions(
            &Comparison::new(profiles.each_ref(), &Query::default(), false)?,
            options,
        ));
        let here = std::env::current_dir()?;
        let [before, after] =
            paths.each_ref().map(|path| path.strip_prefix(&here).unwrap_or(path).to_string_lossy());
        Ok(Some(shlex::try_join(["callsite", "view", "--base", &before, "-i", &after])?))
    }
}
