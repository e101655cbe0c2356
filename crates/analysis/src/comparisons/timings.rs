//! `tune`: what rounds of timed runs say about each variant. Every round runs each variant once, so a
//! variant is compared with another round by round, and a machine that drifts affects both.

use serde::Serialize;
use statrs::distribution::{ContinuousCDF, StudentsT};

/// The chance of a verdict among equal variants is to be 5%. The rest allows for stopping early.
const RISK: f64 = 0.025;
/// From each end of the rounds, since a run can be disturbed by any amount.
const TRIMMED: f64 = 0.2;
pub const MIN_ROUNDS: usize = 3;
const MIN_TO_WIN: usize = 6;
/// Rounds can agree by chance, and to stop just then would give intervals that are too narrow. So
/// narrowness is judged on only this share of the rounds, the earliest.
const JUDGED: f64 = 0.7;
const MIN_TO_BE_NARROW: usize = 15;
/// An interval has settled once it is this narrow to each side, or this part of the difference.
const NARROW: f64 = 0.01;
const PART_OF_DIFFERENCE: f64 = 0.25;

#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Verdict {
    Baseline,
    Faster,
    Slower,
    Unclear,
    Failed,
}

/// The logarithm of a time or a ratio, and half the width of its interval.
#[derive(Clone, Copy, Debug)]
pub struct Estimate {
    middle: f64,
    margin: f64,
}

impl Estimate {
    /// Tukey and McLaughlin's interval for a trimmed mean.
    fn of(values: impl Iterator<Item = f64>, risk: f64) -> Option<Self> {
        let mut values = Vec::from_iter(values.map(f64::ln));
        values.sort_by(f64::total_cmp);
        // To trim a few rounds would leave too few to show their spread.
        let cut = if values.len() < 10 { 0 } else { (values.len() as f64 * TRIMMED) as usize };
        let kept = &values[cut..values.len() - cut];
        let (first, last, count) = (*kept.first()?, *kept.last()?, kept.len() as f64);
        let clamped = || values.iter().map(|value| value.clamp(first, last));
        let centre = clamped().sum::<f64>() / values.len() as f64;
        let squares: f64 = clamped().map(|value| (value - centre).powi(2)).sum();
        let factor = StudentsT::new(0.0, 1.0, count - 1.0).ok()?.inverse_cdf(1.0 - risk / 2.0);
        Some(Self {
            middle: kept.iter().sum::<f64>() / count,
            margin: factor * (squares / (count * (count - 1.0))).sqrt(),
        })
    }

    /// The low end, the estimate and the high end.
    pub fn range(self) -> [f64; 3] {
        [self.middle - self.margin, self.middle, self.middle + self.margin].map(f64::exp)
    }

    pub fn verdict(self) -> Verdict {
        match self.middle {
            middle if middle.abs() <= self.margin => Verdict::Unclear,
            ..0.0 => Verdict::Faster,
            _ => Verdict::Slower,
        }
    }
}

/// The seconds of each variant in each round, the baseline first. One that leaves takes no further part.
pub struct Timings(pub Vec<Vec<f64>>);

impl Timings {
    pub fn baseline(&self) -> Option<Estimate> {
        Estimate::of(self.0[0].iter().copied(), 0.05)
    }

    /// The time of one variant over that of another.
    pub fn ratio(&self, variant: usize, other: usize) -> Option<Estimate> {
        self.ratio_in(usize::MAX, variant, other)
    }

    fn ratio_in(&self, rounds: usize, variant: usize, other: usize) -> Option<Estimate> {
        let comparisons = self.0[1..].iter().filter(|times| !times.is_empty()).count().max(1);
        Estimate::of(
            self.0[variant].iter().zip(&self.0[other]).take(rounds).map(|(time, other)| time / other),
            RISK / comparisons as f64,
        )
    }

    /// The variants to run in the next round. None are once all have settled, and one that is clearly
    /// slower leaves at once, since it would use up the time.
    pub fn contenders(&self) -> Vec<usize> {
        let rounds = self.0[0].len();
        let present = (1..self.0.len()).filter(|variant| self.0[*variant].len() == rounds);
        let staying = Vec::from_iter(present.filter(|variant| self.standing(*variant) != Standing::Lost));
        if rounds >= MIN_ROUNDS && staying.iter().all(|variant| self.standing(*variant) == Standing::Settled)
        {
            Vec::new()
        } else {
            [vec![0], staying].concat()
        }
    }

    fn standing(&self, variant: usize) -> Standing {
        let rounds = self.0[0].len();
        let Some(ratio) = self.ratio(variant, 0).filter(|_| rounds >= MIN_ROUNDS) else {
            return Standing::Open;
        };
        let is_clear = ratio.margin <= ratio.middle.abs() * PART_OF_DIFFERENCE;
        let is_narrow = || {
            self.ratio_in((rounds as f64 * JUDGED) as usize, variant, 0)
                .is_some_and(|early| early.margin * JUDGED.sqrt() <= NARROW)
        };
        if is_clear && ratio.middle > 0.0 {
            Standing::Lost
        } else if rounds >= MIN_TO_WIN && is_clear || rounds >= MIN_TO_BE_NARROW && is_narrow() {
            Standing::Settled
        } else {
            Standing::Open
        }
    }
}

/// What the rounds so far say about a variant.
#[derive(PartialEq)]
enum Standing {
    /// More rounds would tell more.
    Open,
    Settled,
    /// It is clearly slower than the baseline.
    Lost,
}

#[cfg(test)]
mod tests {
    use super::*;

    #[derive(Clone, Copy, Debug)]
    struct Machine {
        /// Of each run, of the pace from one run to the next, and the chance that a run takes up to three times as long.
        jitter: f64,
        drift: f64,
        stalls: f64,
    }

    /// As `tune` runs them, with at most so many rounds.
    fn simulate(costs: &[f64], machine: Machine, budget: usize, random: &mut fastrand::Rng) -> Timings {
        let (mut timings, mut pace) = (Timings(vec![Vec::new(); costs.len()]), 0.0);
        for _ in 0..budget {
            let mut order = timings.contenders();
            random.shuffle(&mut order);
            for variant in order {
                let mut bell = || (0..3).map(|_| random.f64() * 2.0 - 1.0).sum::<f64>();
                pace += machine.drift * (bell() + 0.2);
                let noise = (pace + machine.jitter * bell()).exp();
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
            let judged = all.iter().filter(|verdicts| verdicts.iter().any(|each| *each != Verdict::Unclear));
            let any = judged.count() as f64 / TRIALS as f64;
            assert!(any <= 0.05, "{any} with {variants} variants and {budget} rounds on {machine:?}");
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
