//! One recording from start to finish. It joins the stages, each on its own thread: the sampler,
//! the tracer with its log, and the symboliser. The calling thread watches the program.

use super::runs::Series;
use super::watch::Ending;
use crate::events::queue::Receiver;
use crate::processor::origins::Provenance;
use crate::processor::{SampleProcessor, SharedProcessor};
use crate::sources::sampler::Sampler;
use crate::sources::settings::Settings;
use crate::target::signals::Signals;
use crate::target::{Running, Target};
use anyhow::Result;
use callsite_binary::Lookup;
use callsite_binary::remarks::Records;
use callsite_binary::symbolize;
use callsite_binary::symbolize::{Batch, Feed, SourceSearch, Symbolizer};
use callsite_profile::file::{Draft, Output};
use callsite_profile::{Metadata, Profile, Recording, SymbolTables, Usage};
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, Mutex, mpsc};
use std::thread;
use std::time::{Duration, Instant, SystemTime, UNIX_EPOCH};

const LOG_INTERVAL: Duration = Duration::from_millis(250);
const NAMING_INTERVAL: Duration = Duration::from_millis(40);
/// For a large program that fills every core. One that ends sooner is not slowed by naming at all.
const BUSY_NAMING_INTERVAL: Duration = Duration::from_secs(3);
/// A smaller binary is quick to name, and may be a temporary one whose source is about to go.
const LARGE_BINARY: u64 = 8 << 20;

pub struct Options {
    pub settings: Settings,
    pub output: PathBuf,
    pub runs: u32,
    pub duration: Option<Duration>,
    pub lookup: Arc<Lookup>,
    pub sources: SourceSearch,
    pub remarks: Records,
}

#[derive(Clone, Copy, Default)]
pub struct Progress {
    /// The number of this one and of all, if there are several.
    pub run: Option<(u32, u32)>,
    /// In this run.
    pub elapsed: Duration,
    pub samples: usize,
    pub lost: u64,
}

/// A recording that has stopped. Its program may still be running.
pub struct Outcome {
    pub profile: Profile,
    pub unsaved: Unsaved,
    pub running: Running,
    pub ending: Ending,
}

/// Until it is saved, the profile's file is still a log.
pub struct Unsaved {
    output: Output,
    draft: Result<Draft>,
}

impl Unsaved {
    pub fn save(self, profile: &Profile) -> Result<()> {
        self.output.finish(profile, self.draft?)
    }
}

/// Whether the kernel and the output would allow a recording.
pub fn check(settings: &Settings, output: &Path) -> Result<()> {
    Sampler::open(settings, None)?;
    Output::check(output)
}

/// An error means that the program was never started. There is no progress while callsite is suspended.
pub fn record(
    target: Target,
    options: Options,
    signals: &Signals,
    mut progress: impl FnMut(Option<Progress>),
) -> Result<Outcome> {
    let (sampler, metadata) = Sampler::open(&options.settings, target.pid())?;
    let metadata = Metadata {
        command: target.command_line(),
        pid: target.pid(),
        source_withheld: options.sources.is_withheld,
        started: UNIX_EPOCH.elapsed().ok().map(|time| time.as_nanos() as u64),
        ..metadata
    };
    // A file's time is taken from a coarser clock.
    let since =
        if metadata.pid.is_some() { UNIX_EPOCH } else { SystemTime::now() - Duration::from_millis(50) };
    let processor = SampleProcessor::new(metadata, options.lookup.clone(), Provenance::Live { since });
    let (output, displaced) = Output::create(&options.output, processor.recording())?;
    let ((events, queued), processor) = (crate::events::queue::queue(), SharedProcessor::new(processor));
    let events = sampler.sender(events, processor.clone());
    let (settings, runs, duration) = (&options.settings, options.runs, options.duration);
    let mut series = Series { target, settings, runs, duration, signals, events };
    let first = match series.start(sampler) {
        Ok(first) => first,
        Err(error) => {
            displaced.undo();
            return Err(error);
        }
    };
    drop(displaced);

    let counts = Mutex::new(Progress::default());
    let ((feed, unnamed), has_ended) = (symbolize::feed(), &AtomicBool::new(false));
    let cores = thread::available_parallelism().map_or(1, usize::from);
    thread::scope(|scope| {
        let tracing = scope.spawn(|| trace(processor, queued, output, feed, &counts, cores));
        let naming = scope.spawn(move || name(unnamed, options.sources, has_ended, cores));
        let (running, ending) = series.finish(first, |run, elapsed| {
            let run = (runs > 1).then_some((run, runs));
            progress(elapsed.map(|elapsed| Progress {
                run,
                elapsed,
                ..counts.lock().map(|counts| *counts).unwrap_or_default()
            }));
        });
        has_ended.store(true, Relaxed);
        while let Some(servers) = options.lookup.servers.as_ref().filter(|_| !naming.is_finished()) {
            if signals.wait(Duration::from_millis(2)).is_some() {
                servers.cancel();
            }
        }
        let ((mut recording, output), (mut tables, draft)) =
            (tracing.join().expect("a thread panicked"), naming.join().expect("a thread panicked"));
        let (remarks, notes) = options.remarks.read(&tables);
        tables.remarks = remarks;
        recording.metadata.notes.extend(notes);
        Ok(Outcome {
            profile: Profile { recording, tables },
            unsaved: Unsaved { output, draft },
            running,
            ending,
        })
    })
}

