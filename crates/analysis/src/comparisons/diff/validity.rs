//! Whether two profiles can be compared at all. A program that crashed at once is not a faster one.

use super::Settings;
use super::side::Side;
use callsite_profile::{HeapEvent, RunEnd};
use serde::{Serialize, Serializer};
use std::collections::BTreeSet;
use std::fmt;
use std::ops::RangeInclusive;

/// The statuses with which a shell reports a program that it could not run.
const NOT_RUN: RangeInclusive<u8> = 126..=127;
/// The statuses with which it reports one that a signal killed: 128 plus the signal's number.
const KILLED: RangeInclusive<u8> = 129..=192;

/// Why a comparison is invalid. A `usize` is the index of the side at fault.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Invalidity {
    Unfinished(usize),
    /// The program ended with this status, which is not an ordinary one.
    Crashed(usize, u8),
    Interrupted(usize),
    /// The runs of one side ended with these two statuses.
    MixedStatuses(usize, [u8; 2]),
    /// The two sides ended with these statuses.
    OtherStatuses([u8; 2]),
    /// The runs are intervals of `--every` that have different lengths.
    OtherIntervals,
    Empty(usize),
    NothingSelected(usize),
    /// The profile lacks allocations that the other would have shown.
    IncompleteHeap(usize),
}

impl fmt::Display for Invalidity {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        let which = |side: usize| ["earlier", "later"][side];
        formatter.write_str(&match *self {
            Self::Unfinished(side) => {
                format!("the {} profile is the log of a recording that did not finish", which(side))
            }
            Self::Crashed(side, status) if KILLED.contains(&status) => {
                format!("the {} program was killed by signal {} (status {status})", which(side), status - 128)
            }
            Self::Crashed(side, status) => {
                format!("the {} command could not be run (status {status})", which(side))
            }
            Self::Interrupted(side) => format!("the {} program was interrupted", which(side)),
            Self::MixedStatuses(side, [one, other]) => {
                format!(
                    "the {} program exited with {one} in one run and with {other} in another",
                    which(side)
                )
            }
            Self::OtherStatuses([before, after]) => {
                format!("the earlier program exited with {before}, and the later with {after}")
            }
            Self::OtherIntervals => {
                "the intervals of --every have different lengths, so only --normalize can compare them"
                    .to_owned()
            }
            Self::Empty(side) => format!("the {} profile has no samples", which(side)),
            Self::IncompleteHeap(side) => {
                format!("callsite did not record the whole heap of the {} program", which(side))
            }
            Self::NothingSelected(side) => {
                format!("the filters keep no samples of the {} profile", which(side))
            }
        })
    }
}

impl Serialize for Invalidity {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(self)
    }
}

/// The exit statuses of a side's whole runs, in ascending order. A run that callsite stopped had not failed until then.
pub fn statuses(side: &Side) -> Vec<u8> {
    let whole = side.metadata().runs.iter().filter(|run| !run.is_cut_short);
    let status = |end| if let RunEnd::Exited(status) = end { status } else { 0 };
    BTreeSet::from_iter(whole.filter_map(|run| run.end).map(status)).into_iter().collect()
}

/// Finds a side that has lost part of its heap, or lacks more programs than the other side does. A switch to an allocator
/// that callsite cannot intercept would otherwise look like a gain.
fn incomplete_heap(sides: &[Side; 2]) -> Option<Invalidity> {
    let [before, after] =
        sides.each_ref().map(|side| side.selection.heap_event().and(side.metadata().heap.as_ref()));
    let heaps = [before?, after?];
    let unseen = heaps.map(|heap| heap.unseen.iter().filter(|unseen| unseen.is_certain()).count());
    let is_incomplete = |side: usize| {
        let losses = heaps[side].losses;
        let lacks_frees =
            losses.frees > 0 && sides[side].selection.heap_event().is_some_and(HeapEvent::is_live);
        unseen[side] > unseen[1 - side]
            || [losses.records, losses.threads, losses.allocations] != [0; 3]
            || lacks_frees
    };
    (0..2).find(|side| is_incomplete(*side)).map(Invalidity::IncompleteHeap)
}

/// Returns the first reason that applies.
pub fn check(sides: &[Side; 2], settings: &Settings) -> Option<Invalidity> {
    let statuses = sides.each_ref().map(statuses);
    let of_side = |index: usize| {
        let metadata = sides[index].metadata();
        let crash = statuses[index].iter().find(|status| NOT_RUN.contains(status) || KILLED.contains(status));
        if metadata.is_unfinished {
            Some(Invalidity::Unfinished(index))
        } else if let Some(status) = crash {
            Some(Invalidity::Crashed(index, *status))
        } else if let [one, other, ..] = statuses[index][..] {
            Some(Invalidity::MixedStatuses(index, [one, other]))
        } else {
            let is_interrupted =
                !metadata.runs.is_empty() && metadata.runs.iter().all(|run| run.is_cut_short);
            (is_interrupted && settings.length_matters()).then_some(Invalidity::Interrupted(index))
        }
    };
    let other_statuses = match (&statuses[0][..], &statuses[1][..]) {
        (&[before], &[after]) if before != after => Some(Invalidity::OtherStatuses([before, after])),
        _ => None,
    };
    let runs = sides.iter().flat_map(|side| &side.metadata().runs);
    let lengths = BTreeSet::from_iter(runs.filter_map(|run| run.interval_nanoseconds));
    let other_intervals =
        (lengths.len() > 1 && settings.length_matters()).then_some(Invalidity::OtherIntervals);
    // A program may well free all its memory, but one without any allocation was not seen.
    let is_empty = |Side { selection, .. }: &Side| match selection.heap_event() {
        Some(_) => selection.heap_total(HeapEvent::Allocations) == 0,
        None => selection.event().total == 0,
    };
    let empty = sides.iter().position(is_empty).map(Invalidity::Empty);
    // A filter may name a function that has since been renamed, and a gate must not then pass for ever. A cost that is new
    // can be judged, unless it would have to be a share.
    let is_unselected =
        |side: usize| sides[side].selection.amount().total == 0 && sides[side].selection.event().total > 0;
    let nothing_selected = [1, 0]
        .into_iter()
        .find(|&side| is_unselected(side) && (side == 1 || settings.normalize))
        .map(Invalidity::NothingSelected);
    of_side(0)
        .or(of_side(1))
        .or(other_statuses)
        .or(other_intervals)
        .or(incomplete_heap(sides))
        .or(empty)
        .or(nothing_selected)
}
