//! The total cost of each run of the two profiles, and the choice of the runs that are compared.

use crate::comparisons::statistics::{MIN_OUTLIER_DISTANCE, median, outliers};
use crate::queries::select::Selection;
use callsite_profile::{RunId, Table, Unit, WALL_CLOCK};

/// A count of samples is not an outlier within this many of its standard deviations.
const SAMPLING_DEVIATIONS: f64 = 5.0;

/// One run can always be left out as an outlier, and otherwise one in this many.
const RUNS_PER_OUTLIER: usize = 5;

/// Runs whose counted totals are within this fraction of each other have done the same work.
const MAX_REPEATABLE_RANGE: f64 = 0.001;

/// The total cost of one run.
#[derive(Clone, Copy, Debug, Default)]
pub struct RunTotal {
    pub cost: f64,
    /// The variance of `cost` that comes from sampling alone.
    pub sampling_variance: f64,
}

impl RunTotal {
    /// `pseudocount` is added so that a cost of zero has a logarithm.
    pub fn logarithm(&self, pseudocount: f64) -> f64 {
        (self.cost + pseudocount).ln()
    }
}

/// The totals of the earlier and the later profile.
#[derive(Clone, Debug, Default)]
pub struct Totals {
    pub runs: [Vec<RunTotal>; 2],
    /// Whether the runs took turns, so that those at the same index belong to one round.
    pub are_paired: bool,
    /// Whether the costs are times that callsite recorded, which vary with the machine's state.
    pub are_timed: bool,
    /// Whether the costs are the CPU times that the kernel measured, and not sums of samples.
    pub are_measured: bool,
    /// Whether the costs are exact totals of the heap.
    pub are_counted: bool,
    /// Whether the later program is slow only in some of its runs. Those are then its behaviour, and no outliers.
    pub is_intermittent: bool,
}

impl Totals {
    /// Returns the totals of the runs that were not cut short, with the IDs of those runs. A profile that has no other
    /// runs keeps all of them.
    pub fn of(selections: [&Selection; 2]) -> (Self, [Vec<RunId>; 2]) {
        let metadata = selections.map(|selection| &selection.profile.recording.metadata);
        let ids = metadata.map(|metadata| {
            let has_whole_run = metadata.runs.iter().any(|run| !run.is_cut_short);
            Vec::from_iter(
                metadata.runs.keys().filter(|id| !metadata.runs[*id].is_cut_short || !has_whole_run),
            )
        });
        let are_timed = [0, 1].iter().all(|&side| {
            metadata[side].format.is_none() && selections[side].event().unit == Unit::Nanoseconds
        });
        let cpu_time = |side: usize, id: RunId| {
            let usage = &metadata[side].runs[id];
            usage.user_nanoseconds.saturating_add(usage.system_nanoseconds)
        };
        let are_measured = are_timed
            && selections
                .iter()
                .all(|selection| selection.event().name != WALL_CLOCK && !selection.is_filtered())
            && [0, 1]
                .iter()
                .all(|&side| !ids[side].is_empty() && ids[side].iter().all(|id| cpu_time(side, *id) > 0));
        let have_counts = metadata.iter().all(|metadata| !metadata.lacks_sample_counts);
        let runs = [0, 1].map(|side| {
            let sampled = sampled_totals(selections[side], have_counts);
            let total = |id: &RunId| match are_measured {
                true => RunTotal { cost: cpu_time(side, *id) as f64, sampling_variance: 0.0 },
                // The ticks of a clock are regular, so their number is off by at most one at each end of a run.
                false if are_timed && !selections[side].is_filtered() => {
                    let period = metadata[side].events[selections[side].event].period.unwrap_or(0) as f64;
                    RunTotal { sampling_variance: period.powi(2) / 2.0, ..sampled[*id] }
                }
                false => sampled[*id],
            };
            Vec::from_iter(ids[side].iter().map(total))
        });
        let are_paired =
            metadata[0].series.is_some() && metadata[0].series == metadata[1].series && ids[0] == ids[1];
        let are_counted = selections.into_iter().all(has_exact_total);
        (Self { runs, are_paired, are_timed, are_measured, are_counted, is_intermittent: false }, ids)
    }

    /// Adds the runs of another round.
    pub fn extend(&mut self, round: Self) {
        let Self { runs: [before, after], are_timed, are_measured, are_counted, .. } = round;
        self.runs[0].extend(before);
        self.runs[1].extend(after);
        (self.are_paired, self.are_timed, self.are_measured) = (true, are_timed, are_measured);
        self.are_counted = are_counted;
    }

    /// Multiplies the costs of each side by its factor.
    pub fn scale(&mut self, factors: [f64; 2]) {
        for (runs, factor) in self.runs.iter_mut().zip(factors) {
            for run in runs {
                *run = RunTotal {
                    cost: run.cost * factor,
                    sampling_variance: run.sampling_variance * factor.powi(2),
                };
            }
        }
    }

