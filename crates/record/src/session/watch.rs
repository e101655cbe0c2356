//! Waiting for the end of a run, and reporting its progress and CPU usage meanwhile.

use crate::events::Event;
use crate::events::queue::Sender;
use crate::process::Running;
use crate::process::signals::{Interrupt, Signals};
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
    /// callsite received a signal that asks it to stop.
    Interrupted(Interrupt),
}

/// Returns when the program exits, the time `limit` passes or callsite is interrupted.
///
/// Meanwhile it sends the run's CPU usage to `events`, and calls `on_progress` with the elapsed time. Just before
/// callsite is suspended, it calls `on_progress` with `None`.
pub fn watch(
    running: &mut Running,
    signals: &Signals,
    limit: Option<Duration>,
    events: &Sender,
    mut on_progress: impl FnMut(Option<Duration>),
) -> Ending {
    let mut next_usage_time = POLL_INTERVAL;
    let ending = loop {
        if let Some(status) = running.exit_status() {
            break Ending::Exited(status);
        }
        let elapsed = running.elapsed();
        let remaining = limit.map_or(POLL_INTERVAL, |limit| limit.saturating_sub(elapsed));
        if remaining.is_zero() {
            break Ending::TimeUp;
        }
        if elapsed >= next_usage_time {
            events.send(vec![Event::Usage(running.usage())]);
            let time_taken = running.elapsed() - elapsed;
            next_usage_time =
                elapsed + time_taken.saturating_mul(USAGE_INTERVAL_FACTOR).min(MAX_USAGE_INTERVAL);
        }
        on_progress(Some(elapsed));
        if let Some(interrupt) = signals.wait_or_suspend(remaining.min(POLL_INTERVAL), || on_progress(None)) {
            break Ending::Interrupted(interrupt);
        }
    };
    let end = if let Ending::Exited(status) = ending { RunEnd::Exited(status) } else { RunEnd::Stopped };
    events.send(vec![Event::Usage(Usage { end: Some(end), ..running.usage() })]);
    ending
}
