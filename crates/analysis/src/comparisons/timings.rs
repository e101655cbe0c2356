//! The statistics of `tune`: what rounds of timed runs say about each build variant.
//!
//! Every round runs each variant once. Variants are compared round by round, as paired samples, so a drift in the
//! machine's speed affects both alike.

use serde::Serialize;
use statrs::distribution::{ContinuousCDF, StudentsT};

/// The significance level. Among equal variants, the probability of any verdict is to be at most 5%. Half of that is
/// held back, because the rounds may stop early.
const ALPHA: f64 = 0.025;
/// This fraction of the values is trimmed from each end, because a run can be disturbed by any amount.
const TRIM_FRACTION: f64 = 0.2;
/// No variant is eliminated, and the rounds do not end, before this many have run.
pub const MIN_ROUNDS: usize = 3;
/// With fewer values than this, trimming would leave too few to show their spread.
const MIN_VALUES_TO_TRIM: usize = 10;
const MIN_ROUNDS_TO_WIN: usize = 6;
/// Rounds can agree by luck, and stopping just then would give intervals that are too narrow. So the width of an
/// interval is judged on only this fraction of the rounds, the earliest.
const EARLY_FRACTION: f64 = 0.7;
const MIN_ROUNDS_TO_BE_NARROW: usize = 15;
/// A comparison has settled once its margin of error is this small, which is about 1%.
const NARROW_MARGIN: f64 = 0.01;
/// A comparison has also settled once its margin of error is at most this fraction of the difference.
const CLEAR_MARGIN_FRACTION: f64 = 0.25;

/// How a variant compares with the baseline.
#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Verdict {
    Baseline,
    Faster,
    Slower,
    Unclear,
    Failed,
}

/// A confidence interval for the logarithm of a time, or of a ratio of times.
#[derive(Clone, Copy, Debug)]
pub struct Estimate {
    /// The trimmed mean.
    mean: f64,
    /// The margin of error, which is half the width of the interval.
    margin: f64,
}

impl Estimate {
    /// Computes the Tukey–McLaughlin interval for a trimmed mean, at the confidence level `1 - alpha`. It needs at
    /// least two values.
    fn of(values: impl Iterator<Item = f64>, alpha: f64) -> Option<Self> {
        let mut values = Vec::from_iter(values.map(f64::ln));
        values.sort_by(f64::total_cmp);
        let trimmed = if values.len() < MIN_VALUES_TO_TRIM {
            0
        } else {
            (values.len() as f64 * TRIM_FRACTION) as usize
        };
        let kept = &values[trimmed..values.len() - trimmed];
        let (first, last, count) = (*kept.first()?, *kept.last()?, kept.len() as f64);
        let winsorized = || values.iter().map(|value| value.clamp(first, last));
        let winsorized_mean = winsorized().sum::<f64>() / values.len() as f64;
        let squares: f64 = winsorized().map(|value| (value - winsorized_mean).powi(2)).sum();
        let critical_t = StudentsT::new(0.0, 1.0, count - 1.0).ok()?.inverse_cdf(1.0 - alpha / 2.0);
        Some(Self {
            mean: kept.iter().sum::<f64>() / count,
            margin: critical_t * (squares / (count * (count - 1.0))).sqrt(),
        })
    }

    /// The lower bound, the estimate and the upper bound, converted back from logarithms.
    pub fn range(self) -> [f64; 3] {
        [self.mean - self.margin, self.mean, self.mean + self.margin].map(f64::exp)
    }

    /// For a ratio of times, whether its interval lies below 1, lies above 1 or contains it.
    pub fn verdict(self) -> Verdict {
        match self.mean {
            mean if mean.abs() <= self.margin => Verdict::Unclear,
            ..0.0 => Verdict::Faster,
            _ => Verdict::Slower,
        }
    }
}

/// The seconds that each variant took in each round, the baseline first. An eliminated variant has no further rounds.
pub struct Timings(pub Vec<Vec<f64>>);

impl Timings {
    /// The baseline's time, with a 95% confidence interval.
    pub fn baseline(&self) -> Option<Estimate> {
        Estimate::of(self.0[0].iter().copied(), 0.05)
    }

    /// The time of one variant divided by that of another.
    pub fn ratio(&self, variant: usize, other: usize) -> Option<Estimate> {
        self.ratio_in(usize::MAX, variant, other)
    }

    /// The same ratio over the first `rounds` rounds. The Bonferroni correction allows for the number of variants.
    fn ratio_in(&self, rounds: usize, variant: usize, other: usize) -> Option<Estimate> {
        let comparisons = self.0[1..].iter().filter(|times| !times.is_empty()).count().max(1);
        Estimate::of(
            self.0[variant].iter().zip(&self.0[other]).take(rounds).map(|(time, other)| time / other),
            ALPHA / comparisons as f64,
        )
    }

