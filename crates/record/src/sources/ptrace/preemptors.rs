//! Threads that take the program's CPUs at each tick, so that the program stops exactly where the tick found it.
//!
//! `PTRACE_INTERRUPT` sets a flag, and sends an inter-processor interrupt to the thread's CPU. The interrupt takes some
//! microseconds to arrive. A thread that returns from a system call meanwhile sees the flag and stops there, so short
//! calls get far too many samples. A timer on the thread's own CPU has no such skid. A preemptor is pinned to one CPU,
//! wakes there at the tick, and keeps the CPU until the tracer has interrupted the thread that it displaced.
//!
//! Preemptors cost time, so they run only for a while after a sample has found the program in the kernel.

use super::preemption::{Wakeup, WakeupObserver};
use super::ticks::{Tick, TickSchedule};
use crate::sources::scheduling::{ask_for_slices_of, pin_to};
use callsite_profile::logging::LogError;
use rustc_hash::FxHashMap;
use std::sync::atomic::{AtomicBool, AtomicU32, AtomicU64, Ordering::SeqCst};
use std::sync::{Arc, Mutex};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

/// The preemptors work for this many periods after a thread has stopped in the kernel. At most one sample in this many
/// can therefore have skidded to a system call.
const PERIODS_AFTER_KERNEL_STOP: u64 = 256;
/// A CPU is preempted for this many periods after the program was last seen on it.
const PERIODS_AFTER_USE: u64 = 16;
/// The extra ticks are used for this many periods after a thread was found to have missed several samples in a row.
const PERIODS_AFTER_MISSES: u64 = 32;
/// With more runnable threads than this, there are samples enough, and extra ticks would cost too much.
const MAX_THREADS_FOR_EXTRA_TICKS: usize = 2;
/// The tracer deals with one thread after the other. With more CPUs than this, the preemptors take turns.
const MAX_CPUS_PER_TICK: usize = 8;
/// A preemptor gives the CPU back after this time, even if the tracer has not come.
const MAX_HOLD: Duration = Duration::from_micros(600);
/// The scheduler lets a thread preempt another if its time slice is shorter than what is left of the other's.
const TIME_SLICE: Duration = Duration::from_micros(150);
/// A preemptor that wakes later than this may have been kept waiting for a time slice, which `run_delay` does not always
/// show.
const MAX_LATENESS: Duration = Duration::from_micros(130);

/// The tracer's handle to all preemptors.
pub struct Preemptors {
    shared: Arc<Shared>,
    by_cpu: FxHashMap<u32, Preemptor>,
    /// The last period in which preemptors are needed.
    needed_until: u64,
    /// The tick that the tracer is working on.
    pub tick: Tick,
    /// How many runnable threads it has found at this tick.
    runnable_threads: usize,
}

struct Preemptor {
    slot: Arc<Slot>,
    /// This is `None` if the thread could not be started.
    thread: Option<JoinHandle<()>>,
    /// The last period in which the program was seen on this CPU.
    last_used: u64,
}

/// What the tracer shares with all preemptors.
struct Shared {
    ticks: TickSchedule,
    /// The CPU on which the tracer went to sleep. A preemptor must not keep that one.
    tracer_cpu: AtomicU32,
    /// Each preemptor works in one period out of this many.
    turns: AtomicU64,
    /// The last period whose extra ticks are used.
    extra_ticks_until: AtomicU64,
    should_exit: AtomicBool,
}

/// What the tracer shares with one preemptor. Ticks are given by their IDs.
#[derive(Default)]
struct Slot {
    /// The preemptor works until this period, and is parked afterwards.
    last: AtomicU64,
    /// The tick for which the preemptor has set its timer.
    planned: AtomicU64,
    /// The latest tick at which it has woken, and whether it got the CPU at once.
    woken: Mutex<(u64, Option<Wakeup>)>,
    /// The latest tick at which the tracer has finished with the CPU.
    released: AtomicU64,
}

impl Shared {
    fn uses(&self, tick: &Tick) -> bool {
        !tick.is_extra || tick.period < self.extra_ticks_until.load(SeqCst)
    }
}

impl Slot {
    /// The outer `None` means that the preemptor has not woken for this tick.
    fn wakeup_at(&self, tick: u64) -> Option<Option<Wakeup>> {
        self.woken.try_lock().ok().filter(|woken| woken.0 == tick).map(|woken| woken.1)
    }
}

impl Preemptors {
    pub fn new(ticks: TickSchedule, are_always_needed: bool) -> Self {
        let needed_until = if are_always_needed { u64::MAX } else { 0 };
        let shared = Shared {
            ticks,
            tracer_cpu: u32::MAX.into(),
            turns: 1.into(),
            extra_ticks_until: 0.into(),
            should_exit: false.into(),
        };
        Self {
            shared: Arc::new(shared),
            by_cpu: FxHashMap::default(),
            needed_until,
            tick: ticks.next(|_| true),
            runnable_threads: 0,
        }
    }

    /// Whether a thread that is interrupted from another CPU is likely to skid to a system call.
    pub fn are_needed(&self) -> bool {
        self.tick.period <= self.needed_until
    }

    pub fn note_stop_in_kernel(&mut self) {
        self.needed_until = self.needed_until.max(self.tick.period + PERIODS_AFTER_KERNEL_STOP);
    }

    /// Each CPU is preempted in one period out of this many.
    pub fn turns(&self) -> u64 {
        self.shared.turns.load(SeqCst)
    }

