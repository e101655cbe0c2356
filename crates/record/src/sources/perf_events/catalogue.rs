//! The events that can be sampled, under the names that `perf list` gives them.

use super::kernel::KernelAccess;
use super::tracepoint::{self, TRACEFS_MOUNTS};
use anyhow::{Result, bail};
use callsite_profile::Unit;
use callsite_profile::names::event_name;
use perf_event_open_sys::bindings as sys;

/// An event's name, with the `type` and `config` that select it in a `perf_event_attr`.
#[derive(Clone, Debug, PartialEq)]
pub struct EventSpec {
    pub name: String,
    pub unit: Unit,
    pub type_: u32,
    pub config: u64,
}

impl EventSpec {
    fn new(name: impl Into<String>, type_: u32, config: u64) -> Self {
        let name = name.into();
        let unit = if name.ends_with("-clock") { Unit::Nanoseconds } else { Unit::Occurrences };
        Self { name, unit, type_, config }
    }

    pub fn cpu_clock() -> Self {
        Self::new(DEFAULT_EVENT, sys::PERF_TYPE_SOFTWARE, sys::PERF_COUNT_SW_CPU_CLOCK.into())
    }

    /// Whether the kernel counts the event itself, without a hardware counter.
    pub fn is_software(&self) -> bool {
        [sys::PERF_TYPE_SOFTWARE, sys::PERF_TYPE_TRACEPOINT].contains(&self.type_)
    }

    fn happens_only_in_kernel(&self) -> bool {
        self.type_ == sys::PERF_TYPE_TRACEPOINT || KERNEL_ONLY.contains(&self.name.as_str())
    }
}

pub const DEFAULT_EVENT: &str = "cpu-clock";

const KERNEL_ONLY: [&str; 2] = ["context-switches", "cpu-migrations"];

const SOFTWARE: [(&str, u32); 9] = [
    ("cpu-clock", sys::PERF_COUNT_SW_CPU_CLOCK),
    ("task-clock", sys::PERF_COUNT_SW_TASK_CLOCK),
    ("page-faults", sys::PERF_COUNT_SW_PAGE_FAULTS),
    ("minor-faults", sys::PERF_COUNT_SW_PAGE_FAULTS_MIN),
    ("major-faults", sys::PERF_COUNT_SW_PAGE_FAULTS_MAJ),
    ("alignment-faults", sys::PERF_COUNT_SW_ALIGNMENT_FAULTS),
    ("emulation-faults", sys::PERF_COUNT_SW_EMULATION_FAULTS),
    ("context-switches", sys::PERF_COUNT_SW_CONTEXT_SWITCHES),
    ("cpu-migrations", sys::PERF_COUNT_SW_CPU_MIGRATIONS),
];

/// The generic hardware events, in the order of `enum perf_hw_id`.
#[rustfmt::skip]
const HARDWARE: [&str; 10] = [
    "cycles", "instructions", "cache-references", "cache-misses", "branches", "branch-misses", "bus-cycles",
    "stalled-cycles-frontend", "stalled-cycles-backend", "ref-cycles",
];
/// The caches, in the order of `enum perf_hw_cache_id`.
const CACHES: [&str; 7] = ["L1-dcache", "L1-icache", "LLC", "dTLB", "iTLB", "branch", "node"];
/// What can be counted of a cache, indexed by `perf_hw_cache_op_id` and then by `perf_hw_cache_op_result_id`.
const CACHE_OPERATIONS: [[&str; 2]; 3] =
    [["loads", "load-misses"], ["stores", "store-misses"], ["prefetches", "prefetch-misses"]];

/// Lists every event that has a name, whether this machine can count it or not.
fn all() -> Vec<EventSpec> {
    let mut all = Vec::new();
    for (name, config) in SOFTWARE {
        all.push(EventSpec::new(name, sys::PERF_TYPE_SOFTWARE, config.into()));
    }
    for (config, name) in (0..).zip(HARDWARE) {
        all.push(EventSpec::new(name, sys::PERF_TYPE_HARDWARE, config));
    }
    for (cache_id, cache) in (0..).zip(CACHES) {
        for (op_id, results) in (0..).zip(CACHE_OPERATIONS) {
            for (result_id, result) in (0..).zip(results) {
                let config = cache_id | op_id << 8 | result_id << 16;
                all.push(EventSpec::new(format!("{cache}-{result}"), sys::PERF_TYPE_HW_CACHE, config));
            }
        }
    }
    all
}

fn modifiers(name: &str) -> &str {
    name.rfind([':', '/']).map_or("", |end| &name[end + 1..])
}

/// Whether the name has perf's modifier `u`, which leaves out the kernel.
pub fn is_user_only(name: &str) -> bool {
    find(name).is_some() && modifiers(name).contains('u')
}

/// Looks up an event by its name, or by a raw code, which is `r` followed by hexadecimal digits.
///
/// Of perf's modifiers, `u` is accepted, and so are `p` and `P`, which ask for what callsite does anyway.
pub fn find(name: &str) -> Option<EventSpec> {
    if !modifiers(name).chars().all(|letter| "upP".contains(letter))
        || name.contains('=')
        || name.starts_with("cpu_")
    {
        return None;
    }
    let name = event_name(name);
    all().into_iter().find(|event| event.name.eq_ignore_ascii_case(name)).or_else(|| {
        let config = u64::from_str_radix(name.strip_prefix('r')?.trim_start_matches("0x"), 16).ok()?;
        Some(EventSpec::new(name, sys::PERF_TYPE_RAW, config))
    })
}

