//! Which fields the records of one event have, and reading a sample by them.

use super::fields::Fields;
use crate::events::{Callers, Sample, Task};
use bytes::Bytes;
use callsite_binary::arch;
use callsite_binary::arch::Registers;
use callsite_profile::EventId;
use callsite_profile::address::ProcessAddress;
use perf_event_open_sys::bindings::{self as sys, perf_event_attr};

/// The values from here up are no addresses. They say whose code the next ones are.
const CONTEXTS: u64 = -4095_i64 as u64;
const USER_CONTEXT: u64 = -512_i64 as u64;
/// A cookie follows, which is no address either.
const DEFERRED_USER_CONTEXT: u64 = -640_i64 as u64;
const BRANCH_COUNTERS: u64 = 1 << 19;
/// The kernel's timer goes no faster, whatever period its samples state.
pub const SHORTEST_CLOCK_PERIOD: u64 = 10_000;

#[derive(Clone, Copy, Debug, Default)]
pub struct Layout {
    pub event: EventId,
    /// The weight of a sample that does not state its own.
    period: u64,
    fields: u64,
    read_format: u64,
    branch_format: u64,
    register_mask: u64,
    /// Whether other records end in some of a sample's fields.
    has_trailer: bool,
    least_weight: u64,
    excludes_kernel: bool,
    excludes_user_chain: bool,
    is_precise: bool,
    pub has_build_ids: bool,
    /// Whether each thread has its own counter.
    pub is_inherited: bool,
    /// Whether the registers are of the processor that callsite can unwind.
    is_native: bool,
}

/// The values of counters that were read with a sample, by their IDs.
pub type Readings = Vec<(u64, u64)>;

pub fn is_clock(attributes: &perf_event_attr) -> bool {
    attributes.type_ == sys::PERF_TYPE_SOFTWARE && attributes.config <= sys::PERF_COUNT_SW_TASK_CLOCK.into()
}

/// The cost between two samples, where that is fixed. The kernel turns a clock's frequency into one.
pub fn fixed_period(attributes: &perf_event_attr) -> Option<u64> {
    match attributes.freq() {
        0 => Some(attributes.sample_period),
        _ => 1_000_000_000_u64.checked_div(attributes.sample_freq).filter(|_| is_clock(attributes)),
    }
    .filter(|period| *period > 0)
    .map(|period| period.max(least_weight(attributes)))
}

fn least_weight(attributes: &perf_event_attr) -> u64 {
    if is_clock(attributes) { SHORTEST_CLOCK_PERIOD } else { 0 }
}

impl Layout {
    pub fn new(event: EventId, attributes: &perf_event_attr, is_native: bool) -> Self {
        Self {
            event,
            period: fixed_period(attributes).unwrap_or(1),
            fields: attributes.sample_type,
            read_format: attributes.read_format,
            branch_format: attributes.branch_sample_type,
            register_mask: attributes.sample_regs_user,
            has_trailer: attributes.sample_id_all() != 0,
            excludes_kernel: attributes.exclude_kernel() != 0,
            least_weight: least_weight(attributes),
            excludes_user_chain: attributes.exclude_callchain_user() != 0,
            // perf asks for precision with its software clock too, which has no skid.
            is_precise: attributes.precise_ip() > 0 && attributes.type_ != sys::PERF_TYPE_SOFTWARE,
            has_build_ids: attributes.build_id() != 0,
            is_inherited: attributes.inherit() != 0,
            is_native,
        }
    }

    fn has(&self, field: u32) -> bool {
        self.fields & u64::from(field) != 0
    }

    fn bytes_of(&self, fields: &[u32]) -> usize {
        8 * fields.iter().filter(|field| self.has(**field)).count()
    }

    /// Whether samples say which thread they are of.
    pub fn has_tasks(&self) -> bool {
        self.has(sys::PERF_SAMPLE_TID)
    }

    pub fn is_timed(&self) -> bool {
        self.has_trailer && self.has(sys::PERF_SAMPLE_TIME)
    }

    /// The ID of the event that wrote a record. All events of a recording have it in one place.
    pub fn source(&self, body: &[u8], is_sample: bool) -> Option<u64> {
        let position = match (self.has(sys::PERF_SAMPLE_IDENTIFIER), is_sample) {
            (false, _) if !self.has(sys::PERF_SAMPLE_ID) => None,
            (true, true) => Some(0),
            (false, true) => Some(self.bytes_of(&[
                sys::PERF_SAMPLE_IP,
                sys::PERF_SAMPLE_TID,
                sys::PERF_SAMPLE_TIME,
                sys::PERF_SAMPLE_ADDR,
            ])),
            (_, false) if !self.has_trailer => None,
            (true, false) => body.len().checked_sub(8),
            (false, false) => {
                body.len().checked_sub(8 + self.bytes_of(&[sys::PERF_SAMPLE_STREAM_ID, sys::PERF_SAMPLE_CPU]))
            }
        };
        Fields(body.get(position?..)?).u64()
    }

