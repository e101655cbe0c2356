//! Warnings about scripts whose frames are missing, and about JIT code that has no names.

use super::modules::jit_advice;
use super::thresholds::reaches;
use crate::queries::select::Selection;
use crate::queries::symbols;
use crate::queries::tally::Tally;
use callsite_profile::text::units::percent;
use callsite_profile::{FrameKind, LocationId, ModuleKind, ScriptFrames, Table};

/// An interpreter's start runs scripts for about this many samples, before callsite can stop it for the first time.
const START_UP_SAMPLES: u64 = 50;
const NOT_STOPPED: &str = "ptrace stopped their threads too seldom. Unless another warning gives the cause, the threads \
                           were short-lived, the machine was very busy, or the recursion was very deep";
const OTHER_CLOCK: &str =
    "Give `perf record` the option `-k mono`, so that it uses the same clock as the jitdump file.";

/// Warns if much of the cost is in an interpreter's eval function, and has no frame of the script that it runs.
pub fn missing_script_frames(selection: &Selection) -> Option<String> {
    let (recording, tables) = (&selection.profile.recording, &selection.profile.tables);
    let (reason, min_samples) = match recording.metadata.script_frames.as_ref()? {
        _ if selection.heap_event().is_some() => ("the stacks of allocations have only native frames", 0),
        ScriptFrames::Read if recording.metadata.is_traced => return None,
        ScriptFrames::Read => (NOT_STOPPED, START_UP_SAMPLES),
        ScriptFrames::Unavailable(reason) => (reason.as_str(), 0),
    };
    let symbol_of = |location: LocationId| &tables.symbols[tables.resolved[location].symbol];
    callsite_runtimes::all().find_map(|runtime| {
        let eval_function = runtime.eval_function()?;
        let is_eval = |location| symbols::root(tables, symbol_of(location)).name == eval_function;
        let is_eval: Table<LocationId, bool> = recording.locations.keys().map(is_eval).collect();
        let (mut cost, mut samples) = (0, 0);
        for weighted in &selection.stacks {
            let locations = || recording.locations_of(weighted.stack);
            if locations().any(|location| is_eval[location])
                && locations().all(|location| symbol_of(location).kind != FrameKind::Interpreted)
            {
                (cost, samples) = (cost + weighted.amount.total, samples + weighted.amount.samples);
            }
        }
        let whole = selection.amount().total;
        (reaches(cost, 5, whole) && samples > min_samples).then(|| {
            format!(
                "{} of the cost lacks its {} frames, because {reason}.",
                percent(cost, whole),
                runtime.name()
            )
        })
    })
}

/// Warns if much of the cost is in JIT code without a name, and says how its runtime would name it.
pub fn unnamed_jit_code(selection: &Selection) -> Vec<String> {
    let (recording, tables) = (&selection.profile.recording, &selection.profile.tables);
    if recording.modules.iter().all(|module| module.kind != ModuleKind::Jit) {
        return Vec::new();
    }
    let mut costs = Tally::<&str>::default();
    for weighted in &selection.stacks {
        // Only the innermost JIT frame counts, since that is the one that would get the cost.
        let mut frames = selection.profile.frames(weighted.stack);
        if let Some(frame) = frames.find(|frame| frame.kind == FrameKind::Jit)
            && !tables.modules[frame.module].is_named_by_profile
            && tables.instantiations[frame.instantiation].linkage_name.is_none()
        {
            let has_imported_jitdump =
                recording.metadata.format.is_some() && tables.modules[frame.module].debug_file.is_some();
            costs.add(
                if has_imported_jitdump { OTHER_CLOCK } else { jit_advice(&recording.modules[frame.module]) },
                weighted,
            );
        }
    }
    let whole = selection.amount().total;
    let mut notable = Vec::from_iter(costs.iter().filter(|(_, cost)| reaches(*cost, 5, whole)));
    notable.sort_unstable();
    let warning = |(advice, cost)| {
        format!("{} of the cost is in code made at run time that has no name. {advice}", percent(cost, whole))
    };
    notable.into_iter().map(warning).collect()
}