/// Does what `find` does, and also looks up tracepoints.
fn find_with_tracepoints(name: &str) -> Result<Option<EventSpec>> {
    match tracepoint::split(name) {
        // In a name such as `cycles:k`, what follows the colon is a modifier.
        Some((subsystem, point)) if event_name(name) == name => {
            let id = tracepoint::id(subsystem, point, &TRACEFS_MOUNTS)?;
            Ok(Some(EventSpec::new(name, sys::PERF_TYPE_TRACEPOINT, id)))
        }
        _ => Ok(find(name)),
    }
}

/// Looks up the events that the user named, or the default event if there are none. `is_supported` says whether this
/// machine can count a hardware event. The error for an event that it cannot count lists those that it can.
pub fn select(
    names: &[String],
    kernel: KernelAccess,
    is_supported: impl Fn(&EventSpec) -> bool,
) -> Result<Vec<EventSpec>> {
    let is_out_of_reach = |event: &EventSpec| event.happens_only_in_kernel() && !kernel.is_sampled();
    let is_available =
        |event: &EventSpec| !is_out_of_reach(event) && (event.is_software() || is_supported(event));
    let default = names.is_empty().then_some(DEFAULT_EVENT);
    let mut selected = Vec::new();
    for name in names.iter().map(String::as_str).chain(default) {
        let problem = match find_with_tracepoints(name)? {
            Some(event) if is_out_of_reach(&event) && kernel == KernelAccess::Declined => {
                bail!("`{name}` happens in the kernel, which --user-only and the modifier `:u` leave out")
            }
            Some(event) if is_out_of_reach(&event) => bail!(
                "`{name}` happens in the kernel, which this user may not sample. That needs root, CAP_PERFMON, \
                 or a kernel.perf_event_paranoid of 1 or less"
            ),
            Some(event) if is_available(&event) => {
                if !selected.contains(&event) {
                    selected.push(event);
                }
                continue;
            }
            Some(_) => format!("this machine cannot count `{name}`"),
            None => format!("there is no event `{name}`"),
        };
        let available = Vec::from_iter(all().into_iter().filter(is_available));
        let ending = if available.iter().all(EventSpec::is_software) {
            ". This machine has no hardware counters that callsite may use, as is usual in a virtual machine"
        } else {
            ", and raw codes such as r01c2"
        };
        let available = Vec::from_iter(available.into_iter().map(|event| event.name)).join(", ");
        bail!("{problem}. The available events are {available}{ending}");
    }
    Ok(selected)
}

/// Names an event from its attributes, for a `perf.data` file that does not store the name.
pub fn name_of(attr: &sys::perf_event_attr) -> String {
    let (type_, config) = (attr.type_, attr.config);
    // On a hybrid CPU, the upper half of `config` holds the PMU's type.
    let generic_config = config & u64::from(sys::PERF_HW_EVENT_MASK);
    match all().into_iter().find(|event| (event.type_, event.config) == (type_, generic_config)) {
        Some(event) => event.name,
        None if type_ == sys::PERF_TYPE_RAW => format!("r{config:x}"),
        None => format!("event-{type_}-{config:#x}"),
    }
}

#[test]
fn names_give_the_kernels_numbers() {
    let numbers = |name| find(name).map(|event| (event.type_, event.config));
    assert_eq!(
        numbers("cpu-cycles:upp"),
        Some((sys::PERF_TYPE_HARDWARE, sys::PERF_COUNT_HW_CPU_CYCLES.into()))
    );
    assert_eq!(
        numbers("branch-misses"),
        Some((sys::PERF_TYPE_HARDWARE, sys::PERF_COUNT_HW_BRANCH_MISSES.into()))
    );
    assert_eq!(
        numbers("ref-cycles"),
        Some((sys::PERF_TYPE_HARDWARE, sys::PERF_COUNT_HW_REF_CPU_CYCLES.into()))
    );
    assert_eq!(numbers("L1-dcache-load-misses"), Some((sys::PERF_TYPE_HW_CACHE, 0x1_00_00)));
    assert_eq!(numbers("dTLB-stores"), Some((sys::PERF_TYPE_HW_CACHE, 0x0_01_03)));
    assert_eq!(numbers("cpu/cycles/P"), numbers("cycles"));
    assert_eq!(numbers("r01c2"), Some((sys::PERF_TYPE_RAW, 0x1c2)));
    assert_eq!((numbers("cycles:k"), numbers("rest")), (None, None));
}

#[test]
fn an_event_that_the_machine_lacks_is_refused_with_those_that_it_has() {
    let refusal = |name: &str, is_supported: fn(&EventSpec) -> bool| {
        select(&[name.to_owned()], KernelAccess::Forbidden, is_supported).unwrap_err().to_string()
    };
    let message = refusal("cache-misses", |event| event.name == "cycles");
    assert!(
        message.contains("cannot count `cache-misses`")
            && message.contains("emulation-faults, cycles, and raw codes"),
        "{message}"
    );
    assert!(refusal("cycles", |_| false).contains("no hardware counters"));
    assert!(refusal("context-switches", |_| true).contains("happens in the kernel"));
}
