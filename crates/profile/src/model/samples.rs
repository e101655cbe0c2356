//! Samples, which are stored by column so that each takes only a few bytes.

use super::{EventId, LabelSetId, RunId, StackId, ThreadId};
use serde::{Deserialize, Serialize};

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Sample {
    pub stack: StackId,
    /// Nanoseconds since the start of the sample's run.
    pub time: u64,
    pub thread: ThreadId,
    pub event: EventId,
    /// The cost, in the event's unit.
    pub weight: u64,
    /// How many samples this row stands for. pprof files and folded stacks add up the samples that share a stack.
    pub count: u64,
    pub run: RunId,
    pub labels: Option<LabelSetId>,
    pub cpu_mode: CpuMode,
}

impl Default for Sample {
    fn default() -> Self {
        Self {
            stack: StackId(0),
            time: 0,
            thread: ThreadId(0),
            event: EventId(0),
            weight: 0,
            count: 1,
            run: RunId(0),
            labels: None,
            cpu_mode: CpuMode::Unknown,
        }
    }
}

/// Whether a thread was running its own code or the kernel's, as in perf's `PERF_RECORD_MISC_CPUMODE_MASK`. The file
/// stores variants by position, so add new ones at the end.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum CpuMode {
    /// The source of the sample does not tell.
    Unknown,
    User,
    Kernel,
}

/// All samples of a recording, with one column for each field of `Sample`.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Samples {
    pub(crate) stack: Vec<StackId>,
    /// Each time is stored as its difference from the previous one, which is small and compresses well.
    pub(crate) time_step: Vec<i64>,
    pub(crate) thread: Vec<ThreadId>,
    pub(crate) event: Vec<EventId>,
    pub(crate) weight: Vec<u64>,
    /// This column ends after the last count that is not 1.
    pub(crate) count: Vec<u64>,
    pub(crate) run: Vec<RunId>,
    /// This column ends after the last sample that has labels.
    pub(crate) labels: Vec<Option<LabelSetId>>,
    pub(crate) cpu_mode: Vec<CpuMode>,
    pub(crate) last_time: u64,
}

impl Samples {
    pub fn len(&self) -> usize {
        self.stack.len()
    }

    pub fn is_empty(&self) -> bool {
        self.stack.is_empty()
    }

    pub fn push(&mut self, sample: Sample) {
        if sample.count != 1 {
            self.count.resize(self.len(), 1);
            self.count.push(sample.count);
        }
        if sample.labels.is_some() {
            self.labels.resize(self.len(), None);
            self.labels.push(sample.labels);
        }
        self.stack.push(sample.stack);
        self.time_step.push(sample.time.wrapping_sub(self.last_time) as i64);
        self.thread.push(sample.thread);
        self.event.push(sample.event);
        self.weight.push(sample.weight);
        self.run.push(sample.run);
        self.cpu_mode.push(sample.cpu_mode);
        self.last_time = sample.time;
    }

    pub fn stack_of(&self, index: usize) -> Option<StackId> {
        self.stack.get(index).copied()
    }

    /// Gives the sample at `index` the stack `new`, if there is such a sample and it has the stack `old`.
    pub fn replace_stack(&mut self, index: usize, old: StackId, new: StackId) {
        if let Some(stack) = self.stack.get_mut(index).filter(|stack| **stack == old) {
            *stack = new;
        }
    }

    /// Adds samples a column at a time, which is much faster than pushing each of them.
    pub(crate) fn append(&mut self, mut more: Self) {
        let Some(first_time) = more.times().next() else { return };
        more.time_step[0] = first_time.wrapping_sub(self.last_time) as i64;
        if !more.count.is_empty() {
            self.count.resize(self.len(), 1);
            self.count.append(&mut more.count);
        }
        if !more.labels.is_empty() {
            self.labels.resize(self.len(), None);
            self.labels.append(&mut more.labels);
        }
        self.stack.append(&mut more.stack);
        self.time_step.append(&mut more.time_step);
        self.thread.append(&mut more.thread);
        self.event.append(&mut more.event);
        self.weight.append(&mut more.weight);
        self.run.append(&mut more.run);
        self.cpu_mode.append(&mut more.cpu_mode);
        self.last_time = more.last_time;
    }

    /// Turns the differences between times back into times.
    fn times(&self) -> impl Iterator<Item = u64> {
        let steps = self.time_step.iter().map(|step| *step as u64);
        let before_first = steps.clone().fold(self.last_time, u64::wrapping_sub);
        steps.scan(before_first, |time, step| {
            *time = time.wrapping_add(step);
            Some(*time)
        })
    }

    pub fn iter(&self) -> impl Iterator<Item = Sample> {
        self.times().enumerate().map(
            // Inlining lets the compiler skip the columns that the caller does not read.
            #[inline(always)]
            |(index, time)| Sample {
                stack: self.stack[index],
                time,
                thread: self.thread[index],
                event: self.event[index],
                weight: self.weight[index],
                count: self.count.get(index).copied().unwrap_or(1),
                run: self.run[index],
                labels: self.labels.get(index).copied().flatten(),
                cpu_mode: self.cpu_mode[index],
            },
        )
    }

    /// Whether every column that must be complete has a value for each sample, and no column has more. A damaged file
    /// may fail this.
    pub(crate) fn columns_agree(&self) -> bool {
        let Self { time_step, thread, event, weight, run, cpu_mode, .. } = self;
        let lengths = [time_step.len(), thread.len(), event.len(), weight.len(), run.len(), cpu_mode.len()];
        lengths.iter().all(|length| *length == self.len())
            && self.count.len().max(self.labels.len()) <= self.len()
    }
}

impl Extend<Sample> for Samples {
    fn extend<I: IntoIterator<Item = Sample>>(&mut self, samples: I) {
        for sample in samples {
            self.push(sample);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn appending_samples_is_the_same_as_pushing_each() {
        let all = [
            Sample { time: 70, count: 3, ..Sample::default() },
            Sample { time: 20, weight: 5, ..Sample::default() },
            Sample { time: 90, labels: Some(LabelSetId(1)), ..Sample::default() },
            Sample { time: 95, count: 2, cpu_mode: CpuMode::Kernel, ..Sample::default() },
            Sample { time: 10, stack: StackId(4), ..Sample::default() },
        ];
        let pushed = |part: &[Sample]| {
            let mut samples = Samples::default();
            samples.extend(part.iter().copied());
            samples
        };
        for middle in 0..=all.len() {
            let mut joined = pushed(&all[..middle]);
            joined.append(pushed(&all[middle..]));
            assert_eq!(joined, pushed(&all));
            assert_eq!(Vec::from_iter(joined.iter()), all);
        }
    }
}
