//! Recording a running program into one profile for each interval, as `--every` asks.
//!
//! The processing thread passes each interval to the symbolizing thread, which makes a profile of it and then forgets it. Only
//! the indexes of the binaries last from one interval to the next.

use super::live::{Options, Progress, keep_up_with_drain, prepare};
use super::runs::Runs;
use super::watch::{Ending, Update};
use crate::events::queue::{Receiver, queue};
use crate::process::signals::Signals;
use crate::process::{Running, Target};
use crate::processor::{Interval, SharedProcessor};
use anyhow::{Context, Result};
use callsite_binary::symbolize::{Batch, Symbolizer};
use callsite_profile::Profile;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::sync::{Mutex, mpsc};
use std::thread;
use std::time::Duration;

/// If this many intervals wait to be symbolized, the next ones are joined until there is room.
const MAX_WAITING_INTERVALS: usize = 4;
/// How often the processing thread looks for an interval that is due, if no event arrives.
const IDLE_CHECK_INTERVAL: Duration = Duration::from_millis(250);

/// Records the target until it exits or the recording is stopped, and gives the profile of each interval to `on_profile`.
/// An error means that the program was never started. The program that is returned may still be running.
pub fn record(
    target: Target,
    options: &Options,
    signals: &Signals,
    mut on_update: impl FnMut(Update<Progress>),
    mut on_profile: impl FnMut(Profile) + Send,
) -> Result<(Running, Ending)> {
    let length = options.settings.interval.context("the length of the intervals is missing")?;
    shrink_heaps_early();
    // The program keeps all cores but one, even while an interval is symbolized.
    let one_thread = rayon::ThreadPoolBuilder::new().num_threads(1).build()?;
    let (sampler, processor) = prepare(&target, options)?;
    let processor = SharedProcessor::new(processor);
    let (sender, receiver) = queue();
    let mut runs = Runs {
        target,
        settings: &options.settings,
        preload: None,
        count: 1,
        until: options.until,
        signals,
        events: sampler.sender(sender, processor.clone()),
        processor: processor.clone(),
    };
    let run = runs.start(sampler)?;

    let (intervals, finished_intervals) = mpsc::channel();
    let (counts, waiting) = (&Mutex::new(Progress::default()), &AtomicUsize::new(0));
    Ok(thread::scope(|scope| {
        let handover = Handover { intervals, waiting, counts, earlier_samples: 0 };
        scope.spawn(|| process_events(&processor, receiver, handover, length.as_nanos() as u64));
        scope.spawn(move || {
            for interval in finished_intervals {
                one_thread.install(|| on_profile(symbolize(interval, options)));
                release_freed_memory();
                waiting.fetch_sub(1, Relaxed);
            }
        });
        runs.finish(run, |_, update| {
            on_update(update.map(|elapsed| Progress {
                elapsed,
                ..counts.lock().map(|counts| *counts).unwrap_or_default()
            }));
        })
    }))
}

/// What the processing thread shares with the others.
struct Handover<'a> {
    intervals: mpsc::Sender<Interval>,
    /// How many intervals have been sent, and have not yet been made into profiles.
    waiting: &'a AtomicUsize,
    counts: &'a Mutex<Progress>,
    /// The number of samples in the intervals that have been sent.
    earlier_samples: usize,
}

impl Handover<'_> {
    fn send(&mut self, interval: Interval) {
        self.earlier_samples += interval.recording.samples.len();
        self.waiting.fetch_add(1, Relaxed);
        // The receiver is gone only if its thread has panicked, and joining that thread reports the panic.
        let _ = self.intervals.send(interval);
    }
}

/// Runs the processing thread until the last sender is gone.
fn process_events(shared: &SharedProcessor, mut receiver: Receiver, mut handover: Handover, length: u64) {
    keep_up_with_drain(shared);
    while let Some(events) = receiver.next_within(IDLE_CHECK_INTERVAL) {
        let mut processor = shared.lock();
        for event in events {
            processor.take(event);
        }
        receiver.set_samples_urgent(processor.are_samples_urgent());
        let has_room = handover.waiting.load(Relaxed) < MAX_WAITING_INTERVALS;
        match processor.due_intervals() {
            1.. if has_room => {
                processor.take_interval(length).into_iter().for_each(|interval| handover.send(interval))
            }
            2.. => processor.skip_interval_end(),
            _ => {}
        }
        if let Ok(mut counts) = handover.counts.lock() {
            counts.samples = handover.earlier_samples + processor.recording().samples.len();
            counts.lost = processor.recording().metadata.losses.samples;
        }
    }
    let mut processor = shared.lock();
    while let Some(interval) = processor.take_interval(length) {
        handover.send(interval);
    }
    handover.send(processor.take_last_interval(length));
}

fn symbolize(Interval { mut recording, sources }: Interval, options: &Options) -> Profile {
    let mut symbolizer = Symbolizer::new(options.sources.clone());
    symbolizer.add(Batch {
        modules: recording.modules.iter().cloned().zip(sources).collect(),
        script_functions: recording.script_functions.raw.clone(),
        locations: recording.locations.raw.clone(),
    });
    symbolizer.restore_tail_calls(&mut recording);
    let mut tables = symbolizer.finish();
    let (remarks, notes) = options.remarks.read(&tables);
    tables.remarks = remarks;
    recording.metadata.notes.extend(notes);
    Profile { recording, tables }
}

/// Makes glibc shrink the heap of each thread once the memory at its end is free. `malloc_trim` does that only for the main
/// thread, so the others would stay as large as their busiest interval has made them.
fn shrink_heaps_early() {
    #[cfg(target_env = "gnu")]
    for setting in [libc::M_TRIM_THRESHOLD, libc::M_TOP_PAD] {
        // SAFETY: mallopt takes no pointers, and it locks the allocator itself.
        unsafe { libc::mallopt(setting, 256 << 10) };
    }
}

/// Returns to the kernel what a profile has used. glibc would keep it, and the peak would then be callsite's usual size.
fn release_freed_memory() {
    // SAFETY: malloc_trim takes no pointers, and it locks the allocator itself.
    #[cfg(target_env = "gnu")]
    unsafe {
        libc::malloc_trim(0)
    };
}
