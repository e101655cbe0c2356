//! The verdict of a comparison: whether the total cost fell, rose or stayed the same, with its confidence interval.

use super::totals::{Outliers, Totals};
use super::validity::Invalidity;
use crate::comparisons::statistics::{Estimate, PooledDeviation, mean, sum_of_squares};
use serde::Serialize;
use statrs::distribution::{ContinuousCDF, Normal};

/// The intervals have the confidence level `1 - ALPHA`.
const ALPHA: f64 = 0.01;
/// `compare` looks at the interval after every round, and each look is a chance of a false alarm. It therefore stops early
/// only at this stricter level.
const EARLY_ALPHA: f64 = 0.0002;
pub const MIN_ROUNDS: usize = 5;
/// After one very slow run of the later program, this many rounds show whether it has more.
const MIN_ROUNDS_AFTER_OUTLIER: usize = 15;
/// Without a gate, a change of up to this many percent counts as none.
pub const DEFAULT_THRESHOLD_PERCENT: f64 = 3.0;
/// No two sets of timed runs are taken to agree more closely than this.
const MIN_TIMED_MARGIN: f64 = 0.001;
/// `runs_needed` allows for the estimate moving by this many standard errors, which gives a power of 80%.
const POWER_DEVIATIONS: f64 = 0.84;
/// `runs_needed` is never more than this.
pub const MAX_RUNS_NEEDED: usize = 10_000;

#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
#[cfg_attr(feature = "testing", derive(ts_rs::TS))]
#[serde(rename_all = "lowercase")]
pub enum Verdict {
    Faster,
    Slower,
    /// The whole interval lies within the threshold.
    Same,
    Unclear,
    Invalid,
}

#[derive(Clone, Copy, Debug, Serialize)]
#[cfg_attr(feature = "testing", derive(ts_rs::TS))]
pub struct Judgement {
    pub verdict: Verdict,
    /// The later cost divided by the earlier, and the ends of its confidence interval. They are `None` if the comparison is
    /// invalid or one of the costs is zero.
    pub ratio: Option<f64>,
    pub low: Option<f64>,
    pub high: Option<f64>,
    /// The change, in percent, up to which the costs count as the same.
    pub threshold: f64,
    /// If the verdict is `Unclear`, about how many rounds of `compare` would decide.
    pub runs_needed: Option<usize>,
    /// Why the comparison is invalid, if it is.
    #[cfg_attr(feature = "testing", ts(type = "string | null"))]
    pub reason: Option<Invalidity>,
}

impl Judgement {
    pub fn invalid(reason: Invalidity, threshold: f64) -> Self {
        Self { reason: Some(reason), ..Self::without_interval(Verdict::Invalid, threshold) }
    }

    pub fn without_interval(verdict: Verdict, threshold: f64) -> Self {
        Self { verdict, ratio: None, low: None, high: None, threshold, runs_needed: None, reason: None }
    }

    /// Judges totals that have no outliers. Returns `None` if a side has no cost, so that there is no ratio.
    pub fn of(totals: &Totals, threshold: f64) -> Option<Self> {
        let estimate = estimate(totals, ALPHA)?;
        let verdict = verdict_of(estimate, threshold);
        let [low, ratio, high] = estimate.range().map(Some);
        let runs_needed = (verdict == Verdict::Unclear).then(|| runs_needed(totals, estimate, threshold));
        Some(Self { verdict, ratio, low, high, threshold, runs_needed, reason: None })
    }

    /// Whether the interval leaves out "no change". That can be so for the verdict `Same` too.
    pub fn is_significant(&self) -> bool {
        matches!(self.verdict, Verdict::Faster | Verdict::Slower)
            || self.low > Some(1.0)
            || self.high.is_some_and(|high| high < 1.0)
    }
}

/// The result is rounded, so that a change of exactly 5% is not above 5% after its way through a logarithm.
pub fn percent_change(ratio: f64) -> f64 {
    ((ratio - 1.0) * 1e8).round() / 1e6
}

fn verdict_of(estimate: Estimate, threshold: f64) -> Verdict {
    let [low, _, high] = estimate.range().map(percent_change);
    if -threshold <= low && high <= threshold {
        Verdict::Same
    } else if !estimate.is_significant() {
        Verdict::Unclear
    } else if estimate.mean < 0.0 {
        Verdict::Faster
    } else {
        Verdict::Slower
    }
}

fn critical_z(alpha: f64) -> f64 {
    Normal::standard().inverse_cdf(1.0 - alpha / 2.0)
}

