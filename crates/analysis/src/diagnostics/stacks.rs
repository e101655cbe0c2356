//! Warnings about stacks that are truncated or broken.

use super::thresholds::reaches;
use crate::queries::select::Selection;
use callsite_profile::names::library_paths::is_installed;
use callsite_profile::text::units::percent;
use callsite_profile::{Frame, Metadata, ModuleKind, Profile, StackEnd, Truncation, Unit, UnwindError};
use std::collections::BTreeMap;

/// A stack copy of this size cannot be raised by much, because a perf record holds less than 64 KB.
const LARGE_STACK_COPY: u32 = 63 << 10;
const ASSEMBLY_EXTENSIONS: [&str; 3] = [".s", ".S", ".asm"];

/// Gives one warning for each reason for an incomplete stack that affects at least 1% of the cost.
pub fn incomplete_stacks(selection: &Selection) -> Vec<String> {
    let profile = selection.profile;
    // For each reason, this holds the cost by the symbol in which unwinding stopped, with one of its frames.
    let mut costs = BTreeMap::<StackEnd, BTreeMap<_, (u64, Frame)>>::new();
    for weighted in selection.stacks.iter().filter(|weighted| weighted.end != StackEnd::Complete) {
        let outermost = profile.recording.locations_of(weighted.stack).last();
        if let Some(frame) = outermost.and_then(|location| profile.tables.chain(location).last()) {
            costs.entry(weighted.end).or_default().entry(frame.symbol).or_insert((0, frame)).0 +=
                weighted.amount.total;
        }
    }
    let whole = selection.amount().total;
    let warning = |(end, by_symbol): (StackEnd, BTreeMap<_, (u64, Frame)>)| {
        let cost = by_symbol.values().map(|(cost, _)| cost).sum();
        if !reaches(cost, 1, whole) {
            return None;
        }
        let mut by_module = BTreeMap::<_, u64>::new();
        by_symbol.values().for_each(|(cost, frame)| *by_module.entry(frame.module).or_default() += cost);
        let (_, frame) = by_symbol.values().max_by_key(|(cost, frame)| (by_module[&frame.module], *cost))?;
        let (kind, mostly_in, advice) = match end {
            StackEnd::Broken(error) => (
                "broken",
                format!(", mostly in {}", profile.recording.modules[frame.module].file_name()),
                advice_for_broken(error, frame, profile).map(str::to_owned),
            ),
            StackEnd::Truncated(truncation) => {
                ("truncated", String::new(), advice_for_truncated(truncation, frame, selection))
            }
            StackEnd::Complete | StackEnd::Recovered(_) => return None,
        };
        Some(format!(
            "{} of the cost has {kind} stacks ({}{mostly_in}), so the totals of their callers are too low. {}",
            percent(cost, whole),
            end.reason()?,
            advice.as_deref().unwrap_or("`callsite tree` shows where these stacks end.")
        ))
    };
    costs.into_iter().filter_map(warning).collect()
}

/// Says what would help. `frame` is the one at which unwinding stopped most often.
fn advice_for_truncated(truncation: Truncation, frame: &Frame, selection: &Selection) -> Option<String> {
    let profile = selection.profile;
    let Metadata { format, stack_size, is_traced, .. } = &profile.recording.metadata;
    let can_copy_more = *stack_size < LARGE_STACK_COPY;
    let remedy = match selection.event().unit {
        Unit::Nanoseconds if format.is_some() => "`callsite record` recovers such stacks.",
        Unit::Nanoseconds => {
            "If you gave --sampler perf or --user-only, leave it out. `--sampler ptrace` always reads whole stacks."
        }
        _ => "For this event, only frame pointers lead further.",
    };
    Some(match truncation {
        _ if selection.heap_event().is_some() => {
            "An allocation keeps only the innermost part of a large stack.".to_owned()
        }
        _ if *is_traced => return None,
        Truncation::LargeFrame | Truncation::UntouchedPage
            if is_installed(&profile.recording.modules[frame.module].path) =>
        {
            format!(
                "A large frame in {} is the cause in most of them. {remedy}",
                profile.recording.modules[frame.module].file_name()
            )
        }
        Truncation::LargeFrame | Truncation::UntouchedPage => format!(
            "The frame of {} is the cause in most of them. Build it and its callers with -fno-omit-frame-pointer, or move its \
             large variables off the stack. {remedy}",
            profile.tables.functions[frame.function].name
        ),
        Truncation::OtherStack => format!(
            "Perf events copy only the current stack, and Go, for example, runs C on another one. {remedy}"
        ),
        _ if format.is_some() && can_copy_more => {
            "`perf record --call-graph dwarf,65528` and `callsite record` record whole stacks.".to_owned()
        }
        Truncation::CopyLimit if can_copy_more => "Raise --stack-size.".to_owned(),
        Truncation::CopyLimit => remedy.to_owned(),
        Truncation::NotRecorded | Truncation::ChainEnded => return None,
    })
}

fn advice_for_broken(error: UnwindError, frame: &Frame, profile: &Profile) -> Option<&'static str> {
    let (metadata, module) = (&profile.recording.metadata, &profile.recording.modules[frame.module]);
    let source = profile.tables.path(frame.at.file);
    Some(match error {
        UnwindError::Skid if metadata.format.is_some() => {
            "That is the skid of a precise event. Give perf one without `:p` or `:P`, as in `-e cycles`, or use \
             `callsite record`."
        }
        // Without a stack copy, the callers came from frame pointers.
        UnwindError::UnmappedCode | UnwindError::FalseReturnAddress
            if metadata.format.as_deref() == Some("perf.data") && metadata.stack_size == 0 =>
        {
            "`perf record -g` follows frame pointers, and this code keeps none. Use `perf record --call-graph dwarf` \
             or `callsite record`, or build it with -fno-omit-frame-pointer."
        }
        UnwindError::NoUnwindTable if module.kind == ModuleKind::Jit => {
            "This is JIT code. Have its runtime keep frame pointers, as Java does with -XX:+PreserveFramePointer. \
             A few of a runtime's own stubs have none even then."
        }
        UnwindError::NoUnwindTable if module.stamp.is_none() => return None,
        UnwindError::NoUnwindTable if is_installed(&module.path) => {
            "Install its debug symbols package, which may have the table."
        }
        UnwindError::NoUnwindTable => match source {
            Some(path) if ASSEMBLY_EXTENSIONS.iter().any(|extension| path.ends_with(extension)) => {
                "This is assembly code. Describe its frames with .cfi directives."
            }
            Some(_) => {
                "Build it with -fasynchronous-unwind-tables, and give any assembly in it .cfi directives."
            }
            None => {
                "If this is assembly code, describe its frames with .cfi directives. A compiler needs \
                     -fasynchronous-unwind-tables."
            }
        },
        _ => return None,
    })
}
