//! The `callsite tune` command, which builds variants of a program and times them.

use super::cargo_target::CargoTarget;
use super::diff::FUNCTIONS_SHOWN;
use super::{output, values};
use crate::terminal;
use anyhow::{Context, Result, anyhow, ensure};
use callsite_analysis::Query;
use callsite_analysis::comparisons::diff::{Comparison, functions};
use callsite_formats::json;
use callsite_optimize::builds::cargo::{Project, Request};
use callsite_optimize::interleave;
use callsite_optimize::rounds::Limits;
use callsite_optimize::tune::cargo::CargoVariants;
use callsite_optimize::tune::commands::CommandVariants;
use callsite_optimize::tune::pgo::PgoKind;
use callsite_optimize::tune::report::TuneReport;
use callsite_optimize::tune::settings::Settings;
use callsite_optimize::tune::{BASELINE, Build, Variant, VariantSource, config, settings, timing};
use callsite_profile::file::Output;
use callsite_profile::text::units::{count, duration};
use std::ffi::OsString;
use std::path::PathBuf;
use std::time::Duration;

const MAX_VARIANTS: usize = 64;
/// How many times `--explain` records each of its two variants.
const EXPLAIN_ROUNDS: usize = 5;
/// The least time between two notes on the progress of the timed rounds.
const PROGRESS_INTERVAL: Duration = Duration::from_secs(5);

/// Build variants of a program, and find out which is the fastest
#[derive(clap::Args)]
pub struct Args {
    /// The kinds of LTO to try: off, thin, fat, or false, which is Cargo's default
    #[arg(long, value_name = "LIST", value_delimiter = ',', value_parser = parse_lto)]
    lto: Vec<String>,
    /// The optimisation levels to try: 0, 1, 2, 3, s or z
    #[arg(long, value_name = "LIST", value_delimiter = ',', value_parser = parse_opt_level)]
    opt_level: Vec<String>,
    /// The numbers of codegen units to try
    #[arg(long, value_name = "LIST", value_delimiter = ',', value_parser = parse_codegen_units)]
    codegen_units: Vec<String>,
    /// Also try profile-guided optimisation, trained on the same arguments. --pgo=LIST picks among the kinds
    /// [default: all that the installed tools allow]
    #[arg(long, value_name = "LIST", value_enum, value_delimiter = ',', num_args = 0.., require_equals = true)]
    pgo: Option<Vec<PgoKind>>,
    /// The file that describes the variants of a project without Cargo [default: callsite.toml, if it exists]
    #[arg(long, value_name = "FILE")]
    config: Option<PathBuf>,
    /// The most time to spend on timing, not counting the builds. At least three rounds always run
    #[arg(long, value_name = "SECONDS", default_value = "60", value_parser = values::seconds)]
    budget: Duration,
    /// Judge the variants by their user and system time, and not by the time on the wall clock
    #[arg(long)]
    cpu_time: bool,
    /// Profile the winner and the baseline, and show how their functions differ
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
    words.contains(&&*word).then_some(word).with_context(|| format!("it must be one of {}", words.join(", ")))
}

fn parse_lto(text: &str) -> Result<String> {
    one_of(&["off", "thin", "fat", "false", "true"], text)
}

fn parse_opt_level(text: &str) -> Result<String> {
    one_of(&["0", "1", "2", "3", "s", "z"], text)
}

fn parse_codegen_units(text: &str) -> Result<String> {
    Ok(text
        .trim()
        .parse::<std::num::NonZeroU32>()
        .ok()
        .context("it must be a whole number, 1 or more")?
        .to_string())
}

impl Args {
    pub fn run(self) -> Result<()> {
        let Self { budget, cpu_time, explain, json, .. } = self;
        let source = self.into_source()?;
        let (variants, warnings) = build_all(&source, budget)?;
        let mut report = TuneReport::new(
            &variants,
            &timing::measure(&variants, budget, cpu_time, progress_notes(budget)),
            cpu_time,
        );
        report.warnings.extend(warnings);
        report.pgo_commands = source.pgo_commands(&variants, report.winner_row().map(|row| row.index));
        // If the explanation fails, the table is still worth showing, so the error is returned only after it.
        let view_command =
            if explain { add_explanation(&source, &variants, &mut report, json) } else { Ok(None) };
        output::lines(&[String::new()]);
        if json {
            output::data(|out| json::write(&report, out))?;
        } else {
            output::page(|page| terminal::tune(page, &report))?;
        }
        ensure!(
            report.variants[BASELINE].reason.is_none(),
            "the baseline failed, so there is nothing to compare with"
        );
        if let Some(command) = view_command.context("cannot explain the difference")? {
            output::lines(&[format!("Next: {command}")]);
        }
        Ok(())
    }