/// The interval must cover both the variation between runs and the sampling error.
fn estimate(totals: &Totals, alpha: f64) -> Option<Estimate> {
    let ([before, after], runs) = (totals.means(), totals.runs.each_ref().map(Vec::len));
    if before == 0.0 || after == 0.0 {
        return None;
    }
    let paired = totals.are_paired.then(|| totals.log_ratios()).and_then(|ratios| match ratios.len() {
        0 | 1 => None,
        // So few rounds say little about their spread.
        2..MIN_ROUNDS => Some(Estimate {
            mean: mean(&ratios),
            margin: PooledDeviation::of(&[&ratios]).margin([ratios.len(), usize::MAX], false, alpha),
        }),
        _ if totals.is_intermittent => Estimate::untrimmed(ratios, alpha),
        _ => Estimate::of(ratios, alpha),
    });
    let repeatable =
        totals.repeatable_within().map(|margin| Estimate { mean: (after / before).ln(), margin });
    let Estimate { mean, margin } = repeatable.or(paired).unwrap_or_else(|| {
        let spread = PooledDeviation::of(&totals.logarithms().each_ref().map(Vec::as_slice));
        let margin = if totals.are_timed || runs != [1, 1] {
            spread.margin(runs, totals.are_timed, alpha)
        } else {
            0.0
        };
        Estimate { mean: (after / before).ln(), margin }
    });
    let sampling_variance: f64 =
        totals.sampling_variances().iter().zip(runs).map(|(variance, runs)| variance / runs as f64).sum();
    let min_margin = if totals.are_timed { MIN_TIMED_MARGIN } else { 0.0 };
    Some(Estimate { mean, margin: margin.max(critical_z(alpha) * sampling_variance.sqrt()).max(min_margin) })
}

/// The number of rounds after which the interval would probably leave out zero or fit within the threshold.
fn runs_needed(totals: &Totals, estimate: Estimate, threshold: f64) -> usize {
    let rounds = totals.runs[0].len().min(totals.runs[1].len());
    let variance_of_round = if totals.are_paired && rounds > 1 {
        sum_of_squares(&totals.log_ratios()) / (rounds - 1) as f64
    } else {
        2.0 * PooledDeviation::of(&totals.logarithms().each_ref().map(Vec::as_slice)).deviation.powi(2)
    };
    let variance = variance_of_round.max(totals.sampling_variances().iter().sum());
    // The estimate may be off by a standard error. Any change is at least half the threshold from zero or from the threshold.
    let (size, threshold) = (estimate.mean.abs(), (threshold / 100.0).ln_1p());
    let deciding_margin =
        (size.max(threshold - size) - (variance / rounds as f64).sqrt()).max(threshold / 2.0);
    // With few rounds, Student's t needs about this many more than the normal distribution.
    const SMALL_SAMPLE_ROUNDS: f64 = 4.0;
    let needed = (critical_z(ALPHA) + POWER_DEVIATIONS).powi(2) * variance / deciding_margin.powi(2)
        + SMALL_SAMPLE_ROUNDS;
    (needed.ceil() as usize).max(rounds + rounds.div_ceil(4)).clamp(MIN_ROUNDS, MAX_RUNS_NEEDED)
}

/// Removes the outliers from `totals`, and returns them. They stay if they could be a slowdown of only some runs, because
/// several of them are slow runs of the later program, and the other runs do not show that it is slower anyway.
pub fn remove_outliers(totals: &mut Totals, threshold: f64) -> Outliers {
    let outliers = totals.outliers();
    let (kept, [slow_before, slow_after]) = (totals.without(&outliers), outliers.slow);
    let is_slower =
        Judgement::of(&kept, threshold).is_some_and(|judgement| judgement.verdict == Verdict::Slower);
    if slow_after >= 2 && slow_after > 2 * slow_before && !is_slower {
        totals.is_intermittent = true;
        return Outliers { slow: outliers.slow, ..Outliers::default() };
    }
    *totals = kept;
    outliers
}

/// Whether the rounds so far leave no doubt about the verdict, nor about the gate if there is one.
pub fn is_clear(rounds: &Totals, gate: Option<f64>) -> bool {
    let mut totals = rounds.clone();
    let [slow_before, slow_after] =
        remove_outliers(&mut totals, gate.unwrap_or(DEFAULT_THRESHOLD_PERCENT)).slow;
    rounds.runs[0].len() >= if slow_after > slow_before { MIN_ROUNDS_AFTER_OUTLIER } else { MIN_ROUNDS }
        && estimate(&totals, EARLY_ALPHA).is_none_or(|estimate| {
            let [low, _, high] = estimate.range().map(percent_change);
            verdict_of(estimate, gate.unwrap_or(DEFAULT_THRESHOLD_PERCENT)) != Verdict::Unclear
                && gate.is_none_or(|gate| low > gate || high <= gate)
        })
}

#[cfg(test)]
mod tests {
    use super::super::totals::RunTotal;
    use super::*;
    use crate::comparisons::statistics::SimulatedMachine;

