//! The table of `tune`. Field names here are those of the JSON.

use super::Variant;
use super::race::Race;
use callsite_analysis::Report;
use callsite_analysis::comparisons::diff::functions::Differences;
use callsite_analysis::comparisons::timings::{Estimate, Verdict};
use serde::Serialize;

#[derive(Serialize)]
pub struct Tuning {
    /// The baseline first, and then by time.
    pub variants: Vec<Row>,
    /// The fastest of those that are faster and do not print something else.
    pub winner: Option<String>,
    /// The other faster ones, that cannot be told from the winner.
    pub as_fast: Vec<String>,
    pub rounds: usize,
    pub settled: bool,
    pub warnings: Vec<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub explanation: Option<Report<Differences>>,
}

#[derive(Serialize)]
pub struct Row {
    /// Its place in the plan.
    #[serde(skip)]
    pub index: usize,
    pub name: String,
    /// The baseline's time, times `ratio`.
    pub seconds: Option<f64>,
    pub low: Option<f64>,
    pub high: Option<f64>,
    pub ratio: Option<f64>,
    pub runs: usize,
    pub bytes: Option<u64>,
    pub build_seconds: Option<f64>,
    pub same_output: Option<bool>,
    pub verdict: Verdict,
    pub reason: Option<String>,
    pub settings: Vec<String>,
    pub pgo: bool,
}

impl Tuning {
    pub fn new(variants: &[Variant], Race { timings, failures, same_output, has_settled }: &Race) -> Self {
        let baseline = timings.baseline().map(Estimate::range);
        let rows = variants.iter().enumerate().map(|(index, variant)| {
            let (built, ratio) = (variant.built.as_ref(), timings.ratio(index, 0));
            let times = baseline.zip(ratio).map(|(baseline, ratio)| {
                if index == 0 { baseline } else { ratio.range().map(|ratio| ratio * baseline[1]) }
            });
            let untimed =
                failures[0].is_some().then(|| "it was not timed, since the baseline failed".to_owned());
            let reason = built.err().or(failures[index].as_ref()).cloned().or(untimed);
            let [low, seconds, high] = [0, 1, 2].map(|end| times.map(|times| times[end]));
            Row {
                index,
                name: variant.name.clone(),
                seconds,
                low,
                high,
                ratio: ratio.map(|ratio| ratio.range()[1]),
                runs: timings.0[index].len(),
                bytes: built.ok().and_then(|built| built.bytes),
                build_seconds: built.ok().map(|built| built.seconds),
                same_output: same_output[index],
                verdict: match ratio {
                    _ if reason.is_some() => Verdict::Failed,
                    _ if index == 0 => Verdict::Baseline,
                    ratio => ratio.map_or(Verdict::Unclear, Estimate::verdict),
                },
                reason,
                settings: variant.settings.clone(),
                pgo: variant.is_trained,
            }
        });
        let mut rows = Vec::from_iter(rows);
        rows[1..].sort_by(|a, b| a.ratio.unwrap_or(f64::MAX).total_cmp(&b.ratio.unwrap_or(f64::MAX)));
        let mut faster =
            rows.iter().filter(|row| row.verdict == Verdict::Faster && row.same_output != Some(false));
        let winner = faster.next();
        let is_as_fast = |row: &&Row| {
            winner
                .and_then(|winner| timings.ratio(row.index, winner.index))
                .is_some_and(|ratio| ratio.verdict() != Verdict::Slower)
        };
        let output_varies = baseline.is_some() && same_output[0].is_none();
        Self {
            as_fast: faster.filter(is_as_fast).map(|row| row.name.clone()).collect(),
            winner: winner.map(|row| row.name.clone()),
            variants: rows,
            rounds: timings.0[0].len(),
            settled: *has_settled,
            warnings: Vec::from_iter(output_varies.then(|| {
                "The baseline prints something else on each run, so outputs are not compared.".to_owned()
            })),
            explanation: None,
        }
    }

    /// The winner, or else the fastest of the others.
    pub fn best(&self) -> Option<&Row> {
        let timed = || self.variants[1..].iter().filter(|row| row.seconds.is_some());
        timed()
            .find(|row| Some(&row.name) == self.winner.as_ref())
            .or(timed().min_by_key(|row| row.same_output == Some(false)))
    }
}
