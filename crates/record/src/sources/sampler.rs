//! Choosing between the perf events sampler and the ptrace sampler, and one interface to both.

use super::settings::{Method, Settings};
use super::{perf_events, ptrace};
use crate::events::Unwinder;
use crate::events::queue::Sender;
use crate::process::{Running, Scope};
use anyhow::{Result, bail, ensure};
use callsite_profile::{Metadata, WALL_CLOCK};
use std::sync::Arc;

/// Sets `settings.method` to the sampler that the user asked for, or else to the best one that the kernel allows.
/// Returns a notice for the user if callsite has to fall back to ptrace.
pub fn choose_sampler(
    settings: &mut Settings,
    requested: Option<Method>,
    scope: Scope,
) -> Result<Option<String>> {
    let has_wall = settings.events.iter().any(|event| event == WALL_CLOCK);
    ensure!(
        !has_wall || requested != Some(Method::Perf),
        "perf events see only threads that run, so --wall needs --sampler ptrace"
    );
    settings.method = requested.unwrap_or(if has_wall { Method::Ptrace } else { Method::Perf });
    ensure!(
        scope != Scope::Machine || settings.method == Method::Perf,
        "--all needs perf events, so it works with neither --wall nor --sampler ptrace"
    );
    if requested.is_some() || has_wall || scope == Scope::Machine {
        return Ok(None);
    }
    let Err(refusal) = perf_events::probe() else { return Ok(None) };
    if let Some(event) = ptrace::first_lacking(settings) {
        bail!("{event} needs perf events, and {refusal}");
    }
    if let Err(ptrace_refusal) = ptrace::probe(scope.pid()) {
        bail!("there is no way to sample here.\nPerf events: {refusal}.\nptrace: {ptrace_refusal}");
    }
    settings.method = Method::Ptrace;
    Ok(Some(format!(
        "Sampling with ptrace, which slows a busy program by {}, because {refusal}.",
        ptrace::cost(settings)
    )))
}

/// A sampler that is ready but has not been started.
pub enum Sampler {
    Perf(Box<perf_events::Sampler>),
    Ptrace(ptrace::Sampler),
}

/// A sampler that is running.
pub enum Sampling {
    Perf(perf_events::Sampling),
    Ptrace(ptrace::Sampling),
}

impl Sampler {
    /// Prepares to sample. The metadata describes the events that will be sampled.
    pub fn open(settings: &Settings, scope: Scope) -> Result<(Self, Metadata)> {
        match settings.method {
            Method::Perf => perf_events::Sampler::open(settings, scope)
                .map(|(sampler, metadata)| (Self::Perf(sampler.into()), metadata)),
            Method::Ptrace => ptrace::Sampler::open(settings, scope.pid())
                .map(|(sampler, metadata)| (Self::Ptrace(sampler), metadata)),
        }
    }

    /// Returns the sender that every event of this recording must go through, so that the events stay in order. The ptrace
    /// sampler calls the unwinder directly, so all other events must bypass the queue too.
    pub fn sender(&self, mut sender: Sender, unwinder: Arc<dyn Unwinder>) -> Sender {
        sender.unwinder = matches!(self, Self::Ptrace(_)).then_some(unwinder);
        sender
    }

    pub(crate) fn start(self, events: Sender) -> Result<Sampling> {
        match self {
            Self::Perf(sampler) => sampler.start(events).map(Sampling::Perf),
            Self::Ptrace(sampler) => sampler.start(events).map(Sampling::Ptrace),
        }
    }
}

impl Sampling {
    /// Tells the sampler about the program that has just been started. perf events need no telling, because the program
    /// inherits them.
    pub(crate) fn follow(&mut self, running: &mut Running) {
        if let Self::Ptrace(sampling) = self {
            sampling.follow(running);
        }
    }

    /// Stops sampling, and returns once the last event has been sent.
    pub(crate) fn stop(self) {
        match self {
            Self::Perf(sampling) => sampling.stop(),
            Self::Ptrace(sampling) => sampling.stop(),
        }
    }
}
