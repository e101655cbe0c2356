//! Waiting for the end of a run, and reporting its progress and CPU usage meanwhile.

use super::shutdown::Interruption;
use crate::events::queue::Sender;
use crate::events::{Event, IntervalEnd};
use crate::process::Running;
use crate::process::signals::Signals;
use callsite_profile::{RunEnd, Usage};
use std::time::Duration;

/// How often the program's state is checked, and the progress is reported.
pub const POLL_INTERVAL: Duration = Duration::from_millis(100);
/// The same interval for a recording that stays on. The exit of a child is noticed at once in either case.
const CONTINUOUS_POLL_INTERVAL: Duration = Duration::from_millis(500);
/// Measuring the CPU usage of a process tree means reading all of `/proc`. The pause between two measurements is this
/// many times as long as the last one took, up to `MAX_USAGE_INTERVAL`.
const USAGE_INTERVAL_FACTOR: u32 = 100;
const MAX_USAGE_INTERVAL: Duration = Duration::from_millis(500);
/// The same factor for a recording in intervals, whose pause has `MAX_USAGE_INTERVAL` as its minimum instead.
const CONTINUOUS_USAGE_INTERVAL_FACTOR: u32 = 2000;

/// The reason why a run stopped.
#[derive(Clone, Copy, Debug)]
pub enum Ending {
    /// The program exited with this status.
    Exited(u8),
    /// The time that `--duration` allows has passed.
    TimeUp,
    /// callsite received a signal that asks it to stop. This has the program's status if it has exited since.
    Interrupted(Option<u8>),
}

/// What ends a run, apart from a signal.
#[derive(Clone, Copy)]
pub struct Until {
    /// The time limit.
    pub duration: Option<Duration>,
    /// Whether the run goes on after the program's exit, until its descendants have exited too.
    pub waits_for_all: bool,
}

/// What the user should be told while a run is watched.
#[derive(Clone, Copy)]
pub enum Update<T> {
    Progress(T),
    /// callsite is about to be suspended.
    Suspending,
    /// The program has been interrupted, and is slow to exit.
    SlowExit,
}

impl<T> Update<T> {
    pub fn map<U>(self, convert: impl FnOnce(T) -> U) -> Update<U> {
        match self {
            Self::Progress(progress) => Update::Progress(convert(progress)),
            Self::Suspending => Update::Suspending,
            Self::SlowExit => Update::SlowExit,
        }
    }
}

/// Returns when the program exits or the time is up. An interrupt is passed on to a program that callsite started, and
/// only a second one ends the run.
///
/// Meanwhile it sends the run's CPU usage and the end of each `interval` to `events`, and calls `on_update` with the elapsed time.
pub fn watch(
    running: &mut Running,
    signals: &Signals,
    (until, interval): (Until, Option<Duration>),
    events: &Sender,
    mut on_update: impl FnMut(Update<Duration>),
) -> Ending {
    let mut interruption: Option<Interruption> = None;
    let mut next_usage_time = POLL_INTERVAL;
    let mut interval_end = interval.unwrap_or(Duration::MAX);
    let ending = loop {
        if let Some(status) = running.exit_status()
            && (!until.waits_for_all || running.living_processes().is_empty())
        {
            break if interruption.is_some() {
                Ending::Interrupted(Some(status))
            } else {
                Ending::Exited(status)
            };
        }
        let elapsed = running.elapsed();
        let remaining = until.duration.map_or(Duration::MAX, |limit| limit.saturating_sub(elapsed));
        if remaining.is_zero() {
            break if interruption.is_some() { Ending::Interrupted(None) } else { Ending::TimeUp };
        }
        if elapsed >= next_usage_time.min(interval_end) {
            let usage = running.usage();
            events.send(vec![Event::Usage(usage)]);
            next_usage_time = elapsed + usage_pause(running.elapsed() - elapsed, interval.is_some());
            if let Some(interval) = interval.filter(|_| elapsed >= interval_end) {
                events.send(vec![Event::IntervalEnd(IntervalEnd::now(usage))]);
                // More than one interval has passed if callsite was suspended.
                while interval_end <= elapsed {
                    interval_end += interval;
                }
            }
        }
        if let Some(interruption) = &mut interruption {
            interruption.advance(running, || on_update(Update::SlowExit));
        }
        on_update(Update::Progress(elapsed));
        let is_quiet = interval.is_some() && interruption.is_none();
        let pause = if is_quiet { CONTINUOUS_POLL_INTERVAL } else { POLL_INTERVAL };
        let timeout = remaining.min(interval_end - elapsed).min(pause);
        match signals.wait_or_suspend(timeout, || on_update(Update::Suspending)) {
            None => {}
            Some(interrupt) if running.is_child() && interruption.is_none() => {
                interruption = Some(Interruption::new(interrupt));
            }
            Some(_) => break Ending::Interrupted(None),
        }
    };
    let (end, processes_left) = match ending {
        Ending::Exited(status) => (RunEnd::Exited(status), running.living_processes().len() as u64),
        Ending::TimeUp | Ending::Interrupted(_) => (RunEnd::Stopped, 0),
    };
    // An interrupt is the usual way to end the recording of a process that callsite did not start.
    let is_cut_short = matches!(ending, Ending::Interrupted(_)) && running.is_child();
    events.send(vec![Event::Usage(Usage {
        end: Some(end),
        processes_left,
        is_cut_short,
        ..running.usage()
    })]);
    ending
}

/// How long to wait before the CPU usage is measured again, if measuring it took `time_taken`.
fn usage_pause(time_taken: Duration, is_continuous: bool) -> Duration {
    if is_continuous {
        time_taken.saturating_mul(CONTINUOUS_USAGE_INTERVAL_FACTOR).max(MAX_USAGE_INTERVAL)
    } else {
        time_taken.saturating_mul(USAGE_INTERVAL_FACTOR).min(MAX_USAGE_INTERVAL)
    }
}
