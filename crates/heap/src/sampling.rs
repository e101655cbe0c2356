//! Choosing the allocations to sample.
//!
//! This is stratified sampling. A stratum is a size class together with a hash of the call site. Its allocations are cut
//! into windows of about one sampling interval, and one allocation at a random place in each window is sampled. The
//! sample's weight is the length of its window, which is the inverse of its probability, so the estimates are unbiased.
//! That holds whatever the lengths are, as long as each is fixed before the random choice.

/// Each size class covers a power of two. The first starts at 0 bytes, and the last at 64 MB.
const SIZE_CLASSES: usize = 24;
const MIN_CLASS_SIZE: u64 = 8;
const CALL_SITE_BITS: u32 = 5;

/// Copying this many bytes of a stack costs as much as the rest of a sample. Costs are counted in samples without a stack.
const STACK_BYTES_PER_COST: u64 = 2048;
/// Every allocation is sampled for as long as that costs at most this much, plus 1 for each `NANOSECONDS_PER_COST` that the
/// program has run. That is about 2% of its time.
const FREE_COST: u64 = 20_000;
const NANOSECONDS_PER_COST: u64 = 100_000;
const MAX_FREE_COST: u64 = 200_000;
/// After that, windows grow by one allocation for each this many that the program has made.
const ALLOCATIONS_PER_STEP: u64 = 2000;
/// In a long program, a window has the square root of the number of allocations, divided by this.
const ROOT_DIVISOR: u64 = 2;
/// A stratum's windows grow by one allocation for each this many of its own, so a rare call site keeps short windows.
const STRATUM_ALLOCATIONS_PER_STEP: u64 = 1000;
/// That number is halved once the samples have cost this much, and then falls quickly. This bounds the cost of a program
/// with very many call sites.
const COST_BUDGET: u64 = 25_000;
/// For large blocks it is at least their size divided by this, since a single one can make up much of the peak.
const BYTES_PER_STEP: u64 = 128;
const MAX_ALLOCATIONS_PER_STEP: u64 = 10_000;

/// What the recording has seen so far, in all processes. The allocations and their bytes are estimated from the samples.
#[repr(C)]
#[derive(Clone, Copy, Default)]
pub struct Seen<Number = u64> {
    pub samples: Number,
    pub stack_bytes: Number,
    pub allocations: Number,
    pub bytes: Number,
    /// The time since the start of the run.
    pub nanoseconds: Number,
}

impl Seen {
    /// The length of a window for blocks of this size, in a stratum with `earlier` allocations. It is the shortest of what
    /// sampling by count, by bytes and by call site would need. The larger the program's stacks are, the longer it is.
    ///
    /// With small stacks, and for the busiest call site of a program that allocates all the time, the lengths are about:
    ///
    /// | Allocations so far | 20,000 | 100,000 | 1 million | 100 million |
    /// |---|---|---|---|---|
    /// | Length | 1 | 50 | 500 | 5,000 |
    fn window_length(self, size: u64, earlier: u64) -> u64 {
        let Self { samples, stack_bytes, allocations, bytes, nanoseconds } = self;
        let total_cost = samples + stack_bytes / STACK_BYTES_PER_COST;
        let sample_cost = (total_cost / samples.max(1)).max(1);
        let work = allocations.saturating_mul(sample_cost);
        if work <= (FREE_COST + nanoseconds / NANOSECONDS_PER_COST).min(MAX_FREE_COST) {
            return 1;
        }
        let by_count = (work / ALLOCATIONS_PER_STEP).min(work.isqrt() / ROOT_DIVISOR);
        let by_bytes = by_count.saturating_mul(bytes / allocations.max(1)) / size;
        let overspent =
            (u128::from(total_cost.min(u32::MAX.into())).pow(4) / u128::from(COST_BUDGET).pow(4)) as u64;
        let per_step = (STRATUM_ALLOCATIONS_PER_STEP / (1 + overspent))
            .max((size / BYTES_PER_STEP).clamp(1, MAX_ALLOCATIONS_PER_STEP));
        1 + by_count.min(by_bytes).min(earlier * sample_cost / per_step)
    }
}

/// How densely to sample.
#[derive(Clone, Copy)]
pub enum Rate {
    /// The mean number of bytes between two samples.
    Interval(u64),
    /// Every allocation is sampled at first, and ever fewer of them later.
    Adaptive(Seen),
}

impl Rate {
    /// The length of a window that starts with a block of `size` bytes, in a stratum with `earlier` allocations.
    fn window_length(self, size: u64, earlier: u64) -> u32 {
        let size = size.max(1);
        let length = match self {
            Self::Interval(bytes) => bytes / size,
            Self::Adaptive(seen) => seen.window_length(size, earlier),
        };
        length.clamp(1, u32::MAX.into()) as u32
    }
}

#[repr(C)]
#[derive(Clone, Copy, Default)]
struct Stratum {
    /// The allocations to pass over before the next one that is sampled or starts a window.
    skip: u32,
    /// The length of the current window if its sample is still to come, and otherwise 0.
    length: u32,
    /// The number of allocations in the window after its sample.
    rest: u32,
    /// The number of allocations in all windows so far.
    allocations: u32,
}

