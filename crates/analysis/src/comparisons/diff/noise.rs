//! Tells a real change in cost from noise.
//!
//! A change is significant if it passes every test that the profiles allow:
//!
//! - A comparison of two Poisson counts shows that it exceeds the sampling error. This test needs sample counts.
//! - Student's t-test shows that it exceeds the variation between runs. This test needs three runs in all.
//!
//! If neither test is possible, nothing suggests that a difference is noise, so every difference is significant.

use super::run_costs::RunCosts;
use crate::comparisons::statistics::{mean, sum_of_squares};
use crate::reports::delta::Delta;
use rustc_hash::FxHashSet;
use statrs::distribution::{ContinuousCDF, Normal, StudentsT};

/// The false discovery rate of a table. If nothing has changed, it is also the probability that any row is significant.
const ALPHA: f64 = 0.05;

/// Tests every row of a table, and corrects for the number of rows.
///
/// `periods` holds the sampling period of each profile, which is used where a row has no sample in that profile. It is
/// `None` if a profile lacks sample counts, and then the Poisson test is not made. `are_paired` says that the runs took turns.
pub fn test_rows(rows: &[&[RunCosts; 2]], periods: Option<[f64; 2]>, are_paired: bool) -> Vec<Delta> {
    let pseudocount = periods.map_or(1.0, |[before, after]| before.max(after).max(f64::MIN_POSITIVE));
    let p_values = Vec::from_iter(rows.iter().map(|row| {
        let sampling = match periods {
            Some(periods) => PoissonTest::new(row, periods).map_or(1.0, |test| test.p_value()),
            None if row[0].rounded_mean() == row[1].rounded_mean() => 1.0,
            None => 0.0,
        };
        sampling.max(t_test_p_value(row, pseudocount, are_paired).unwrap_or(0.0))
    }));

    // The correction counts only the rows that are hypotheses of their own. By Tarone's method, a row with too few
    // samples ever to be significant is not one. Rows with identical costs, such as a function and its wrappers,
    // count once.
    let mut seen = FxHashSet::default();
    let mut hypotheses = Vec::new();
    for (row, p_value) in rows.iter().zip(&p_values) {
        let can_be_significant = match periods {
            Some(periods) => PoissonTest::new(row, periods).is_some_and(|test| test.min_p_value() < ALPHA),
            None => true,
        };
        // The same costs may have been added up in another order, which changes their last bits.
        let costs =
            || Vec::from_iter(row.iter().flat_map(RunCosts::runs).map(|cost| (*cost as f32).to_bits()));
        if can_be_significant && seen.insert(costs()) {
            hypotheses.push(*p_value);
        }
    }
    let threshold = benjamini_hochberg_threshold(hypotheses);

    let deltas = rows.iter().zip(p_values).map(|([before, after], p_value)| Delta {
        before: before.rounded_mean(),
        after: after.rounded_mean(),
        significant: p_value < threshold,
    });
    deltas.collect()
}

/// The p-value under which a row is significant, by the Benjamini–Hochberg procedure. Each clear change raises the
/// threshold for the others.
fn benjamini_hochberg_threshold(mut p_values: Vec<f64>) -> f64 {
    p_values.sort_by(f64::total_cmp);
    let threshold = |rank: usize| ALPHA * (rank + 1) as f64 / p_values.len() as f64;
    (0..p_values.len()).rfind(|rank| p_values[*rank] < threshold(*rank)).map_or(0.0, threshold)
}

/// A two-sided test of whether two Poisson counts have the same rate, by the normal approximation. All fields are in
/// the unit of the cost.
struct PoissonTest {
    /// The difference between the means of the two profiles.
    difference: f64,
    /// The difference that there would be if all the samples were in one profile.
    max_difference: f64,
    /// The most that one sample adds to a mean. It is taken off the difference, because a count moves in whole steps
    /// and a small count has a longer tail than the normal distribution.
    continuity_correction: f64,
    /// The standard error of the difference if both profiles have the same rate.
    standard_error: f64,
}

impl PoissonTest {
    /// Returns `None` if the row has no samples in either profile.
    fn new(row: &[RunCosts; 2], periods: [f64; 2]) -> Option<Self> {
        let means = row.each_ref().map(RunCosts::mean);
        if means == [0.0; 2] {
            return None;
        }
        // A step is what one sample adds to the mean of a profile.
        let steps = [0, 1].map(|side| {
            let of_profile = if periods[side] > 0.0 { periods[side] } else { periods[1 - side] };
            row[side].period().unwrap_or(of_profile) / row[side].runs().len() as f64
        });
        let samples = means[0] / steps[0] + means[1] / steps[1];
        let pooled_mean = samples / (1.0 / steps[0] + 1.0 / steps[1]);
        let largest_step = steps[0].max(steps[1]);
        Some(Self {
            difference: (means[1] - means[0]).abs(),
            max_difference: samples * largest_step,
            continuity_correction: largest_step,
            standard_error: (pooled_mean * (steps[0] + steps[1])).sqrt(),
        })
    }

    fn p_value(&self) -> f64 {
        self.p_value_of(self.difference)
    }

    /// The smallest p-value that this number of samples could give.
    fn min_p_value(&self) -> f64 {
        self.p_value_of(self.max_difference)
    }

