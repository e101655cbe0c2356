//! One of the two profiles of a comparison, with the cost of each stack in each run.

use super::noise::RunCosts;
use crate::queries::amounts::{Amount, WeightedStack};
use crate::queries::select::Selection;
use callsite_profile::{CpuMode, RunEnd, RunId, StackId, Table};
use rustc_hash::FxHashMap;
use std::collections::BTreeSet;

/// The index of the earlier profile, in every array that has an element for each side.
pub const BEFORE: usize = 0;
/// The index of the later profile.
pub const AFTER: usize = 1;

pub struct Side<'p> {
    /// The selected stacks, from only the runs that are compared.
    pub selection: Selection<'p>,
    /// The costs of each of the selection's stacks, in the same order.
    costs: Vec<RunCosts>,
    /// The total cost of each run, which normalizing does not change.
    pub total: RunCosts,
    /// The factor by which normalizing multiplied the mean of the runs.
    scale: f64,
}

impl<'p> Side<'p> {
    /// Leaves out the runs that were cut short, unless all of them were.
    pub fn new(selection: Selection<'p>) -> Self {
        let all = &selection.profile.recording.metadata.runs;
        let has_whole_run = all.iter().any(|run| !run.is_cut_short);
        // This maps each run to its index among the runs that are compared.
        let mut run_indexes = Table::<RunId, Option<usize>>::new();
        let mut runs = 0;
        for run in all {
            let is_compared = !run.is_cut_short || !has_whole_run;
            run_indexes.push(is_compared.then_some(runs));
            runs += usize::from(is_compared);
        }
        let mut total = RunCosts::zero(runs.max(1));
        let mut by_stack = FxHashMap::<StackId, (Amount, RunCosts)>::default();
        let has_traced_system_time = selection.profile.recording.metadata.traced_system_nanoseconds.is_some();
        for sample in selection.samples() {
            let Some(run) = run_indexes[sample.run] else { continue };
            let amount = Amount { samples: sample.count, total: sample.weight };
            let (sum, run_costs) =
                by_stack.entry(sample.stack).or_insert_with(|| (Amount::default(), RunCosts::zero(runs)));
            sum.add(amount);
            // One stop by ptrace stands for several samples of perf events, but is only one observation.
            let is_one_stop = has_traced_system_time && sample.cpu_mode != CpuMode::User;
            let observed = if is_one_stop { Amount { samples: 1, ..amount } } else { amount };
            run_costs.observe(run, observed);
            total.observe(run, observed);
        }
        let (mut stacks, mut costs) = (Vec::new(), Vec::new());
        for weighted in &selection.stacks {
            if let Some((amount, run_costs)) = by_stack.remove(&weighted.stack) {
                stacks.push(WeightedStack { amount, ..*weighted });
                costs.push(run_costs);
            }
        }
        Self { selection: selection.with_stacks(stacks), costs, total, scale: 1.0 }
    }

    pub fn runs(&self) -> usize {
        self.total.runs().len()
    }

    pub fn has_sample_counts(&self) -> bool {
        self.selection.event().has_sample_counts
    }

    pub fn leaves_out_a_run(&self) -> bool {
        self.runs() < self.selection.profile.recording.metadata.runs.len()
    }

    /// Says how the runs ended, as in "exited with 0". It is empty if that is unknown.
    pub fn describe_ends(&self) -> String {
        let whole = self.selection.profile.recording.metadata.runs.iter().filter(|run| !run.is_cut_short);
        let words = BTreeSet::from_iter(whole.flat_map(|run| run.end)).into_iter().map(|end| match end {
            RunEnd::Exited(status) => format!("exited with {status}"),
            RunEnd::Stopped => "was stopped".to_owned(),
        });
        Vec::from_iter(words).join(" or ")
    }

    /// Normalizes the costs, so that each run has this total.
    pub fn scale_runs_to(&mut self, total: f64) {
        let factors =
            Vec::from_iter(self.total.runs().iter().map(|run| if *run > 0.0 { total / run } else { 0.0 }));
        for cost in &mut self.costs {
            cost.scale(&factors);
        }
        self.scale = total / self.total.mean();
    }

    /// Converts a cost over all runs to the mean cost of one run, normalized if the comparison is.
    pub fn per_run(&self, sum_of_runs: u64) -> u64 {
        (sum_of_runs as f64 * self.scale / self.runs() as f64).round() as u64
    }

    /// The effective sampling period over all stacks, after normalizing.
    pub fn period(&self) -> f64 {
        let mut all = RunCosts::zero(self.runs());
        for cost in &self.costs {
            all.add(cost);
        }
        all.period().unwrap_or(0.0)
    }

    pub fn stacks(&self) -> impl Iterator<Item = (&WeightedStack, &RunCosts)> {
        self.selection.stacks.iter().zip(&self.costs)
    }
}
