//! Choosing between the perf events sampler and the ptrace sampler, and one interface to both.

use super::settings::{Method, Settings};
use super::{heap, perf_events, ptrace};
use crate::events::Unwinder;
use crate::events::queue::Sender;
use crate::process::{Running, Scope};
use anyhow::{Context, Result, bail, ensure};
use callsite_profile::{BranchSampling, Metadata, ScriptFrames, WALL_CLOCK};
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
    ensure!(
        !has_wall || settings.branch_overhead.is_none(),
        "--branches pauses the program, which --wall would count as its time. Record them separately"
    );
    settings.method = requested.unwrap_or(if has_wall { Method::Ptrace } else { Method::Perf });
    ensure!(
        scope != Scope::Machine || settings.method == Method::Perf,
        "--all needs perf events, so it works with neither --wall nor --sampler ptrace"
    );
    if requested.is_some() || has_wall || scope == Scope::Machine {
        return Ok(None);
    }
    let Err(refusal) = perf_events::probe() else {
        settings.may_trace = true;
        return Ok(None);
    };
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

/// The samplers of a run, when they are ready but have not been started. With both, ptrace samples only what perf events
/// cannot.
pub struct Sampler {
    perf: Option<perf_events::Sampler>,
    ptrace: Option<ptrace::Sampler>,
}

/// The samplers of a run, while they are running.
pub struct Sampling {
    perf: Option<perf_events::Sampling>,
    ptrace: Option<ptrace::Sampling>,
    pub heap: Option<heap::Sampling>,
}

impl Sampler {
    /// Prepares to sample. The metadata describes the events that will be sampled.
    pub fn open(settings: &Settings, scope: Scope) -> Result<(Self, Metadata)> {
        let (sampler, metadata) = match settings.method {
            Method::Perf => {
                let (perf, mut metadata) = perf_events::Sampler::open(settings, scope)?;
                let burst_overhead = settings.branch_overhead.filter(|_| !perf.has_branch_stacks());
                if burst_overhead.is_some() {
                    const NEEDS_PTRACE: &str =
                        "this CPU offers no branch records, so --branches needs ptrace";
                    ensure!(scope != Scope::Machine, "{NEEDS_PTRACE}, which does not work with --all");
                    ptrace::probe(scope.pid()).context(NEEDS_PTRACE)?;
                }
                let ptrace =
                    ptrace::Sampler::beside_perf(&mut metadata, scope.pid(), settings, burst_overhead);
                (Self { perf: Some(perf), ptrace }, metadata)
            }
            Method::Ptrace => {
                let (ptrace, metadata) = ptrace::Sampler::open(settings, scope.pid())?;
                (Self { perf: None, ptrace: Some(ptrace) }, metadata)
            }
        };
        let branches = settings.branch_overhead.map(|_| BranchSampling::default());
        let script_frames = (!settings.ignores_scripts).then(|| sampler.script_frames(settings, scope));
        Ok((sampler, Metadata { branches, script_frames, ..metadata }))
    }

    /// Whether the frames of scripts can be read, which takes ptrace.
    fn script_frames(&self, settings: &Settings, scope: Scope) -> ScriptFrames {
        ScriptFrames::Unavailable(String::from(match &self.ptrace {
            Some(ptrace) if ptrace.reads_scripts() => return ScriptFrames::Read,
            _ if scope == Scope::Machine => {
                "--all never stops a program. Record that program alone, or with --pid"
            }
            _ if !settings.may_trace => "--sampler perf never stops the program. Leave that option out",
            _ => "callsite reads them only if it samples exactly one clock, such as cpu-clock",
        }))
    }

    /// Returns the sender that every event of this recording must go through, so that the events stay in order. Without
    /// perf events, all samples go to the unwinder directly, so all other events must bypass the queue too.
    pub fn sender(&self, mut sender: Sender, unwinder: Arc<dyn Unwinder>) -> Sender {
        sender.unwinder = self.perf.is_none().then_some(unwinder);
        sender
    }

    /// `second_unwinder` is for ptrace if it works beside perf events, whose events go through the queue.
    pub(crate) fn start(self, events: Sender, second_unwinder: Arc<dyn Unwinder>) -> Result<Sampling> {
        let perf = self.perf.map(|perf| perf.start(events.clone())).transpose()?;
        let unwinder = events.unwinder.clone().unwrap_or(second_unwinder);
        match self.ptrace.map(|ptrace| ptrace.start(events, unwinder)).transpose() {
            Ok(ptrace) => Ok(Sampling { perf, ptrace, heap: None }),
            Err(error) => {
                Sampling { perf, ptrace: None, heap: None }.stop();
                Err(error)
            }
        }
    }
}

impl Sampling {
    /// Tells the sampler about the program that has just been started. perf events need no telling, because the program
    /// inherits them.
    pub(crate) fn follow(&mut self, running: &mut Running) {
        if let Some(ptrace) = &mut self.ptrace {
            ptrace.follow(running);
        }
    }

    /// Stops sampling, and returns once the last event has been sent.
    pub(crate) fn stop(self) {
        if let Some(heap) = self.heap {
            heap.stop();
        }
        if let Some(ptrace) = self.ptrace {
            ptrace.stop();
        }
        if let Some(perf) = self.perf {
            perf.stop();
        }
    }
}