    /// Of a record that is no sample.
    pub fn time(&self, body: &[u8]) -> Option<u64> {
        let after = [
            sys::PERF_SAMPLE_ID,
            sys::PERF_SAMPLE_STREAM_ID,
            sys::PERF_SAMPLE_CPU,
            sys::PERF_SAMPLE_IDENTIFIER,
        ];
        Fields(&body[body.len().checked_sub(8 + self.bytes_of(&after))?..]).u64().filter(|_| self.is_timed())
    }

    pub fn sample(
        &self,
        mut fields: Fields,
        is_in_kernel: bool,
        keep: impl FnOnce(&[u8]) -> Bytes,
    ) -> Option<(Sample, Readings)> {
        let mut optional = |field, absent| if self.has(field) { fields.u64() } else { Some(absent) };
        optional(sys::PERF_SAMPLE_IDENTIFIER, 0)?;
        let address = ProcessAddress(optional(sys::PERF_SAMPLE_IP, 0)?);
        let (task, time) = (optional(sys::PERF_SAMPLE_TID, 0)?, optional(sys::PERF_SAMPLE_TIME, 0)?);
        for unused in
            [sys::PERF_SAMPLE_ADDR, sys::PERF_SAMPLE_ID, sys::PERF_SAMPLE_STREAM_ID, sys::PERF_SAMPLE_CPU]
        {
            optional(unused, 0)?;
        }
        let weight = optional(sys::PERF_SAMPLE_PERIOD, self.period)?.max(self.least_weight);
        let readings = if self.has(sys::PERF_SAMPLE_READ) { self.readings(&mut fields)? } else { Vec::new() };
        let Chain { mut kernel, mut user, is_deferred } = if self.has(sys::PERF_SAMPLE_CALLCHAIN) {
            call_chain(&mut fields, is_in_kernel)?
        } else {
            Default::default()
        };
        if self.has(sys::PERF_SAMPLE_RAW) {
            fields.u32().and_then(|length| fields.bytes(length.into()))?;
        }
        let calls =
            if self.has(sys::PERF_SAMPLE_BRANCH_STACK) { self.branches(&mut fields)? } else { Vec::new() };
        let registers =
            if self.has(sys::PERF_SAMPLE_REGS_USER) { self.registers(&mut fields)? } else { None };
        // The record has room for the whole copy, and then says how much of that was filled.
        let room = if self.has(sys::PERF_SAMPLE_STACK_USER) {
            fields.u64().and_then(|length| fields.bytes(length))?
        } else {
            &[]
        };
        let stack = if room.is_empty() { room } else { room.get(..usize::try_from(fields.u64()?).ok()?)? };

        let is_copy = self.has(sys::PERF_SAMPLE_STACK_USER)
            && (registers.is_some() || !is_in_kernel && (self.is_native || user.is_empty()));
        // A chain starts where the counter's interrupt came. That can be later than the sample's own address, and
        // inside the kernel although the counter counted only the program.
        if !is_in_kernel || is_copy && self.excludes_kernel {
            kernel.clear();
        } else {
            kernel.splice(..kernel.len().min(1), [address]);
        }
        if !is_in_kernel && !is_copy {
            user.splice(..user.len().min(1), [address]);
        }
        let would_have_user_part = if self.has(sys::PERF_SAMPLE_STACK_USER) {
            self.is_native
        } else {
            !self.excludes_user_chain && !is_deferred
        };
        let callers = match user[..] {
            _ if is_copy => Callers::InCopy(user),
            [innermost, ..] if !calls.is_empty() => Callers::Calls([vec![innermost], calls].concat()),
            // A thread of the kernel's own has no other part.
            [] if kernel.len() > 1 && would_have_user_part => Callers::None,
            [] => Callers::Unknown(None),
            [only] if !self.has(sys::PERF_SAMPLE_CALLCHAIN) || self.excludes_user_chain || is_deferred => {
                Callers::Unknown(Some(only))
            }
            _ => Callers::Returns(user),
        };
        let sample = Sample {
            task: Task { pid: task as u32, tid: (task >> 32) as u32 },
            time,
            event: self.event,
            weight,
            address,
            is_precise: self.is_precise && !is_in_kernel,
            kernel,
            callers,
            registers,
            stack: keep(stack),
            stack_at_limit: stack.len() == room.len(),
        };
        Some((sample, readings))
    }

    /// A group has its times once, before its values. A lone counter has them after its value.
    fn readings(&self, fields: &mut Fields) -> Option<Readings> {
        let words = |parts: u32| u64::from((self.read_format & u64::from(parts)).count_ones());
        let times = words(sys::PERF_FORMAT_TOTAL_TIME_ENABLED | sys::PERF_FORMAT_TOTAL_TIME_RUNNING);
        let is_group = words(sys::PERF_FORMAT_GROUP) > 0;
        let count = if is_group { fields.u64().filter(|_| fields.bytes(8 * times).is_some())? } else { 1 };
        let mut readings = Vec::new();
        for _ in 0..count {
            let value = fields.u64()?;
            fields.bytes(if is_group { 0 } else { 8 * times })?;
            readings.extend(fields.words(words(sys::PERF_FORMAT_ID))?.map(|id| (id, value)));
            fields.bytes(8 * words(sys::PERF_FORMAT_LOST))?;
        }
        Some(readings)
    }

