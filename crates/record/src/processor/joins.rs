//! Joining a truncated stack to another stack that had the same frame at the same stack address.
//!
//! That frame may have had other callers at the time of the sample, so a join is made only if everything that was observed
//! speaks for it. The evidence is best at the end of the recording, and the joins are made then.

use super::code_checks::FunctionStart;
use callsite_profile::{RunId, StackId};
use rustc_hash::FxHashMap;
use std::collections::VecDeque;

/// No more frames than this are remembered, apart from those at which a stack was cut.
const MAX_FRAMES: usize = 1 << 18;
/// Memory keeps a frame that has returned, and a reading may combine it with newer callers. Readings alone are therefore
/// trusted only if this many samples have found the function still running, so that some readings must have done so too.
const MIN_REPEATED_SAMPLES: u64 = 4;
/// A function whose callers vary needs this many successful checks before its frames are joined.
const MIN_HITS: u64 = 16;
/// A way of predicting callers needs this many successful checks for each one that fails.
const HITS_PER_MISS: u64 = 1000;

/// Callers that vary may still have their innermost frames in common. Those are trusted after this many observations.
const MIN_OBSERVATIONS_FOR_COMMON_FRAMES: u64 = 500;
/// A frame that has had more different callers than this is taken to have none in common.
const MAX_DISTINCT_CALLERS: usize = 16;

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
}

/// The callers that some frames had at one moment.
pub struct Observation {
    pub time: u64,
    /// Whether they are those of a sample. Otherwise they were read from memory while the thread was running.
    pub is_sampled: bool,
    pub frames: Vec<(FrameKey, Callers)>,
}

/// A sample whose stack is truncated.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct CutSample {
    /// The sample's position in the recording.
    pub index: usize,
    pub stack: StackId,
    /// How many of the stack's frames lie above the one that is joined.
    pub known_callers: usize,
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
    /// Each sample with its frame, and with the callers that were observed both just before it and just after it.
    samples: Vec<(CutSample, FrameKey, Option<StackId>)>,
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
    /// Whether a sample has shown its callers.
    is_sampled: bool,
    /// How often two samples of a thread in a row were cut at its frame.
    repeated_samples: u64,
    /// How often an observation of one of its frames has agreed with the one before.
    agreements: u64,
    /// A leave-one-out check of each observation whose two neighbours agree with each other.
    between_neighbours: Checks,
}

