//! Reading the branch stack of a sample, which the CPU records with Intel's LBR, AMD's LbrExtV2 or Arm's BRBE.

use super::fields::Fields;
use crate::events::{BranchSample, Task};
use callsite_profile::address::ProcessAddress;
use callsite_profile::{BranchRange, BranchSampling};
use perf_event_open_sys::bindings as sys;

/// A `perf_branch_entry` consists of `from`, `to` and the flags.
const FIELDS_PER_ENTRY: usize = 3;

#[derive(Default)]
pub struct BranchStack {
    /// The source and the target of each branch, the latest first.
    entries: Vec<(ProcessAddress, ProcessAddress)>,
    branch_sample_type: u64,
}

impl BranchStack {
    /// Reads a `PERF_SAMPLE_BRANCH_STACK`.
    pub fn read(fields: &mut Fields, branch_sample_type: u64) -> Option<Self> {
        let mut stack = Self { entries: Vec::new(), branch_sample_type };
        let count = fields.u64()?;
        if stack.has(sys::PERF_SAMPLE_BRANCH_HW_INDEX) {
            let _hw_idx = fields.u64()?;
        }
        let words = Vec::from_iter(fields.u64s(count.checked_mul(FIELDS_PER_ENTRY as u64)?)?);
        if stack.has(sys::PERF_SAMPLE_BRANCH_COUNTERS) {
            fields.skip(8 * count)?;
        }
        let (entries, _) = words.as_chunks::<FIELDS_PER_ENTRY>();
        stack.entries.extend(entries.iter().map(|&[from, to, _]| (ProcessAddress(from), ProcessAddress(to))));
        Some(stack)
    }

    fn has(&self, flag: u32) -> bool {
        self.branch_sample_type & u64::from(flag) != 0
    }

    /// The addresses of the call instructions, if this is a call stack, as `perf record --call-graph lbr` asks for.
    pub fn calls(&self) -> Vec<ProcessAddress> {
        let is_call_stack = self.has(sys::PERF_SAMPLE_BRANCH_CALL_STACK);
        self.entries.iter().filter(|_| is_call_stack).map(|(from, _)| *from).collect()
    }

    /// The code that ran between the branches, if every kind of branch was recorded. `period` is the sample's weight.
    pub fn ranges(&self, task: Task, period: u64) -> Option<BranchSample> {
        if !self.has(sys::PERF_SAMPLE_BRANCH_ANY) || self.has(sys::PERF_SAMPLE_BRANCH_CALL_STACK) {
            return None;
        }
        let ranges = self.entries.windows(2).map(|pair| {
            let ((branch, target), (_, start)) = (pair[0], pair[1]);
            (BranchRange { start, branch, target }, 1)
        });
        Some(BranchSample {
            task,
            ranges: ranges.filter(|(range, _)| range.start <= range.branch).collect(),
            weight: period.div_ceil(self.entries.len().max(1) as u64),
            counts: BranchSampling { branch_stacks: 1, ..BranchSampling::default() },
        })
    }
}

#[test]
fn a_range_leads_from_the_target_of_one_branch_to_the_next_branch() {
    let ranges_of = |branch_sample_type: u32| {
        // The oldest branch is an interrupt's return, which leaves a gap before the one after it.
        let words: [u64; 13] = [4, 0x38, 0x10, 0, 0x18, 0x30, 0, 0x44, 0x10, 0, 0x900, 0x50, 0];
        let bytes = words.map(u64::to_ne_bytes);
        let stack = BranchStack::read(&mut Fields(bytes.as_flattened()), branch_sample_type.into()).unwrap();
        let sample = stack.ranges(Task { pid: 1, tid: 1 }, 400)?;
        Some((
            sample.weight,
            Vec::from_iter(sample.ranges.iter().map(|(range, _)| range.map(|end| end.0).ends())),
        ))
    };
    assert_eq!(
        ranges_of(sys::PERF_SAMPLE_BRANCH_ANY),
        Some((100, vec![[0x30, 0x38, 0x10], [0x10, 0x18, 0x30]]))
    );
    assert_eq!(ranges_of(sys::PERF_SAMPLE_BRANCH_ANY_CALL), None);
}
