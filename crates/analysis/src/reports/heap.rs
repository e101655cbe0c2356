//! `heap`: the totals of the heap, the own lines that allocate and hold the most, and those that have an easy fix.

use super::Report;
use super::lines::{Line, Lines, lines};
use crate::diagnostics::heap::sampling_error;
use crate::diagnostics::thresholds::reaches;
use crate::queries::heap::HeapSample;
use crate::queries::select::Selection;
use anyhow::{Context, Result};
use callsite_profile::{FunctionId, HeapEvent, SourceLine};
use rustc_hash::FxHashMap;
use serde::Serialize;

/// A line is pointed out only if it has this many temporary blocks, or enlarges a block this many times.
const MIN_TEMPORARY_BLOCKS: u64 = 100;
const MIN_GROWTHS: u64 = 8;

/// Every cost is the mean of the runs, since a sum of peaks would mean nothing.
#[derive(Debug, Serialize)]
pub struct Heap {
    pub totals: Totals,
    /// The lines with the largest share of either the bytes or the number of allocations.
    pub allocating: Vec<Allocating>,
    pub peak: Vec<Line>,
    pub unfreed: Vec<Line>,
    /// The allocations of each line that its thread freed almost at once.
    pub temporary: Vec<Allocating>,
    /// The allocations of each line by which `realloc` enlarged a block.
    pub growing: Vec<Allocating>,
    /// The allocated bytes with no own code in their stack.
    pub outside_own_code: u64,
    /// The argument that makes `annotate` show the function that allocates the most.
    #[serde(skip)]
    pub hottest_function: Option<String>,
}

/// The totals of the four events, whatever the filters keep.
#[derive(Debug, Serialize)]
pub struct Totals {
    pub allocated: u64,
    pub allocations: u64,
    pub peak: u64,
    pub unfreed: u64,
    /// When the peak was. This is `None` if there are several runs.
    pub peak_seconds: Option<f64>,
    /// The moment at which `unfreed` was live, if `--time` has chosen one before the end.
    pub unfreed_seconds: Option<f64>,
}

impl Totals {
    /// Nearly every program leaves a few buffers of the C library unfreed.
    pub fn has_notable_unfreed(&self) -> bool {
        reaches(self.unfreed, 1, self.peak)
    }
}

/// A line, whose cost is in bytes, with its number of allocations.
#[derive(Debug, Serialize)]
pub struct Allocating {
    #[serde(flatten)]
    pub line: Line,
    pub allocations: u64,
}

/// The report's event is `allocated`.
pub fn heap(selection: &Selection, limit: Option<usize>) -> Result<Report<Heap>> {
    let of_event = |event| {
        let id = selection.heap_event_id(event);
        id.map(|id| selection.with_event(id))
            .context("the profile has no heap. `callsite record --heap` records it")
    };
    let [allocated, allocations, peak, unfreed] = HeapEvent::ALL.map(of_event);
    let (allocated, allocations, peak, unfreed) = (allocated?, allocations?, peak?, unfreed?);
    let runs = selection.profile.recording.heap_runs().count().max(1) as u64;
    let mean = |sum: u64| (sum + runs / 2) / runs;
    let totals = Totals {
        allocated: mean(allocated.event().total),
        allocations: mean(allocations.event().total),
        peak: mean(peak.event().total),
        unfreed: mean(unfreed.event().total),
        peak_seconds: peak.event().at_seconds,
        unfreed_seconds: unfreed.event().at_seconds,
    };
    let limit = limit.unwrap_or(usize::MAX);
    let per_run = |line: &Line| Line {
        cost: mean(line.cost),
        sampling_error: line.sampling_error.map(mean),
        caller: None,
        ..line.clone()
    };
    let ranked = |bytes: &Lines, counts: &Lines, is_listed: &dyn Fn(&Allocating) -> bool| {
        let counts: FxHashMap<(FunctionId, SourceLine), u64> =
            counts.lines.iter().map(|line| (line.link, mean(line.cost))).collect();
        let row = |line| Allocating {
            line: per_run(line),
            allocations: counts.get(&line.link).copied().unwrap_or(0),
        };
        let mut rows = Vec::from_iter(bytes.lines.iter().map(row).filter(is_listed));
        let share = |row: &Allocating| {
            let of_bytes = row.line.cost as f64 / totals.allocated.max(1) as f64;
            of_bytes.max(row.allocations as f64 / totals.allocations.max(1) as f64)
        };
        rows.sort_by(|first, second| share(second).total_cmp(&share(first)));
        rows.truncate(limit);
        rows
    };
    let pointed_out = |keeps: fn(&HeapSample) -> bool, min_allocations| {
        let [bytes, counts] =
            [&allocated, &allocations].map(|each| lines(&each.with_heap_samples(keeps), None).body);
        ranked(&bytes, &counts, &|row| {
            row.allocations >= min_allocations
                && (reaches(row.line.cost, 1, totals.allocated)
                    || reaches(row.allocations, 1, totals.allocations))
        })
    };
    let temporary = pointed_out(|sample| sample.is_temporary, MIN_TEMPORARY_BLOCKS);
    let growing = pointed_out(|sample| sample.has_grown, MIN_GROWTHS);

    let [bytes, counts, at_peak, at_end] =
        [&allocated, &allocations, &peak, &unfreed].map(|each| lines(each, None));
    let first_lines = |report: &Report<Lines>| report.body.lines.iter().take(limit).map(per_run).collect();
    let heap = Heap {
        allocating: ranked(&bytes.body, &counts.body, &|_| true),
        peak: first_lines(&at_peak),
        unfreed: first_lines(&at_end),
        temporary,
        growing,
        outside_own_code: mean(bytes.body.outside_own_code),
        hottest_function: bytes.body.hottest_function,
        totals,
    };
    let mut report = Report::new(&allocated, heap);
    let notable = [Some(&peak), report.body.totals.has_notable_unfreed().then_some(&unfreed)];
    report.warnings.extend(notable.into_iter().flatten().filter_map(sampling_error));
    Ok(report)
}
