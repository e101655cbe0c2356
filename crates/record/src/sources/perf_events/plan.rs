//! Choosing the sampling rate and the size of the stack copy, so that they fit the ring buffers that the kernel grants.
//!
//! A sample takes up the full size of its stack copy in the buffer, however little of that is used. The buffer must hold
//! all the samples that arrive while the drain thread waits for a CPU.

use super::attr::{MIN_CLOCK_PERIOD, NANOSECONDS_PER_SECOND};
use super::catalogue::EventSpec;
use crate::sources::settings::{MAX_STACK_SIZE, Rate, Settings};
use anyhow::{Result, ensure};
use callsite_profile::Unit;

/// A frequency of 1,000 Hz would fall into step with the program's own timers.
const DEFAULT_FREQUENCY: u64 = 999;
/// The size of a sample record without its stack copy.
const SAMPLE_OVERHEAD: u64 = 216;
const MIN_STACK_SIZE: u64 = 1024;
/// A buffer must hold the samples of this much time, or the rate or the stack copy is reduced.
const MIN_BUFFERED_MILLISECONDS: u64 = 28;
/// A buffer should hold the samples of this much time, if there is enough locked memory.
const PREFERRED_BUFFERED_MILLISECONDS: u64 = 120;
/// The same time for a recording in intervals, whose drain thread should seldom wake up.
const CONTINUOUS_BUFFERED_MILLISECONDS: u64 = 1000;
const MAX_BUFFER_SIZE: u64 = 64 << 20;
/// The limit for the buffers of all CPUs together.
const MAX_TOTAL_BUFFER_SIZE: u64 = 256 << 20;
/// A buffer of this size has room for one sample of any size, and for the records around it.
pub const MIN_BUFFER_SIZE: usize = 128 << 10;
/// Oversampling by this factor leaves a thread a sixteenth of a period unsampled, on average.
const MAX_OVERSAMPLING_FACTOR: u64 = 8;
/// In a virtual machine an interrupt can take 10 µs, so a higher frequency would slow the program by over 8%.
const MAX_OVERSAMPLING_FREQUENCY: u64 = 8000;
/// The main thread's stack starts with the environment and a random gap of up to 8 KB, which every copy includes.
const MIN_OVERSAMPLING_STACK_SIZE: u64 = 16 << 10;
const MAX_OVERSAMPLING_STACK_SIZE: u64 = 24 << 10;
/// Oversampling is used while many threads start and exit. Their records wake the drain thread early, so a buffer may
/// hold the samples of a shorter time.
const MIN_OVERSAMPLED_MILLISECONDS: u64 = MIN_BUFFERED_MILLISECONDS / 2;

/// The settings of a second clock that samples more often than the first, and shares its buffers.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Oversampling {
    /// How many of its periods make one of the first clock's.
    pub factor: u64,
    pub stack_size: u32,
    /// Whether it copies less of the stack than the first clock.
    pub has_shorter_copy: bool,
}

#[derive(Debug, PartialEq)]
pub struct Plan {
    pub rate: Rate,
    pub stack_size: u32,
    /// A warning for the user, if the buffers were too small for what was requested.
    pub note: Option<String>,
}

impl Plan {
    /// Takes what the user asked for, and fills in the defaults. `max_sample_rate` is the value of
    /// `kernel.perf_event_max_sample_rate`.
    pub fn requested(settings: &Settings, events: &[EventSpec], max_sample_rate: u64) -> Result<Self> {
        let rate = settings.rate.unwrap_or(Rate::Frequency(DEFAULT_FREQUENCY.min(max_sample_rate)));
        let max_frequency = max_sample_rate.min(NANOSECONDS_PER_SECOND / MIN_CLOCK_PERIOD);
        let min_period = NANOSECONDS_PER_SECOND / max_frequency;
        let has_clock = events.iter().any(|event| event.unit == Unit::Nanoseconds);
        match rate {
            Rate::Frequency(frequency) => ensure!(
                frequency <= max_frequency,
                "the kernel takes at most {max_frequency} samples a second (kernel.perf_event_max_sample_rate). Lower -F"
            ),
            Rate::Period(period) => ensure!(
                !has_clock || period >= min_period,
                "a clock's period is in nanoseconds, and the kernel needs at least {min_period}. Raise -c"
            ),
        }
        let stack_size =
            settings.stack_size.map_or(MAX_STACK_SIZE, |size| size.next_multiple_of(8).min(MAX_STACK_SIZE));
        Ok(Self { rate, stack_size, note: None })
    }

