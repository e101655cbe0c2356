//! Fitting the rate and the stack copy to the rings that the kernel grants. A sample takes the full
//! size of its copy in the ring, and the ring must hold what arrives while callsite waits for a CPU.

use super::catalogue::Selector;
use super::layout::SHORTEST_CLOCK_PERIOD;
use crate::sources::settings::{MAX_STACK_SIZE, Rate, Settings};
use anyhow::{Result, ensure};
use callsite_profile::Unit;

/// Not 1,000, which would fall into step with the program's own timers.
const DEFAULT_FREQUENCY: u64 = 999;
const SECOND: u64 = 1_000_000_000;
/// A sample's bytes apart from the stack.
const SAMPLE_FIELDS: u64 = 208;
const SMALLEST_STACK: u64 = 1024;
/// The wait for a CPU that a ring must bridge, and the one that it should if memory allows.
const NEEDED_MILLISECONDS: u64 = 28;
const WANTED_MILLISECONDS: u64 = 120;
const LARGEST_RING: u64 = 64 << 20;
const ALL_RINGS: u64 = 256 << 20;
/// Room for one sample of any size, and for the records around it.
pub const SMALLEST_RING: usize = 128 << 10;

#[derive(Debug, PartialEq)]
pub struct Plan {
    pub rate: Rate,
    pub stack_size: u32,
    /// What had to be given up.
    pub note: Option<String>,
}

impl Plan {
    /// What the user asked for, with the defaults.
    pub fn wanted(settings: &Settings, events: &[Selector], highest_frequency: u64) -> Result<Self> {
        let rate = settings.rate.unwrap_or(Rate::Frequency(DEFAULT_FREQUENCY.min(highest_frequency)));
        let highest = highest_frequency.min(SECOND / SHORTEST_CLOCK_PERIOD);
        let has_clock = events.iter().any(|event| event.unit == Unit::Nanoseconds);
        match rate {
            Rate::Frequency(frequency) => ensure!(
                frequency <= highest,
                "the kernel takes at most {highest} samples a second (kernel.perf_event_max_sample_rate). Lower -F"
            ),
            Rate::Period(period) => ensure!(
                !has_clock || period >= SECOND / highest,
                "a clock's period is in nanoseconds, and the kernel needs at least {}. Raise -c",
                SECOND / highest
            ),
        }
        let stack_size =
            settings.stack_size.map_or(MAX_STACK_SIZE, |size| size.next_multiple_of(8).min(MAX_STACK_SIZE));
        Ok(Self { rate, stack_size, note: None })
    }

    /// A clock is given a fixed period, so that all its samples weigh the same.
    pub fn rate_of(&self, event: &Selector) -> Rate {
        match (self.rate, event.unit) {
            (Rate::Frequency(frequency), Unit::Nanoseconds) => Rate::Period(SECOND / frequency),
            (rate, _) => rate,
        }
    }

    fn samples_a_second(&self, events: &[Selector]) -> u64 {
        let of = |event: &Selector| match (self.rate, event.unit) {
            (Rate::Frequency(frequency), _) => frequency,
            (Rate::Period(period), Unit::Nanoseconds) => SECOND.div_ceil(period),
            (Rate::Period(_), _) => DEFAULT_FREQUENCY, // only the program decides
        };
        events.iter().map(of).sum::<u64>().max(1)
    }

    fn bytes_in(&self, milliseconds: u64, events: &[Selector]) -> u64 {
        (self.samples_a_second(events) * milliseconds).div_ceil(1000)
            * (u64::from(self.stack_size) + SAMPLE_FIELDS)
    }

    /// The size of ring to ask for first.
    pub fn largest_ring(&self, events: &[Selector], cpus: usize) -> usize {
        let share = (ALL_RINGS / cpus.max(1) as u64).clamp(1, LARGEST_RING);
        let wanted = self.bytes_in(WANTED_MILLISECONDS, events).next_power_of_two().min(1 << share.ilog2());
        (wanted as usize).max(4 * SMALLEST_RING)
    }

    /// Gives up what the user left open. The rate goes first: fewer samples only add noise, while a
    /// shorter copy loses callers.
    pub fn fit(mut self, settings: &Settings, events: &[Selector], ring: usize, asked_for: usize) -> Self {
        let (cause, cure) = if ring < asked_for {
            ("Locked memory allows", "Raise `ulimit -l`, or choose")
        } else {
            ("callsite takes", "Choose")
        };
        let (ring, needed) = (ring as u64, self.bytes_in(NEEDED_MILLISECONDS, events));
        if needed <= ring {
            return self;
        }
        let consequence = match (self.rate, settings.rate, settings.stack_size) {
            (Rate::Frequency(frequency), None, _) => {
                let halved =
                    (1..).map(|times| frequency >> times).find(|lower| needed * lower / frequency <= ring);
                let lower = halved.unwrap_or(1).max(1);
                self.rate = Rate::Frequency(lower);
                format!("callsite sampled at {lower} Hz instead of {frequency}, to keep the stacks whole")
            }
            (_, _, None) => {
                let room = (u64::from(self.stack_size) + SAMPLE_FIELDS) * ring / needed;
                self.stack_size =
                    (room.saturating_sub(SAMPLE_FIELDS) / 1024 * 1024).max(SMALLEST_STACK) as u32;
                format!(
                    "callsite copied {} KB of stack instead of 64, to keep the rate",
                    self.stack_size / 1024
                )
            }
            _ => "a busy machine may lose samples at this rate and stack size".to_owned(),
        };
        self.note = Some(format!(
            "{cause} a buffer of only {} KB for each CPU, so {consequence}. {cure} with -F and --stack-size.",
            ring / 1024
        ));
        self
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::sources::perf_events::catalogue;

    fn fitted(rate: Option<Rate>, stack_size: Option<u32>, ring: usize) -> Plan {
        let settings = Settings { rate, stack_size, ..Settings::default() };
        let events = [catalogue::named(catalogue::DEFAULT).unwrap()];
        Plan::wanted(&settings, &events, 100_000).unwrap().fit(&settings, &events, ring, 8 << 20)
    }

    #[test]
    fn a_large_ring_gives_up_nothing() {
        assert_eq!(
            fitted(None, None, 4 << 20),
            Plan { rate: Rate::Frequency(999), stack_size: 65_528, note: None }
        );
    }

    #[test]
    fn a_small_ring_lowers_the_rate_and_says_so() {
        let plan = fitted(None, None, 512 << 10);
        assert_eq!((plan.rate, plan.stack_size), (Rate::Frequency(249), 65_528));
        assert!(plan.note.unwrap().contains("249 Hz"));
    }

    #[test]
    fn locked_memory_is_not_blamed_for_the_largest_ring() {
        let note = fitted(Some(Rate::Frequency(50_000)), None, 8 << 20).note.unwrap();
        assert!(note.contains("KB of stack") && !note.contains("ulimit"), "{note}");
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
