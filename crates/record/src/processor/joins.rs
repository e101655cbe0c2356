//! Joining a truncated stack to another stack that had the same frame at the same stack address.
//!
//! That frame may have had other callers at the time of the sample, so a join is made only if everything that was observed
//! speaks for it. The evidence is best at the end of the recording, and the joins are made then.

use super::code_checks::FunctionStart;
use crate::events::Task;
use callsite_profile::{RunId, StackId};
use rustc_hash::FxHashMap;
use std::collections::VecDeque;
use std::ops::RangeInclusive;

/// No more frames than this are remembered, apart from those at which a stack was cut.
const MAX_FRAMES: usize = 1 << 18;
/// Readings and stops are unbiased, and this many of them let a function's frames be joined whatever their registers hold.
const MIN_UNBIASED_OBSERVATIONS: u64 = 4;
/// A function whose callers vary needs this many successful checks before its frames are joined.
const MIN_HITS: u64 = 16;
/// A way of predicting callers needs this many successful checks for each one that fails.
const HITS_PER_MISS: u64 = 1000;

/// Callers that vary may still have their innermost frames in common. Those are trusted after this many observations.
const MIN_OBSERVATIONS_FOR_COMMON_FRAMES: u64 = 500;
/// A frame that has had more different callers than this is taken to have none in common.
const MAX_DISTINCT_CALLERS: usize = 16;

/// A reading that no sample has confirmed within this many nanoseconds is dropped.
const MAX_READING_DELAY: u64 = 50_000_000;

/// A function is hot if more than one in this many of all samples were cut at it.
const HOT_DIVISOR: usize = 100;

/// A function's frame at one address of a stack.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct FrameKey {
    pub run: RunId,
    /// The ID of the thread, or that of the process if the stack is a goroutine's.
    pub owner: u32,
    pub cfa: u64,
    pub function: FunctionStart,
}

/// The frames above some frame.
#[derive(Clone, Copy, Debug)]
pub struct Callers {
    pub stack: StackId,
    /// A hash of their locations. The same locations have several IDs if they were recovered in different ways.
    pub hash: u64,
    /// The `Frame::fingerprint` of the frame below them.
    pub fingerprint: u64,
}

/// Where an observation comes from.
#[derive(Clone, Copy, PartialEq)]
pub enum Source {
    /// A sample whose stack fitted in the copy. Such samples never show a caller that always leads to a deeper stack.
    Sample,
    /// A stop by ptrace, which sees every stack. A reading counts as one once it has been confirmed.
    Stop,
    /// A reading of this thread's memory while it was running. Memory keeps a frame that has returned, and a thread may sleep
    /// under other callers than it computes under. So this counts only if the samples around it show the frame at work.
    Reading(Task),
}

/// The callers that some frames had at one moment.
pub struct Observation {
    pub time: u64,
    pub source: Source,
    pub frames: Vec<(FrameKey, Callers)>,
}

/// A sample whose stack is truncated.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct CutSample {
    /// The sample's position in the recording.
    pub index: usize,
    pub stack: StackId,
    /// How many of the stack's frames lie above the one that is joined.
    pub known_callers: usize,
    pub time: u64,
    /// The sampling period in nanoseconds, or 0 if the event is not a clock.
    pub period: u64,
    /// Whether the stack was too deep for the copy. Otherwise the copy ended at an untouched page.
    pub is_too_deep: bool,
}

pub struct Join {
    pub sample: CutSample,
    /// The callers of the sample's frame. If there are several, the sample had one of them.
    pub candidates: Vec<StackId>,
    /// Whether only whole samples have shown those callers, although many samples were cut in that function. All of those
    /// could belong to a caller that was never seen, so the code has to show that there is none.
    pub may_hide_hot_caller: bool,
}

/// A sample that waits for the end of the recording.
struct Pending {
    sample: CutSample,
    frame: FrameKey,
    /// The `Frame::fingerprint` of that frame, and whether the observation before or after the sample has the same.
    fingerprint: u64,
    is_same_call: bool,
    /// The callers that were observed both just before the sample and just after it.
    before_and_after: Option<StackId>,
}

#[derive(Default)]
pub struct Joins {
    frames: FxHashMap<FrameKey, History>,
    functions: FxHashMap<FunctionStart, Evidence>,
    /// How often the callers of a function that had never varied stayed the same, by its `age_group`. In a large program, a
    /// few agreements prove little.
    while_constant: FxHashMap<u32, Checks>,
    /// The observations that were made later than the latest sample was taken, oldest first.
    ahead: VecDeque<Observation>,
    samples: Vec<Pending>,
}

#[derive(Default)]
struct History {
    latest: Option<Callers>,
    /// The hash of the observation before the latest.
    previous: Option<u64>,
    /// The samples since the latest observation, as indexes into `Joins::samples`.
    waiting: Vec<usize>,
    /// Whether a sample has been cut here. Only from then on are the observations counted, and their callers listed.
    has_samples: bool,
    observations: u64,
    distinct: Vec<Callers>,
}

