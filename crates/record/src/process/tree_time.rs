//! Adding up the CPU time of a tree of processes that come and go.
//!
//! When a parent waits for a child, the kernel adds the child's time to the parent's `cutime` and `cstime`. That does not happen
//! if the parent ignores SIGCHLD, or is outside the tree. The child's latest reading then stands for it.

use super::process_tree::{CpuTime, children_cpu_time, own_cpu_time};
use procfs::process::Stat;
use rustc_hash::FxHashMap;

/// The ID and the start time of a process. A later process may reuse the ID.
type ProcessKey = (i32, u64);

#[derive(Default)]
pub struct TreeTime {
    user: Total,
    system: Total,
}

/// The user time or the system time of one process, in nanoseconds.
#[derive(Clone, Copy)]
struct Reading {
    own: u64,
    /// The time of the children that it has waited for.
    children: u64,
}

#[derive(Default)]
struct Total {
    readings: FxHashMap<ProcessKey, Reading>,
    reaped: u64,
    /// The time of the processes that have gone without passing it on.
    unclaimed: u64,
    /// The part of `unclaimed` from the latest update. A parent may have been read just before it took that time over.
    provisional: u64,
}

impl TreeTime {
    /// Returns the total so far. `reaped` is the time of the processes that callsite itself has waited for.
    pub fn update(&mut self, processes: &[Stat], reaped: CpuTime) -> CpuTime {
        let readings = |part: fn(CpuTime) -> u64| {
            processes.iter().map(move |stat| {
                let reading =
                    Reading { own: part(own_cpu_time(stat)), children: part(children_cpu_time(stat)) };
                ((stat.pid, stat.starttime), reading)
            })
        };
        CpuTime {
            user: self.user.update(readings(|time| time.user).collect(), reaped.user),
            system: self.system.update(readings(|time| time.system).collect(), reaped.system),
        }
    }

    /// Takes a newer reading of one process, in case it is gone by the next update.
    pub fn refresh(&mut self, stat: &Stat) {
        let CpuTime { user, system } = own_cpu_time(stat);
        for (total, own) in [(&mut self.user, user), (&mut self.system, system)] {
            total.readings.entry((stat.pid, stat.starttime)).and_modify(|reading| reading.own = own);
        }
    }
}

impl Total {
    fn update(&mut self, readings: FxHashMap<ProcessKey, Reading>, reaped: u64) -> u64 {
        let whole = |reading: &Reading| reading.own + reading.children;
        let gone = self.readings.iter().filter(|(key, _)| !readings.contains_key(key));
        let gone: u64 = gone.map(|(_, reading)| whole(reading)).sum();
        let gains = readings.iter().map(|(key, reading)| {
            reading.children.saturating_sub(self.readings.get(key).map_or(0, |earlier| earlier.children))
        });
        let passed_on = gains.sum::<u64>() + reaped.saturating_sub(self.reaped);

        self.unclaimed -= self.provisional.min(passed_on.saturating_sub(gone));
        self.provisional = gone.saturating_sub(passed_on);
        self.unclaimed += self.provisional;
        (self.readings, self.reaped) = (readings, reaped);
        self.readings.values().map(whole).sum::<u64>() + reaped + self.unclaimed
    }
}

#[test]
fn the_time_of_a_child_counts_once_however_it_ends() {
    let mut total = Total::default();
    let mut update = |children_of_parent, child: Option<(i32, u64)>| {
        let parent = ((1, 0), Reading { own: 1, children: children_of_parent });
        let child = child.map(|(pid, own)| ((pid, 0), Reading { own, children: 0 }));
        total.update([parent].into_iter().chain(child).collect(), 0)
    };
    // The parent waits for the first child.
    assert_eq!([update(0, Some((2, 10))), update(20, None)], [11, 21]);
    // It is read just before it waits for the second.
    assert_eq!([update(20, Some((3, 100))), update(20, None), update(130, None)], [121, 121, 131]);
    // It never waits for the third.
    assert_eq!(
        [update(130, Some((4, 1000))), update(130, None), update(130, Some((5, 5)))],
        [1131, 1131, 1136]
    );
}
