//! Confidence intervals for the ratio of two costs, which `diff`, `compare` and `tune` share.
//!
//! All of them work on logarithms, because a slow run is slower by a factor.

use statrs::distribution::{ContinuousCDF, StudentsT};

/// This fraction of the values is trimmed from each end, because a run can be disturbed by any amount.
const TRIM_FRACTION: f64 = 0.2;
/// With fewer values than this, trimming would leave too few to show their spread.
const MIN_VALUES_TO_TRIM: usize = 10;
/// An outlier is at least this many robust standard deviations from its median.
const OUTLIER_DEVIATIONS: f64 = 6.0;
/// An outlier's logarithm is also at least this far from the median, which is a difference of about 10%.
pub const MIN_OUTLIER_DISTANCE: f64 = 0.1;
/// The standard deviation of a normal distribution, divided by its median absolute deviation (MAD).
const DEVIATION_PER_MAD: f64 = 1.4826;
/// Where the runs give fewer degrees of freedom than this, the rest are made up with `ASSUMED_DEVIATION`.
const MIN_DEGREES_OF_FREEDOM: f64 = 4.0;
/// Even on a quiet machine, runs differ by about this much.
const ASSUMED_DEVIATION: f64 = 0.015;
/// The machine's speed is assumed to drift between two recordings. This is the variance of that drift, as a fraction of
/// the variance between runs.
const DRIFT_VARIANCE: f64 = 0.25;

/// A confidence interval for the logarithm of a cost, or of a ratio of costs.
#[derive(Clone, Copy, Debug)]
pub struct Estimate {
    pub mean: f64,
    /// The margin of error, which is half the width of the interval.
    pub margin: f64,
}

/// The quantile of Student's t-distribution for a two-sided interval at the confidence level `1 - alpha`.
pub fn critical_t(degrees_of_freedom: f64, alpha: f64) -> Option<f64> {
    Some(StudentsT::new(0.0, 1.0, degrees_of_freedom).ok()?.inverse_cdf(1.0 - alpha / 2.0))
}

pub fn mean(values: &[f64]) -> f64 {
    values.iter().sum::<f64>() / values.len() as f64
}

/// The sum of the squared deviations from the mean.
pub fn sum_of_squares(values: &[f64]) -> f64 {
    let mean = mean(values);
    values.iter().map(|value| (value - mean).powi(2)).sum()
}

pub fn median(values: &[f64]) -> f64 {
    let mut sorted = values.to_vec();
    sorted.sort_by(f64::total_cmp);
    sorted.get(sorted.len().saturating_sub(1) / 2..=sorted.len() / 2).map_or(0.0, mean)
}

impl Estimate {
    /// Computes the Tukey–McLaughlin interval for the trimmed mean of these logarithms, at the confidence level `1 - alpha`.
    /// It needs at least two values.
    pub fn of(logarithms: impl IntoIterator<Item = f64>, alpha: f64) -> Option<Self> {
        Self::trimmed_by(TRIM_FRACTION, logarithms, alpha)
    }

    /// The same for the plain mean, which is Student's interval.
    pub fn untrimmed(logarithms: impl IntoIterator<Item = f64>, alpha: f64) -> Option<Self> {
        Self::trimmed_by(0.0, logarithms, alpha)
    }

    fn trimmed_by(fraction: f64, logarithms: impl IntoIterator<Item = f64>, alpha: f64) -> Option<Self> {
        let mut values = Vec::from_iter(logarithms);
        values.sort_by(f64::total_cmp);
        let trimmed =
            if values.len() < MIN_VALUES_TO_TRIM { 0 } else { (values.len() as f64 * fraction) as usize };
        let kept = &values[trimmed..values.len() - trimmed];
        let (first, last, count) = (*kept.first()?, *kept.last()?, kept.len() as f64);
        let winsorized = Vec::from_iter(values.iter().map(|value| value.clamp(first, last)));
        let standard_error = (sum_of_squares(&winsorized) / (count * (count - 1.0))).sqrt();
        Some(Self { mean: mean(kept), margin: critical_t(count - 1.0, alpha)? * standard_error })
    }

    /// The lower bound, the estimate and the upper bound, converted back from logarithms.
    pub fn range(self) -> [f64; 3] {
        [self.mean - self.margin, self.mean, self.mean + self.margin].map(f64::exp)
    }

    /// For a ratio, whether its interval leaves out 1.
    pub fn is_significant(self) -> bool {
        self.mean.abs() > self.margin
    }
}