/// How predictable a function's callers have been.
#[derive(Clone, Copy, Debug, Default)]
struct Evidence {
    /// Whether it has ever had different callers at the same stack address.
    varies: bool,
    unbiased_observations: u64,
    cut_samples: usize,
    /// How often an observation of one of its frames has agreed with the one before.
    agreements: u64,
    /// A leave-one-out check of each observation whose two neighbours agree with each other.
    between_neighbours: Checks,
}

impl Evidence {
    fn is_unbiased(&self) -> bool {
        self.unbiased_observations >= MIN_UNBIASED_OBSERVATIONS
    }

    /// Functions are compared with those that have had about as many agreements, within a factor of two.
    fn age_group(&self) -> u32 {
        (self.agreements + 1).ilog2()
    }
}

/// How often a prediction of a frame's callers was right, and how often it was wrong.
#[derive(Clone, Copy, Debug, Default)]
struct Checks {
    hits: u64,
    misses: u64,
}

impl Checks {
    fn add(&mut self, is_hit: bool) {
        *(if is_hit { &mut self.hits } else { &mut self.misses }) += 1;
    }

    fn are_reliable(self) -> bool {
        self.hits >= self.misses * HITS_PER_MISS
    }
}

/// Which of a frame's observed callers a sample may get.
#[derive(PartialEq)]
enum Trust {
    None,
    /// Those that were observed both just before the sample and just after it.
    Neighbours,
    /// The only ones that were ever observed.
    Always,
}

impl Joins {
    /// The observation may be later than the samples that come next.
    pub fn observe(&mut self, observation: Observation) {
        let position = self.ahead.partition_point(|earlier| earlier.time <= observation.time);
        self.ahead.insert(position, observation);
    }

    /// Adds a sample that was cut at this frame. The observations up to its time must have been taken in.
    pub fn add(&mut self, sample: CutSample, frame: FrameKey, fingerprint: u64) {
        let history = self.frames.entry(frame).or_default();
        history.has_samples = true;
        self.functions.entry(frame.function).or_default().cut_samples += 1;
        history.waiting.push(self.samples.len());
        let is_same_call = history.latest.is_some_and(|latest| latest.fingerprint == fingerprint);
        self.samples.push(Pending { sample, frame, fingerprint, is_same_call, before_and_after: None });
    }

    /// Says that this thread was at work in the frame at which it was cut, during these times.
    pub fn confirm_readings(&mut self, task: Task, times: RangeInclusive<u64>) {
        for observation in self.ahead.iter_mut().take_while(|observation| observation.time <= *times.end()) {
            if observation.source == Source::Reading(task) && times.contains(&observation.time) {
                observation.source = Source::Stop;
            }
        }
    }

    /// Takes in the observations up to `time`. No sample from before that time may be added afterwards.
    pub fn advance_to(&mut self, time: u64) {
        // A reading waits for its thread's next sample, which may come after those of other threads.
        let is_due = |observation: &Observation| match observation.source {
            Source::Reading(_) => observation.time.saturating_add(MAX_READING_DELAY) <= time,
            Source::Sample | Source::Stop => observation.time <= time,
        };
        let mut position = 0;
        while let Some(observation) = self.ahead.get(position).filter(|observation| observation.time <= time)
        {
            if !is_due(observation) {
                position += 1;
            } else if let Some(Observation {
                source: source @ (Source::Sample | Source::Stop), frames, ..
            }) = self.ahead.remove(position)
            {
                frames.into_iter().for_each(|(frame, callers)| self.take_in(frame, callers, source));
            }
        }
    }

    fn take_in(&mut self, frame: FrameKey, callers: Callers, source: Source) {
        if self.frames.len() >= MAX_FRAMES && !self.frames.contains_key(&frame) {
            return;
        }
        let history = self.frames.entry(frame).or_default();
        let latest = history.latest.replace(callers).map(|latest| latest.hash);
        if history.has_samples && history.distinct.len() <= MAX_DISTINCT_CALLERS {
            history.observations += 1;
            if history.distinct.iter().all(|known| known.hash != callers.hash) {
                history.distinct.push(callers);
            }
        }
        let is_unchanged = latest == Some(callers.hash);
        for index in history.waiting.drain(..) {
            let pending = &mut self.samples[index];
            pending.before_and_after = is_unchanged.then_some(callers.stack);
            pending.is_same_call |= pending.fingerprint == callers.fingerprint;
        }
        let evidence = self.functions.entry(frame.function).or_default();
        evidence.unbiased_observations += u64::from(source == Source::Stop);
        if latest.is_some() && !evidence.varies {
            self.while_constant.entry(evidence.age_group()).or_default().add(is_unchanged);
            evidence.varies = !is_unchanged;
        }
        evidence.agreements += u64::from(is_unchanged);
        if std::mem::replace(&mut history.previous, latest) == Some(callers.hash) {
            evidence.between_neighbours.add(is_unchanged);
        }
    }

    fn trust(&self, evidence: &Evidence) -> Trust {
        let is_constant = !evidence.varies
            && self.while_constant.get(&evidence.age_group()).is_none_or(|checks| checks.are_reliable());
        match evidence.between_neighbours {
            _ if is_constant => Trust::Always,
            checks if checks.hits >= MIN_HITS && checks.are_reliable() => Trust::Neighbours,
            _ => Trust::None,
        }
    }