    /// The calls that are running, if that is what the branch records hold.
    fn branches(&self, fields: &mut Fields) -> Option<Vec<ProcessAddress>> {
        let has = |part: u64| self.branch_format & part != 0;
        let count = fields.u64()?;
        fields.bytes(if has(sys::PERF_SAMPLE_BRANCH_HW_INDEX.into()) { 8 } else { 0 })?;
        let sources = fields.words(count.checked_mul(3)?)?.step_by(3).map(ProcessAddress);
        fields.bytes(if has(BRANCH_COUNTERS) { 8 * count } else { 0 })?;
        Some(sources.filter(|_| has(sys::PERF_SAMPLE_BRANCH_CALL_STACK.into())).collect())
    }

    fn registers(&self, fields: &mut Fields) -> Option<Option<Registers>> {
        let (abi, mut registers) = (fields.u64()?, Registers::default());
        if abi != u64::from(sys::PERF_SAMPLE_REGS_ABI_NONE) {
            let bits = (0..u64::BITS).filter(|bit| self.register_mask >> bit & 1 == 1);
            for (bit, value) in bits.zip(fields.words(self.register_mask.count_ones().into())?) {
                arch::perf_register(bit)
                    .into_iter()
                    .for_each(|register| registers.set(register, Some(value)));
            }
        }
        Some((abi == u64::from(sys::PERF_SAMPLE_REGS_ABI_64) && self.is_native).then_some(registers))
    }
}

#[derive(Default)]
struct Chain {
    kernel: Vec<ProcessAddress>,
    user: Vec<ProcessAddress>,
    /// Whether the program's part comes in a later record.
    is_deferred: bool,
}

fn call_chain(fields: &mut Fields, is_in_kernel: bool) -> Option<Chain> {
    let (mut chain, mut is_user) = (Chain::default(), !is_in_kernel);
    let count = fields.u64()?;
    for entry in fields.words(count)? {
        match entry {
            DEFERRED_USER_CONTEXT => return Some(Chain { is_deferred: true, ..chain }),
            CONTEXTS.. => is_user = entry == USER_CONTEXT,
            address if is_user => chain.user.push(ProcessAddress(address)),
            address => chain.kernel.push(ProcessAddress(address)),
        }
    }
    Some(chain)
}

#[cfg(test)]
mod tests {
    use super::*;

    const KERNEL_CONTEXT: u64 = -128_i64 as u64;

    fn sample(address: u64, is_in_kernel: bool, chain: &[u64], change: fn(&mut perf_event_attr)) -> Sample {
        let sample_type = (sys::PERF_SAMPLE_IP | sys::PERF_SAMPLE_PERIOD | sys::PERF_SAMPLE_CALLCHAIN).into();
        let mut attributes = perf_event_attr { sample_type, ..Default::default() };
        change(&mut attributes);
        let start = [address, 1000, chain.len() as u64];
        let bytes = Vec::from_iter(start.iter().chain(chain).flat_map(|word| word.to_ne_bytes()));
        Layout::new(EventId(0), &attributes, true)
            .sample(Fields(&bytes), is_in_kernel, Bytes::copy_from_slice)
            .unwrap()
            .0
    }

    fn addresses(numbers: &[u64]) -> Vec<ProcessAddress> {
        numbers.iter().copied().map(ProcessAddress).collect()
    }

    #[test]
    fn a_precise_sample_starts_at_its_own_address() {
        let chain = [KERNEL_CONTEXT, 91, 92, USER_CONTEXT, 11, 12];
        assert_eq!(sample(90, true, &chain, |_| {}).kernel, addresses(&[90, 92]));
        let in_program = sample(10, false, &chain, |_| {});
        assert_eq!((in_program.kernel, in_program.callers), (vec![], Callers::Returns(addresses(&[10, 12]))));
    }

    #[test]
    fn only_a_chain_that_would_show_the_program_tells_a_thread_of_the_kernel() {
        let chain = [KERNEL_CONTEXT, 91, 92, DEFERRED_USER_CONTEXT, 7];
        assert_eq!(sample(91, true, &chain[..3], |_| {}).callers, Callers::None);
        assert_eq!(sample(91, true, &chain, |_| {}).callers, Callers::Unknown(None));
        let without_program = sample(91, true, &chain[..3], |event| event.set_exclude_callchain_user(1));
        assert_eq!(without_program.callers, Callers::Unknown(None));
    }

    #[test]
    fn a_clock_weighs_at_least_what_the_timer_can_do() {
        assert_eq!(sample(1, false, &[], |_| {}).weight, 1000);
        assert_eq!(sample(1, false, &[], |event| event.type_ = sys::PERF_TYPE_SOFTWARE).weight, 10_000);
    }
}
