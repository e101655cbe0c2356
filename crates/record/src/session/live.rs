//! Recording a running program.
//!
//! Each stage has its own thread. The sampler sends events to the processing thread, which unwinds the samples and
//! appends them to the log. That thread passes new addresses to the symbolizing thread. The calling thread watches the
//! program.

use super::runs::Runs;
use super::watch::{Ending, Until, Update};
use crate::events::queue::{Receiver, queue};
use crate::process::signals::Signals;
use crate::process::{Running, Scope, Target, machine};
use crate::processor::mapped_files::Provenance;
use crate::processor::{SampleProcessor, SharedProcessor};
use crate::sources::heap::Preload;
use crate::sources::sampler::Sampler;
use crate::sources::scheduling::ask_for_short_slices;
use crate::sources::settings::Settings;
use anyhow::Result;
use callsite_binary::Lookup;
use callsite_binary::remarks::Records;
use callsite_binary::symbolize;
use callsite_binary::symbolize::{Batch, BatchSender, SourceSearch, Symbolizer};
use callsite_profile::file::{Draft, Output};
use callsite_profile::logging::LogError;
use callsite_profile::{Metadata, Profile, Recording, Usage};
use std::path::Path;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, Mutex, mpsc};
use std::thread;
use std::time::{Duration, Instant, SystemTime, UNIX_EPOCH};

/// How often new samples are appended to the log.
const LOG_INTERVAL: Duration = Duration::from_millis(250);
/// How often new addresses are passed to the symbolizer.
const SYMBOLIZE_INTERVAL: Duration = Duration::from_millis(40);
/// The same interval for a program that has a large binary and keeps every core busy. If such a program ends sooner,
/// symbolizing does not slow it at all.
const BUSY_SYMBOLIZE_INTERVAL: Duration = Duration::from_secs(3);
/// A binary up to this size is quick to symbolize, and may be a temporary one whose source is about to be deleted.
const LARGE_BINARY_SIZE: u64 = 8 << 20;
/// The kernel stamps files from a coarse clock, so a new file can seem older than it is by up to this much.
const FILE_TIME_TOLERANCE: Duration = Duration::from_millis(50);

pub struct Options {
    pub settings: Settings,
    /// How many times to run the program.
    pub runs: u32,
    pub until: Until,
    pub lookup: Arc<Lookup>,
    pub sources: SourceSearch,
    pub remarks: Records,
}

#[derive(Clone, Copy, Default)]
pub struct Progress {
    /// The number of the current run and the total number of runs, if there are several.
    pub run: Option<(u32, u32)>,
    /// The time since the start of the current run.
    pub elapsed: Duration,
    pub samples: usize,
    pub lost: u64,
}

/// A recording that has stopped. Its program may still be running.
pub struct Outcome {
    pub profile: Profile,
    pub unsaved: UnsavedProfile,
    pub running: Running,
    pub ending: Ending,
    /// The library of `--heap`, which has to exist until the program has ended.
    pub preload: Option<Preload>,
}

/// The output file of a recording that has stopped. It remains a log until `save` replaces it with the finished profile.
pub struct UnsavedProfile {
    output: Output,
    draft: Result<Draft>,
}

impl UnsavedProfile {
    pub fn save(self, profile: &Profile) -> Result<()> {
        self.output.finish(profile, self.draft?)
    }
}

/// Checks that the kernel allows these settings, without recording anything.
pub fn check(settings: &Settings) -> Result<()> {
    Sampler::open(settings, Scope::NextChild).map(drop)
}

