//! Sampling programs whose threads or processes live for only a few periods, such as a build.
//!
//! A thread inherits a counter for each CPU, and each one starts with a whole period. A short thread is therefore sampled
//! at the same few ages as every other one, never in its first period, and not while it exits. While `churn` finds many
//! such threads, a supplementary `clock` without this bias runs too, and the `selector` puts its samples in the place of
//! the primary clock's. If that clock has a shorter period, its samples go through `thinning` first.
//!
//! Each thread's exact count, which `inherit_stat` reports, would give the missing time but not its stacks. The kernel
//! also writes those records to the buffers of other CPUs, where they race with the samples.

mod churn;
mod clock;
mod selector;
mod thinning;

pub use clock::SupplementaryClock;
pub use thinning::Handling;

use super::fields::Fields;
use crate::events::{Event, Sample};
use churn::Churn;
use perf_event_open_sys::bindings::PERF_RECORD_SAMPLE;
use selector::Selector;
use std::time::Instant;
use thinning::Thinning;

pub struct ShortThreads {
    clock: SupplementaryClock,
    churn: Churn,
    selector: Selector,
    /// The thinning of each buffer's samples. The list is empty unless the clock oversamples.
    thinnings: Vec<Thinning>,
    /// How often `adjust` has been called since the clock was last enabled or disabled, if it ever was.
    rounds_since_switch: Option<u64>,
}

impl ShortThreads {
    pub fn new(clock: SupplementaryClock) -> Self {
        let selector = Selector::new(clock.oversampling);
        let thinning = |_| Some(Thinning::new(clock.oversampling?, fastrand::Rng::new()));
        let thinnings = (0..clock.buffer_count()).filter_map(thinning).collect();
        Self { clock, churn: Churn::default(), selector, thinnings, rounds_since_switch: None }
    }

    /// Whether the counter with this ID, which writes to this buffer, belongs to the supplementary clock.
    pub fn is_supplementary(&self, buffer: usize, id: u64) -> bool {
        self.clock.id(buffer) == Some(id)
    }

    /// Takes each record as it is read from a buffer, and returns what to do with it.
    pub fn handling(&mut self, buffer: usize, record: &[u8]) -> Handling {
        let mut fields = Fields(record);
        let is_sample = fields.record_header().is_some_and(|header| header.type_ == PERF_RECORD_SAMPLE);
        // `PERF_SAMPLE_IDENTIFIER` is a sample's first field.
        let is_supplementary = is_sample && fields.u64().is_some_and(|id| self.is_supplementary(buffer, id));
        match self.thinnings.get_mut(buffer) {
            Some(thinning) if is_supplementary => thinning.next(record),
            _ => Handling::Decode,
        }
    }

    /// Notes that a full buffer lost this many samples of either clock.
    pub fn lost(&mut self, samples: u64) {
        if self.selector.is_replacing() {
            let samples_per_period = 1 + self.clock.oversampling.map_or(1, |clock| clock.factor);
            self.churn.lost(samples.div_ceil(samples_per_period));
        }
    }

    /// Takes each event in the order of time, and returns whether it belongs in the recording.
    pub fn keeps(&mut self, buffer: usize, id: u64, event: &Event) -> bool {
        match event {
            Event::Sample(sample) if sample.event == self.clock.event => {
                return self.keeps_sample(buffer, id, sample);
            }
            Event::Fork { child, .. } => self.selector.start(*child),
            Event::Exec { pid, .. } => self.selector.exec(*pid),
            Event::Exit(task) => self.churn.exit(self.selector.exit(*task), Instant::now()),
            _ => {}
        }
        true
    }

    fn keeps_sample(&mut self, buffer: usize, id: u64, sample: &Sample) -> bool {
        let is_kept = if self.is_supplementary(buffer, id) {
            self.selector.keeps_supplementary(sample)
        } else {
            self.clock.id(buffer).is_none() || self.selector.keeps_primary(sample)
        };
        if is_kept {
            self.churn.sample();
        }
        is_kept
    }

    /// Enables or disables the supplementary clock, as the events so far require. `run_time` reads the samples' clock.
    pub fn adjust(&mut self, run_time: impl FnOnce() -> u64) {
        let is_wanted = self.churn.is_high(Instant::now());
        if is_wanted != self.selector.is_replacing() {
            let is_enabled = self.clock.set_enabled(is_wanted) && is_wanted;
            self.selector.replace_from(is_enabled.then(run_time));
            self.rounds_since_switch = Some(0);
        } else if let Some(rounds) = &mut self.rounds_since_switch {
            // A thread that is created during the switch can inherit the old state and pass it on. Repeating the switch
            // corrects that, but it visits every thread, so the repetitions become ever rarer.
            *rounds += 1;
            if rounds.is_power_of_two() {
                self.clock.set_enabled(is_wanted);
            }
        }
    }

    pub fn stop(&self) {
        self.clock.set_enabled(false);
    }
}
