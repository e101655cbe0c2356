//! The sampler built on `ptrace`. One thread traces the program, since only the thread that attached may.

mod address_space;
mod alarm;
mod ignored_signals;
mod poll;
mod proc_files;
mod refusal;
mod requests;
mod restart;
mod thread;
mod time_accounting;
mod timeouts;
mod tracer;
mod transfer;
pub mod user_regs;

pub use refusal::probe;

use super::settings::{Rate, Settings};
use crate::events::queue::Sender;
use crate::target::Running;
use anyhow::{Context, Result, bail, ensure};
use callsite_profile::names::event_name;
use callsite_profile::{EventKind, Metadata, Unit, WALL_CLOCK};
use std::os::unix::thread::JoinHandleExt;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, mpsc};
use std::thread::JoinHandle;
use std::time::{Duration, Instant};
use time_accounting::Clocks;
use tracer::Tracer;

/// docs/benchmarks.md has its cost. A round number would fall into step with the program's own timers.
const DEFAULT_FREQUENCY: u64 = 249;
const HIGHEST_FREQUENCY: u64 = 10_000;
const SECOND: u64 = 1_000_000_000;
const CPU_CLOCKS: [&str; 2] = ["cpu-clock", "task-clock"];

fn period(settings: &Settings) -> u64 {
    match settings.rate.unwrap_or(Rate::Frequency(DEFAULT_FREQUENCY)) {
        Rate::Frequency(frequency) => SECOND / frequency,
        Rate::Period(period) => period,
    }
}

/// How much it slows a busy program, in words.
pub fn cost(settings: &Settings) -> String {
    let frequency = SECOND / period(settings).max(1);
    match frequency > DEFAULT_FREQUENCY {
        true => format!("10% or more at {frequency} Hz"),
        false => format!("up to 10% at {frequency} Hz, or more if it fills every core"),
    }
}

/// Of the events that were asked for.
pub fn first_lacking(settings: &Settings) -> Option<&str> {
    settings
        .events
        .iter()
        .map(String::as_str)
        .find(|event| *event != WALL_CLOCK && !CPU_CLOCKS.contains(&event_name(event)))
}

pub struct Sampler {
    clocks: Clocks,
    pid: Option<u32>,
}

pub struct Sampling {
    /// Takes the program that was started.
    child: Option<mpsc::Sender<u32>>,
    reaped: Option<mpsc::Receiver<(i32, i32)>>,
    is_ending: Arc<AtomicBool>,
    /// Returns its own ID.
    thread: JoinHandle<i32>,
}

impl Sampler {
    pub fn open(settings: &Settings, pid: Option<u32>) -> Result<(Self, Metadata)> {
        if let Some(event) = first_lacking(settings) {
            bail!(
                "{event} needs perf events. ptrace, which --wall uses too, samples only cpu-clock and {WALL_CLOCK}"
            );
        }
        let period = period(settings);
        ensure!(
            period >= SECOND / HIGHEST_FREQUENCY,
            "ptrace takes at most {HIGHEST_FREQUENCY} samples a second. Lower -F, or raise -c"
        );
        probe(pid)?;
        let mut metadata = Metadata { is_traced: true, ..Metadata::default() };
        let mut clocks = Clocks { period, cpu: None, wall: None };
        let default = settings.events.is_empty().then_some(CPU_CLOCKS[0]);
        for name in settings.events.iter().map(|event| event_name(event)).chain(default) {
            let kind = EventKind { name: name.to_owned(), unit: Unit::Nanoseconds, period: Some(period) };
            if name == WALL_CLOCK { &mut clocks.wall } else { &mut clocks.cpu }
                .get_or_insert_with(|| metadata.events.push_and_get_key(kind));
        }
        Ok((Self { clocks, pid }, metadata))
    }

    pub fn start(self, events: Sender) -> Result<Sampling> {
        let ((child, started), (reaping, reaped), (tell, told)) =
            (mpsc::channel(), mpsc::channel(), mpsc::channel());
        let (is_ending, origin) = (Arc::new(AtomicBool::new(false)), Instant::now());
        let ends = is_ending.clone();
        let thread = std::thread::Builder::new().name("ptrace".into()).spawn(move || {
            super::scheduling::ask_for_short_slices();
            let mut tracer = Tracer::new(self.clocks, origin, events, reaping);
            if let (Ok(ready), Some(pid)) = (&mut tracer, self.pid)
                && let Err(error) = ready.attach(pid, false)
            {
                tracer = Err(error);
            }
            match tracer {
                Err(error) => drop(tell.send(Err(error))),
                Ok(mut tracer) => {
                    let _ = tell.send(Ok(()));
                    if self.pid.is_some() || started.recv().map(|pid| tracer.attach_to_child(pid)).is_ok() {
                        tracer.run(&ends);
                    }
                }
            }
            nix::unistd::gettid().as_raw()
        })?;
        told.recv().context("the sampler did not start")??;
        Ok(Sampling { child: Some(child), reaped: Some(reaped), is_ending, thread })
    }
}

impl Sampling {
    pub fn follow(&mut self, running: &mut Running) {
        if let Some((pid, child)) = running.child().zip(self.child.take()) {
            running.reaped = self.reaped.take();
            let _ = child.send(pid);
        }
    }

    /// The kernel lets a thread's tracees go when it exits. To detach them would mean stopping each.
    pub fn stop(self) {
        self.is_ending.store(true, Relaxed);
        drop(self.child);
        let _ = nix::sys::pthread::pthread_kill(self.thread.as_pthread_t(), alarm::SIGNAL);
        let tid = self.thread.join().expect("a thread panicked");
        // A thread can be joined a moment before that.
        while std::path::Path::new(&format!("/proc/self/task/{tid}")).exists() {
            std::thread::sleep(Duration::from_micros(50));
        }
    }
}