/// The pooled standard deviation of groups of logarithms, each of which has its own mean.
pub struct PooledDeviation {
    pub deviation: f64,
    degrees_of_freedom: f64,
}

impl PooledDeviation {
    pub fn of(groups: &[&[f64]]) -> Self {
        let measured: f64 = groups.iter().map(|group| group.len().saturating_sub(1) as f64).sum();
        let assumed = (MIN_DEGREES_OF_FREEDOM - measured).max(0.0);
        let pooled = groups.iter().map(|group| sum_of_squares(group)).sum::<f64>()
            + assumed * ASSUMED_DEVIATION.powi(2);
        Self { deviation: (pooled / (measured + assumed)).sqrt(), degrees_of_freedom: measured + assumed }
    }

    /// The margin of error for the difference between the means of two recordings with these numbers of runs, by Student's
    /// t-test. Runs that follow each other share the machine's state, so `may_drift` allows for a change in it.
    pub fn margin(&self, runs: [usize; 2], may_drift: bool, alpha: f64) -> f64 {
        let variance =
            1.0 / runs[0] as f64 + 1.0 / runs[1] as f64 + if may_drift { DRIFT_VARIANCE } else { 0.0 };
        critical_t(self.degrees_of_freedom, alpha).unwrap_or(f64::INFINITY) * self.deviation * variance.sqrt()
    }
}

/// Finds the outliers in groups of logarithms that have the same spread, by Hampel's rule, and returns their indexes, the
/// farthest first.
///
/// An outlier is more than `min_distance` from the median of its group. A group needs three values to have one.
pub fn outliers<const N: usize>(groups: [&[f64]; N], min_distance: f64) -> [Vec<usize>; N] {
    let by_distance = groups.map(|group| {
        let median = median(group);
        let mut distances = Vec::from_iter(group.iter().map(|value| (value - median).abs()).zip(0..));
        distances.sort_by(|a, b| b.0.total_cmp(&a.0));
        distances
    });
    // The value that is nearest to a median says little about the spread, since it often is the median.
    let mut spread = Vec::from_iter(
        by_distance.iter().flat_map(|group| group.iter().rev().skip(1)).map(|(distance, _)| *distance),
    );
    spread.sort_by(f64::total_cmp);
    let mad = spread.get(spread.len().saturating_sub(1) / 2).copied().unwrap_or(0.0);
    let limit = min_distance.max(OUTLIER_DEVIATIONS * DEVIATION_PER_MAD * mad);
    by_distance.map(|group| {
        let max_count = if group.len() < 3 { 0 } else { group.len() };
        group
            .into_iter()
            .take(max_count)
            .filter(|(distance, _)| *distance > limit)
            .map(|(_, index)| index)
            .collect()
    })
}

/// A machine whose noise is simulated, for testing how often a verdict is wrong.
#[cfg(test)]
#[derive(Clone, Copy, Debug)]
pub struct SimulatedMachine {
    /// The relative noise of each run.
    pub jitter: f64,
    /// How much the machine's speed changes from one run to the next.
    pub drift: f64,
    /// The probability that a run takes up to three times as long.
    pub stalls: f64,
}

#[cfg(test)]
impl SimulatedMachine {
    /// The time of a run with this true cost. `pace` is the logarithm of the machine's present slowness.
    pub fn run(self, cost: f64, pace: &mut f64, random: &mut fastrand::Rng) -> f64 {
        let mut roughly_normal = || (0..3).map(|_| random.f64() * 2.0 - 1.0).sum::<f64>();
        *pace += self.drift * (roughly_normal() + 0.2);
        let noise = (*pace + self.jitter * roughly_normal()).exp();
        cost * noise * if random.f64() < self.stalls { 1.0 + 2.0 * random.f64() } else { 1.0 }
    }
}

#[test]
fn only_a_value_that_is_far_from_all_others_is_an_outlier() {
    let found = |first: &[f64], second: &[f64]| outliers([first, second], MIN_OUTLIER_DISTANCE);
    assert_eq!(found(&[0.0, 0.01, 1.4, 0.02, 0.0], &[0.9, 0.3, 0.31]), [[2], [0]]);
    assert_eq!(found(&[0.0, 0.0, 0.05], &[0.0, 1.4]), [[0; 0]; 2], "the first is near, and two cannot tell");
    assert_eq!(found(&[0.0, 0.2, 0.4, 0.6, 1.4], &[0.0]), [[0; 0]; 2], "all of them differ");
}