/// Opens the sampler, and creates the processor for its events.
pub(super) fn prepare(target: &Target, options: &Options) -> Result<(Sampler, SampleProcessor)> {
    let (scope, settings) = (target.scope(), &options.settings);
    let (sampler, mut metadata) = Sampler::open(settings, scope)?;
    if settings.has_heap {
        metadata.add_heap_events(settings.heap_interval);
    }
    let metadata = Metadata {
        command: target.command_line(),
        pid: scope.pid(),
        is_system_wide: scope == Scope::Machine,
        source_withheld: options.sources.is_withheld,
        started: UNIX_EPOCH.elapsed().ok().map(|time| time.as_nanos() as u64),
        machine: machine::describe(),
        ..metadata
    };
    // A perf map that is older than the program was left by an earlier process with the same PID.
    let since = if scope != Scope::NextChild { UNIX_EPOCH } else { SystemTime::now() - FILE_TIME_TOLERANCE };
    Ok((sampler, SampleProcessor::new(metadata, options.lookup.clone(), Provenance::Live { since })))
}

/// Records the target until it exits or the recording is stopped. An error means that the program was never started.
pub fn record(
    mut target: Target,
    options: Options,
    output: &Path,
    signals: &Signals,
    mut on_update: impl FnMut(Update<Progress>),
) -> Result<Outcome> {
    let settings = &options.settings;
    let mut preload = settings.has_heap.then(|| Preload::install(&mut target, settings)).transpose()?;
    let (sampler, processor) = prepare(&target, &options)?;
    let (output, renamed_files) = Output::create(output, processor.recording())?;
    let processor = SharedProcessor::new(processor);
    let (sender, receiver) = queue();
    let mut runs = Runs {
        target,
        settings,
        preload: preload.as_ref(),
        count: options.runs,
        until: options.until,
        signals,
        events: sampler.sender(sender, processor.clone()),
        processor: processor.clone(),
    };
    let first_run = match runs.start(sampler) {
        Ok(run) => run,
        Err(error) => {
            renamed_files.undo();
            return Err(error);
        }
    };
    drop(renamed_files);

    let counts = Mutex::new(Progress::default());
    let (feed, batches) = symbolize::feed();
    let has_ended = &AtomicBool::new(false);
    let cores = thread::available_parallelism().map_or(1, usize::from);
    let (profile, unsaved, running, ending) = thread::scope(|scope| {
        let processing = scope.spawn(|| process_events(processor, receiver, output, feed, &counts, cores));
        let symbolizing = scope.spawn(move || {
            let (mut symbolizer, draft) = symbolize_batches(batches, options.sources, has_ended, cores);
            let (mut recording, output) = processing.join().expect("a thread panicked");
            symbolizer.restore_tail_calls(&mut recording);
            let tables = symbolizer.finish();
            leave_to_exit(symbolizer);
            (Profile { recording, tables }, UnsavedProfile { output, draft })
        });
        let (running, ending) = runs.finish(first_run, |number, update| {
            let run = (options.runs > 1).then_some((number, options.runs));
            on_update(update.map(|elapsed| Progress {
                run,
                elapsed,
                ..counts.lock().map(|counts| *counts).unwrap_or_default()
            }));
        });
        has_ended.store(true, Relaxed);
        // The symbolizer may be downloading from a debuginfod server, and an interrupt cancels that.
        if let Some(servers) = &options.lookup.servers {
            while !symbolizing.is_finished() {
                if signals.wait(Duration::from_millis(2)).is_some() {
                    servers.cancel();
                }
            }
        }
        let (mut profile, unsaved) = symbolizing.join().expect("a thread panicked");
        let (remarks, notes) = options.remarks.read(&profile.tables);
        profile.tables.remarks = remarks;
        profile.recording.metadata.notes.extend(notes);
        (profile, unsaved, running, ending)
    });
    if profile.recording.metadata.usage().processes_left > 0 {
        preload.iter_mut().for_each(Preload::keep);
    }
    Ok(Outcome { profile, unsaved, running, ending, preload })
}

/// Leaves a stage's memory for the process's exit to free. Freeing the indexes of large binaries would take longer than
/// everything else that callsite does after the program has ended.
fn leave_to_exit<T>(stage: T) {
    std::mem::forget(stage);
}

