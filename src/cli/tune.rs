//! `callsite tune`.

use super::cargo_target::CargoTarget;
use super::diff::FUNCTIONS_SHOWN;
use super::{output, values};
use crate::terminal;
use anyhow::{Context, Result, anyhow, ensure};
use callsite_analysis::Query;
use callsite_analysis::comparisons::diff::{Comparison, functions};
use callsite_formats::json;
use callsite_optimize::builds::cargo::{Project, Request};
use callsite_optimize::tune::race::race;
use callsite_optimize::tune::report::Tuning;
use callsite_optimize::tune::settings;
use callsite_optimize::tune::settings::Settings;
use callsite_optimize::tune::{Built, Source, Variant, cargo, commands, config, explain};
use callsite_profile::text::units::{count, duration};
use std::ffi::OsString;
use std::path::PathBuf;
use std::time::Duration;

const MAX_VARIANTS: usize = 64;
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

impl Args {
    pub fn run(self) -> Result<()> {
        let Self { budget, explain, json, pgo, .. } = self;
        let source = self.into_source()?;
        let (variants, warnings) = build_all(&source, budget)?;
        let mut tuning = Tuning::new(&variants, &race(&variants, budget, progress_notes(budget)));
        tuning.warnings.extend(warnings);
        // A failure to explain waits until the table is shown.
        let next = if explain { add_explanation(&source, &variants, &mut tuning, json) } else { Ok(None) };
        output::lines(&[String::new()]);
        if json {
            output::data(|out| json::write(&tuning, out))?;
        } else {
            let training = match (&source, &variants[0].built) {
                (Source::Cargo(cargo), Ok(baseline)) if pgo => {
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
        if let Some(next) = next.context("cannot explain the difference")? {
            output::lines(&[format!("Next: {next}")]);
        }
        Ok(())
    }

    fn into_source(self) -> Result<Source> {
        let lists = [self.lto, self.opt_level, self.codegen_units];
        let request = self.target.request();
        let is_for_cargo =
            self.pgo || lists.iter().any(|list| !list.is_empty()) || request != Request::default();
        if is_for_cargo && self.config.is_some() {
            super::misuse("--config names the variants itself, so it takes none of Cargo's flags");
        }
        let usual_file = Some(PathBuf::from(config::FILE)).filter(|path| !is_for_cargo && path.exists());
        if let Some(path) = self.config.or(usual_file) {
            return Ok(Source::Commands(commands::Variants::open(&path, self.args)?));
        }
        let project = Project::open(request).map_err(|error| {
            anyhow!("{error:#}\nFor any other project, name the variants in {}", config::FILE)
        })?;
        let plan = settings::plan(&Settings::of(&project)?, &lists, self.pgo);
        Ok(Source::Cargo(cargo::Variants { project, plan, arguments: self.args }.into()))
    }
}

fn show_plan(names: &[String], budget: Duration) {
    let mut lines = vec![format!(
        "The plan: build {}, and time them for at most {} s.",
        count(names.len() as u64, "variant"),
        budget.as_secs_f64()
    )];
    for (index, name) in names.iter().enumerate() {
        lines.push(format!("  {name}{}", if index == 0 { "  (the baseline)" } else { "" }));
    }
    output::lines(&lines);
}

/// Stops at a baseline that fails. Also returns warnings.
fn build_all(source: &Source, budget: Duration) -> Result<(Vec<Variant>, Vec<String>)> {
    let names = source.names();
    ensure!(
        names.len() <= MAX_VARIANTS,
        "that makes {} variants, and the limit is {MAX_VARIANTS}",
        names.len()
    );
    show_plan(&names, budget);
    source.prepare();
    let mut variants = Vec::<Variant>::new();
    for (index, name) in names.iter().enumerate() {
        output::note(&format!("[{}/{}] Building {name}", index + 1, names.len()));
        let variant = source.build(index, variants.first())?;
        let outcome = match &variant.built {
            Ok(Built { is_reused: true, .. }) => "reused an earlier build".to_owned(),
            Ok(Built { seconds, .. }) => format!("{} from nothing", duration((seconds * 1e9) as u64)),
            Err(_) => "failed".to_owned(),
        };
        output::note(&format!("      {outcome}"));
        variants.push(variant);
        if variants[0].built.is_err() {
            break;
        }
    }
    let warnings = source.finish(&mut variants)?;
    Ok((variants, warnings))
}

/// Tells of the first rounds, and then of one now and then.
fn progress_notes(budget: Duration) -> impl FnMut(usize, Duration) {
    let mut last_note = Duration::ZERO;
    move |round, elapsed| {
        if round > 1 && elapsed < last_note + BETWEEN_NOTES {
            return;
        }
        last_note = elapsed;
        output::note(&match round {
            0 => "Running each once, to compare what they print".to_owned(),
            _ => format!(
                "Timing round {round}, after {} s of at most {} s",
                elapsed.as_secs(),
                budget.as_secs_f64()
            ),
        });
    }
}

/// Returns the command that shows more.
fn add_explanation(
    source: &Source,
    variants: &[Variant],
    tuning: &mut Tuning,
    in_full: bool,
) -> Result<Option<String>> {
    let Some(best) = tuning.best().map(|row| row.index) else { return Ok(None) };
    let launch = |index| source.launch_to_profile(index, variants, output::note);
    let launches = [launch(0)?, launch(best)?];
    output::note(&format!("Recording each {} times", explain::RUNS));
    let paths = ["baseline.callsite", "best.callsite"].map(|name| source.folder().join(name));
    let profiles =
        explain::profiles(launches.each_ref(), &paths, |path| crate::load::load(path, &Default::default()))?;
    let comparison = Comparison::new(profiles.each_ref(), &Query::default(), false)?;
    let options = functions::Options { notable_only: !in_full, limit: (!in_full).then_some(FUNCTIONS_SHOWN) };
    tuning.explanation = Some(functions::functions(&comparison, options));
    let here = std::env::current_dir()?;
    let [before, after] =
        paths.each_ref().map(|path| path.strip_prefix(&here).unwrap_or(path).to_string_lossy());
    Ok(Some(shlex::try_join(["callsite", "view", "--base", &before, "-i", &after])?))
}
