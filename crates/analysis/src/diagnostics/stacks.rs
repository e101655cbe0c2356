//! Warnings about stacks that are truncated or broken.

use super::thresholds::reaches;
use crate::queries::select::Selection;
use callsite_profile::text::units::percent;
use callsite_profile::{Metadata, Module, ModuleId, StackEnd, Truncation, UnwindError};
use std::collections::BTreeMap;

/// A stack copy of this size cannot be raised by much, because a perf record holds less than 64 KB.
const LARGE_STACK_COPY: u32 = 63 << 10;

/// Gives one warning for each reason for an incomplete stack that affects at least 1% of the cost.
pub fn incomplete_stacks(selection: &Selection) -> Vec<String> {
    let recording = &selection.profile.recording;
    // For each reason, this holds the cost by the module in which unwinding stopped.
    let mut costs = BTreeMap::<StackEnd, BTreeMap<ModuleId, u64>>::new();
    for weighted in selection.stacks.iter().filter(|weighted| weighted.end != StackEnd::Complete) {
        if let Some(outermost) = recording.locations_of(weighted.stack).last() {
            let module = recording.locations[outermost].module;
            *costs.entry(weighted.end).or_default().entry(module).or_default() += weighted.amount.total;
        }
    }
    let whole = selection.amount().total;
    let warning = |(end, by_module): (StackEnd, BTreeMap<ModuleId, u64>)| {
        let cost = by_module.values().sum();
        if !reaches(cost, 1, whole) {
            return None;
        }
        let (costliest, _) = by_module.iter().max_by_key(|(_, cost)| **cost)?;
        let module = &recording.modules[*costliest];
        let (kind, mostly_in) = match end {
            StackEnd::Truncated(_) => ("truncated", String::new()),
            _ => ("broken", format!(", mostly in {}", module.file_name())),
        };
        Some(format!(
            "{} of the cost has {kind} stacks ({}{mostly_in}), so the totals of their callers are too low. {}",
            percent(cost, whole),
            end.reason()?,
            advice(end, &recording.metadata, module)
        ))
    };
    costs.into_iter().filter_map(warning).collect()
}

/// Says what would help. `module` is the one in which unwinding stopped most often.
fn advice(end: StackEnd, metadata: &Metadata, module: &Module) -> &'static str {
    let is_imported = metadata.format.is_some();
    let can_copy_more = metadata.stack_size < LARGE_STACK_COPY;
    match end {
        StackEnd::Truncated(_) if is_imported && can_copy_more => {
            "`perf record --call-graph dwarf,65528` and `callsite record` record whole stacks."
        }
        StackEnd::Truncated(Truncation::CopyLimit) if can_copy_more => "Raise --stack-size.",
        StackEnd::Truncated(Truncation::CopyLimit) if !metadata.is_traced => {
            "`callsite record --sampler ptrace` reads whole stacks."
        }
        StackEnd::Broken(UnwindError::Skid) if is_imported => {
            "That is the skid of a precise event. Give perf one without `:p` or `:P`, as in `-e cycles`, or use \
             `callsite record`."
        }
        // Without a stack copy, the callers came from frame pointers.
        StackEnd::Broken(UnwindError::UnmappedCode | UnwindError::FalseReturnAddress)
            if metadata.format.as_deref() == Some("perf.data") && metadata.stack_size == 0 =>
        {
            "`perf record -g` follows frame pointers, and this code keeps none. Use `perf record --call-graph dwarf` \
             or `callsite record`, or build it with -fno-omit-frame-pointer."
        }
        StackEnd::Broken(UnwindError::NoUnwindTable) if module.stamp.is_some() => {
            "Build it with -fasynchronous-unwind-tables."
        }
        _ => "`callsite tree` shows where these stacks end.",
    }
}