/// The strata of one thread.
#[repr(C)]
pub struct Strata {
    random_state: u64,
    by_size_class: [[Stratum; 1 << CALL_SITE_BITS]; SIZE_CLASSES],
}

impl Strata {
    pub fn seed(&mut self, seed: u64) {
        self.random_state = seed;
    }

    /// Counts an allocation, and returns its weight if it is to be sampled. `call_site` is any number that tends to
    /// differ between the program's calls.
    #[inline(always)]
    pub fn sample(&mut self, size: u64, call_site: u64, rate: impl FnOnce() -> Rate) -> Option<u32> {
        let class = ((size / MIN_CLASS_SIZE) | 1).ilog2() as usize;
        let hash = call_site.wrapping_mul(GOLDEN_RATIO) >> (u64::BITS - CALL_SITE_BITS);
        let stratum = &mut self.by_size_class[class.min(SIZE_CLASSES - 1)][hash as usize];
        if stratum.skip > 0 {
            stratum.skip -= 1;
            return None;
        }
        stratum.advance(size, rate, &mut self.random_state)
    }
}

impl Stratum {
    #[cold]
    #[inline(never)]
    fn advance(&mut self, size: u64, rate: impl FnOnce() -> Rate, random_state: &mut u64) -> Option<u32> {
        if self.length == 0 {
            self.length = rate().window_length(size, self.allocations.into());
            self.allocations = self.allocations.saturating_add(self.length);
            let place = (split_mix(random_state) % u64::from(self.length)) as u32;
            self.rest = self.length - 1 - place;
            if place > 0 {
                self.skip = place - 1;
                return None;
            }
        }
        self.skip = self.rest;
        Some(core::mem::take(&mut self.length))
    }
}

const GOLDEN_RATIO: u64 = 0x9e37_79b9_7f4a_7c15;

/// The random number generator SplitMix64. The preloaded library can depend on no crate.
fn split_mix(state: &mut u64) -> u64 {
    *state = state.wrapping_add(GOLDEN_RATIO);
    let mixed = (*state ^ (*state >> 30)).wrapping_mul(0xbf58_476d_1ce4_e5b9);
    let mixed = (mixed ^ (mixed >> 27)).wrapping_mul(0x94d0_49bb_1331_11eb);
    mixed ^ (mixed >> 31)
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Samples allocations, given as their call sites and sizes. Returns the position and the weight of each sample.
    fn sample(
        seed: u64,
        interval: Option<u64>,
        calls: impl Iterator<Item = (u64, u64)>,
    ) -> Vec<(usize, u64)> {
        let mut strata = Strata { random_state: seed, by_size_class: Default::default() };
        let mut seen = Seen::<u64>::default();
        let samples = calls.enumerate().filter_map(|(position, (call_site, size))| {
            let rate = || interval.map_or(Rate::Adaptive(seen), Rate::Interval);
            let weight = u64::from(strata.sample(size, call_site, rate)?);
            seen.samples += 1;
            seen.allocations += weight;
            seen.bytes += weight * size;
            Some((position, weight))
        });
        samples.collect()
    }

    #[test]
    fn every_allocation_has_an_expected_weight_of_one() {
        const SEEDS: u64 = 20_000;
        let mut weights = [0; 50];
        for seed in 0..SEEDS {
            let calls = (0..50).map(|position| (position % 2, 16 + position * 7 % 40));
            sample(seed, Some(200), calls).iter().for_each(|(position, weight)| weights[*position] += weight);
        }
        assert!(weights.iter().all(|sum| sum.abs_diff(SEEDS) < SEEDS / 10), "{weights:?}");
    }

    #[test]
    fn an_interval_is_the_mean_number_of_bytes_between_samples() {
        let sizes = || [0, 1, 64, 4096, 1 << 40].into_iter().cycle().take(500).map(|size| (0, size));
        assert_eq!(sample(1, Some(1), sizes()).len(), 500);
        assert_eq!(sample(1, Some(4096), sizes().filter(|(_, size)| *size >= 4096)).len(), 200);
        assert_eq!(sample(1, Some(4096), (0..6400).map(|_| (0, 64))).len(), 100);
    }

    #[test]
    fn a_short_program_is_recorded_in_full_and_a_long_one_has_few_samples() {
        assert_eq!(sample(1, None, (0..20_000).map(|_| (0, 64))).len(), 20_000);
        let many_sites = sample(1, None, (0..3_000_000).map(|call| (call % 997, 16 << (call % 7))));
        assert!(many_sites.len() < 90_000, "{}", many_sites.len());
    }

    #[test]
    fn a_rare_call_site_is_sampled_densely_after_a_busy_one() {
        let calls = (0..2_000_000).map(|_| (0, 64)).chain((0..100).map(|_| (1, 64)));
        assert_eq!(sample(1, None, calls).iter().filter(|(position, _)| *position >= 2_000_000).count(), 100);
    }
}
