//! Warnings about cost that the samples do not show: too few samples, lost samples, and time that was not sampled.

use super::thresholds::reaches;
use crate::queries::select::Selection;
use callsite_profile::text::units::{cost, count, duration, grouped, percent};
use callsite_profile::{EventKind, Unit, WALL_CLOCK};

/// With fewer samples than this, a share can be wrong by ten percentage points.
const MIN_SAMPLES: u64 = 100;
/// A shorter time is not worth a warning. The kernel accounts for CPU time in ticks of up to 10 ms, and starting a
/// program takes a few ticks.
const NEGLIGIBLE_NANOSECONDS: u64 = 50_000_000;

/// Warns if the profile, or what the filters keep of it, has too few samples for its shares to be reliable.
pub fn few_samples(selection: &Selection) -> Option<String> {
    const WIDEN_FILTERS: &str = "Widen the filters, or run `callsite info` to see what the profile has.";
    let (event, selected) = (selection.event(), selection.amount().samples);
    let metadata = &selection.profile.recording.metadata;
    if metadata.format.is_some() {
        if selected >= MIN_SAMPLES || !event.has_sample_counts {
            return None;
        }
        return Some(format!(
            "There {} only {}, so the shares are rough. {}",
            if selected == 1 { "is" } else { "are" },
            count(selected, "sample"),
            if selected < event.samples {
                WIDEN_FILTERS
            } else {
                "Profile for longer, or merge several files with `callsite import`."
            }
        ));
    }
    let usage = metadata.usage();
    let advice = match event.unit {
        _ if metadata.is_system_wide => "Record for longer, or while the machine is busier.",
        _ if usage.processes_left > 0 => "The work may have been done after the program exited.",
        Unit::Nanoseconds => "Give the program more work, or sample more often with -F.",
        _ => "Give the program more work, or sample more often with -c.",
    };
    match (event.samples, selected) {
        // The warning about losses explains this.
        (0, _) if metadata.losses.unwritten > 0 => None,
        (0, _) if event.unit == Unit::Occurrences => {
            Some(format!("No samples of {} were taken. {advice}", event.name))
        }
        // The run was long enough, so the cause is one that other warnings describe, such as time in the kernel.
        (0, _) if usage.user_nanoseconds.max(usage.system_nanoseconds) >= NEGLIGIBLE_NANOSECONDS => {
            Some("No samples were taken.".to_owned())
        }
        (0, _) => Some(format!(
            "No samples were taken, because the run was too short, with {} on the CPU. {advice}",
            duration(usage.user_nanoseconds + usage.system_nanoseconds)
        )),
        (_, 0) => Some(format!("The filters leave no samples. {WIDEN_FILTERS}")),
        (..MIN_SAMPLES, _) => {
            let rough = format!("With only {}, the shares are rough.", count(selected, "sample"));
            // The warning about system time has the advice for the first case.
            Some(if metadata.unsampled_system_nanoseconds() > event.total.max(NEGLIGIBLE_NANOSECONDS) {
                format!("Too little of the run was outside the kernel. {rough}")
            } else {
                format!("The run was too short. {rough} {advice}")
            })
        }
        (_, ..MIN_SAMPLES) => Some(format!(
            "The filters leave only {}, so the shares are rough. Widen the filters, or record for longer.",
            count(selected, "sample")
        )),
        _ => None,
    }
}

/// Warns if the program exited before the processes that it had started.
pub fn processes_left(selection: &Selection) -> Option<String> {
    let left = selection.profile.recording.metadata.usage().processes_left;
    (left > 0).then(|| {
        let (processes, their) = if left == 1 {
            ("1 process was".to_owned(), "Its")
        } else {
            (format!("{} processes were", grouped(left)), "Their")
        };
        format!(
            "{processes} left running when the program exited. {their} later work is not in the profile. \
             `callsite record --wait-all` includes it."
        )
    })
}

/// Warns that a report shows only one half of a file that is the difference of two profiles. Costs are never negative,
/// so such a file has one event for the stacks that grew and one for those that shrank.
pub fn difference_profile(selection: &Selection) -> Option<String> {
    let event = selection.event();
    let name =
        event.name.strip_suffix(EventKind::INCREASE).or(event.name.strip_suffix(EventKind::DECREASE))?;
    let total = |suffix| {
        let half = selection.events.iter().find(|event| event.name.strip_suffix(suffix) == Some(name));
        half.map_or(0, |event| event.total)
    };
    let (increase, decrease) = (total(EventKind::INCREASE), total(EventKind::DECREASE));
    let sign = if decrease > increase { "-" } else { "+" };
    let net = cost(increase.abs_diff(decrease), event.unit);
    let (verb, other_verb, other_suffix, other_total) = if event.name.ends_with(EventKind::INCREASE) {
        ("grew", "shrank", EventKind::DECREASE, decrease)
    } else {
        ("shrank", "grew", EventKind::INCREASE, increase)
    };
    let mut warning = format!(
        "This file is a difference of two profiles, in which {name} changed by {sign}{net}. These are the stacks \
         that {verb}."
    );
    if other_total > 0 {
        let amount = cost(other_total, event.unit);
        warning += &format!(" Others {other_verb} by {amount}, which `--event {name}{other_suffix}` shows.");
    }
    Some(warning)
}