impl Evidence {
    fn is_seen_running(&self) -> bool {
        self.is_sampled || self.repeated_samples >= MIN_REPEATED_SAMPLES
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

    /// Adds a sample that was taken at `time`, and whose stack was cut at this frame. `is_repeated` says that the thread's
    /// previous sample was cut in the same function.
    pub fn add(&mut self, time: u64, sample: CutSample, frame: FrameKey, is_repeated: bool) {
        self.advance_to(time);
        self.functions.entry(frame.function).or_default().repeated_samples += u64::from(is_repeated);
        let history = self.frames.entry(frame).or_default();
        history.has_samples = true;
        history.waiting.push(self.samples.len());
        self.samples.push((sample, frame, None));
    }

    /// Takes in the observations up to `time`. No sample from before that time may be added afterwards.
    pub fn advance_to(&mut self, time: u64) {
        while self.ahead.front().is_some_and(|observation| observation.time <= time)
            && let Some(Observation { is_sampled, frames, .. }) = self.ahead.pop_front()
        {
            frames.into_iter().for_each(|(frame, callers)| self.take_in(frame, callers, is_sampled));
        }
    }

    fn take_in(&mut self, frame: FrameKey, callers: Callers, is_sampled: bool) {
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
            self.samples[index].2 = is_unchanged.then_some(callers.stack);
        }
        let evidence = self.functions.entry(frame.function).or_default();
        evidence.is_sampled |= is_sampled;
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
            _ if !evidence.is_seen_running() => Trust::None,
            _ if is_constant => Trust::Always,
            checks if checks.hits >= MIN_HITS && checks.are_reliable() => Trust::Neighbours,
            _ => Trust::None,
        }
    }

    /// Whether a sample that is cut at this frame can be expected to be joined. A frame that lasts from one sample to the next
    /// is about to be read, so it counts as predictable until its callers have been seen to vary.
    pub fn is_predictable(&self, frame: &FrameKey, is_repeated: bool) -> bool {
        let is_observed = self.frames.get(frame).is_some_and(|history| history.latest.is_some());
        let evidence = self.functions.get(&frame.function).copied().unwrap_or_default();
        self.trust(&evidence) != Trust::None && is_observed || is_repeated && !evidence.varies
    }

    /// Returns the samples that can be joined, each with the callers of its frame. If there are several of those, the sample
    /// had one of them.
    pub fn finish(mut self) -> Vec<(CutSample, Vec<StackId>)> {
        self.advance_to(u64::MAX);
        for (function, evidence) in
            self.functions.iter().filter(|(_, evidence)| evidence.repeated_samples > 0)
        {
            log::debug!("the callers of {function:x?} have {evidence:?}");
        }
        let join = |&(sample, frame, before_and_after): &(CutSample, FrameKey, Option<StackId>)| {
            let (history, evidence) = (self.frames.get(&frame)?, self.functions.get(&frame.function)?);
            let callers = match self.trust(evidence) {
                Trust::None => None,
                Trust::Neighbours => before_and_after,
                Trust::Always => history.latest.map(|latest| latest.stack),
            };
            let are_all_known = evidence.is_seen_running()
                && history.observations >= MIN_OBSERVATIONS_FOR_COMMON_FRAMES
                && (2..=MAX_DISTINCT_CALLERS).contains(&history.distinct.len());
            let candidates =
                || are_all_known.then(|| history.distinct.iter().map(|callers| callers.stack).collect());
            Some((sample, callers.map(|callers| vec![callers]).or_else(candidates)?))
        };
        self.samples.iter().filter_map(join).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use callsite_profile::{Address, ModuleId};

    /// Each `?` is a sample that is cut, and each small letter a whole one whose callers have that name. A capital letter is
    /// a reading of memory. Returns the callers that the cut samples get, with `?` for none and `*` for a
    /// choice of several.
    fn joined(events: &str) -> String {
        let frame = FrameKey { run: RunId(0), owner: 1, cfa: 64, function: (ModuleId(0), Address::None) };
        let (mut joins, mut answers) = (Joins::default(), Vec::new());
        // Observations can be made before the samples that precede them have been processed.
        for (time, name) in (0..).zip(events.bytes()).filter(|(_, name)| *name != b'?') {
            let frames = vec![(frame, Callers { stack: StackId(name.into()), hash: name.into() })];
            joins.observe(Observation { time, is_sampled: name.is_ascii_lowercase(), frames });
        }
        for (time, _) in (0..).zip(events.bytes()).filter(|(_, name)| *name == b'?') {
            let is_repeated = events[..time as usize].trim_end_matches(char::is_uppercase).ends_with('?');
            joins.add(
                time,
                CutSample { index: answers.len(), stack: StackId(0), known_callers: 0 },
                frame,
                is_repeated,
            );
            answers.push(b'?');
        }
        for (sample, callers) in joins.finish() {
            answers[sample.index] = if let [only] = callers[..] { only.0 as u8 } else { b'*' };
        }
        String::from_utf8(answers).unwrap()
    }

    #[test]
    fn callers_that_never_vary_are_joined_before_and_after_they_are_seen() {
        assert_eq!(joined("?a?a?"), "aaa");
        assert_eq!(joined("??"), "??");
    }

    #[test]
    fn a_frame_in_memory_counts_only_if_samples_find_it_again_and_again() {
        assert_eq!(joined("?A?A?A?A?A"), "AAAAA");
        assert_eq!(joined("?A?A"), "??");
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
