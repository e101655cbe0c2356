//! Parsing a `PERF_RECORD_SAMPLE`, and deciding what it says about the stack.

use super::branch_stack::BranchStack;
use super::fields::Fields;
use super::layout::Layout;
use crate::events::{Callers, Sample, StackCopy, Task};
use callsite_binary::arch::Registers;
use callsite_profile::address::ProcessAddress;
use perf_event_open_sys::bindings as sys;

/// The counter values that `PERF_SAMPLE_READ` adds to a sample, as pairs of an ID and a value.
pub type CounterValues = Vec<(u64, u64)>;

/// The kernel's copy of a thread's stack, while it is still in its record.
pub struct StackInRecord<'a> {
    pub tid: u32,
    /// The address in the thread's stack that the copy begins at.
    pub start: u64,
    pub bytes: &'a [u8],
}

/// Parses the body of a sample. Returns `None` if it is too short for the fields that `layout` promises.
///
/// `keep_stack` makes the copy of the stack that outlives the record.
pub fn parse(
    layout: &Layout,
    mut fields: Fields,
    is_in_kernel: bool,
    keep_stack: impl FnOnce(StackInRecord) -> StackCopy,
) -> Option<(Sample, CounterValues)> {
    let mut read_or = |field, default| if layout.has(field) { fields.u64() } else { Some(default) };
    read_or(sys::PERF_SAMPLE_IDENTIFIER, 0)?;
    let address = ProcessAddress(read_or(sys::PERF_SAMPLE_IP, 0)?);
    let pid_and_tid = read_or(sys::PERF_SAMPLE_TID, 0)?;
    let time = read_or(sys::PERF_SAMPLE_TIME, 0)?;
    for unused in
        [sys::PERF_SAMPLE_ADDR, sys::PERF_SAMPLE_ID, sys::PERF_SAMPLE_STREAM_ID, sys::PERF_SAMPLE_CPU]
    {
        read_or(unused, 0)?;
    }
    let weight = read_or(sys::PERF_SAMPLE_PERIOD, layout.default_period)?.max(layout.min_period);

    let mut counter_values = Vec::new();
    if layout.has(sys::PERF_SAMPLE_READ) {
        counter_values = read_counter_values(&mut fields, layout.read_format)?;
    }
    let mut chain = CallChain::default();
    if layout.has(sys::PERF_SAMPLE_CALLCHAIN) {
        chain = read_call_chain(&mut fields, is_in_kernel)?;
    }
    if layout.has(sys::PERF_SAMPLE_RAW) {
        let size = fields.u32()?;
        fields.skip(size.into())?;
    }
    let mut branch_stack = BranchStack::default();
    if layout.has(sys::PERF_SAMPLE_BRANCH_STACK) {
        branch_stack = BranchStack::read(&mut fields, layout.branch_sample_type)?;
    }
    let mut registers = None;
    if layout.has(sys::PERF_SAMPLE_REGS_USER) {
        registers = read_registers(&mut fields, layout)?;
    }
    let (mut stack, mut is_stack_full) = (&[][..], true);
    if layout.has(sys::PERF_SAMPLE_STACK_USER) {
        (stack, is_stack_full) = read_stack(&mut fields)?;
    }

    let (kernel, callers) =
        frames(layout, address, is_in_kernel, chain, branch_stack.calls(), registers.is_some());
    let task = Task { pid: pid_and_tid as u32, tid: (pid_and_tid >> 32) as u32 };
    let stack_pointer = registers.and_then(|registers| registers.stack_pointer());
    let sample = Sample {
        task,
        time,
        event: layout.event,
        weight,
        address,
        is_precise: layout.is_precise && !is_in_kernel,
        kernel,
        callers,
        registers,
        stack: keep_stack(StackInRecord { tid: task.tid, start: stack_pointer.unwrap_or(0), bytes: stack }),
        stack_at_limit: is_stack_full,
        branches: branch_stack.ranges(task, weight),
    };
    Some((sample, counter_values))
}

