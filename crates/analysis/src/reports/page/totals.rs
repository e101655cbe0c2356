//! The cost of each function, module and thread, by the IDs of the catalogue.

use crate::queries::select::Selection;
use crate::queries::tally::Tally;
use crate::queries::threads;
use crate::reports::top;
use callsite_profile::{FunctionId, ModuleId, Profile, ThreadId};
use rustc_hash::FxHashMap;
use serde::Serialize;
use std::cmp::Reverse;
use std::collections::BTreeMap;

#[derive(Serialize)]
#[cfg_attr(feature = "testing", derive(ts_rs::TS))]
pub struct FunctionTotal {
    pub id: FunctionId,
    #[serde(rename = "self")]
    pub self_cost: u64,
    pub total: u64,
    /// The part of `total` in which the function ran inlined.
    pub inlined_total: u64,
}

#[derive(Serialize)]
#[cfg_attr(feature = "testing", derive(ts_rs::TS))]
pub struct ModuleTotal {
    pub id: ModuleId,
    #[serde(rename = "self")]
    pub self_cost: u64,
    pub total: u64,
    /// The self cost of each function within this module, the costliest first.
    pub functions: Vec<(FunctionId, u64)>,
}

#[derive(Serialize)]
#[cfg_attr(feature = "testing", derive(ts_rs::TS))]
pub struct ThreadTotal {
    pub tid: u32,
    pub total: u64,
}

#[derive(Serialize)]
#[cfg_attr(feature = "testing", derive(ts_rs::TS))]
pub struct ProcessTotal {
    pub pid: u32,
    pub name: String,
    pub total: u64,
    /// The cost of each of its threads, the costliest first.
    pub threads: Vec<(ThreadId, u64)>,
}

/// The rows of `top`.
pub fn functions(selection: &Selection) -> Vec<FunctionTotal> {
    let rows = top::top(selection, top::Options::default()).body.functions.into_iter();
    rows.map(|top::Row { link: (id, _), self_cost, total, inlined_total, .. }| FunctionTotal {
        id,
        self_cost,
        total,
        inlined_total,
    })
    .collect()
}

/// The modules, ordered by self cost.
pub fn modules(selection: &Selection) -> Vec<ModuleTotal> {
    let Profile { recording, tables } = selection.profile;
    let (mut totals, mut self_costs) = (Tally::default(), FxHashMap::<_, Tally<_>>::default());
    for weighted in &selection.stacks {
        for location in recording.locations_of(weighted.stack) {
            totals.add(tables.symbols[tables.resolved[location].symbol].module, weighted);
        }
        if let Some(frame) = selection.profile.frames(weighted.stack).next() {
            self_costs.entry(frame.module).or_default().add(frame.function, weighted);
        }
    }
    let mut modules = Vec::from_iter(totals.iter().map(|(&id, total)| {
        let costs = self_costs.get(&id).into_iter().flat_map(Tally::iter);
        let mut functions = Vec::from_iter(costs.map(|(function, cost)| (*function, cost)));
        functions.sort_by_key(|&(function, cost)| (Reverse(cost), function));
        ModuleTotal { id, self_cost: functions.iter().map(|(_, cost)| cost).sum(), total, functions }
    }));
    modules.sort_by_key(|module| (Reverse((module.self_cost, module.total)), module.id));
    modules
}

/// The threads, in the order of their IDs. A thread that changed its name is listed once.
pub fn threads(selection: &Selection) -> Vec<ThreadTotal> {
    let mut totals = BTreeMap::<u32, u64>::new();
    for (thread, amount) in selection.by_thread.iter_enumerated().filter(|(_, amount)| !amount.is_empty()) {
        *totals.entry(selection.profile.recording.threads[thread].tid).or_default() += amount.total;
    }
    totals.into_iter().map(|(tid, total)| ThreadTotal { tid, total }).collect()
}

/// The processes, the costliest first. One that changed its name has a row for each name.
pub fn processes(selection: &Selection) -> Vec<ProcessTotal> {
    let identities = threads::processes(&selection.profile.recording.threads);
    let mut by_process = BTreeMap::<_, Vec<_>>::new();
    for (thread, amount) in selection.by_thread.iter_enumerated().filter(|(_, amount)| !amount.is_empty()) {
        by_process.entry(identities[thread]).or_default().push((thread, amount.total));
    }
    let mut processes = Vec::from_iter(by_process.into_iter().map(|((pid, name), mut threads)| {
        threads.sort_by_key(|(_, total)| Reverse(*total));
        ProcessTotal {
            pid,
            name: name.to_owned(),
            total: threads.iter().map(|(_, total)| total).sum(),
            threads,
        }
    }));
    processes.sort_by_key(|process| Reverse(process.total));
    processes
}
