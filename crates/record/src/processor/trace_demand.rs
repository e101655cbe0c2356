//! Choosing the processes whose stacks ptrace should read, because too many of them do not fit in the kernel's copy and
//! cannot be recovered. Tracing slows a program, so the others are left alone.

use rustc_hash::FxHashMap;

/// The number of samples of a process after which a new window begins.
const WINDOW_SAMPLES: u32 = 1000;
/// Tracing starts once this share of a window's samples is expected to stay truncated.
const START_PERCENT: u32 = 1;
/// That must also be this many samples, since the first few can never be joined at once.
const MIN_LOST_SAMPLES: u32 = 10;
/// Tracing ends after a whole window in which fewer stacks than this did not fit.
const MIN_UNCOPIED_SAMPLES: u32 = 5;

#[derive(Default)]
pub struct TraceDemand {
    windows: FxHashMap<u32, Window>,
}

#[derive(Default)]
struct Window {
    samples: u32,
    uncopied: u32,
    lost: u32,
    needs_tracing: bool,
}

/// Whether a sample's stack is expected to be complete without ptrace.
#[derive(Clone, Copy, PartialEq)]
pub enum Prospect {
    InCopy,
    /// It does not fit in the copy, but it has been recovered, or is expected to be.
    Recoverable,
    /// It is expected to stay truncated.
    Lost,
    /// The same, for a goroutine that has called C. Such a program seldom does anything else, so tracing starts at once.
    LostInC,
}

impl TraceDemand {
    pub fn count(&mut self, pid: u32, fate: Prospect) {
        if fate == Prospect::InCopy && !self.windows.contains_key(&pid) {
            return;
        }
        let window = self.windows.entry(pid).or_default();
        window.samples += 1;
        window.uncopied += u32::from(fate != Prospect::InCopy);
        window.lost += u32::from(matches!(fate, Prospect::Lost | Prospect::LostInC));
        let min_lost = if fate == Prospect::LostInC { 2 } else { MIN_LOST_SAMPLES };
        window.needs_tracing |=
            window.lost >= min_lost && window.lost * 100 >= window.samples * START_PERCENT;
        if window.samples == WINDOW_SAMPLES {
            let needs_tracing = window.needs_tracing && window.uncopied >= MIN_UNCOPIED_SAMPLES;
            *window = Window { needs_tracing, ..Window::default() };
        }
    }

    /// The processes whose stacks ptrace should read.
    pub fn processes_to_trace(&self) -> Vec<u32> {
        self.windows.iter().filter(|(_, window)| window.needs_tracing).map(|(pid, _)| *pid).collect()
    }

    pub fn retain(&mut self, is_running: impl Fn(u32) -> bool) {
        self.windows.retain(|pid, _| is_running(*pid));
    }

    /// Forgets the program that a process was running.
    pub fn forget(&mut self, pid: u32) {
        self.windows.remove(&pid);
    }
}

#[test]
fn tracing_follows_the_share_of_stacks_that_are_lost() {
    let mut demand = TraceDemand::default();
    let mut after = |counts: &[(u32, Prospect)]| {
        counts.iter().for_each(|&(count, fate)| (0..count).for_each(|_| demand.count(7, fate)));
        demand.processes_to_trace() == [7]
    };
    assert!(!after(&[(9, Prospect::Lost), (991, Prospect::Recoverable)]));
    assert!(after(&[(10, Prospect::Lost), (990, Prospect::InCopy)]));
    assert!(after(&[(5, Prospect::Recoverable), (995, Prospect::InCopy)]));
    assert!(!after(&[(1000, Prospect::InCopy)]));
    assert!(after(&[(2, Prospect::LostInC)]));
}