/// Symbolizes batches until the last. It also encodes the finished parts of the tables as a `Draft`, so that little is left to do
/// when the profile is saved.
fn symbolize_batches(
    batches: mpsc::Receiver<Batch>,
    sources: SourceSearch,
    has_ended: &AtomicBool,
    cores: usize,
) -> (Symbolizer, Result<Draft>) {
    let mut symbolizer = Symbolizer::new(sources);
    let mut draft = Ok(Draft::default());
    // While the program runs, half of the cores are left to it.
    let small_pool = rayon::ThreadPoolBuilder::new()
        .num_threads(cores.div_ceil(2))
        .build()
        .ok_or_log("start a thread pool");
    while let Ok(first) = batches.recv() {
        let batch = batches.try_iter().fold(first, Batch::followed_by);
        let work = || -> Result<Draft> {
            symbolizer.add(batch);
            let mut draft: Draft = draft?;
            draft.advance(symbolizer.tables())?;
            Ok(draft)
        };
        draft = match &small_pool {
            Some(pool) if !has_ended.load(Relaxed) => pool.install(work),
            _ => work(),
        };
    }
    (symbolizer, draft)
}

/// Returns how long to wait between batches for the symbolizer. Until a program's CPU usage has first been measured, it
/// counts as keeping every core busy.
fn symbolize_interval(recording: &Recording, cores: usize) -> Duration {
    let Usage { wall_nanoseconds, user_nanoseconds, system_nanoseconds, .. } = recording.metadata.usage();
    let fills_cores =
        (user_nanoseconds + system_nanoseconds) as f64 >= wall_nanoseconds as f64 * (cores as f64 - 0.5);
    let is_large =
        recording.modules.iter().flat_map(|module| module.stamp).any(|file| file.size > LARGE_BINARY_SIZE);
    if fills_cores && is_large { BUSY_SYMBOLIZE_INTERVAL } else { SYMBOLIZE_INTERVAL }
}

/// Lets the processing thread run soon after it is woken, even on a busy machine. The stack copies that wait for it would
/// otherwise pile up, and each of them would need fresh memory. The ptrace sampler unwinds its own stacks.
pub(super) fn keep_up_with_drain(processor: &SharedProcessor) {
    if !processor.lock().recording().metadata.is_traced {
        ask_for_short_slices();
    }
}

/// Runs the processing thread until the last sender is gone. It keeps the numbers of samples in `counts` up to date.
fn process_events(
    shared: Arc<SharedProcessor>,
    mut receiver: Receiver,
    mut output: Output,
    mut feed: BatchSender,
    counts: &Mutex<Progress>,
    cores: usize,
) -> (Recording, Output) {
    let mut hand_over =
        |processor: &SampleProcessor| feed.hand_over(processor.recording(), |id| processor.symbol_source(id));
    keep_up_with_drain(&shared);
    let (mut last_logged, mut last_symbolized) = (Instant::now(), Instant::now());
    while let Some(events) = receiver.next() {
        let mut processor = shared.lock();
        for event in events {
            processor.take(event);
        }
        receiver.set_samples_urgent(processor.are_samples_urgent());
        let Recording { metadata, samples, .. } = processor.recording();
        if let Ok(mut counts) = counts.lock() {
            counts.samples = output.samples() + samples.len();
            counts.lost = metadata.losses.samples;
        }
        // The first comparison only avoids computing the interval for every batch.
        let waited = last_symbolized.elapsed();
        if waited >= SYMBOLIZE_INTERVAL && waited >= symbolize_interval(processor.recording(), cores) {
            hand_over(&processor);
            last_symbolized = Instant::now();
        }
        if last_logged.elapsed() >= LOG_INTERVAL {
            let entry = output.take_entry(processor.recording_mut());
            // The ptrace sampler needs the processor, and a stopped thread must not wait for the disk.
            drop(processor);
            if let Err(entry) = output.write(entry) {
                entry.put_back(shared.lock().recording_mut());
            }
            last_logged = Instant::now();
        }
    }
    leave_to_exit(shared.clone());
    let mut processor = shared.lock();
    hand_over(&processor);
    output.append(processor.recording_mut());
    output.restore(processor.recording_mut());
    let recording = processor.take_recording();
    feed.hand_over(&recording, |id| processor.symbol_source(id));
    (recording, output)
}
