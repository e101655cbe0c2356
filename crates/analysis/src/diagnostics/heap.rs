//! Warnings about the heap's events: allocations that were not seen or were lost, and the sampling error.

use super::thresholds::reaches;
use crate::queries::amounts::margin_of_error;
use crate::queries::select::Selection;
use callsite_profile::text::units::{count, percent};
use callsite_profile::{HeapEvent, HeapLosses};

const MAX_UNSEEN_PROGRAMS: usize = 5;
/// An event is known well enough if it has about this many samples.
const ENOUGH_SAMPLES: u64 = 2000;

pub fn warnings(selection: &Selection) -> Vec<String> {
    let Some(heap) = &selection.profile.recording.metadata.heap else { return Vec::new() };
    let mut warnings = Vec::from_iter(heap.unseen.iter().take(MAX_UNSEEN_PROGRAMS).map(ToString::to_string));
    if let more @ 1.. = heap.unseen.len().saturating_sub(MAX_UNSEEN_PROGRAMS) {
        warnings.push(format!("callsite also lacks allocations of {}.", count(more as u64, "other program")));
    }
    if heap.unseen.is_empty() && selection.heap_total(HeapEvent::Allocations) == 0 {
        warnings.push(
            "callsite saw no call of malloc or operator new. The program may get its memory in another way, such as \
             from mmap. `callsite record -e page-faults` shows the lines that touch new memory."
                .to_owned(),
        );
    }
    warnings.extend(losses(heap.losses));
    warnings.extend(sampling_error(selection));
    warnings
}

fn losses(HeapLosses { records, threads, allocations, frees }: HeapLosses) -> Vec<String> {
    let mut warnings = Vec::new();
    if records > 0 {
        warnings.push(format!(
            "callsite stalled, and the program went on without it, so {} of the heap were lost. The totals of allocated \
             and allocations are still exact, and show the lost part as [unsampled]. Those of peak and unfreed may be too \
             high.",
            count(records, "record")
        ));
    }
    if threads > 0 {
        warnings.push(format!(
            "The allocations of {} were not counted, because there were too many threads at once or callsite had stalled.",
            count(threads, "thread")
        ));
    }
    if frees > 0 {
        warnings.push(format!(
            "{} were freed by calls that callsite cannot see, as in a library that was opened with RTLD_DEEPBIND. Each \
             counts as live until its address is used again, so peak and unfreed may be too high.",
            count(frees, "block")
        ));
    }
    if allocations > 0 {
        warnings.push(format!(
            "{} could not be counted, because the program had no address space left. Raise `ulimit -v`.",
            count(allocations, "allocation")
        ));
    }
    warnings
}

/// Warns if sampling leaves much of the event in doubt. If records were lost, the warning about those says more.
pub fn sampling_error(selection: &Selection) -> Option<String> {
    selection.profile.recording.metadata.heap.as_ref().filter(|heap| heap.losses.records == 0)?;
    let (whole, name) = (selection.amount().total, &selection.event().name);
    let stacks =
        |are_sampled| selection.stacks.iter().filter(move |each| (each.amount.samples > 0) == are_sampled);
    let unexplained = stacks(false).map(|each| each.amount.total).sum();
    let variances = || stacks(true).map(|each| each.variance);
    let (variance, largest) = (variances().sum::<f64>(), variances().fold(0.0, f64::max));
    // The total is known, so the noisiest stack is known as well as all the others are. That fails only if the samples are so
    // few that whole lines may have none.
    let is_sparse = reaches(margin_of_error(variance), 30, whole);
    let margin = margin_of_error(if is_sparse { variance } else { variance - largest });
    let advice = match selection.heap_event() {
        Some(HeapEvent::Allocations) => "A lower --heap-interval takes more samples.".to_owned(),
        _ => format!(
            "`--heap-interval {}` would take enough samples.",
            1 << (whole / ENOUGH_SAMPLES).max(1).ilog2().min(30)
        ),
    };
    if reaches(unexplained, 2, whole) {
        Some(format!(
            "{} of the event {name} is in blocks that were counted but not sampled, and is shown as [unsampled]. {advice}",
            percent(unexplained, whole)
        ))
    } else {
        reaches(margin, 10, whole).then(|| {
            format!(
                "The event {name} rests on few samples, so a line's share may be off by up to {:.0} points. {advice}",
                100.0 * margin.min(whole) as f64 / whole as f64
            )
        })
    }
}