    /// Switches the extra ticks on for `PERIODS_AFTER_MISSES`.
    pub fn note_misses(&self) {
        self.shared.extra_ticks_until.store(self.tick.period + PERIODS_AFTER_MISSES, SeqCst);
    }

    pub fn next_tick(&self) -> Tick {
        self.shared.ticks.next(|tick| self.shared.uses(tick))
    }

    /// Notes that a thread of the program uses this CPU, and starts a preemptor for it if one is needed.
    pub fn note_use_of(&mut self, cpu: u32) {
        self.runnable_threads += 1;
        if !self.are_needed() {
            return;
        }
        let turn = self.by_cpu.len() as u64;
        let preemptor = self.by_cpu.entry(cpu).or_insert_with(|| {
            let slot = Arc::new(Slot::default());
            let (own_slot, shared) = (slot.clone(), self.shared.clone());
            let thread = thread::Builder::new()
                .name(format!("preempt-{cpu}"))
                .spawn(move || preempt(cpu, turn, &own_slot, &shared))
                .ok_or_log("start a preemptor");
            Preemptor { slot, thread, last_used: 0 }
        });
        preemptor.last_used = self.tick.period;
    }

    /// Waits for the preemptors that are due at this tick, and returns the wakeups of those that have taken their CPUs.
    pub fn begin_tick(&mut self, tick: Tick) -> impl Iterator<Item = Wakeup> {
        (self.tick, self.runnable_threads) = (tick, 0);
        let (deadline, own_cpu) = (tick.time + MAX_LATENESS, current_cpu());
        for (_, Preemptor { slot, .. }) in self.by_cpu.iter().filter(|(cpu, _)| **cpu != own_cpu) {
            while slot.planned.load(SeqCst) == tick.id
                && slot.wakeup_at(tick.id).is_none()
                && Instant::now() < deadline
            {
                std::hint::spin_loop();
            }
        }
        self.by_cpu.values().filter_map(move |preemptor| preemptor.slot.wakeup_at(tick.id)?)
    }

    /// Gives a CPU back to the program.
    pub fn release(&self, cpu: u32) {
        if let Some(preemptor) = self.by_cpu.get(&cpu) {
            preemptor.slot.released.store(self.tick.id, SeqCst);
        }
    }

    /// Gives all CPUs back, and decides which of them are preempted from now on. The tracer preempts its own CPU itself.
    pub fn end_tick(&mut self) {
        let own_cpu = current_cpu();
        self.shared.tracer_cpu.store(own_cpu, SeqCst);
        if self.runnable_threads > MAX_THREADS_FOR_EXTRA_TICKS {
            self.shared.extra_ticks_until.store(0, SeqCst);
        }
        let mut working: usize = 0;
        for (cpu, Preemptor { slot, thread, last_used }) in &self.by_cpu {
            slot.released.store(self.tick.id, SeqCst);
            let last = if *cpu == own_cpu { 0 } else { *last_used + PERIODS_AFTER_USE * self.turns() };
            slot.last.store(last, SeqCst);
            working += usize::from(last > self.tick.period);
            if last > self.tick.period
                && slot.planned.load(SeqCst) == 0
                && let Some(thread) = thread
            {
                thread.thread().unpark();
            }
        }
        self.shared.turns.store(working.div_ceil(MAX_CPUS_PER_TICK).max(1) as u64, SeqCst);
    }
}

impl Drop for Preemptors {
    fn drop(&mut self) {
        self.shared.should_exit.store(true, SeqCst);
        for thread in self.by_cpu.values().flat_map(|preemptor| &preemptor.thread) {
            thread.thread().unpark();
        }
    }
}

fn current_cpu() -> u32 {
    nix::sched::sched_getcpu().map_or(u32::MAX, |cpu| cpu as u32)
}

/// The work of the preemptor of one CPU. `turn` is different for each preemptor.
fn preempt(cpu: u32, turn: u64, slot: &Slot, shared: &Shared) {
    if pin_to(cpu).ok_or_log(format_args!("pin a thread to CPU {cpu}")).is_none() {
        return;
    }
    ask_for_slices_of(TIME_SLICE);
    // With the default slack, the timer could fire 50 µs after the tracer's.
    nix::sys::prctl::set_timerslack(1).ok_or_log("set the timer slack");
    let mut observer = WakeupObserver::of_calling_thread();
    while !shared.should_exit.load(SeqCst) {
        let turns = shared.turns.load(SeqCst);
        let tick = shared.ticks.next(|tick| shared.uses(tick) && (tick.period + turn).is_multiple_of(turns));
        if tick.period > slot.last.load(SeqCst) {
            slot.planned.store(0, SeqCst);
            thread::park();
            continue;
        }
        slot.planned.store(tick.id, SeqCst);
        let due = tick.time;
        observer.around(|| thread::sleep(due.saturating_duration_since(Instant::now())));
        let wakeup = if due.elapsed() <= MAX_LATENESS { observer.wakeup() } else { None };
        if let Ok(mut woken) = slot.woken.lock() {
            *woken = (tick.id, wakeup);
        }
        while wakeup.is_some()
            && slot.released.load(SeqCst) < tick.id
            && shared.tracer_cpu.load(SeqCst) != cpu
            && due.elapsed() < MAX_HOLD
        {
            std::hint::spin_loop();
        }
    }
}