/// Freeing the indexes of large binaries takes longer than all else that follows a program's exit.
fn leave_to_exit<T>(stage: T) {
    std::mem::forget(stage);
}

fn name(
    unnamed: mpsc::Receiver<Batch>,
    sources: SourceSearch,
    has_ended: &AtomicBool,
    cores: usize,
) -> (SymbolTables, Result<Draft>) {
    let (mut symbolizer, mut draft) = (Symbolizer::new(sources), Ok(Draft::default()));
    // The other cores are the program's for as long as it runs.
    let beside_program = rayon::ThreadPoolBuilder::new().num_threads(cores.div_ceil(2)).build();
    while let Ok(first) = unnamed.recv() {
        let batch = unnamed.try_iter().fold(first, Batch::followed_by);
        let work = || {
            symbolizer.add(batch);
            draft.and_then(|mut draft: Draft| draft.advance(symbolizer.tables()).map(|()| draft))
        };
        draft = match &beside_program {
            Ok(pool) if !has_ended.load(Relaxed) => pool.install(work),
            _ => work(),
        };
    }
    let tables = symbolizer.finish();
    leave_to_exit(symbolizer);
    (tables, draft)
}

/// A program counts as filling every core until the first account of its time.
fn naming_interval(recording: &Recording, cores: usize) -> Duration {
    let Usage { wall_nanoseconds, user_nanoseconds, system_nanoseconds, .. } = recording.metadata.usage();
    let fills_cores =
        (user_nanoseconds + system_nanoseconds) as f64 >= wall_nanoseconds as f64 * (cores as f64 - 0.5);
    let is_large =
        recording.modules.iter().flat_map(|module| module.stamp).any(|file| file.size > LARGE_BINARY);
    if fills_cores && is_large { BUSY_NAMING_INTERVAL } else { NAMING_INTERVAL }
}

fn trace(
    shared: Arc<SharedProcessor>,
    queued: Receiver,
    mut output: Output,
    mut feed: Feed,
    counts: &Mutex<Progress>,
    cores: usize,
) -> (Recording, Output) {
    let mut hand_over =
        |processor: &SampleProcessor| feed.hand_over(processor.recording(), |id| processor.symbol_source(id));
    let (mut logged, mut named) = (Instant::now(), Instant::now());
    for events in queued {
        let mut processor = shared.lock();
        events.into_iter().for_each(|event| processor.take(event));
        let Recording { metadata, samples, .. } = processor.recording();
        if let Ok(mut counts) = counts.lock() {
            (counts.samples, counts.lost) = (output.samples() + samples.len(), metadata.losses.samples);
        }
        if named.elapsed() >= NAMING_INTERVAL
            && named.elapsed() >= naming_interval(processor.recording(), cores)
        {
            hand_over(&processor);
            named = Instant::now();
        }
        if logged.elapsed() >= LOG_INTERVAL {
            output.append(processor.recording_mut());
            logged = Instant::now();
        }
    }
    leave_to_exit(shared.clone());
    let mut processor = shared.lock();
    hand_over(&processor);
    output.append(processor.recording_mut());
    let mut recording = processor.take_recording();
    output.restore(&mut recording);
    (recording, output)
}
