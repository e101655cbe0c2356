//! Scaling samples up, so that they add up to a total that is known exactly.
//!
//! The Horvitz–Thompson estimate multiplies each sample by its weight. It has no bias, but its sum differs from the total
//! by chance. Calibration spreads that difference over the samples in proportion to their variances. So a block that was
//! sure to be sampled keeps its exact size, and no sample ever stands for less than itself.

/// A shortfall of more than this many standard errors is not the samples' noise. It belongs to blocks that have no sample.
const MAX_STANDARD_ERRORS: f64 = 2.0;

#[derive(Clone, Copy)]
pub struct Unit {
    pub cost: u64,
    pub weight: u32,
}

impl Unit {
    /// The estimated cost of the other blocks that it stands for.
    fn others(self) -> f64 {
        self.cost as f64 * f64::from(self.weight - 1)
    }

    /// This is the estimate for independent draws. Stratified sampling does at least as well.
    pub fn variance(self) -> f64 {
        self.others() * self.cost as f64 * f64::from(self.weight)
    }
}

/// Returns the calibrated cost of each unit, and the part of `unsampled` that none of them gets. If samples have been lost,
/// the others are never scaled up to make up for them.
pub fn calibrate(units: &[Unit], unsampled: u64, has_losses: bool) -> (Vec<u64>, u64) {
    let mut noisy = Vec::from_iter(units.iter().copied().filter(|unit| unit.others() > 0.0));
    let mut variance: f64 = noisy.iter().map(|unit| unit.variance()).sum();
    let mut shortfall = unsampled as f64 - noisy.iter().map(|unit| unit.others()).sum::<f64>();
    let is_explained = shortfall <= if has_losses { 0.0 } else { MAX_STANDARD_ERRORS * variance.sqrt() };

    // Each unit changes by its variance times one factor. Those that this would take below their own cost stop there, and
    // leave more to the rest. They are the ones at the end of this order.
    noisy.sort_unstable_by_key(|unit| u128::from(unit.cost) * u128::from(unit.weight));
    while let Some(unit) = noisy.pop_if(|unit| unit.others() + shortfall / variance * unit.variance() < 0.0) {
        shortfall += unit.others();
        variance = (variance - unit.variance()).max(f64::MIN_POSITIVE);
    }
    let factor = if !is_explained {
        0.0
    } else if noisy.is_empty() {
        // All units have stopped at their own cost. This factor is low enough to take each of them there.
        -1.0
    } else {
        shortfall / noisy.iter().map(|unit| unit.variance()).sum::<f64>()
    };

    // Rounding the running sum, and not each term, keeps the total.
    let (mut exact, mut given) = (0.0, 0);
    let mut costs = Vec::from_iter(units.iter().map(|unit| {
        exact += (unit.others() + factor * unit.variance()).max(0.0);
        let before = std::mem::replace(&mut given, (exact.round() as u64).min(unsampled));
        unit.cost + (given - before)
    }));
    if let Some(last) = units.iter().rposition(|unit| unit.others() > 0.0).filter(|_| is_explained) {
        costs[last] += unsampled - std::mem::replace(&mut given, unsampled);
    }
    (costs, unsampled - given)
}

#[cfg(test)]
mod tests {
    use super::*;
    use proptest::prelude::*;

    fn calibrated(units: &[(u64, u32)], unsampled: u64) -> (Vec<u64>, u64) {
        calibrate(
            &Vec::from_iter(units.iter().map(|&(cost, weight)| Unit { cost, weight })),
            unsampled,
            false,
        )
    }

    #[test]
    fn the_noisiest_samples_take_the_difference() {
        assert_eq!(calibrated(&[(1000, 1), (10, 10), (10, 10)], 200), (vec![1000, 110, 110], 0));
        assert_eq!(calibrated(&[(10, 11), (100_000, 2)], 100), (vec![110, 100_000], 0));
    }

    #[test]
    fn a_large_shortfall_is_given_to_no_sample() {
        assert_eq!(calibrated(&[(1000, 1), (10, 11)], 50_100), (vec![1000, 110], 50_000));
        assert_eq!(calibrated(&[(1000, 1)], 7), (vec![1000], 7));
        assert_eq!(calibrate(&[Unit { cost: 10, weight: 11 }], 120, true), (vec![110], 20));
    }

    proptest! {
        #![proptest_config(callsite_profile::testing::seeded())]
        #[test]
        fn the_costs_add_up_to_the_total(
            units in prop::collection::vec((0..100_000_u64, 1..50_u32), 0..20),
            unsampled in 0..30_000_000_u64,
        ) {
            let (costs, unexplained) = calibrated(&units, unsampled);
            let own: u64 = units.iter().map(|(cost, _)| cost).sum();
            prop_assert_eq!(costs.iter().sum::<u64>() + unexplained, own + unsampled);
            for (calibrated, (cost, weight)) in costs.into_iter().zip(units) {
                prop_assert!(calibrated == cost || calibrated > cost && weight > 1);
            }
        }
    }
}