    /// The variants to run in the next round, or none once all comparisons have settled. A variant that is clearly
    /// slower is eliminated at once, because it would use up the time.
    pub fn contenders(&self) -> Vec<usize> {
        let rounds = self.0[0].len();
        let present = (1..self.0.len()).filter(|variant| self.0[*variant].len() == rounds);
        let staying = Vec::from_iter(present.filter(|variant| self.status(*variant) != Status::Eliminated));
        if rounds >= MIN_ROUNDS && staying.iter().all(|variant| self.status(*variant) == Status::Settled) {
            Vec::new()
        } else {
            [vec![0], staying].concat()
        }
    }

    fn status(&self, variant: usize) -> Status {
        let rounds = self.0[0].len();
        let Some(ratio) = self.ratio(variant, 0).filter(|_| rounds >= MIN_ROUNDS) else {
            return Status::Undecided;
        };
        let is_clear = ratio.margin <= ratio.mean.abs() * CLEAR_MARGIN_FRACTION;
        let is_narrow = || {
            self.ratio_in((rounds as f64 * EARLY_FRACTION) as usize, variant, 0)
                .is_some_and(|early| early.margin * EARLY_FRACTION.sqrt() <= NARROW_MARGIN)
        };
        if is_clear && ratio.mean > 0.0 {
            Status::Eliminated
        } else if rounds >= MIN_ROUNDS_TO_WIN && is_clear || rounds >= MIN_ROUNDS_TO_BE_NARROW && is_narrow()
        {
            Status::Settled
        } else {
            Status::Undecided
        }
    }
}

/// What the rounds so far say about a variant.
#[derive(PartialEq)]
enum Status {
    /// More rounds would tell more.
    Undecided,
    /// The estimate is precise enough.
    Settled,
    /// The variant is clearly slower than the baseline.
    Eliminated,
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The noise of a simulated machine.
    #[derive(Clone, Copy, Debug)]
    struct Machine {
        /// The relative noise of each run.
        jitter: f64,
        /// How much the machine's speed changes from one run to the next.
        drift: f64,
        /// The probability that a run takes up to three times as long.
        stalls: f64,
    }

    /// Runs variants with these true costs as `tune` does, for at most `budget` rounds.
    fn simulate(costs: &[f64], machine: Machine, budget: usize, random: &mut fastrand::Rng) -> Timings {
        let (mut timings, mut pace) = (Timings(vec![Vec::new(); costs.len()]), 0.0);
        for _ in 0..budget {
            let mut order = timings.contenders();
            random.shuffle(&mut order);
            for variant in order {
                let mut roughly_normal = || (0..3).map(|_| random.f64() * 2.0 - 1.0).sum::<f64>();
                pace += machine.drift * (roughly_normal() + 0.2);
                let noise = (pace + machine.jitter * roughly_normal()).exp();
                let stall = if random.f64() < machine.stalls { 1.0 + 2.0 * random.f64() } else { 1.0 };
                timings.0[variant].push(costs[variant] * noise * stall);
            }
        }
        timings
    }

    fn verdicts(timings: &Timings) -> Vec<Verdict> {
        (1..timings.0.len()).map(|variant| timings.ratio(variant, 0).unwrap().verdict()).collect()
    }

    #[test]
    fn equal_variants_get_a_verdict_at_most_one_time_in_twenty() {
        let machines = [(0.01, 0.0, 0.0), (0.02, 0.01, 0.0), (0.1, 0.05, 0.1)]
            .map(|(jitter, drift, stalls)| Machine { jitter, drift, stalls });
        let random = &mut fastrand::Rng::with_seed(1);
        for (machine, (variants, budget)) in machines
            .into_iter()
            .flat_map(|machine| [(2, 3), (2, 12), (2, 40), (6, 10), (6, 25)].map(|size| (machine, size)))
        {
            const TRIALS: usize = 1000;
            let all = Vec::from_iter(
                (0..TRIALS).map(|_| verdicts(&simulate(&vec![1.0; variants], machine, budget, random))),
            );
            let with_verdict =
                all.iter().filter(|verdicts| verdicts.iter().any(|each| *each != Verdict::Unclear));
            let false_positive_rate = with_verdict.count() as f64 / TRIALS as f64;
            assert!(
                false_positive_rate <= 0.05,
                "{false_positive_rate} with {variants} variants and {budget} rounds on {machine:?}"
            );
        }
    }

    #[test]
    fn a_real_difference_is_found_through_drift_and_stalls() {
        let (machine, random) =
            (Machine { jitter: 0.03, drift: 0.02, stalls: 0.05 }, &mut fastrand::Rng::with_seed(2));
        let all = Vec::from_iter((0..100).map(|_| simulate(&[1.0, 0.9, 30.0], machine, 40, random)));
        assert!(
            all.iter().filter(|timings| verdicts(timings) == [Verdict::Faster, Verdict::Slower]).count()
                >= 95
        );
        let covering = all
            .iter()
            .map(|timings| timings.ratio(1, 0).unwrap().range())
            .filter(|[low, _, high]| (*low..*high).contains(&0.9));
        assert!(covering.count() >= 93);
        assert!(
            all.iter().filter(|timings| timings.0[2].len() <= 10).count() >= 90,
            "the slow one leaves early"
        );
    }
}
