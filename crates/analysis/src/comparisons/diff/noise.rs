//! Telling a change from noise. A change must pass two tests: it is more than sampling gives by chance,
//! and, where there are several runs, more than runs differ by.

use super::Delta;
use crate::reports::Amount;
use rustc_hash::FxHashSet;
use statrs::distribution::{ContinuousCDF, Normal, StudentsT};

/// The chance that any row of a table is marked when nothing has changed, and otherwise the share of
/// the marks that may be false.
const RISK: f64 = 0.05;

/// A cost in each run.
#[derive(Clone, Debug)]
pub struct Measured {
    runs: Vec<f64>,
    /// The sum of the squares of its samples' costs.
    squares: f64,
}

impl Measured {
    pub fn nothing(runs: usize) -> Self {
        Self { runs: vec![0.0; runs], squares: 0.0 }
    }

    pub fn observe(&mut self, run: usize, amount: Amount) {
        self.runs[run] += amount.total as f64;
        self.squares += (amount.total as f64).powi(2) / amount.samples.max(1) as f64;
    }

    pub fn add(&mut self, other: &Self) {
        self.runs.iter_mut().zip(&other.runs).for_each(|(sum, cost)| *sum += cost);
        self.squares += other.squares;
    }

    pub fn scale(&mut self, factors: &[f64]) {
        let before = self.sum();
        self.runs.iter_mut().zip(factors).for_each(|(cost, factor)| *cost *= factor);
        if before > 0.0 {
            self.squares *= (self.sum() / before).powi(2);
        }
    }

    pub fn runs(&self) -> &[f64] {
        &self.runs
    }

    fn sum(&self) -> f64 {
        self.runs.iter().sum()
    }

    pub fn mean(&self) -> f64 {
        self.sum() / self.runs.len() as f64
    }

    /// The cost of one of its samples, where the costlier count for more.
    pub fn period(&self) -> Option<f64> {
        (self.sum() > 0.0).then(|| self.squares / self.sum())
    }
}

/// `periods` stand in where a row has no sample on a side.
pub fn judge(rows: &[&[Measured; 2]], periods: [f64; 2]) -> Vec<Delta> {
    let step = periods[0].max(periods[1]).max(f64::MIN_POSITIVE);
    let chances = Vec::from_iter(
        rows.iter()
            .map(|row| sampling_chance(row, periods, false).max(spread_chance(row, step).unwrap_or(0.0))),
    );
    // A row with too few samples to pass is no test (Tarone), and wrappers with one cost are one test.
    let mut seen = FxHashSet::default();
    let tests = rows.iter().zip(&chances).filter(|(row, _)| {
        sampling_chance(row, periods, true) < RISK
            && seen.insert(Vec::from_iter(row.iter().flat_map(Measured::runs).map(|cost| cost.to_bits())))
    });
    let mut tests = Vec::from_iter(tests.map(|(_, chance)| *chance));
    tests.sort_by(f64::total_cmp);
    // Benjamini and Hochberg's rule: each clear change lowers the bar for the others.
    let bar = |rank: usize| RISK * (rank + 1) as f64 / tests.len() as f64;
    let allowed = (0..tests.len()).rfind(|rank| tests[*rank] < bar(*rank)).map_or(0.0, bar);
    let shifts = rows.iter().zip(chances).map(|(row, chance)| {
        let [before, after] = row.each_ref().map(|side| side.mean().round() as u64);
        Delta { before, after, significant: chance < allowed }
    });
    shifts.collect()
}

/// Of so large a difference between two Poisson counts with one mean. With `at_best`, that of the
/// largest difference that so many samples could give.
fn sampling_chance(row: &[Measured; 2], periods: [f64; 2], at_best: bool) -> f64 {
    let fallback = periods[0].max(periods[1]);
    // What one sample adds to the mean of a side.
    let steps = [0, 1].map(|side| {
        let period = row[side].period().or((periods[side] > 0.0).then_some(periods[side]));
        period.unwrap_or(fallback) / row[side].runs.len() as f64
    });
    let means = row.each_ref().map(Measured::mean);
    if means == [0.0; 2] {
        return 1.0;
    }
    let samples = means[0] / steps[0] + means[1] / steps[1];
    let common = samples / (1.0 / steps[0] + 1.0 / steps[1]);
    let largest = steps[0].max(steps[1]);
    let difference = if at_best { samples * largest } else { (means[1] - means[0]).abs() };
    // A count moves in whole steps, and a small one has a long tail.
    let score = (difference - largest).max(0.0) / (common * (steps[0] + steps[1])).sqrt();
    2.0 * Normal::standard().sf(score)
}

