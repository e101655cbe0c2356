//! The events that can be sampled, by the names that `perf` gives them.

use callsite_profile::Unit;
use perf_event_open_sys::bindings as sys;

#[derive(Clone, Debug, PartialEq)]
pub struct Selector {
    pub name: String,
    pub unit: Unit,
    pub kind: u32,
    pub config: u64,
}

pub const DEFAULT: &str = "cpu-clock";

/// These happen inside the kernel, where an ordinary user gets no samples.
pub const KERNEL_ONLY: [&str; 4] = ["context-switches", "cs", "cpu-migrations", "migrations"];

const SOFTWARE: [(&str, u32); 7] = [
    ("cpu-clock", sys::PERF_COUNT_SW_CPU_CLOCK),
    ("task-clock", sys::PERF_COUNT_SW_TASK_CLOCK),
    ("page-faults", sys::PERF_COUNT_SW_PAGE_FAULTS),
    ("minor-faults", sys::PERF_COUNT_SW_PAGE_FAULTS_MIN),
    ("major-faults", sys::PERF_COUNT_SW_PAGE_FAULTS_MAJ),
    ("alignment-faults", sys::PERF_COUNT_SW_ALIGNMENT_FAULTS),
    ("emulation-faults", sys::PERF_COUNT_SW_EMULATION_FAULTS),
];

/// In the order of their numbers, as are the caches and what is done to them.
#[rustfmt::skip]
const HARDWARE: [&str; 10] = [
    "cycles", "instructions", "cache-references", "cache-misses", "branches", "branch-misses", "bus-cycles",
    "stalled-cycles-frontend", "stalled-cycles-backend", "ref-cycles",
];
const CACHES: [&str; 7] = ["L1-dcache", "L1-icache", "LLC", "dTLB", "iTLB", "branch", "node"];
const CACHE_OPERATIONS: [[&str; 2]; 3] =
    [["loads", "load-misses"], ["stores", "store-misses"], ["prefetches", "prefetch-misses"]];

/// Every event that has a name, whether this machine has it or not.
pub fn all() -> Vec<Selector> {
    let event = |name: String, kind, config| Selector {
        unit: if name.ends_with("-clock") { Unit::Nanoseconds } else { Unit::Occurrences },
        name,
        kind,
        config,
    };
    let mut all = Vec::from_iter(
        SOFTWARE.map(|(name, config)| event(name.into(), sys::PERF_TYPE_SOFTWARE, config.into())),
    );
    all.extend(
        HARDWARE
            .into_iter()
            .zip(0..)
            .map(|(name, config)| event(name.into(), sys::PERF_TYPE_HARDWARE, config)),
    );
    for (cache, cache_number) in CACHES.into_iter().zip(0..) {
        for (results, operation) in CACHE_OPERATIONS.into_iter().zip(0..) {
            let config = |result: u64| cache_number | operation << 8 | result << 16;
            all.extend(results.into_iter().zip(0..).map(|(name, result)| {
                event(format!("{cache}-{name}"), sys::PERF_TYPE_HW_CACHE, config(result))
            }));
        }
    }
    all
}

/// A raw code is `r` and hexadecimal digits. perf's `:u` and `:p` say what callsite does anyway.
pub fn named(name: &str) -> Option<Selector> {
    let modifiers = name.rfind([':', '/']).map_or("", |end| &name[end + 1..]);
    if !modifiers.chars().all(|c| "upP".contains(c)) || name.contains('=') || name.starts_with("cpu_") {
        return None;
    }
    let name = callsite_profile::names::event_name(name);
    all().into_iter().find(|event| event.name.eq_ignore_ascii_case(name)).or_else(|| {
        let config = u64::from_str_radix(name.strip_prefix('r')?.trim_start_matches("0x"), 16).ok()?;
        Some(Selector { name: name.to_owned(), unit: Unit::Occurrences, kind: sys::PERF_TYPE_RAW, config })
    })
}

/// For a file that does not name its events.
pub fn name_of(attributes: &sys::perf_event_attr) -> String {
    let (kind, config) = (attributes.type_, attributes.config);
    let known =
        all().into_iter().find(|event| (event.kind, event.config) == (kind, config & u64::from(u32::MAX)));
    known.map_or_else(
        || {
            if kind == sys::PERF_TYPE_RAW {
                format!("r{config:x}")
            } else {
                format!("event-{kind}-{config:#x}")
            }
        },
        |event| event.name,
    )
}

#[test]
fn names_give_the_kernels_numbers() {
    let numbers = |name| named(name).map(|event| (event.kind, event.config));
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