    fn p_value_of(&self, difference: f64) -> f64 {
        let z_score = (difference - self.continuity_correction).max(0.0) / self.standard_error;
        2.0 * Normal::standard().sf(z_score)
    }
}

/// Student's t-test, for paired samples or for two samples with pooled variance, or `None` if there are fewer than three runs in all.
///
/// It compares logarithms, because a slow run is slower by a factor. `pseudocount` is added to each cost, so that a
/// cost of zero has a logarithm.
fn t_test_p_value(row: &[RunCosts; 2], pseudocount: f64, are_paired: bool) -> Option<f64> {
    let [before, after] =
        row.each_ref().map(|side| Vec::from_iter(side.runs().iter().map(|cost| (cost + pseudocount).ln())));
    let runs = [&before, &after].map(|side| side.len() as f64);
    let (degrees_of_freedom, squares, weight) = if are_paired {
        let differences = Vec::from_iter(after.iter().zip(&before).map(|(after, before)| after - before));
        (runs[0] - 1.0, sum_of_squares(&differences), 1.0 / runs[0])
    } else {
        (
            runs[0] + runs[1] - 2.0,
            sum_of_squares(&before) + sum_of_squares(&after),
            1.0 / runs[0] + 1.0 / runs[1],
        )
    };
    let distribution = StudentsT::new(0.0, 1.0, degrees_of_freedom).ok()?;
    let standard_error = (squares / degrees_of_freedom * weight).sqrt();
    Some(2.0 * distribution.sf((mean(&after) - mean(&before)).abs() / standard_error.max(f64::EPSILON)))
}

#[cfg(test)]
mod tests {
    use super::*;

    /// One run for each count, with samples that weigh 1000.
    fn run_costs(counts: &[u64]) -> RunCosts {
        let mut costs = RunCosts::zero(counts.len());
        for (run, count) in counts.iter().enumerate() {
            costs.observe(run, count * 1000, *count as f64 * 1e6);
        }
        costs
    }

    fn is_significant(before: &[u64], after: &[u64]) -> bool {
        test_rows(&[&[run_costs(before), run_costs(after)]], Some([1000.0; 2]), false)[0].significant
    }

    #[test]
    fn a_change_must_exceed_both_kinds_of_noise() {
        assert!(!is_significant(&[100], &[120]) && is_significant(&[1000], &[1200]));
        assert!(!is_significant(&[0], &[3]) && is_significant(&[0], &[30]));
        assert!(!is_significant(&[700, 1000, 1300], &[900, 1200, 1500]), "the runs differ by more");
        assert!(is_significant(&[990, 1000, 1010], &[1190, 1200, 1210]));
        assert!(!is_significant(&[10, 10, 10], &[11, 11, 11]), "equal counts are no proof of a steady cost");
        assert!(!is_significant(&[0], &[2, 2, 2, 2, 2]), "one run may well have no sample");
        assert!(is_significant(&[1000], &[1990, 2000, 2010]) && !is_significant(&[500, 500], &[500, 500]));
    }

    /// Draws from a Poisson distribution, by counting the exponential waiting times that fit into `mean`.
    fn poisson(mean: f64, random: &mut fastrand::Rng) -> u64 {
        let (mut time, mut count) = (0.0, 0);
        loop {
            time -= (1.0 - random.f64()).ln();
            if time >= mean {
                return count;
            }
            count += 1;
        }
    }

    /// Simulates 400 tables of 60 functions, from hot to cold, and returns the share that have a significant row.
    fn share_of_significant_tables(runs: [usize; 2], spread: f64, hottest_grows_by: f64) -> f64 {
        const TABLES: u32 = 400;
        let mut random = fastrand::Rng::with_seed(7);
        let mut significant = 0;
        for _ in 0..TABLES {
            let mut slowdown = || (1.0 + spread).powf(random.f64() + random.f64() - 1.0);
            let slowdowns = runs.map(|runs| Vec::from_iter((0..runs).map(|_| slowdown())));
            let rows = Vec::from_iter((1..=60).map(|rank| {
                [0, 1].map(|side| {
                    let growth = if rank == 1 && side == 1 { hottest_grows_by } else { 1.0 };
                    let mean = 300.0 / f64::from(rank).powf(1.5) * growth;
                    let counts = slowdowns[side].iter().map(|slowdown| poisson(mean * slowdown, &mut random));
                    run_costs(&Vec::from_iter(counts))
                })
            }));
            if test_rows(&Vec::from_iter(&rows), Some([1000.0; 2]), false)
                .iter()
                .any(|delta| delta.significant)
            {
                significant += 1;
            }
        }
        f64::from(significant) / f64::from(TABLES)
    }

    #[test]
    fn equal_programs_differ_significantly_in_at_most_one_table_of_twenty() {
        for (runs, spread) in [([1, 1], 0.0), ([3, 3], 0.5), ([5, 5], 1.0), ([1, 5], 0.5), ([5, 1], 0.0)] {
            let share = share_of_significant_tables(runs, spread, 1.0);
            assert!(share <= ALPHA, "{share} with {runs:?} runs");
        }
        assert!(share_of_significant_tables([5, 5], 0.1, 1.6) > 0.9);
    }
}
