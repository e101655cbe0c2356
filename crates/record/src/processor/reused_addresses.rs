//! Telling apart the pieces of JIT code that have had the same address, by the time of each sample.
//!
//! This waits for the end of the recording, because a runtime may write its jitdump file long after it has run the code.

use super::stack_table::StackTable;
use callsite_binary::{JitDump, SymbolSource};
use callsite_profile::{Address, Caller, Location, LocationId, ModuleId, Recording, RunId, StackId, Table};
use rustc_hash::FxHashMap;

/// `origins` has the time of each run's start on the clock of jitdump files.
pub fn resolve(
    recording: &mut Recording,
    stacks: &mut StackTable,
    sources: &Table<ModuleId, SymbolSource>,
    origins: &FxHashMap<RunId, u64>,
) {
    let dumps: Table<ModuleId, Option<&JitDump>> =
        sources.iter().map(|source| source.jitdump.as_deref().filter(|dump| dump.path().is_some())).collect();
    if dumps.iter().all(Option::is_none) {
        return;
    }
    dumps.iter().flatten().for_each(|dump| dump.update());

    // An address is unambiguous if it had the same code, or none, throughout the recording.
    let first_time = origins.values().min().copied();
    let is_ambiguous = |Location { module, address }: &Location| {
        dumps[*module].zip(address.in_pieces()).is_some_and(|(dump, address)| {
            dump.covers(address)
                && dump.load_at(address, first_time).and(dump.load_at(address, None)).is_none()
        })
    };
    let ambiguous: Table<LocationId, bool> = recording.locations.iter().map(is_ambiguous).collect();
    let mut is_affected = Table::<StackId, bool>::new();
    for stack in &recording.stacks {
        let has_affected_caller = matches!(stack.caller, Caller::Stack(caller) if is_affected[caller]);
        is_affected.push(has_affected_caller || ambiguous[stack.location]);
    }

    let affected = recording.samples.iter().enumerate().filter(|(_, sample)| is_affected[sample.stack]);
    let affected = affected.filter_map(|(index, sample)| {
        Some((index, sample.stack, origins.get(&sample.run)?.saturating_add(sample.time)))
    });
    let mut new_locations = FxHashMap::<Location, LocationId>::default();
    for (index, stack, time) in Vec::from_iter(affected) {
        let mut locations = Vec::from_iter(recording.locations_of(stack));
        for id in locations.iter_mut().filter(|id| ambiguous[**id]) {
            let Location { module, address: Address::Process(address) } = recording.locations[*id] else {
                continue;
            };
            let Some(dump) = dumps[module] else { continue };
            let address = match dump.load_at(address.0, Some(time)) {
                load if load == dump.load_at(address.0, None) => continue,
                Some(load) => Address::Reused { address, load },
                None => Address::None,
            };
            let entry = new_locations.entry(Location { module, address });
            *id = *entry.or_insert_with_key(|location| recording.locations.push_and_get_key(*location));
        }
        let outermost = recording.stacks_from(stack).last().unwrap_or(stack);
        let end = recording.stacks[outermost].caller;
        let resolved = stacks.intern(recording, locations.into_iter(), end);
        recording.samples.replace_stack(index, stack, resolved);
    }
}
