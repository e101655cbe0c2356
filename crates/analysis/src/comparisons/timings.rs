//! The statistics of `tune`: what rounds of timed runs say about each build variant.
//!
//! Every round runs each variant once. Variants are compared round by round, as paired samples, so a drift in the
//! machine's speed affects both alike.

pub use super::statistics::Estimate;
use serde::Serialize;

/// The significance level. Among equal variants, the probability of any verdict is to be at most 5%. Half of that is
/// held back, because the rounds may stop early.
const ALPHA: f64 = 0.025;
/// No variant is eliminated, and the rounds do not end, before this many have run.
pub const MIN_ROUNDS: usize = 3;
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

impl Verdict {
    /// Whether the interval of a ratio of times lies below 1, lies above 1 or contains it.
    pub fn of(ratio: Estimate) -> Self {
        match ratio.mean {
            _ if !ratio.is_significant() => Self::Unclear,
            ..0.0 => Self::Faster,
            _ => Self::Slower,
        }
    }
}

/// The seconds that each variant took in each round, the baseline first. An eliminated variant has no further rounds.
pub struct Timings(pub Vec<Vec<f64>>);

impl Timings {
    /// The baseline's time, with a 95% confidence interval.
    pub fn baseline(&self) -> Option<Estimate> {
        Estimate::of(self.0[0].iter().map(|time| time.ln()), 0.05)
    }

    /// The time of one variant divided by that of another.
    pub fn ratio(&self, variant: usize, other: usize) -> Option<Estimate> {
        self.ratio_in(usize::MAX, variant, other)
    }

    /// The same ratio over the first `rounds` rounds. The Bonferroni correction allows for the number of variants.
    fn ratio_in(&self, rounds: usize, variant: usize, other: usize) -> Option<Estimate> {
        let comparisons = self.0[1..].iter().filter(|times| !times.is_empty()).count().max(1);
        Estimate::of(
            self.0[variant].iter().zip(&self.0[other]).take(rounds).map(|(time, other)| (time / other).ln()),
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

    use crate::comparisons::statistics::SimulatedMachine as Machine;

    /// Runs variants with these true costs as `tune` does, for at most `budget` rounds.
    fn simulate(costs: &[f64], machine: Machine, budget: usize, random: &mut fastrand::Rng) -> Timings {
        let (mut timings, mut pace) = (Timings(vec![Vec::new(); costs.len()]), 0.0);
        for _ in 0..budget {
            let mut order = timings.contenders();
            random.shuffle(&mut order);
            for variant in order {
                timings.0[variant].push(machine.run(costs[variant], &mut pace, random));
            }
        }
        timings
    }

    fn verdicts(timings: &Timings) -> Vec<Verdict> {
        (1..timings.0.len()).map(|variant| Verdict::of(timings.ratio(variant, 0).unwrap())).collect()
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