    const QUIET: SimulatedMachine = SimulatedMachine { jitter: 0.01, drift: 0.002, stalls: 0.05 };
    const NOISY: SimulatedMachine = SimulatedMachine { jitter: 0.04, drift: 0.01, stalls: 0.05 };
    const DRIFTING: SimulatedMachine = SimulatedMachine { jitter: 0.02, drift: 0.02, stalls: 0.05 };
    const TRIALS: u32 = 1000;
    const GATE: f64 = 5.0;

    #[derive(Clone, Copy, Debug)]
    enum Method {
        /// `diff` of two recordings with this many runs each.
        Diff(usize),
        /// `compare` with at most this many rounds.
        Compare(usize),
    }

    fn simulate(
        method: Method,
        slowdown: f64,
        machine: SimulatedMachine,
        gate: Option<f64>,
        random: &mut fastrand::Rng,
    ) -> Judgement {
        let (mut totals, mut pace) = (Totals { are_timed: true, ..Totals::default() }, 0.0);
        let mut run = |totals: &mut Totals, side: usize, random: &mut fastrand::Rng| {
            let cost = machine.run([1.0, slowdown][side], &mut pace, random);
            totals.runs[side].push(RunTotal { cost, sampling_variance: 0.0 });
        };
        match method {
            Method::Diff(runs) => (0..2 * runs).for_each(|index| run(&mut totals, index / runs, random)),
            Method::Compare(max_rounds) => {
                totals.are_paired = true;
                while totals.runs[0].len() < max_rounds && !is_clear(&totals, gate) {
                    let first = random.usize(..2);
                    [first, 1 - first].into_iter().for_each(|side| run(&mut totals, side, random));
                }
            }
        }
        remove_outliers(&mut totals, gate.unwrap_or(DEFAULT_THRESHOLD_PERCENT));
        Judgement::of(&totals, gate.unwrap_or(DEFAULT_THRESHOLD_PERCENT)).unwrap()
    }

    /// The percentage of simulated comparisons of which `is_counted` is true.
    fn percent(
        method: Method,
        slowdown: f64,
        machine: SimulatedMachine,
        gate: Option<f64>,
        is_counted: fn(Judgement) -> bool,
    ) -> f64 {
        let random = &mut fastrand::Rng::with_seed(3);
        let count =
            (0..TRIALS).filter(|_| is_counted(simulate(method, slowdown, machine, gate, random))).count();
        count as f64 * 100.0 / f64::from(TRIALS)
    }

    /// With `--nocapture`, this prints the table of `docs/benchmarks.md`.
    #[test]
    fn false_alarms_and_misses_are_rare_through_drift_and_outliers() {
        let is_change = |judgement: Judgement| matches!(judgement.verdict, Verdict::Faster | Verdict::Slower);
        let fails_gate = |judgement: Judgement| {
            judgement.verdict == Verdict::Slower && judgement.ratio > Some(1.0 + GATE / 100.0)
        };
        // The limits are for false verdicts, false alarms of the gate, and misses of a slowdown by 10% and by 30%.
        for (method, name, machine, limits) in [
            (Method::Diff(5), "quiet", QUIET, [1.0, 1.0, 5.0, 5.0]),
            (Method::Diff(5), "noisy", NOISY, [2.0, 2.0, 60.0, 6.0]),
            (Method::Diff(5), "drifting", DRIFTING, [11.0, 9.0, 25.0, 5.0]),
            (Method::Compare(40), "quiet", QUIET, [2.0, 0.5, 1.0, 1.0]),
            (Method::Compare(40), "noisy", NOISY, [3.0, 1.0, 1.0, 1.0]),
            (Method::Compare(40), "drifting", DRIFTING, [3.0, 1.0, 1.0, 1.0]),
        ] {
            let missed = |slowdown| 100.0 - percent(method, slowdown, machine, Some(GATE), fails_gate);
            let rates = [
                percent(method, 1.0, machine, None, is_change),
                percent(method, 1.0, machine, Some(GATE), fails_gate),
                missed(1.1),
                missed(1.3),
            ];
            println!("| {method:?} | {name} | {} |", rates.map(|rate| format!("{rate:.1}%")).join(" | "));
            assert!(rates.iter().zip(limits).all(|(rate, limit)| *rate <= limit), "{rates:?}");
        }
    }

    #[test]
    fn the_rounds_that_an_unclear_verdict_asks_for_mostly_decide_it() {
        let random = &mut fastrand::Rng::with_seed(4);
        let unclear =
            (0..300).filter_map(|_| simulate(Method::Compare(5), 1.04, NOISY, None, random).runs_needed);
        let needed = Vec::from_iter(unclear);
        let decided = needed.iter().filter(|rounds| {
            simulate(Method::Compare(**rounds), 1.04, NOISY, None, random).verdict != Verdict::Unclear
        });
        let decided = decided.count();
        assert!(needed.len() > 100 && decided * 3 > needed.len() * 2, "{decided} of {}", needed.len());
    }
}
