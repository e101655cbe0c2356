//! `info`: how the profile was made, and what is in it.

use super::branches::BranchSummary;
use super::{Omitted, Report};
use crate::diagnostics::modules;
use crate::queries::amounts::{Amount, EventTotal};
use crate::queries::select::Selection;
use crate::queries::tally::Tally;
use callsite_profile::{HeapLosses, Label, ModuleId, Recovery, StackEnd};
use serde::Serialize;
use std::cmp::Reverse;
use std::collections::BTreeMap;

#[derive(Debug, Serialize)]
pub struct Info {
    /// The kind of file that the profile was read from, or `None` if callsite recorded it.
    pub format: Option<String>,
    pub runs: usize,
    pub command: Vec<String>,
    /// The process that callsite attached to, if it did not start the command.
    pub pid: Option<u32>,
    pub events: Vec<Event>,
    /// The number of samples that the kernel dropped or that could not be written.
    pub lost: u64,
    pub wall_seconds: f64,
    pub user_seconds: f64,
    pub system_seconds: f64,
    pub unsampled_system_seconds: f64,
    /// The system time that ptrace sampled while perf events sampled the user time.
    pub traced_system_seconds: f64,
    /// Whether the CPU time of the samples includes the time in the kernel.
    pub includes_system_time: bool,
    /// The sampler, `perf` or `ptrace`, if callsite recorded the profile.
    pub sampler: Option<&'static str>,
    /// The largest number of bytes of stack that a sample copied.
    pub stack_size: u32,
    /// How many samples have complete, truncated and broken stacks.
    pub stacks: Stacks,
    /// This is `None` for a profile without branch records.
    pub branches: Option<BranchSummary>,
    /// This is `None` unless the heap was recorded.
    pub heap: Option<HeapSummary>,
    pub threads: Vec<Thread>,
    pub modules: Vec<Module>,
    pub omitted_threads: Omitted,
    pub omitted_modules: Omitted,
}

#[derive(Debug, Serialize)]
pub struct Event {
    #[serde(flatten)]
    pub total: EventTotal,
    /// The cost between two samples, if that is fixed.
    pub period: Option<u64>,
}

#[derive(Debug, Serialize)]
pub struct HeapSummary {
    /// The mean number of bytes between two samples, or `None` if callsite adapted it to the program.
    pub interval: Option<u64>,
    pub lost: HeapLosses,
}

#[derive(Debug, Default, Serialize)]
pub struct Stacks {
    pub complete: u64,
    pub truncated: u64,
    pub broken: u64,
    /// The number of samples for each reason for an incomplete stack.
    pub reasons: BTreeMap<&'static str, u64>,
    pub recovered: Recovered,
}

/// How many of the complete stacks needed more than the unwind tables and the copy of the stack, by the way in which they
/// were recovered.
#[derive(Debug, Default, Serialize)]
pub struct Recovered {
    pub instructions: u64,
    pub frame_pointers: u64,
    pub joined: u64,
    pub traced: u64,
}

#[derive(Debug, Serialize)]
pub struct Thread {
    pub pid: u32,
    pub tid: u32,
    pub name: String,
    pub labels: Vec<Label>,
    #[serde(flatten)]
    pub amount: Amount,
}

#[derive(Debug, Serialize)]
pub struct Module {
    pub path: String,
    pub build_id: Option<String>,
    pub debug_info: bool,
    pub debug_file: Option<String>,
    pub symbol_table: bool,
    /// A phrase that says where the module's names came from.
    pub found: String,
    pub problem: Option<String>,
    pub advice: Option<String>,
    #[serde(rename = "self")]
    pub self_cost: u64,
}

