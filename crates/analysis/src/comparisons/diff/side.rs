//! One of the two profiles, with the cost of each stack in each run.

use super::noise::RunCosts;
use crate::queries::select::Selection;
use crate::queries::select::WeightedStack;
use crate::reports::Amount;
use callsite_profile::{RunEnd, RunId, StackId, Table};
use rustc_hash::FxHashMap;
use std::collections::BTreeSet;

pub struct Side<'p> {
    /// Of the runs that count.
    pub selection: Selection<'p>,
    /// One for each of the selection's stacks.
    costs: Vec<RunCosts>,
    /// As it was measured.
    pub total: RunCosts,
    /// What the mean of the runs was multiplied by.
    scale: f64,
}

impl<'p> Side<'p> {
    pub fn new(selection: Selection<'p>) -> Self {
        let all = &selection.profile.recording.metadata.runs;
        let has_whole_run = all.iter().any(|run| !run.is_cut_short);
        // For each run, its number among those that count.
        let mut numbers = Table::<RunId, Option<usize>>::new();
        let mut runs = 0;
        for run in all {
            let counts = !run.is_cut_short || !has_whole_run;
            numbers.push(counts.then_some(runs));
            runs += usize::from(counts);
        }
        let mut total = RunCosts::zero(runs.max(1));
        let mut by_stack = FxHashMap::<StackId, (Amount, RunCosts)>::default();
        for sample in selection.samples() {
            let Some(run) = numbers[sample.run] else { continue };
            let amount = Amount { samples: sample.count, total: sample.weight };
            let (sum, measured) =
                by_stack.entry(sample.stack).or_insert_with(|| (Amount::default(), RunCosts::zero(runs)));
            sum.add(amount);
            measured.observe(run, amount);
            total.observe(run, amount);
        }
        let kept = selection.stacks.iter().filter_map(|weighted| {
            by_stack
                .remove(&weighted.stack)
                .map(|(amount, measured)| (WeightedStack { amount, ..*weighted }, measured))
        });
        let (stacks, costs) = kept.unzip();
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

    /// How its runs ended, in words. Empty if that is unknown.
    pub fn ends(&self) -> String {
        let whole = self.selection.profile.recording.metadata.runs.iter().filter(|run| !run.is_cut_short);
        let words = BTreeSet::from_iter(whole.flat_map(|run| run.end)).into_iter().map(|end| match end {
            RunEnd::Exited(status) => format!("exited with {status}"),
            RunEnd::Stopped => "was stopped".to_owned(),
        });
        Vec::from_iter(words).join(" or ")
    }

    pub fn scale_runs_to(&mut self, total: f64) {
        let factors =
            Vec::from_iter(self.total.runs().iter().map(|run| if *run > 0.0 { total / run } else { 0.0 }));
        self.costs.iter_mut().for_each(|cost| cost.scale(&factors));
        self.scale = total / self.total.mean();
    }

    pub fn in_one_run(&self, in_all: u64) -> u64 {
        (in_all as f64 * self.scale / self.runs() as f64).round() as u64
    }

    /// The cost of a typical sample.
    pub fn period(&self) -> f64 {
        let mut all = RunCosts::zero(self.runs());
        self.costs.iter().for_each(|cost| all.add(cost));
        all.period().unwrap_or(0.0)
    }

    pub fn stacks(&self) -> impl Iterator<Item = (&WeightedStack, &RunCosts)> {
        self.selection.stacks.iter().zip(&self.costs)
    }
}