    /// Returns the rate for one event. A clock gets a fixed period, so that all its samples have the same weight.
    pub fn rate_of(&self, event: &EventSpec) -> Rate {
        match (self.rate, event.unit) {
            (Rate::Frequency(frequency), Unit::Nanoseconds) => {
                Rate::Period(NANOSECONDS_PER_SECOND / frequency)
            }
            (rate, _) => rate,
        }
    }

    fn samples_per_second(&self, events: &[EventSpec]) -> u64 {
        let frequency_of = |event: &EventSpec| match (self.rate, event.unit) {
            (Rate::Frequency(frequency), _) => frequency,
            (Rate::Period(period), Unit::Nanoseconds) => NANOSECONDS_PER_SECOND.div_ceil(period),
            // How often such an event happens depends on the program, so this is a guess.
            (Rate::Period(_), _) => DEFAULT_FREQUENCY,
        };
        events.iter().map(frequency_of).sum::<u64>().max(1)
    }

    fn sample_size(&self) -> u64 {
        u64::from(self.stack_size) + SAMPLE_OVERHEAD
    }

    /// Returns how many bytes of samples one busy CPU writes in this time.
    fn bytes_written_in(&self, milliseconds: u64, events: &[EventSpec]) -> u64 {
        (self.samples_per_second(events) * milliseconds).div_ceil(1000) * self.sample_size()
    }

    /// Returns the buffer size to try first, which is a power of two.
    pub fn preferred_buffer_size(
        &self,
        settings: &Settings,
        events: &[EventSpec],
        cpu_count: usize,
    ) -> usize {
        let limit = (MAX_TOTAL_BUFFER_SIZE / cpu_count.max(1) as u64).clamp(1, MAX_BUFFER_SIZE);
        let milliseconds = match settings.interval {
            Some(_) => CONTINUOUS_BUFFERED_MILLISECONDS,
            None => PREFERRED_BUFFERED_MILLISECONDS,
        };
        let needed = self.bytes_written_in(milliseconds, events);
        let size = needed.next_power_of_two().min(1 << limit.ilog2());
        (size as usize).max(4 * MIN_BUFFER_SIZE)
    }

    /// Returns the most oversampling of a clock with this period that buffers of `granted_size` have room for.
    pub fn oversampling(
        &self,
        events: &[EventSpec],
        period: u64,
        granted_size: usize,
        max_sample_rate: u64,
    ) -> Option<Oversampling> {
        let room =
            (granted_size as u64).checked_sub(self.bytes_written_in(MIN_OVERSAMPLED_MILLISECONDS, events))?;
        let frequency = (NANOSECONDS_PER_SECOND / period).max(1);
        let room_per_period = room * 1000 / (frequency * MIN_OVERSAMPLED_MILLISECONDS);
        let full_size = u64::from(self.stack_size);
        // The kernel throttles an event for each timer tick in which it reaches the limit, so this keeps well below it.
        let factor = (MAX_OVERSAMPLING_FREQUENCY.min(max_sample_rate / 2) / frequency)
            .min(room_per_period / (full_size.min(MIN_OVERSAMPLING_STACK_SIZE) + SAMPLE_OVERHEAD))
            .min(MAX_OVERSAMPLING_FACTOR);
        (factor > 1).then(|| {
            let fitting_size = (room_per_period / factor - SAMPLE_OVERHEAD) / 8 * 8;
            let size = fitting_size.min(MAX_OVERSAMPLING_STACK_SIZE).min(full_size);
            Oversampling { factor, stack_size: size as u32, has_shorter_copy: size < full_size }
        })
    }

