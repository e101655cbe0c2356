//! Waiting for the end of a run, and reporting its progress and CPU usage meanwhile.

use super::shutdown::Interruption;
use crate::events::Event;
use crate::events::queue::Sender;
use crate::process::Running;
use crate::process::signals::Signals;
use callsite_profile::{RunEnd, Usage};
use std::time::Duration;

/// How often the program's state is checked, and the progress is reported.
pub const POLL_INTERVAL: Duration = Duration::from_millis(100);
/// Measuring the CPU usage of a process tree means reading all of `/proc`. The pause between two measurements is this
/// many times as long as the last one took, up to `MAX_USAGE_INTERVAL`.
const USAGE_INTERVAL_FACTOR: u32 = 100;
const MAX_USAGE_INTERVAL: Duration = Duration::from_millis(500);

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

/// Returns when the program exits or the time is up. An interrupt is passed on to a program that callsite started, and
/// only a second one ends the run.
///
/// Meanwhile it sends the run's CPU usage to `events`, and calls `on_update` with the elapsed time.
pub fn watch(
    running: &mut Running,
    signals: &Signals,
    until: Until,
    events: &Sender,
    mut on_update: impl FnMut(Update<Duration>),
) -> Ending {
    let mut interruption: Option<Interruption> = None;
    let mut next_usage_time = POLL_INTERVAL;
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
        let remaining = until.duration.map_or(POLL_INTERVAL, |limit| limit.saturating_sub(elapsed));
        if remaining.is_zero() {
            break if interruption.is_some() { Ending::Interrupted(None) } else { Ending::TimeUp };
        }
        if elapsed >= next_usage_time {
            events.send(vec![Event::Usage(running.usage())]);
            let time_taken = running.elapsed() - elapsed;
            next_usage_time =
                elapsed + time_taken.saturating_mul(USAGE_INTERVAL_FACTOR).min(MAX_USAGE_INTERVAL);
        }
        if let Some(interruption) = &mut interruption {
            interruption.advance(running, || on_update(Update::SlowExit));
        }
        on_update(Update::Progress(elapsed));
        match signals.wait_or_suspend(remaining.min(POLL_INTERVAL), || on_update(Update::Suspending)) {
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