    pub fn means(&self) -> [f64; 2] {
        self.runs
            .each_ref()
            .map(|runs| runs.iter().map(|run| run.cost).sum::<f64>() / runs.len().max(1) as f64)
    }

    pub fn logarithms(&self) -> [Vec<f64>; 2] {
        let has_zero = self.runs.iter().flatten().any(|run| run.cost == 0.0);
        let smallest =
            self.runs.iter().flatten().map(|run| run.cost).filter(|cost| *cost > 0.0).reduce(f64::min);
        let pseudocount = if has_zero { smallest.unwrap_or(1.0) } else { 0.0 };
        self.runs.each_ref().map(|runs| runs.iter().map(|run| run.logarithm(pseudocount)).collect())
    }

    /// If the totals are counted, and the runs of each side agree, this is the range of their logarithms. Most programs
    /// allocate the same in every run, and a few runs are then enough.
    pub fn repeatable_within(&self) -> Option<f64> {
        let range = |values: &Vec<f64>| {
            values.iter().copied().fold(f64::MIN, f64::max) - values.iter().copied().fold(f64::MAX, f64::min)
        };
        let range: f64 = self.logarithms().iter().map(range).sum();
        (self.are_counted && range <= MAX_REPEATABLE_RANGE).then_some(range)
    }

    /// The logarithm of the ratio in each round, for runs that are paired.
    pub fn log_ratios(&self) -> Vec<f64> {
        let [before, after] = self.logarithms();
        before.iter().zip(after).map(|(before, after)| after - before).collect()
    }

    /// The variance of the logarithm of one run's cost that comes from sampling alone, for each side.
    pub fn sampling_variances(&self) -> [f64; 2] {
        [0, 1].map(|side| {
            let (runs, mean) = (&self.runs[side], self.means()[side]);
            let variance = runs.iter().map(|run| run.sampling_variance).sum::<f64>() / runs.len() as f64;
            if mean > 0.0 { variance / mean.powi(2) } else { 0.0 }
        })
    }

    /// Finds the runs whose cost is far from that of the others. Paired runs are judged by their ratio.
    pub fn outliers(&self) -> Outliers {
        let sampling_deviation = self.sampling_variances().iter().sum::<f64>().sqrt();
        let min_distance = MIN_OUTLIER_DISTANCE.max(SAMPLING_DEVIATIONS * sampling_deviation);
        let count_above = |values: &[f64], indexes: &[usize]| {
            indexes.iter().filter(|index| values[**index] > median(values)).count()
        };
        let (mut indexes, slow) = if self.are_paired {
            let ratios = self.log_ratios();
            let [rounds] = outliers([&ratios], min_distance);
            let slow_after = count_above(&ratios, &rounds);
            ([rounds.clone(), rounds.clone()], [rounds.len() - slow_after, slow_after])
        } else {
            let logarithms = self.logarithms();
            let indexes = outliers(logarithms.each_ref().map(Vec::as_slice), min_distance);
            let slow = [0, 1].map(|side| count_above(&logarithms[side], &indexes[side]));
            (indexes, slow)
        };
        for (indexes, runs) in indexes.iter_mut().zip(&self.runs) {
            indexes.truncate((runs.len() / RUNS_PER_OUTLIER).max(1));
        }
        Outliers { indexes, slow }
    }

    pub fn without(&self, outliers: &Outliers) -> Self {
        let mut kept = self.clone();
        kept.runs.iter_mut().zip(&outliers.indexes).for_each(|(runs, indexes)| remove_at(runs, indexes));
        kept
    }
}

#[derive(Default)]
pub struct Outliers {
    /// The runs of each side that may be left out.
    pub indexes: [Vec<usize>; 2],
    /// How many runs of each side were far too slow, whether they may be left out or not.
    pub slow: [usize; 2],
}

pub fn remove_at<T>(items: &mut Vec<T>, indexes: &[usize]) {
    let mut all = 0..;
    items.retain(|_| all.next().is_some_and(|index| !indexes.contains(&index)));
}

fn has_exact_total(selection: &Selection) -> bool {
    selection.heap_event().is_some() && !selection.is_filtered()
}

/// The sampling error is left at 0 unless both profiles `have_counts` of their samples.
/// It is also 0 for a heap event without filters, whose total is exact.
fn sampled_totals(selection: &Selection, have_counts: bool) -> Table<RunId, RunTotal> {
    let metadata = &selection.profile.recording.metadata;
    let mut totals: Table<RunId, _> = vec![RunTotal::default(); metadata.runs.len()].into();
    let is_exact = has_exact_total(selection);
    for (sample, variance) in selection.samples_with_variances() {
        totals[sample.run].cost += sample.weight as f64;
        if have_counts && !is_exact {
            totals[sample.run].sampling_variance += variance;
        }
    }
    totals
}