    /// Whether the callers of this frame's function have so far been predictable.
    pub fn is_predictable(&self, frame: &FrameKey) -> bool {
        self.functions
            .get(&frame.function)
            .is_none_or(|evidence| !evidence.varies || self.trust(evidence) != Trust::None)
    }

    /// Returns the joins that the observations allow, in a recording with this many samples.
    pub fn finish(mut self, all_samples: usize) -> Vec<Join> {
        self.advance_to(u64::MAX);
        let join = |&Pending { sample, frame, is_same_call, before_and_after, .. }: &Pending| {
            let (history, evidence) = (self.frames.get(&frame)?, self.functions.get(&frame.function)?);
            let is_biased = sample.is_too_deep && !evidence.is_unbiased();
            if is_biased && !is_same_call {
                return None;
            }
            let callers = match self.trust(evidence) {
                Trust::None => None,
                Trust::Neighbours => before_and_after,
                Trust::Always => history.latest.map(|latest| latest.stack),
            };
            let are_all_known = evidence.is_unbiased()
                && history.observations >= MIN_OBSERVATIONS_FOR_COMMON_FRAMES
                && (2..=MAX_DISTINCT_CALLERS).contains(&history.distinct.len());
            let candidates =
                || are_all_known.then(|| history.distinct.iter().map(|callers| callers.stack).collect());
            let candidates = callers.map(|callers| vec![callers]).or_else(candidates)?;
            Some(Join {
                sample,
                candidates,
                may_hide_hot_caller: is_biased && evidence.cut_samples * HOT_DIVISOR > all_samples,
            })
        };
        self.samples.iter().filter_map(join).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use callsite_profile::{Address, ModuleId};

    /// Each `?` is a sample that is cut, and each small letter a stop whose callers have that name. A capital letter is a
    /// reading, which two samples in a row confirm. A digit is a whole sample, and only 0 has the fingerprint of the cut ones.
    /// Returns the callers that the cut samples get, with `?` for none and `*` for a choice of several.
    fn joined(events: &str) -> String {
        let frame = FrameKey { run: RunId(0), owner: 1, cfa: 64, function: (ModuleId(0), Address::None) };
        let (mut joins, mut answers, task) = (Joins::default(), Vec::new(), Task { pid: 1, tid: 1 });
        // Observations can be made before the samples that precede them have been processed.
        for (time, name) in (0..).zip(events.bytes()).filter(|(_, name)| name.is_ascii_alphanumeric()) {
            let source = match name {
                b'0'..=b'9' => Source::Sample,
                b'A'..=b'Z' => Source::Reading(task),
                _ => Source::Stop,
            };
            let callers = Callers {
                stack: StackId(name.into()),
                hash: name.into(),
                fingerprint: u64::from(name - b'0'),
            };
            joins.observe(Observation { time, source, frames: vec![(frame, callers)] });
        }
        for (time, _) in (0_u64..).zip(events.bytes()).filter(|(_, name)| *name == b'?') {
            if events[..time as usize].trim_end_matches(char::is_uppercase).ends_with('?') {
                joins.confirm_readings(task, time.saturating_sub(2)..=time);
            }
            joins.advance_to(time);
            joins.add(
                CutSample { index: answers.len(), is_too_deep: true, ..CutSample::default() },
                frame,
                0,
            );
            answers.push(b'?');
        }
        for Join { sample, candidates: callers, .. } in joins.finish(answers.len()) {
            answers[sample.index] = if let [only] = callers[..] { only.0 as u8 } else { b'*' };
        }
        String::from_utf8(answers).unwrap()
    }

    #[test]
    fn callers_that_never_vary_are_joined_before_and_after_they_are_seen() {
        assert_eq!(joined("?aa?aa?"), "aaa");
        assert_eq!(joined("??"), "??");
    }

    #[test]
    fn a_whole_sample_counts_only_for_the_call_that_has_its_fingerprint() {
        assert_eq!(joined("0??"), "00");
        assert_eq!(joined("11111?11111"), "?");
    }

    #[test]
    fn a_reading_counts_only_between_two_samples_of_its_frame() {
        assert_eq!(joined("?A?A?A?A?"), "AAAAA");
        assert_eq!(joined("?A ?A ?A ?A ?A"), "?????");
    }

    #[test]
    fn callers_that_change_are_joined_only_within_long_phases() {
        let (first, second) = ("a".repeat(10), "b".repeat(10));
        assert_eq!(joined(&format!("?a?{first}?{second}?b?")), "?a?b?");
        assert_eq!(joined("a?a?b?b"), "???");
    }

    #[test]
    fn callers_that_take_turns_are_all_candidates_once_they_have_often_been_seen() {
        assert_eq!(joined(&format!("?{}", "ab".repeat(100))), "?");
        assert_eq!(joined(&format!("?{}", "ab".repeat(300))), "*");
    }

    #[test]
    fn callers_that_change_between_observations_are_never_joined() {
        let phase = "a".repeat(100);
        assert_eq!(joined(&format!("a?{phase}b{phase}?a")), "??");
    }
}
