//! Turning time into samples. Each stands for a whole number of periods, so that counts and costs agree
//! in every format, and the rest of the time is carried over to the thread's next sample.

use crate::events::{Event, Task, Unwinder, UnwoundSample};
use callsite_profile::{EventId, StackId};
use rustc_hash::FxHashMap;
use std::sync::Arc;
use std::time::Instant;

#[derive(Clone, Copy)]
pub struct Clocks {
    pub period: u64,
    pub cpu: Option<EventId>,
    pub wall: Option<EventId>,
}

pub struct Ledger {
    pub clocks: Clocks,
    pub origin: Instant,
    pub unwinder: Arc<dyn Unwinder>,
    /// By name, the CPU time of threads that ended without a sample. The next sample of a young namesake gets it.
    pub orphaned: FxHashMap<String, u64>,
}

impl Ledger {
    pub fn now(&self) -> u64 {
        self.origin.elapsed().as_nanos() as u64
    }

    pub fn tick(&self) -> u64 {
        self.now() / self.clocks.period
    }
}

/// How much of one thread's time has been put on stacks.
pub struct TimeAccounting {
    task: Task,
    pub name: String,
    /// The name that the next stage has.
    told: Option<String>,
    /// What the thread's CPU time will be at its next whole period.
    cpu_due: u64,
    cpu_at_start: u64,
    ticks: u64,
    pub last: Option<StackId>,
    last_running: Option<StackId>,
}

impl TimeAccounting {
    /// The first period is cut short at random, so that a short thread has its fair chance.
    pub fn new(task: Task, cpu_at_start: u64, ledger: &Ledger) -> Self {
        let cpu_due = cpu_at_start + fastrand::u64(1..=ledger.clocks.period);
        Self {
            task,
            name: String::new(),
            told: None,
            cpu_due,
            cpu_at_start,
            ticks: ledger.tick(),
            last: None,
            last_running: None,
        }
    }

    fn spend(&mut self, ledger: &Ledger, event: Option<EventId>, stack: StackId, count: u64, time: u64) {
        let Some(event) = event.filter(|_| count > 0) else { return };
        let is_news = self.told.as_ref() != Some(&self.name);
        let name = is_news
            .then(|| Event::Name { task: self.task, name: self.told.insert(self.name.clone()).clone() });
        let spent = UnwoundSample {
            task: self.task,
            time,
            event,
            stack,
            count,
            weight: count * ledger.clocks.period,
        };
        ledger.unwinder.take(name.into_iter().chain([Event::UnwoundSample(spent)]).collect());
    }

    /// Whether it may still end without a sample.
    fn is_young(&self, used: u64, ledger: &Ledger) -> bool {
        self.last_running.is_none() && used.saturating_sub(self.cpu_at_start) < 2 * ledger.clocks.period
    }

    pub fn owes_cpu(&self, used: u64, ledger: &Ledger) -> bool {
        let orphaned = ledger.orphaned.get(&self.name).copied().unwrap_or(0);
        ledger.clocks.cpu.is_some()
            && (used >= self.cpu_due || orphaned >= ledger.clocks.period && self.is_young(used, ledger))
    }

    pub fn cpu(&mut self, ledger: &mut Ledger, stack: StackId, used: u64) {
        let period = ledger.clocks.period;
        let own = (used + period).saturating_sub(self.cpu_due) / period;
        self.cpu_due += own * period;
        let is_heir = self.is_young(used, ledger);
        self.last_running = Some(stack);
        let inherited = ledger
            .orphaned
            .get_mut(&self.name)
            .filter(|_| is_heir)
            .map_or(0, |time| std::mem::replace(time, *time % period) / period);
        self.spend(ledger, ledger.clocks.cpu, stack, own + inherited, ledger.now());
    }

    pub fn owed_ticks(&self, ledger: &Ledger) -> u64 {
        ledger.clocks.wall.map_or(0, |_| ledger.tick().saturating_sub(self.ticks))
    }

    /// Puts all ticks but the latest `kept` on the last stack.
    pub fn wall(&mut self, ledger: &Ledger, kept: u64) {
        let count = self.owed_ticks(ledger).saturating_sub(kept);
        if let Some(stack) = self.last {
            self.ticks += count;
            self.spend(ledger, ledger.clocks.wall, stack, count, self.ticks * ledger.clocks.period);
        }
    }

    pub fn settle(&mut self, ledger: &mut Ledger, used: u64) {
        self.wall(ledger, 0);
        match self.last_running {
            Some(stack) => self.cpu(ledger, stack, used),
            None if ledger.clocks.cpu.is_some() => {
                *ledger.orphaned.entry(self.name.clone()).or_default() +=
                    used.saturating_sub(self.cpu_at_start)
            }
            None => {}
        }
        (self.last, self.last_running, self.cpu_at_start) = (None, None, used);
    }
}