    /// Uses a configuration file if one is named, or if one exists and no option asks for Cargo.
    fn into_source(self) -> Result<VariantSource> {
        let lists = [self.lto, self.opt_level, self.codegen_units];
        let request = self.target.request();
        let is_for_cargo =
            self.pgo.is_some() || lists.iter().any(|list| !list.is_empty()) || request != Request::default();
        if is_for_cargo && self.config.is_some() {
            super::misuse("--config names the variants itself, so it takes none of Cargo's flags");
        }
        let default_file = Some(PathBuf::from(config::FILE)).filter(|path| !is_for_cargo && path.exists());
        if let Some(path) = self.config.or(default_file) {
            return Ok(VariantSource::Commands(CommandVariants::open(&path, self.args)?));
        }
        let project = Project::open(request).map_err(|error| {
            anyhow!("{error:#}\nFor any other project, name the variants in {}", config::FILE)
        })?;
        let kinds = self.pgo.map(|wanted| PgoKind::usable(&wanted, &project, output::note)).transpose()?;
        let plan = settings::plan(&Settings::of_project(&project)?, &lists, &kinds.unwrap_or_default());
        Ok(VariantSource::Cargo(CargoVariants { project, plan, arguments: self.args }.into()))
    }
}

fn show_plan(names: &[String], budget: Duration) {
    let mut lines = vec![format!(
        "The plan: build {}, and time them for at most {} s.",
        count(names.len() as u64, "variant"),
        budget.as_secs_f64()
    )];
    for (index, name) in names.iter().enumerate() {
        lines.push(format!("  {name}{}", if index == BASELINE { "  (the baseline)" } else { "" }));
    }
    output::lines(&lines);
}

/// Builds the variants, and returns them with any warnings. If the baseline fails, the others are not built.
fn build_all(source: &VariantSource, budget: Duration) -> Result<(Vec<Variant>, Vec<String>)> {
    let names = source.names();
    ensure!(
        names.len() <= MAX_VARIANTS,
        "that makes {} variants, and the limit is {MAX_VARIANTS}. Try fewer at a time",
        names.len()
    );
    show_plan(&names, budget);
    source.prepare();
    let mut variants = Vec::<Variant>::new();
    for (index, name) in names.iter().enumerate() {
        output::note(&format!("[{}/{}] Building {name}", index + 1, names.len()));
        let variant = source.build(index, variants.first())?;
        let outcome = match &variant.build {
            Ok(Build { is_reused: true, .. }) => "reused an earlier build".to_owned(),
            Ok(Build { seconds, .. }) => format!("{} for a clean build", duration((seconds * 1e9) as u64)),
            Err(_) => "failed".to_owned(),
        };
        output::note(&format!("      {outcome}"));
        variants.push(variant);
        if variants[BASELINE].build.is_err() {
            break;
        }
    }
    let warnings = source.finish(&mut variants)?;
    Ok((variants, warnings))
}

/// Returns a callback that announces the warm-up and the first timed round, and then a round every few seconds.
fn progress_notes(budget: Duration) -> impl FnMut(usize, Duration) {
    let mut last_note = Duration::ZERO;
    move |round, elapsed| {
        if round > 1 && elapsed < last_note + PROGRESS_INTERVAL {
            return;
        }
        last_note = elapsed;
        output::note(&match round {
            0 => "Running each variant once, to compare what they print".to_owned(),
            _ => format!(
                "Timing round {round}, after {} s of at most {} s",
                elapsed.as_secs(),
                budget.as_secs_f64()
            ),
        });
    }
}

/// Profiles the baseline and the best variant, and adds their differences to the report.
///
/// With `all_functions`, the differences are not limited to the notable ones. Returns the `callsite view` command that
/// shows the two profiles, or `None` if there is no variant to compare.
fn add_explanation(
    source: &VariantSource,
    variants: &[Variant],
    report: &mut TuneReport,
    all_functions: bool,
) -> Result<Option<String>> {
    let Some(best) = report.best().map(|row| row.index) else { return Ok(None) };
    let launch = |index| source.launch_for_profiling(index, variants, output::note);
    let launches = [launch(BASELINE)?, launch(best)?];
    output::note(&format!("Recording both variants {EXPLAIN_ROUNDS} times"));
    let limits = Limits { min_rounds: EXPLAIN_ROUNDS, max_rounds: EXPLAIN_ROUNDS, budget: Duration::MAX };
    let profiles = interleave::record(launches.each_ref(), &[], limits, |_| Ok(false))?.profiles;
    let paths = ["baseline.callsite", "best.callsite"].map(|name| source.folder().join(name));
    paths.iter().zip(&profiles).try_for_each(|(path, profile)| Output::save(path, profile))?;

    let comparison = Comparison::new(profiles.each_ref(), &Query::default(), Default::default())?;
    let options = functions::Options {
        notable_only: !all_functions,
        limit: (!all_functions).then_some(FUNCTIONS_SHOWN),
    };
    report.explanation = Some(functions::functions(&comparison, options));
    let here = std::env::current_dir()?;
    let [before, after] =
        paths.each_ref().map(|path| path.strip_prefix(&here).unwrap_or(path).to_string_lossy());
    Ok(Some(shlex::try_join(["callsite", "view", "--base", &before, "-i", &after])?))
}
