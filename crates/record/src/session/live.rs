//! One recording from start to finish. It joins the stages, each on its own thread: the sampler,
//! the tracer with its log, and the symboliser. The calling thread watches the program.

use super::runs::Series;
use super::watch::Ending;
use crate::events::queue::Receiver;
use crate::processor::origins::Provenance;
use crate::processor::{SharedTracer, Tracer};
use crate::sources::sampler::Sampler;
use crate::sources::settings::Settings;
use crate::target::signals::Signals;
use crate::target::{Running, Target};
use anyhow::Result;
use callsite_binary::Lookup;
use callsite_binary::remarks::Records;
use callsite_binary::symbolize;
use callsite_binary::symbolize::{Batch, Feed, SourceSearch, Symboliser};
use callsite_profile::file::{Draft, Output};
use callsite_profile::{About, Profile, Program, Recording, Usage};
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
    let (sampler, about) = Sampler::open(&options.settings, target.pid())?;
    let about = About {
        command: target.command_line(),
        pid: target.pid(),
        source_withheld: options.sources.is_withheld,
        started: UNIX_EPOCH.elapsed().ok().map(|time| time.as_nanos() as u64),
        ..about
    };
    // A file's time is taken from a coarser clock.
    let since = if about.pid.is_some() { UNIX_EPOCH } else { SystemTime::now() - Duration::from_millis(50) };
    let tracer = Tracer::new(about, options.lookup.clone(), Provenance::Live { since });
    let (output, displaced) = Output::create(&options.output, tracer.recording())?;
    let ((events, queued), tracer) = (crate::events::queue::queue(), SharedTracer::new(tracer));
    let events = sampler.sender(events, tracer.clone());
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
        let tracing = scope.spawn(|| trace(tracer, queued, output, feed, &counts, cores));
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
        let ((mut recording, output), (mut program, draft)) =
            (tracing.join().expect("a thread panicked"), naming.join().expect("a thread panicked"));
        let (remarks, notes) = options.remarks.read(&program);
        program.remarks = remarks;
        recording.about.notes.extend(notes);
        Ok(Outcome {
            profile: Profile { recording, program },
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
) -> (Program, Result<Draft>) {
    let (mut symboliser, mut draft) = (Symboliser::new(sources), Ok(Draft::default()));
    // The other cores are the program's for as long as it runs.
    let beside_program = rayon::ThreadPoolBuilder::new().num_threads(cores.div_ceil(2)).build();
    while let Ok(first) = unnamed.recv() {
        let batch = unnamed.try_iter().fold(first, Batch::followed_by);
        let work = || {
            symboliser.add(batch);
            draft.and_then(|mut draft: Draft| draft.advance(symboliser.program()).map(|()| draft))
        };
        draft = match &beside_program {
            Ok(pool) if !has_ended.load(Relaxed) => pool.install(work),
            _ => work(),
        };
    }
    let program = symboliser.finish();
    leave_to_exit(symboliser);
    (program, draft)
}

/// A program counts as filling every core until the first account of its time.
fn naming_interval(recording: &Recording, cores: usize) -> Duration {
    let Usage { wall_nanoseconds, user_nanoseconds, system_nanoseconds, .. } = recording.about.usage();
    let fills_cores =
        (user_nanoseconds + system_nanoseconds) as f64 >= wall_nanoseconds as f64 * (cores as f64 - 0.5);
    let is_large =
        recording.modules.iter().flat_map(|module| module.stamp).any(|file| file.size > LARGE_BINARY);
    if fills_cores && is_large { BUSY_NAMING_INTERVAL } else { NAMING_INTERVAL }
}

fn trace(
    shared: Arc<SharedTracer>,
    queued: Receiver,
    mut output: Output,
    mut feed: Feed,
    counts: &Mutex<Progress>,
    cores: usize,
) -> (Recording, Output) {
    let mut hand_over = |tracer: &Tracer| feed.hand_over(tracer.recording(), |id| tracer.material(id));
    let (mut logged, mut named) = (Instant::now(), Instant::now());
    for events in queued {
        let mut tracer = shared.lock();
        events.into_iter().for_each(|event| tracer.take(event));
        let Recording { about, samples, .. } = tracer.recording();
        if let Ok(mut counts) = counts.lock() {
            (counts.samples, counts.lost) = (output.samples() + samples.len(), about.losses.samples);
        }
        if named.elapsed() >= NAMING_INTERVAL && named.elapsed() >= naming_interval(tracer.recording(), cores)
        {
            hand_over(&tracer);
            named = Instant::now();
        }
        if logged.elapsed() >= LOG_INTERVAL {
            output.append(tracer.recording_mut());
            logged = Instant::now();
        }
    }
    leave_to_exit(shared.clone());
    let mut tracer = shared.lock();
    hand_over(&tracer);
    output.append(tracer.recording_mut());
    let mut recording = tracer.take_recording();
    output.restore(&mut recording);
    (recording, output)
}
