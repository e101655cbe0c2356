//! Warnings about the heap's events: allocations that were not seen or were lost, and the sampling error.

use super::thresholds::reaches;
use crate::queries::amounts::margin_of_error;
use crate::queries::select::Selection;
use callsite_profile::text::units::{count, percent};
use callsite_profile::{HeapEvent, HeapLosses};

const MAX_UNSEEN_PROGRAMS: usize = 5;
const MORE_SAMPLES: &str =
    "A lower --heap-interval, such as 4k, takes more samples, and 1 records every allocation.";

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

fn losses(HeapLosses { records, threads, allocations }: HeapLosses) -> Vec<String> {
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
    let margin = margin_of_error(stacks(true).map(|each| each.variance).sum());
    if reaches(unexplained, 2, whole) {
        Some(format!(
            "{} of {name} is in blocks that were counted but not sampled, and is shown as [unsampled]. {MORE_SAMPLES}",
            percent(unexplained, whole)
        ))
    } else {
        reaches(margin, 10, whole).then(|| {
            format!(
                "Few blocks of {name} were sampled, so a line's cost may be off by up to {} of the whole. {MORE_SAMPLES}",
                percent(margin.min(whole), whole)
            )
        })
    }
}