/// Student's test on logarithms, since a slow run is slower by a factor. It takes three runs in all.
fn spread_chance(row: &[Measured; 2], step: f64) -> Option<f64> {
    let counts = row.each_ref().map(|side| side.runs.len() as f64);
    let freedom = counts[0] + counts[1] - 2.0;
    let distribution = StudentsT::new(0.0, 1.0, freedom).ok()?;
    let [(before, squares_before), (after, squares_after)] = row.each_ref().map(|side| {
        let logarithms = || side.runs.iter().map(|cost| (cost + step).ln());
        let mean = logarithms().sum::<f64>() / side.runs.len() as f64;
        (mean, logarithms().map(|value| (value - mean).powi(2)).sum::<f64>())
    });
    let error = ((squares_before + squares_after) / freedom * (1.0 / counts[0] + 1.0 / counts[1])).sqrt();
    Some(2.0 * distribution.sf((after - before).abs() / error.max(f64::EPSILON)))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn measured(counts: &[u64]) -> Measured {
        let mut measured = Measured::nothing(counts.len());
        counts
            .iter()
            .enumerate()
            .for_each(|(run, count)| measured.observe(run, Amount { samples: *count, total: count * 1000 }));
        measured
    }

    fn is_marked(before: &[u64], after: &[u64]) -> bool {
        judge(&[&[measured(before), measured(after)]], [1000.0; 2])[0].significant
    }

    #[test]
    fn a_change_must_exceed_both_kinds_of_noise() {
        assert!(!is_marked(&[100], &[120]) && is_marked(&[1000], &[1200]));
        assert!(!is_marked(&[0], &[3]) && is_marked(&[0], &[30]));
        assert!(!is_marked(&[700, 1000, 1300], &[900, 1200, 1500]), "the runs differ by more");
        assert!(is_marked(&[990, 1000, 1010], &[1190, 1200, 1210]));
        assert!(!is_marked(&[10, 10, 10], &[11, 11, 11]), "equal counts are no proof of a steady cost");
        assert!(!is_marked(&[0], &[2, 2, 2, 2, 2]), "one run may well have no sample");
        assert!(is_marked(&[1000], &[1990, 2000, 2010]) && !is_marked(&[500, 500], &[500, 500]));
    }

    /// The share of 400 tables in which some row is marked. Each has 60 functions, from hot to cold.
    fn marked_tables(runs: [usize; 2], spread: f64, hottest_grows_by: f64) -> f64 {
        let mut random = fastrand::Rng::with_seed(7);
        let mut is_marked = || {
            let mut pace = || (1.0 + spread).powf(random.f64() + random.f64() - 1.0);
            let paces = runs.map(|runs| Vec::from_iter((0..runs).map(|_| pace())));
            let rows = Vec::from_iter((1..=60).map(|rank| {
                [0, 1].map(|side| {
                    let mean = 300.0 / f64::from(rank).powf(1.5)
                        * if rank == 1 && side == 1 { hottest_grows_by } else { 1.0 };
                    let poisson = |pace: &f64| {
                        let mut time = 0.0;
                        (0..)
                            .take_while(|_| {
                                time -= (1.0 - random.f64()).ln();
                                time < mean * pace
                            })
                            .count() as u64
                    };
                    measured(&Vec::from_iter(paces[side].iter().map(poisson)))
                })
            }));
            judge(&Vec::from_iter(&rows), [1000.0; 2]).iter().any(|shift| shift.significant)
        };
        (0..400).filter(|_| is_marked()).count() as f64 / 400.0
    }

    #[test]
    fn equal_programs_get_a_mark_in_at_most_one_table_of_twenty() {
        for (runs, spread) in [([1, 1], 0.0), ([3, 3], 0.5), ([5, 5], 1.0), ([1, 5], 0.5), ([5, 1], 0.0)] {
            let share = marked_tables(runs, spread, 1.0);
            assert!(share <= RISK, "{share} with {runs:?} runs");
        }
        assert!(marked_tables([5, 5], 0.1, 1.6) > 0.9);
    }
}
