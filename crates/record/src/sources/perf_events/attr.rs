//! Building and interpreting a `perf_event_attr`.
//!
//! A recording opens events that own the ring buffers, events that write the side-band records, and events that take
//! the samples or the branch stacks.

use super::catalogue::EventSpec;
use crate::sources::settings::Rate;
use callsite_binary::arch;
use perf_event_open_sys::bindings::{self as sys, perf_event_attr};

pub const NANOSECONDS_PER_SECOND: u64 = 1_000_000_000;
/// The kernel's timer for the software clocks fires at most every 10 µs, whatever period their samples state.
pub const MIN_CLOCK_PERIOD: u64 = 10_000;

/// The `sample_type` that all events share. With `sample_id_all`, the kernel also adds these fields to the end of every
/// record that is not a sample.
const SAMPLE_ID_FIELDS: u64 =
    (sys::PERF_SAMPLE_IDENTIFIER | sys::PERF_SAMPLE_TID | sys::PERF_SAMPLE_TIME) as u64;

fn common(type_: u32, config: u64) -> perf_event_attr {
    let mut attr = perf_event_attr {
        type_,
        size: size_of::<perf_event_attr>() as u32,
        config,
        sample_type: SAMPLE_ID_FIELDS,
        read_format: (sys::PERF_FORMAT_TOTAL_TIME_RUNNING | sys::PERF_FORMAT_LOST).into(),
        clockid: libc::CLOCK_MONOTONIC,
        ..Default::default()
    };
    attr.set_disabled(1);
    // An ordinary user may open only events that exclude the kernel. `KernelAccess::apply` lifts this where it can.
    attr.set_exclude_kernel(1);
    attr.set_exclude_hv(1);
    attr.set_sample_id_all(1);
    attr.set_use_clockid(1);
    attr
}

fn dummy() -> perf_event_attr {
    common(sys::PERF_TYPE_SOFTWARE, sys::PERF_COUNT_SW_DUMMY.into())
}

/// Describes an event that writes nothing, and only owns a ring buffer for other events to write to. The kernel wakes
/// the drain thread whenever `wakeup_watermark` bytes have been written.
pub fn buffer_owner(wakeup_watermark: u32) -> perf_event_attr {
    let mut attr = dummy();
    attr.set_watermark(1);
    attr.wakeup_watermark = wakeup_watermark;
    attr
}

/// Describes an event that writes the side-band records, which report mappings, threads and processes.
pub fn side_band() -> perf_event_attr {
    let mut attr = dummy();
    attr.set_inherit(1);
    attr.set_mmap(1);
    attr.set_mmap2(1);
    attr.set_build_id(1);
    attr.set_comm(1);
    attr.set_comm_exec(1);
    attr.set_task(1);
    attr
}

/// Describes an event whose samples hold the registers and up to `stack_size` bytes of the stack.
pub fn sampling(event: &EventSpec, rate: Rate, stack_size: u32) -> perf_event_attr {
    let mut attr = common(event.type_, event.config);
    attr.set_inherit(1);
    attr.sample_type |=
        (sys::PERF_SAMPLE_IP | sys::PERF_SAMPLE_REGS_USER | sys::PERF_SAMPLE_STACK_USER) as u64;
    // The frame pointers lead beyond the copy of the stack, and from Go's system stack back to the goroutine's.
    attr.sample_type |= sys::PERF_SAMPLE_CALLCHAIN as u64;
    attr.set_exclude_callchain_kernel(1);
    attr.sample_regs_user = arch::of(arch::HOST).perf_register_mask();
    attr.sample_stack_user = stack_size;
    match rate {
        // With `PERF_SAMPLE_PERIOD`, a software event would ignore its fixed period and sample every occurrence.
        Rate::Period(period) => attr.sample_period = period,
        Rate::Frequency(frequency) => {
            attr.set_freq(1);
            attr.sample_freq = frequency;
            attr.sample_type |= sys::PERF_SAMPLE_PERIOD as u64;
        }
    }
    attr
}

/// Describes an event whose samples hold only the CPU's branch stack. It counts branches, so a sample is as likely in fast
/// code as in slow code.
pub fn branch_sampling(frequency: u64) -> perf_event_attr {
    let mut attr = common(sys::PERF_TYPE_HARDWARE, sys::PERF_COUNT_HW_BRANCH_INSTRUCTIONS.into());
    attr.set_inherit(1);
    attr.set_freq(1);
    attr.sample_freq = frequency;
    attr.sample_type |= (sys::PERF_SAMPLE_PERIOD | sys::PERF_SAMPLE_BRANCH_STACK) as u64;
    attr.branch_sample_type = (sys::PERF_SAMPLE_BRANCH_USER | sys::PERF_SAMPLE_BRANCH_ANY).into();
    attr
}

/// Whether the event is `cpu-clock` or `task-clock`, which count nanoseconds.
pub fn is_clock(attr: &perf_event_attr) -> bool {
    attr.type_ == sys::PERF_TYPE_SOFTWARE && attr.config <= sys::PERF_COUNT_SW_TASK_CLOCK.into()
}

/// Returns the period of an event whose samples all have the same one.
pub fn fixed_period(attr: &perf_event_attr) -> Option<u64> {
    let period = if attr.freq() == 0 {
        attr.sample_period
    } else if is_clock(attr) {
        // The kernel turns a clock's frequency into a fixed period.
        NANOSECONDS_PER_SECOND.checked_div(attr.sample_freq)?
    } else {
        return None;
    };
    (period > 0).then(|| period.max(min_period(attr)))
}

/// Returns the shortest period that a sample of this event can really stand for.
pub fn min_period(attr: &perf_event_attr) -> u64 {
    if is_clock(attr) { MIN_CLOCK_PERIOD } else { 0 }
}