pub fn info(selection: &Selection, limit: Option<usize>) -> Report<Info> {
    let (recording, tables) = (&selection.profile.recording, &selection.profile.tables);
    let metadata = &recording.metadata;
    let (mut stacks, recoveries) = (Stacks::default(), recording.stack_recoveries());
    let mut module_costs = Tally::<ModuleId>::default();
    for weighted in &selection.stacks {
        let samples = weighted.amount.samples;
        match weighted.end {
            StackEnd::Complete | StackEnd::Recovered(_) => stacks.complete += samples,
            StackEnd::Truncated(_) => stacks.truncated += samples,
            StackEnd::Broken(_) => stacks.broken += samples,
        }
        match recoveries[weighted.stack] {
            Some(Recovery::Instructions) => stacks.recovered.instructions += samples,
            Some(Recovery::FramePointers) => stacks.recovered.frame_pointers += samples,
            Some(Recovery::Joined) => stacks.recovered.joined += samples,
            Some(Recovery::Traced) => stacks.recovered.traced += samples,
            None => {}
        }
        if let Some(reason) = weighted.end.reason() {
            *stacks.reasons.entry(reason).or_default() += samples;
        }
        module_costs.add(recording.locations[recording.stacks[weighted.stack].location].module, weighted);
    }

    // A thread has one row for each combination of labels that its samples have.
    let mut amounts = BTreeMap::<_, Amount>::new();
    for sample in selection.samples() {
        let amount = Amount { samples: sample.count, total: sample.weight };
        amounts.entry((sample.thread, sample.labels)).or_default().add(amount);
    }
    let mut threads = Vec::from_iter(amounts.into_iter().map(|((thread, labels), amount)| {
        let callsite_profile::Thread { pid, tid, name, .. } = recording.threads[thread].clone();
        Thread { pid, tid, name, labels: recording.labels(labels).to_vec(), amount }
    }));
    threads.sort_by_key(|thread| Reverse(thread.amount.total));
    let modules =
        recording.modules.iter_enumerated().zip(&tables.modules).map(|((id, module), debug_status)| Module {
            path: module.path.clone(),
            build_id: module.build_id.clone(),
            debug_info: debug_status.debug_file.is_some(),
            debug_file: debug_status.debug_file.clone(),
            symbol_table: debug_status.symbol_table,
            found: modules::names_source(module, debug_status),
            problem: modules::problem(module, debug_status),
            advice: modules::advice(module, debug_status),
            self_cost: module_costs.get(&id),
        });
    let mut modules: Vec<_> = modules.collect();
    modules.sort_by_key(|module| Reverse(module.self_cost));

    let usage = metadata.usage();
    let seconds = |nanoseconds| std::time::Duration::from_nanos(nanoseconds).as_secs_f64();
    let events = selection
        .events
        .iter()
        .zip(&metadata.events)
        .map(|(total, kind)| Event { total: total.clone(), period: kind.period });
    let info = Info {
        format: metadata.format.clone(),
        runs: metadata.runs.len(),
        command: metadata.command.clone(),
        pid: metadata.pid,
        events: events.collect(),
        lost: [
            metadata.losses.samples,
            metadata.losses.unwritten,
            metadata.heap.as_ref().map_or(0, |heap| heap.losses.records),
        ]
        .into_iter()
        .fold(0, u64::saturating_add),
        wall_seconds: seconds(usage.wall_nanoseconds),
        user_seconds: seconds(usage.user_nanoseconds),
        system_seconds: seconds(usage.system_nanoseconds),
        unsampled_system_seconds: seconds(metadata.unsampled_system_nanoseconds()),
        traced_system_seconds: seconds(metadata.traced_system_nanoseconds.unwrap_or(0)),
        includes_system_time: metadata.includes_system_time()
            || selection.profile.recording.separates_system_time(),
        sampler: metadata.format.is_none().then_some(if metadata.is_traced { "ptrace" } else { "perf" }),
        stack_size: metadata.stack_size,
        stacks,
        branches: BranchSummary::of(recording),
        heap: metadata.heap.as_ref().map(|heap| HeapSummary { interval: heap.interval, lost: heap.losses }),
        omitted_threads: Omitted::cut(&mut threads, limit, |thread| thread.amount.total),
        omitted_modules: Omitted::cut(&mut modules, limit, |module| module.self_cost),
        threads,
        modules,
    };
    Report::new(selection, info)
}
