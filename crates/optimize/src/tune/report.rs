//! The report of `tune`. Its field names are the JSON's.

use super::timing::Measurements;
use super::{BASELINE, Variant};
use callsite_analysis::Report;
use callsite_analysis::comparisons::diff::functions::Differences;
use callsite_analysis::comparisons::timings::{Estimate, Verdict};
use serde::Serialize;

#[derive(Serialize)]
pub struct TuneReport {
    /// The baseline, followed by the other variants from the fastest to the slowest.
    pub variants: Vec<Row>,
    /// The fastest variant that is clearly faster than the baseline and does not print something else.
    pub winner: Option<String>,
    /// The other such variants that are not clearly slower than the winner.
    pub as_fast: Vec<String>,
    /// The number of timed rounds.
    pub rounds: usize,
    /// Whether the intervals became narrow enough before the budget ran out.
    pub settled: bool,
    /// Whether the times are CPU times. Otherwise they are wall-clock times.
    pub cpu_time: bool,
    pub warnings: Vec<String>,
    /// With `--explain`, how the profile of the best variant differs from the baseline's.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub explanation: Option<Report<Differences>>,
    /// With `--pgo`, the commands that train and build the best variant with PGO.
    #[serde(skip)]
    pub pgo_commands: Vec<String>,
}

/// The results of one variant. A figure is `None` where it is unknown.
#[derive(Serialize)]
pub struct Row {
    /// The variant's index in the order in which the variants were built.
    #[serde(skip)]
    pub index: usize,
    pub name: String,
    /// The estimated time of a run, which is the baseline's time multiplied by `ratio`.
    pub seconds: Option<f64>,
    /// The lower end of the confidence interval for `seconds`.
    pub low: Option<f64>,
    /// The upper end of the confidence interval for `seconds`.
    pub high: Option<f64>,
    /// The variant's time divided by the baseline's, estimated from the pairs of runs in each round.
    pub ratio: Option<f64>,
    pub runs: usize,
    /// The size of the binary.
    pub bytes: Option<u64>,
    /// How long a clean build took.
    pub build_seconds: Option<f64>,
    /// Whether the variant's standard output equals the baseline's.
    pub same_output: Option<bool>,
    pub verdict: Verdict,
    /// Why the variant failed, if it did.
    pub reason: Option<String>,
    /// The lines to paste into `Cargo.toml` to get this variant.
    pub settings: Vec<String>,
    pub pgo: bool,
}

impl TuneReport {
    pub fn new(variants: &[Variant], measurements: &Measurements, cpu_time: bool) -> Self {
        let Measurements { timings, same_output, has_settled, .. } = measurements;
        let mut rows: Vec<Row> = variants
            .iter()
            .enumerate()
            .map(|(index, variant)| Row::new(index, variant, measurements))
            .collect();
        rows[1..].sort_by(|a, b| a.ratio.unwrap_or(f64::MAX).total_cmp(&b.ratio.unwrap_or(f64::MAX)));

        let candidates: Vec<&Row> = rows
            .iter()
            .filter(|row| row.verdict == Verdict::Faster && row.same_output != Some(false))
            .collect();
        let winner = candidates.first().map(|row| row.name.clone());
        let mut as_fast = Vec::new();
        if let Some((winner, others)) = candidates.split_first() {
            for row in others {
                if timings
                    .ratio(row.index, winner.index)
                    .is_some_and(|ratio| Verdict::of(ratio) != Verdict::Slower)
                {
                    as_fast.push(row.name.clone());
                }
            }
        }

        let mut warnings = Vec::new();
        if timings.baseline().is_some() && same_output[BASELINE].is_none() {
            warnings.push(
                "The baseline prints something else on each run, so outputs are not compared. Keep times and other varying text out of standard output to have them checked."
                    .to_owned(),
            );
        }
        Self {
            variants: rows,
            winner,
            as_fast,
            rounds: timings.0[BASELINE].len(),
            settled: *has_settled,
            cpu_time,
            warnings,
            explanation: None,
            pgo_commands: Vec::new(),
        }
    }

    pub fn winner_row(&self) -> Option<&Row> {
        self.variants.iter().find(|row| Some(&row.name) == self.winner.as_ref())
    }

    /// Returns the variant that `--explain` compares with the baseline.
    ///
    /// That is the winner, or else the fastest other variant, with a preference for those whose output does not differ.
    pub fn best(&self) -> Option<&Row> {
        let timed = || self.variants[1..].iter().filter(|row| row.seconds.is_some());
        self.winner_row().or(timed().find(|row| row.same_output != Some(false))).or(timed().next())
    }
}

impl Row {
    fn new(index: usize, variant: &Variant, measurements: &Measurements) -> Self {
        let Measurements { timings, failures, same_output, .. } = measurements;
        let ratio = timings.ratio(index, BASELINE);
        let [low, seconds, high] = match (timings.baseline().map(Estimate::range), ratio) {
            (Some(baseline), Some(_)) if index == BASELINE => baseline.map(Some),
            (Some([_, baseline_seconds, _]), Some(ratio)) => {
                ratio.range().map(|ratio| Some(ratio * baseline_seconds))
            }
            _ => [None; 3],
        };
        let reason = match (&variant.build, &failures[index]) {
            (Err(reason), _) | (_, Some(reason)) => Some(reason.clone()),
            _ if failures[BASELINE].is_some() => {
                Some("it was not timed, because the baseline failed".to_owned())
            }
            _ => None,
        };
        let verdict = if reason.is_some() {
            Verdict::Failed
        } else if index == BASELINE {
            Verdict::Baseline
        } else {
            ratio.map_or(Verdict::Unclear, Verdict::of)
        };
        let build = variant.build.as_ref().ok();
        Self {
            index,
            name: variant.name.clone(),
            seconds,
            low,
            high,
            ratio: ratio.map(Estimate::range).map(|[_, estimate, _]| estimate),
            runs: timings.0[index].len(),
            bytes: build.and_then(|build| build.bytes),
            build_seconds: build.map(|build| build.seconds),
            same_output: same_output[index],
            verdict,
            reason,
            settings: variant.manifest_lines.clone(),
            pgo: variant.pgo.is_some(),
        }
    }
}
