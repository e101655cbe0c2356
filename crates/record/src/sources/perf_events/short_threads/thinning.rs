//! Thinning an oversampled clock's records out to one for each period of the primary clock.
//!
//! This happens before they are decoded, because on a busy machine the drain thread has no time to copy every stack.

use super::super::plan::Oversampling;

/// What the drain thread does with a record.
#[derive(Debug, PartialEq)]
pub enum Handling {
    Decode,
    /// The record is needed only to show that its thread's stack is too deep for the copy.
    DecodeWithoutStack,
    Skip,
}

/// The thinning of one CPU's samples. Consecutive ones that add up to a period form a stratum, even if they are from
/// several threads. One sample of each stratum is kept. It is chosen at random, because a fixed choice could fall into
/// step with threads of equal length.
pub struct Thinning {
    oversampling: Oversampling,
    /// The position of the next sample in its stratum.
    position: u64,
    chosen: u64,
    random: fastrand::Rng,
}

impl Thinning {
    pub fn new(oversampling: Oversampling, random: fastrand::Rng) -> Self {
        Self { oversampling, position: 0, chosen: 0, random }
    }

    /// Takes the next `PERF_RECORD_SAMPLE`, whose last field is the `dyn_size` of its stack copy.
    pub fn next(&mut self, record: &[u8]) -> Handling {
        let Oversampling { factor, stack_size, has_shorter_copy } = self.oversampling;
        if has_shorter_copy && record.ends_with(&u64::from(stack_size).to_ne_bytes()) {
            return Handling::DecodeWithoutStack;
        }
        if self.position == 0 {
            self.chosen = self.random.u64(..factor);
        }
        let is_chosen = self.position == self.chosen;
        self.position = (self.position + 1) % factor;
        if is_chosen { Handling::Decode } else { Handling::Skip }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn thinning(has_shorter_copy: bool) -> Thinning {
        let oversampling = Oversampling { factor: 8, stack_size: 1024, has_shorter_copy };
        Thinning::new(oversampling, fastrand::Rng::with_seed(1))
    }

    #[test]
    fn the_total_is_kept_and_no_age_of_a_thread_is_favoured() {
        let mut thinning = thinning(true);
        let mut kept_by_age = [0_u32; 4];
        for index in 0..32_000 {
            kept_by_age[index % 4] += u32::from(thinning.next(&512_u64.to_ne_bytes()) == Handling::Decode);
        }
        assert_eq!(kept_by_age.iter().sum::<u32>(), 4000);
        assert!(kept_by_age.iter().all(|kept| kept.abs_diff(1000) < 100), "{kept_by_age:?}");
    }

    #[test]
    fn a_full_copy_is_an_ordinary_sample_if_the_primary_clock_copies_no_more() {
        let full = 1024_u64.to_ne_bytes();
        assert_eq!(thinning(true).next(&full), Handling::DecodeWithoutStack);
        assert_ne!(thinning(false).next(&full), Handling::DecodeWithoutStack);
    }
}
