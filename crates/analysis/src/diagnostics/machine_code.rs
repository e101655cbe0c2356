//! Explains why a profile lacks machine code, which assembly and loops come from.

use super::modules;
use super::thresholds::reaches;
use crate::queries::select::Selection;
use crate::queries::tally::Tally;
use callsite_profile::{ModuleId, ModuleKind, Profile};

/// Missing code is worth a note if this percentage of the cost is in it.
const MIN_MISSING_PERCENT: u64 = 10;

/// Says why a module has no machine code, on the assumption that it has none.
pub fn why_missing(Profile { recording, tables }: &Profile, id: ModuleId) -> String {
    let (module, debug_status) = (&recording.modules[id], &tables.modules[id]);
    let name = module.file_name();
    match (module.kind, recording.metadata.format.as_deref()) {
        (ModuleKind::Interpreted, _) => {
            "A script has no machine code, because an interpreter runs it.".to_owned()
        }
        (ModuleKind::Kernel, _) => "The profile does not hold the kernel's machine code.".to_owned(),
        (ModuleKind::Synthetic(_), _) => "This frame stands for no code.".to_owned(),
        (_, Some(format @ ("pprof" | "folded stacks" | "perf script"))) => {
            format!(
                "This profile was read from {format}, a format without machine code. `callsite record` keeps the code."
            )
        }
        (ModuleKind::Jit, _) => {
            "The profile has JIT code only if its runtime writes a jitdump file.".to_owned()
        }
        _ => match module.unreadable.as_ref().or(debug_status.problem.as_ref()) {
            Some(reason) => {
                let advice = modules::advice(module, debug_status).unwrap_or_default();
                format!("The profile has no machine code of {name}: {reason}. {advice}").trim_end().to_owned()
            }
            None => format!("The profile has no machine code for this part of {name}."),
        },
    }
}

/// Says why no loops can be found in the costliest module without machine code, unless that is a small part of the cost.
pub fn missing(selection: &Selection) -> Option<String> {
    let Profile { recording, tables } = selection.profile;
    let mut costs = Tally::default();
    for weighted in &selection.stacks {
        // The kernel and a wait are entered from the program's code, and that is where the loops are.
        let mut symbols = recording
            .locations_of(weighted.stack)
            .map(|location| &tables.symbols[tables.resolved[location].symbol]);
        let running = symbols.find(|symbol| {
            !matches!(recording.modules[symbol.module].kind, ModuleKind::Kernel | ModuleKind::Synthetic(_))
        });
        if let Some(symbol) = running.filter(|symbol| symbol.pieces.iter().all(|piece| piece.code.is_empty()))
        {
            costs.add(symbol.module, weighted);
        }
    }
    let missing = costs.iter().map(|(_, cost)| cost).sum();
    let (_, module) = costs.iter().map(|(module, cost)| (cost, *module)).max()?;
    reaches(missing, MIN_MISSING_PERCENT, selection.amount().total)
        .then(|| format!("Loops are found in machine code. {}", why_missing(selection.profile, module)))
}
