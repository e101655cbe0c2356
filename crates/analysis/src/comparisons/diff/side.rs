//! One of the two profiles of a comparison, with the cost of each stack in each run.

use super::run_costs::{RangeSums, RunCosts};
use crate::queries::amounts::{Amount, WeightedStack};
use crate::queries::select::Selection;
use callsite_profile::{Metadata, RunEnd, RunId, StackId, Table};
use rustc_hash::FxHashMap;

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
    /// The factor by which normalizing or dividing by the work multiplied the mean of the runs.
    scale: f64,
}

impl<'p> Side<'p> {
    /// Only the samples of the runs `compared` are used.
    pub fn new(selection: Selection<'p>, compared: &[RunId]) -> Self {
        let (metadata, runs) = (&selection.profile.recording.metadata, compared.len());
        // This maps each run to its index among the runs that are compared.
        let mut run_indexes: Table<RunId, Option<usize>> = vec![None; metadata.runs.len()].into();
        compared.iter().enumerate().for_each(|(index, run)| run_indexes[*run] = Some(index));
        let mut total = RunCosts::zero(runs.max(1));
        let mut by_stack = FxHashMap::<StackId, (Amount, RunCosts)>::default();
        for (sample, variance) in selection.samples_with_variances() {
            let Some(run) = run_indexes[sample.run] else { continue };
            let amount = Amount { samples: sample.count, total: sample.weight };
            let (sum, run_costs) =
                by_stack.entry(sample.stack).or_insert_with(|| (Amount::default(), RunCosts::zero(runs)));
            sum.add(amount);
            run_costs.observe(run, sample.weight, variance);
            total.observe(run, sample.weight, variance);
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

    pub fn metadata(&self) -> &'p Metadata {
        &self.selection.profile.recording.metadata
    }

    /// Whether callsite stopped the program in a run, at the end of `--duration`.
    pub fn was_stopped(&self) -> bool {
        self.metadata().runs.iter().any(|run| run.end == Some(RunEnd::Stopped) && !run.is_cut_short)
    }

    /// Multiplies every cost by `factor`, the totals too.
    pub fn scale(&mut self, factor: f64) {
        let factors = vec![factor; self.runs()];
        self.costs.iter_mut().chain([&mut self.total]).for_each(|cost| cost.scale(&factors));
        self.scale *= factor;
    }

    /// Normalizes the costs, so that each run has this total.
    pub fn scale_runs_to(&mut self, total: f64) {
        let factors =
            Vec::from_iter(self.total.runs().iter().map(|run| if *run > 0.0 { total / run } else { 0.0 }));
        for cost in &mut self.costs {
            cost.scale(&factors);
        }
        self.scale *= total / self.total.mean();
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

    /// Prepares to add up the stacks below any node of the selection's call tree.
    pub fn range_sums(&self) -> RangeSums {
        RangeSums::new(self.runs(), self.selection.call_tree().order().map(|index| &self.costs[index]))
    }

    pub fn stacks(&self) -> impl Iterator<Item = (&WeightedStack, &RunCosts)> {
        self.selection.stacks.iter().zip(&self.costs)
    }
}