    /// Reduces the rate or the stack copy to fit buffers of `granted_size`, but keeps whatever the user chose. The rate
    /// is reduced first, because fewer samples only add noise, while a shorter copy loses callers.
    pub fn fit(
        mut self,
        settings: &Settings,
        events: &[EventSpec],
        granted_size: usize,
        preferred_size: usize,
    ) -> Self {
        let granted = granted_size as u64;
        let needed = self.bytes_written_in(MIN_BUFFERED_MILLISECONDS, events);
        if needed <= granted {
            return self;
        }
        let consequence = match (self.rate, settings.rate, settings.stack_size) {
            (Rate::Frequency(frequency), None, _) => {
                let mut lower = frequency / 2;
                while needed * lower / frequency > granted {
                    lower /= 2;
                }
                let lower = lower.max(1);
                self.rate = Rate::Frequency(lower);
                format!("callsite sampled at {lower} Hz instead of {frequency}, to keep the stacks whole")
            }
            (_, _, None) => {
                let room = (self.sample_size() * granted / needed).saturating_sub(SAMPLE_OVERHEAD);
                self.stack_size = (room / 1024 * 1024).max(MIN_STACK_SIZE) as u32;
                format!(
                    "callsite copied {} KB of stack instead of 64, to keep the rate",
                    self.stack_size / 1024
                )
            }
            _ => "a busy machine may lose samples at this rate and stack size".to_owned(),
        };
        let (cause, advice) = if granted_size < preferred_size {
            ("The limit on locked memory allows", "Raise `ulimit -l`, or choose")
        } else {
            ("callsite uses", "Choose")
        };
        self.note = Some(format!(
            "{cause} a buffer of only {} KB for each CPU, so {consequence}. \
             {advice} the rate and the stack size with -F and --stack-size.",
            granted / 1024
        ));
        self
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::sources::perf_events::catalogue;

    fn fitted(rate: Option<Rate>, stack_size: Option<u32>, buffer_size: usize) -> Plan {
        let settings = Settings { rate, stack_size, ..Settings::default() };
        let events = [catalogue::find(catalogue::DEFAULT_EVENT).unwrap()];
        Plan::requested(&settings, &events, 100_000).unwrap().fit(&settings, &events, buffer_size, 8 << 20)
    }

    #[test]
    fn a_large_buffer_gives_up_nothing() {
        assert_eq!(
            fitted(None, None, 4 << 20),
            Plan { rate: Rate::Frequency(999), stack_size: 65_528, note: None }
        );
    }

    #[test]
    fn a_small_buffer_lowers_the_rate_and_says_so() {
        let plan = fitted(None, None, 512 << 10);
        assert_eq!((plan.rate, plan.stack_size), (Rate::Frequency(249), 65_528));
        assert!(plan.note.unwrap().contains("249 Hz"));
    }

    #[test]
    fn locked_memory_is_not_blamed_for_the_largest_buffer() {
        let note = fitted(Some(Rate::Frequency(50_000)), None, 8 << 20).note.unwrap();
        assert!(note.contains("KB of stack") && !note.contains("ulimit"), "{note}");
    }

    #[test]
    fn oversampling_fits_the_buffer_and_the_limits_on_the_rate() {
        let events = [catalogue::find(catalogue::DEFAULT_EVENT).unwrap()];
        let oversampling = |frequency, stack_size, buffer_size, max_sample_rate| {
            let plan = Plan { rate: Rate::Frequency(frequency), stack_size, note: None };
            plan.oversampling(&events, NANOSECONDS_PER_SECOND / frequency, buffer_size, max_sample_rate)
                .map(|chosen| (chosen.factor, chosen.stack_size >> 10, chosen.has_shorter_copy))
        };
        assert_eq!(oversampling(999, 65_528, 4 << 20, 100_000), Some((8, 24, true)));
        assert_eq!(oversampling(999, 65_528, 2 << 20, 100_000), Some((5, 16, true)));
        assert_eq!(oversampling(999, 8192, 4 << 20, 100_000), Some((8, 8, false)));
        assert_eq!(oversampling(999, 65_528, 4 << 20, 4000), Some((2, 24, true)));
        assert_eq!(oversampling(5000, 8192, 8 << 20, 100_000), None);
        assert_eq!(oversampling(999, 65_528, 512 << 10, 100_000), None);
    }

    #[test]
    fn what_the_user_chose_is_kept() {
        let plan = fitted(Some(Rate::Frequency(999)), None, 512 << 10);
        assert_eq!((plan.rate, plan.stack_size), (Rate::Frequency(999), 18 << 10));
        let plan = fitted(Some(Rate::Frequency(999)), Some(65_536), 512 << 10);
        assert_eq!((plan.rate, plan.stack_size), (Rate::Frequency(999), 65_528));
        assert!(plan.note.unwrap().contains("may lose samples"));
    }
}