/// Warns about samples and side-band records that were lost, and about throttling.
pub fn losses(selection: &Selection) -> Vec<String> {
    let recording = &selection.profile.recording;
    let losses = recording.metadata.losses;
    let taken =
        losses.samples.saturating_add(losses.unwritten).saturating_add(recording.samples.len() as u64);
    let advice = if recording.metadata.format.is_some() {
        "Give perf a lower -F, or a higher -m."
    } else {
        "Lower -F or --stack-size, or raise `ulimit -l`."
    };
    let mut warnings = Vec::new();
    // A loss of under one sample in a thousand is not worth a warning.
    if reaches(losses.samples.saturating_mul(10), 1, taken) {
        warnings.push(format!(
            "{} of the samples ({}) were lost because the kernel's buffer was full, so costs are too low. {advice}",
            percent(losses.samples, taken),
            losses.samples,
        ));
    }
    // One of the profile's notes gives the cause of this loss, and what helps.
    if losses.unwritten > 0 {
        warnings.push(format!(
            "{} of the samples ({}) are missing from the profile's file, so costs are too low.",
            percent(losses.unwritten, taken),
            grouped(losses.unwritten)
        ));
    }
    if losses.side_band > 0 {
        warnings.push(format!(
            "The kernel dropped {} of mappings and threads because its buffer was full, so some names may be \
             missing or wrong. {advice}",
            count(losses.side_band, "record")
        ));
    }
    if losses.throttles > 0 {
        warnings.push(format!(
            "The kernel paused sampling {} because the rate was too high, so costs are too low. Lower -F.",
            count(losses.throttles, "time")
        ));
    }
    warnings
}

/// Whether the event's samples should add up to the CPU time that the kernel has measured for the program.
fn is_program_cpu_time(selection: &Selection) -> bool {
    let (event, metadata) = (selection.event(), &selection.profile.recording.metadata);
    event.unit == Unit::Nanoseconds
        && metadata.format.is_none()
        && !metadata.is_system_wide
        && event.name != WALL_CLOCK
}

/// The system time that the samples of a CPU clock leave out, if it is a large part of the CPU time.
pub fn missing_system_time(selection: &Selection) -> Option<u64> {
    let metadata = &selection.profile.recording.metadata;
    (is_program_cpu_time(selection) && metadata.misses_much_system_time())
        .then(|| metadata.unsampled_system_nanoseconds())
}

/// Compares the samples of a CPU clock with the kernel's own accounting, and warns about time that they miss.
pub fn unsampled_time(selection: &Selection) -> Vec<String> {
    if !is_program_cpu_time(selection) {
        return Vec::new();
    }
    let (event, metadata) = (selection.event(), &selection.profile.recording.metadata);
    let usage = metadata.usage();
    let (wall, system) = (usage.wall_nanoseconds, metadata.unsampled_system_nanoseconds());
    // This is the CPU time that the samples should add up to.
    let expected = usage.user_nanoseconds.saturating_add(usage.system_nanoseconds - system);
    let cpu = expected.max(event.total).saturating_add(system);

    let mut warnings = Vec::new();
    // If samples could not be written, the CPU time is too low, and the gap says nothing about waiting.
    let unpaused = wall.saturating_sub(metadata.branches.map_or(0, |branches| branches.paused_nanoseconds));
    if metadata.losses.unwritten == 0 && unpaused / 2 > cpu && unpaused - cpu > 4 * NEGLIGIBLE_NANOSECONDS {
        let cause = if usage.runnable_nanoseconds >= (unpaused - cpu) / 2 {
            format!(
                "Its threads waited {} for a free CPU, so the machine is too busy or the CPU quota is too low.",
                duration(usage.runnable_nanoseconds)
            )
        } else {
            "Time spent waiting is not in the profile. `callsite record --wall` shows it.".to_owned()
        };
        // The recording may be shorter than the program's run, so this does not say how long the program ran.
        warnings.push(format!(
            "The recording covers {}, and the program was on the CPU for {}. {cause}",
            duration(wall),
            duration(cpu)
        ));
    }
    if metadata.misses_much_system_time() {
        let advice = if metadata.traced_system_nanoseconds.is_some() {
            "An ordinary user's recording misses the system time of short processes, and of those that callsite may \
             not trace. A recording as root includes it, and so does `callsite record --sampler ptrace`."
        } else if metadata.runs.iter().any(|run| run.interval_nanoseconds.is_some()) {
            "With --every, only a recording as root or with --sampler ptrace includes that time."
        } else {
            "To include that time, record with neither --user-only nor --sampler perf."
        };
        warnings.push(format!(
            "{} of system time, {} of the CPU time, was not sampled. Lines that make system calls or touch \
             new memory cost more than they show. {advice}",
            duration(system),
            percent(system, system.saturating_add(event.total))
        ));
    }
    // The margin is wide because the kernel only estimates the split between user and system time, from timer ticks.
    let unexplained = expected.saturating_sub(event.total);
    let has_losses = metadata.losses.samples > 0 || metadata.losses.unwritten > 0;
    if !has_losses && unexplained >= 2 * NEGLIGIBLE_NANOSECONDS && reaches(unexplained, 20, cpu) {
        let (kind, caveat) = if metadata.includes_system_time() {
            ("CPU", "")
        } else {
            ("user", " The kernel also reports much of a very short process's system time as user time.")
        };
        warnings.push(format!(
            "The samples cover {} of {} of {kind} time. They miss programs that raise their privileges and, unless \
             you record as root, part of each very short process or thread.{caveat}",
            duration(event.total),
            duration(expected),
        ));
    }
    warnings
}
