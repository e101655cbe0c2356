//! Adding branch records to the recording.

use super::SampleProcessor;
use super::locations::ProcessCode;
use crate::events::BranchSample;
use callsite_profile::{BranchRange, Executions};

impl SampleProcessor {
    pub(super) fn add_branches(&mut self, BranchSample { task, ranges, weight, counts }: &BranchSample) {
        if let Some((first, _)) = ranges.first() {
            self.refresh_copies(*task, first.start);
        }
        let Self { recording, cache, modules, processes, .. } = self;
        recording.metadata.branches = Some(recording.metadata.branches.unwrap_or_default().and(*counts));
        let mappings = &processes.get(task.pid).mappings;
        let mut code = ProcessCode { mappings, cache, modules, recording, running: None };
        for &(range, observed) in ranges {
            // A branch stack also has the kernel's branches, and the interrupts that lead there.
            let [Some(start), Some(branch), Some(target)] = range.ends().map(|end| code.instruction_at(end))
            else {
                continue;
            };
            let executions = Executions { observed, weight: observed.saturating_mul(*weight) };
            code.recording.branches.extend([(BranchRange { start, branch, target }, executions)]);
        }
    }
}
