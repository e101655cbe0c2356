//! The choice between the two samplers, and what they have in common.

use super::settings::{Method, Settings};
use super::{perf_events, ptrace};
use crate::events::Unwinder;
use crate::events::queue::Sender;
use crate::target::Running;
use anyhow::{Result, bail, ensure};
use callsite_profile::{Metadata, WALL_CLOCK};
use std::sync::Arc;

/// Sets the method. Returns a notice if that is the second best.
pub fn choose(settings: &mut Settings, wanted: Option<Method>, pid: Option<u32>) -> Result<Option<String>> {
    let has_wall = settings.events.iter().any(|event| event == WALL_CLOCK);
    ensure!(
        !has_wall || wanted != Some(Method::Perf),
        "perf events see only threads that run, so --wall needs --sampler ptrace"
    );
    settings.method = wanted.unwrap_or(if has_wall { Method::Ptrace } else { Method::Perf });
    let Some(refusal) = (wanted.is_none() && !has_wall).then(perf_events::refused).flatten() else {
        return Ok(None);
    };
    if let Some(event) = ptrace::first_lacking(settings) {
        bail!("{event} needs perf events, and {refusal}");
    }
    if let Err(other) = ptrace::probe(pid) {
        bail!("there is no way to sample here.\nPerf events: {refusal}.\nptrace: {other}");
    }
    settings.method = Method::Ptrace;
    Ok(Some(format!(
        "Sampling with ptrace, which slows a busy program by {}, because {refusal}.",
        ptrace::cost(settings)
    )))
}

pub enum Sampler {
    Perf(Box<perf_events::Sampler>),
    Ptrace(ptrace::Sampler),
}

pub enum Sampling {
    Perf(perf_events::Sampling),
    Ptrace(ptrace::Sampling),
}

impl Sampler {
    /// Prepares to sample the process `pid` with its descendants or, without one, the program that
    /// this thread starts next. Also says what will be sampled.
    pub fn open(settings: &Settings, pid: Option<u32>) -> Result<(Self, Metadata)> {
        match settings.method {
            Method::Perf => perf_events::Sampler::open(settings, pid)
                .map(|(sampler, metadata)| (Self::Perf(sampler.into()), metadata)),
            Method::Ptrace => ptrace::Sampler::open(settings, pid)
                .map(|(sampler, metadata)| (Self::Ptrace(sampler), metadata)),
        }
    }

    /// What all events of its recording must be sent with, to stay in order.
    pub fn sender(&self, mut queued: Sender, unwinder: Arc<dyn Unwinder>) -> Sender {
        queued.unwinder = matches!(self, Self::Ptrace(_)).then_some(unwinder);
        queued
    }

    pub(crate) fn start(self, events: Sender) -> Result<Sampling> {
        match self {
            Self::Perf(sampler) => sampler.start(events).map(Sampling::Perf),
            Self::Ptrace(sampler) => sampler.start(events).map(Sampling::Ptrace),
        }
    }
}

impl Sampling {
    /// For a program that has just been started.
    pub(crate) fn follow(&mut self, running: &mut Running) {
        if let Self::Ptrace(sampling) = self {
            sampling.follow(running);
        }
    }

    /// Returns once the last event has been sent.
    pub(crate) fn stop(self) {
        match self {
            Self::Perf(sampling) => sampling.stop(),
            Self::Ptrace(sampling) => sampling.stop(),
        }
    }
}