/// Returns a sample's kernel frames, and the best source of its user-space frames.
fn frames(
    layout: &Layout,
    address: ProcessAddress,
    is_in_kernel: bool,
    CallChain { mut kernel, mut user, is_deferred }: CallChain,
    lbr_calls: Vec<ProcessAddress>,
    has_registers: bool,
) -> (Vec<ProcessAddress>, Callers) {
    let has_stack_copy = layout.has(sys::PERF_SAMPLE_STACK_USER);
    // A user-space sample without usable registers goes to the unwinder too, which records why its stack is broken. The
    // exception is a sample from an unknown architecture that has a call chain to use instead.
    let uses_unwinder = has_stack_copy
        && (has_registers || !is_in_kernel && (layout.architecture.is_some() || user.is_empty()));

    // A call chain starts where the counter's interrupt arrived. That can be later than the sample's own address, and it
    // can be inside the kernel even if the event excludes the kernel.
    if !is_in_kernel || uses_unwinder && layout.exclude_kernel {
        kernel.clear();
    } else {
        set_innermost(&mut kernel, address);
    }
    if uses_unwinder {
        return (kernel, Callers::InCopy(user));
    }
    if !is_in_kernel {
        set_innermost(&mut user, address);
    }

    let omits_user_chain = layout.exclude_callchain_user || is_deferred;
    let expects_user_frames = if has_stack_copy { layout.architecture.is_some() } else { !omits_user_chain };
    let callers = match user[..] {
        [innermost, ..] if !lbr_calls.is_empty() => Callers::Calls([vec![innermost], lbr_calls].concat()),
        // A sample that should have user-space frames and has none is from a kernel thread.
        [] if kernel.len() > 1 && expects_user_frames => Callers::None,
        [] => Callers::Unknown(None),
        [only] if !layout.has(sys::PERF_SAMPLE_CALLCHAIN) || omits_user_chain => Callers::Unknown(Some(only)),
        _ => Callers::Returns(user),
    };
    (kernel, callers)
}

fn set_innermost(frames: &mut Vec<ProcessAddress>, address: ProcessAddress) {
    match frames.first_mut() {
        Some(innermost) => *innermost = address,
        None => frames.push(address),
    }
}

/// Reads a `struct read_format`. A value without an ID cannot be assigned to an event, so it is left out.
fn read_counter_values(fields: &mut Fields, read_format: u64) -> Option<CounterValues> {
    let has = |flag: u32| read_format & u64::from(flag) != 0;
    let field_size = |flag: u32| if has(flag) { 8 } else { 0 };
    let times_size =
        field_size(sys::PERF_FORMAT_TOTAL_TIME_ENABLED) + field_size(sys::PERF_FORMAT_TOTAL_TIME_RUNNING);
    // A group has its times once, before all its values. A single counter has them after its value.
    let is_group = has(sys::PERF_FORMAT_GROUP);
    let mut count = 1;
    if is_group {
        count = fields.u64()?;
        fields.skip(times_size)?;
    }
    let mut values = Vec::new();
    for _ in 0..count {
        let value = fields.u64()?;
        if !is_group {
            fields.skip(times_size)?;
        }
        if has(sys::PERF_FORMAT_ID) {
            values.push((fields.u64()?, value));
        }
        fields.skip(field_size(sys::PERF_FORMAT_LOST))?;
    }
    Some(values)
}

/// The addresses of a `PERF_SAMPLE_CALLCHAIN`, innermost first.
#[derive(Default)]
struct CallChain {
    kernel: Vec<ProcessAddress>,
    user: Vec<ProcessAddress>,
    /// Whether the user-space part comes in a later `PERF_RECORD_CALLCHAIN_DEFERRED`.
    is_deferred: bool,
}

fn read_call_chain(fields: &mut Fields, is_in_kernel: bool) -> Option<CallChain> {
    let mut chain = CallChain::default();
    let mut is_user = !is_in_kernel;
    let count = fields.u64()?;
    for entry in fields.u64s(count)? {
        match entry {
            // Only a cookie follows this marker, and that is not an address.
            sys::PERF_CONTEXT_USER_DEFERRED => return Some(CallChain { is_deferred: true, ..chain }),
            // A context marker says whose code the following addresses are in.
            sys::PERF_CONTEXT_MAX.. => is_user = entry == sys::PERF_CONTEXT_USER,
            address if is_user => chain.user.push(ProcessAddress(address)),
            address => chain.kernel.push(ProcessAddress(address)),
        }
    }
    Some(chain)
}

