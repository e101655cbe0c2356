//! The cost of a row in each run of one profile, and sums of such costs.

use std::ops::Range;

/// An exact cost counts as sampled with this period, so that the tests can divide by it.
const MIN_PERIOD: f64 = 1e-9;

/// The cost of one row, such as a function or a line, in each run of one profile.
#[derive(Clone, Debug)]
pub struct RunCosts {
    runs: Vec<f64>,
    /// The variance of the sum over all runs that comes from sampling.
    variance: f64,
}

impl RunCosts {
    pub fn zero(runs: usize) -> Self {
        Self { runs: vec![0.0; runs], variance: 0.0 }
    }

    /// Adds a cost to one run.
    pub fn observe(&mut self, run: usize, cost: u64, variance: f64) {
        self.runs[run] += cost as f64;
        self.variance += variance;
    }

    pub fn add(&mut self, other: &Self) {
        for (sum, cost) in self.runs.iter_mut().zip(&other.runs) {
            *sum += cost;
        }
        self.variance += other.variance;
    }

    /// Multiplies the cost of each run by that run's factor.
    pub fn scale(&mut self, factors: &[f64]) {
        let unscaled = self.sum();
        for (cost, factor) in self.runs.iter_mut().zip(factors) {
            *cost *= factor;
        }
        if unscaled > 0.0 {
            self.variance *= (self.sum() / unscaled).powi(2);
        }
    }

    pub fn runs(&self) -> &[f64] {
        &self.runs
    }

    pub fn sum(&self) -> f64 {
        self.runs.iter().sum()
    }

    pub fn mean(&self) -> f64 {
        self.sum() / self.runs.len() as f64
    }

    pub fn rounded_mean(&self) -> u64 {
        self.mean().round() as u64
    }

    /// The effective sampling period: the mean weight of a sample, with each sample counted in proportion to its
    /// weight. It is `None` if there are no samples, and next to 0 if the cost is exact.
    pub fn period(&self) -> Option<f64> {
        (self.sum() > 0.0).then(|| (self.variance / self.sum()).max(MIN_PERIOD))
    }
}

/// A segment tree over a list of costs. Differences of prefix sums would be quicker, but in floating point they lose the small
/// costs.
pub struct RangeSums {
    /// The costs of each run and then the variance, for one node after another. Node `n` is the sum of the nodes `2n` and
    /// `2n + 1`, and the second half of the nodes is the list itself.
    values: Vec<f64>,
    width: usize,
}

impl RangeSums {
    pub fn new<'a>(runs: usize, costs: impl ExactSizeIterator<Item = &'a RunCosts>) -> Self {
        let (width, count) = (runs + 1, costs.len());
        let mut values = vec![0.0; count * width];
        values.extend(costs.flat_map(|cost| cost.runs.iter().chain([&cost.variance])));
        for node in (1..count).rev() {
            for column in 0..width {
                values[node * width + column] =
                    values[2 * node * width + column] + values[(2 * node + 1) * width + column];
            }
        }
        Self { values, width }
    }

    /// Adds this range of the list to `sum`.
    pub fn add_to(&self, sum: &mut RunCosts, range: Range<usize>) {
        let mut add = |node: usize| {
            let values = &self.values[node * self.width..][..self.width];
            sum.runs.iter_mut().chain([&mut sum.variance]).zip(values).for_each(|(sum, value)| *sum += value);
        };
        let first_leaf = self.values.len() / self.width / 2;
        let (mut start, mut end) = (first_leaf + range.start, first_leaf + range.end);
        while start < end {
            if start % 2 == 1 {
                add(start);
            }
            if end % 2 == 1 {
                add(end - 1);
            }
            (start, end) = (start.div_ceil(2), end / 2);
        }
    }
}