/// Reads a `PERF_SAMPLE_REGS_USER`. The inner value is `None` if there are no registers that callsite can unwind from:
/// those of a kernel thread are absent, and those of a 32-bit process or an unknown architecture are of no use.
fn read_registers(fields: &mut Fields, layout: &Layout) -> Option<Option<Registers>> {
    let abi = fields.u64()?;
    if abi == u64::from(sys::PERF_SAMPLE_REGS_ABI_NONE) {
        return Some(None);
    }
    let mask = layout.sample_regs_user;
    let values = fields.u64s(mask.count_ones().into())?;
    let architecture = layout.architecture.filter(|_| abi == u64::from(sys::PERF_SAMPLE_REGS_ABI_64));
    let Some(mut registers) = architecture.map(Registers::unknown) else { return Some(None) };
    let set_bits = (0..u64::BITS).filter(|bit| mask >> bit & 1 == 1);
    for (bit, value) in set_bits.zip(values) {
        registers.set_from_perf(bit, value);
    }
    Some(Some(registers))
}

/// Reads a `PERF_SAMPLE_STACK_USER`. The record has room for the requested `size`, and then `dyn_size` says how much of
/// that room was filled. Returns the filled part, and whether that is all of it.
fn read_stack<'a>(fields: &mut Fields<'a>) -> Option<(&'a [u8], bool)> {
    let size = fields.u64()?;
    let data = fields.bytes(size)?;
    let dyn_size = if size == 0 { 0 } else { fields.u64()? };
    Some((Fields(data).bytes(dyn_size)?, dyn_size == size))
}

#[cfg(test)]
mod tests {
    use super::*;
    use callsite_profile::{Architecture, EventId};
    use sys::{PERF_CONTEXT_KERNEL, PERF_CONTEXT_USER, PERF_CONTEXT_USER_DEFERRED, perf_event_attr};

    fn sample(address: u64, is_in_kernel: bool, chain: &[u64], change: fn(&mut perf_event_attr)) -> Sample {
        let sample_type = (sys::PERF_SAMPLE_IP | sys::PERF_SAMPLE_PERIOD | sys::PERF_SAMPLE_CALLCHAIN).into();
        let mut attr = perf_event_attr { sample_type, ..Default::default() };
        change(&mut attr);
        let start = [address, 1000, chain.len() as u64];
        let bytes = Vec::from_iter(start.iter().chain(chain).flat_map(|word| word.to_ne_bytes()));
        let layout = Layout::new(EventId(0), &attr, Some(Architecture::X86_64));
        parse(&layout, Fields(&bytes), is_in_kernel, |_| StackCopy::default()).unwrap().0
    }

    fn addresses(numbers: &[u64]) -> Vec<ProcessAddress> {
        numbers.iter().copied().map(ProcessAddress).collect()
    }

    #[test]
    fn a_precise_sample_starts_at_its_own_address() {
        let chain = [PERF_CONTEXT_KERNEL, 91, 92, PERF_CONTEXT_USER, 11, 12];
        assert_eq!(sample(90, true, &chain, |_| {}).kernel, addresses(&[90, 92]));
        let in_program = sample(10, false, &chain, |_| {});
        assert_eq!((in_program.kernel, in_program.callers), (vec![], Callers::Returns(addresses(&[10, 12]))));
    }

    #[test]
    fn a_kernel_thread_is_recognised_only_if_user_frames_were_requested() {
        let chain = [PERF_CONTEXT_KERNEL, 91, 92, PERF_CONTEXT_USER_DEFERRED, 7];
        assert_eq!(sample(91, true, &chain[..3], |_| {}).callers, Callers::None);
        assert_eq!(sample(91, true, &chain, |_| {}).callers, Callers::Unknown(None));
        let without_program = sample(91, true, &chain[..3], |event| event.set_exclude_callchain_user(1));
        assert_eq!(without_program.callers, Callers::Unknown(None));
    }

    #[test]
    fn a_clock_sample_weighs_at_least_the_shortest_period_of_the_timer() {
        assert_eq!(sample(1, false, &[], |_| {}).weight, 1000);
        assert_eq!(sample(1, false, &[], |event| event.type_ = sys::PERF_TYPE_SOFTWARE).weight, 10_000);
    }
}
