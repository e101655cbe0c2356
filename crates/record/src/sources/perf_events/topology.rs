//! This machine's CPUs and their PMUs, and adapting an event to what each PMU supports.
//!
//! A hybrid CPU has one PMU for each kind of core. An event may exist on only some of them, and the highest
//! `precise_ip` can differ between them.

use super::catalogue::EventSpec;
use anyhow::{Context, Result};
use callsite_profile::Architecture;
use callsite_profile::logging::LogError;
use perf_event_open_sys::bindings::{self as sys, perf_event_attr};
use std::collections::BTreeMap;
use std::path::Path;
use std::{fs, io};

/// The highest `precise_ip`, which asks for the very instruction that caused the event.
const MAX_PRECISE_IP: u64 = 3;
/// At a `precise_ip` of 3, recent Intel cores allow an event on only one particular counter. Several events would
/// then be multiplexed, so they ask for less.
const MAX_SHARED_PRECISE_IP: u64 = 2;
/// The PMUs of a hybrid CPU, by the names of their folders in `/sys/devices`.
const HYBRID_PMUS: [&str; 3] = ["cpu_core", "cpu_atom", "cpu_lowpower"];

/// Returns the highest `precise_ip` to ask for when these events are recorded together.
pub fn max_precise_ip(architecture: Architecture, events: &[EventSpec]) -> u64 {
    // arm64's PMU accepts any level, and is precise at none.
    if architecture == Architecture::Aarch64 {
        return 0;
    }
    let hardware = events.iter().filter(|event| !event.is_software());
    if hardware.count() > 1 { MAX_SHARED_PRECISE_IP } else { MAX_PRECISE_IP }
}

pub struct Topology {
    /// The CPUs that are online.
    pub cpus: Vec<Cpu>,
}

#[derive(Clone, Copy)]
pub struct Cpu {
    pub number: u32,
    /// On a hybrid CPU, the `type` of the PMU of this kind of core.
    pmu_type: Option<u32>,
}

/// A function that tries to open an event on a CPU, to find out whether the kernel accepts it.
pub type Probe<'a> = &'a dyn Fn(perf_event_attr, u32) -> io::Result<()>;

/// Reads a sysfs file that holds a list such as `0-3,8`.
fn read_cpu_list(path: &Path) -> Result<Vec<u32>> {
    let text = fs::read_to_string(path).with_context(|| format!("cannot read {}", path.display()))?;
    let mut cpus = Vec::new();
    for range in text.trim().split(',').filter(|range| !range.is_empty()) {
        let (first, last) = range.split_once('-').unwrap_or((range, range));
        cpus.extend(first.parse::<u32>()?..=last.parse()?);
    }
    Ok(cpus)
}

/// Writes CPU numbers as a list such as `0-3,8`.
fn format_cpu_list(cpus: &[u32]) -> String {
    let ranges = cpus.chunk_by(|cpu, next| cpu + 1 == *next).map(|range| match range {
        [first, .., last] => format!("{first}-{last}"),
        _ => range[0].to_string(),
    });
    Vec::from_iter(ranges).join(",")
}

/// Reads a PMU's `type` and the CPUs that it covers from its folder in sysfs.
fn read_pmu(folder: &Path) -> Result<(u32, Vec<u32>)> {
    let pmu_type = fs::read_to_string(folder.join("type"))?.trim().parse()?;
    Ok((pmu_type, read_cpu_list(&folder.join("cpus"))?))
}

/// Directs an event to the PMU of this CPU, and lowers its `precise_ip` until the kernel accepts it.
fn adapt_to_cpu(
    mut attr: perf_event_attr,
    max_precise_ip: u64,
    cpu: Cpu,
    probe: Probe,
) -> io::Result<perf_event_attr> {
    match (attr.type_, cpu.pmu_type) {
        (sys::PERF_TYPE_HARDWARE | sys::PERF_TYPE_HW_CACHE, Some(pmu_type)) => {
            attr.config |= u64::from(pmu_type) << sys::PERF_PMU_TYPE_SHIFT
        }
        (sys::PERF_TYPE_RAW, Some(pmu_type)) => attr.type_ = pmu_type,
        _ => {}
    }
    attr.set_precise_ip(if attr.type_ == sys::PERF_TYPE_SOFTWARE { 0 } else { max_precise_ip });
    while let Err(error) = probe(attr, cpu.number) {
        if attr.precise_ip() == 0 {
            return Err(error);
        }
        attr.set_precise_ip(attr.precise_ip() - 1);
    }
    Ok(attr)
}

impl Topology {
    /// Reads the topology from `devices`, which is `/sys/devices` except in tests.
    pub fn read(devices: &Path) -> Result<Self> {
        let mut pmus = Vec::new();
        for folder in HYBRID_PMUS.map(|name| devices.join(name)) {
            if folder.exists() {
                pmus.extend(read_pmu(&folder).ok_or_log(format_args!("read the PMU {}", folder.display())));
            }
        }
        let cpu = |number| {
            let pmu = pmus.iter().find(|(_, cpus)| cpus.contains(&number));
            Cpu { number, pmu_type: pmu.map(|(pmu_type, _)| *pmu_type) }
        };
        let online = read_cpu_list(&devices.join("system/cpu/online"))?;
        Ok(Self { cpus: online.into_iter().map(cpu).collect() })
    }

    /// Returns, for each CPU, the attributes that count this event there as precisely as possible, up to
    /// `max_precise_ip`. A CPU whose PMU lacks the event gets `None`. It is an error only if all of them lack it.
    pub fn adapt(
        &self,
        attr: perf_event_attr,
        max_precise_ip: u64,
        probe: Probe,
    ) -> io::Result<Vec<Option<perf_event_attr>>> {
        let mut by_pmu = BTreeMap::new();
        for &cpu in &self.cpus {
            by_pmu.entry(cpu.pmu_type).or_insert_with(|| adapt_to_cpu(attr, max_precise_ip, cpu, probe));
        }
        let by_cpu = Vec::from_iter(self.cpus.iter().map(|cpu| by_pmu[&cpu.pmu_type].as_ref().ok().copied()));
        match by_pmu.into_values().find_map(Result::err) {
            Some(error) if by_cpu.iter().all(Option::is_none) => Err(error),
            _ => Ok(by_cpu),
        }
    }

    /// Returns a warning if `adapt` found the event on only some of the CPUs.
    pub fn note_if_partial(&self, name: &str, by_cpu: &[Option<perf_event_attr>]) -> Option<String> {
        let with_event = self.cpus.iter().zip(by_cpu).filter(|(_, attr)| attr.is_some());
        let cpus = Vec::from_iter(with_event.map(|(cpu, _)| cpu.number));
        if cpus.len() == self.cpus.len() {
            return None;
        }
        let list = format_cpu_list(&cpus);
        Some(format!(
            "Only one kind of core can count {name}, so its cost includes only the work on CPUs {list}. \
             Run the program with `taskset -c {list} COMMAND` to keep it on those CPUs."
        ))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::sources::perf_events::{attr, catalogue};
    use crate::sources::settings::Rate;

    /// Makes a machine with two performance cores and two efficiency cores, one of which is offline.
    fn hybrid() -> Topology {
        let devices = tempfile::tempdir().unwrap();
        for (file, text) in [
            ("system/cpu/online", "0-1,3\n"),
            ("cpu_core/cpus", "0-1\n"),
            ("cpu_core/type", "4\n"),
            ("cpu_atom/cpus", "2-3\n"),
            ("cpu_atom/type", "10\n"),
        ] {
            fs::create_dir_all(devices.path().join(file).parent().unwrap()).unwrap();
            fs::write(devices.path().join(file), text).unwrap();
        }
        Topology::read(devices.path()).unwrap()
    }

    /// Returns `type`, `config` and `precise_ip` for each CPU, where CPU 3 supports a `precise_ip` of only 1.
    fn adapted(topology: &Topology, name: &str) -> Vec<(u32, u64, u64)> {
        let attr = attr::sampling(&catalogue::find(name).unwrap(), Rate::Frequency(999), 8192);
        let probe = |attr: perf_event_attr, cpu| {
            assert_eq!(
                (
                    attr.exclude_kernel(),
                    attr.freq(),
                    attr.sample_type & u64::from(sys::PERF_SAMPLE_PERIOD) > 0
                ),
                (1, 1, true)
            );
            if cpu == 3 && attr.precise_ip() > 1 { Err(io::ErrorKind::Unsupported.into()) } else { Ok(()) }
        };
        topology
            .adapt(attr, MAX_PRECISE_IP, &probe)
            .unwrap()
            .iter()
            .flatten()
            .map(|each| (each.type_, each.config, each.precise_ip()))
            .collect()
    }

    #[test]
    fn each_kind_of_core_gets_its_own_pmu_and_its_max_precise_ip() {
        assert_eq!(
            adapted(&hybrid(), "instructions"),
            [(0, 4 << 32 | 1, 3), (0, 4 << 32 | 1, 3), (0, 10 << 32 | 1, 1)]
        );
        assert_eq!(adapted(&hybrid(), "r00c5")[1..], [(4, 0xc5, 3), (10, 0xc5, 1)]);
        assert_eq!(adapted(&hybrid(), "page-faults"), [(1, 2, 0); 3]);
        assert_eq!(
            adapted(&Topology { cpus: vec![Cpu { number: 0, pmu_type: None }] }, "LLC-load-misses"),
            [(3, 0x1_00_02, 3)]
        );
    }

    #[test]
    fn several_hardware_events_do_not_ask_for_the_one_most_precise_counter() {
        let precisions = |architecture| {
            [["cycles", "page-faults"], ["cycles", "cache-misses"]]
                .map(|names| max_precise_ip(architecture, &names.map(|name| catalogue::find(name).unwrap())))
        };
        assert_eq!(precisions(Architecture::X86_64), [3, 2]);
        assert_eq!(precisions(Architecture::Aarch64), [0, 0]);
        let attr = attr::sampling(&catalogue::find("cycles").unwrap(), Rate::Frequency(999), 8192);
        let adapted = hybrid().adapt(attr, 2, &|_, _| Ok(())).unwrap();
        assert_eq!(Vec::from_iter(adapted.iter().flatten().map(perf_event_attr::precise_ip)), [2; 3]);
    }

    #[test]
    fn an_event_of_one_kind_of_core_is_sampled_there() {
        let attr = attr::sampling(&catalogue::find("L1-icache-loads").unwrap(), Rate::Frequency(999), 8192);
        let on_cpus_below = |end| {
            hybrid().adapt(attr, 3, &|_, cpu| {
                if cpu < end { Ok(()) } else { Err(io::ErrorKind::NotFound.into()) }
            })
        };
        let adapted = on_cpus_below(2).unwrap();
        assert_eq!(Vec::from_iter(adapted.iter().map(Option::is_some)), [true, true, false]);
        assert!(
            hybrid()
                .note_if_partial("L1-icache-loads", &adapted)
                .unwrap()
                .contains("`taskset -c 0-1 COMMAND`")
        );
        assert_eq!(hybrid().note_if_partial("L1-icache-loads", &on_cpus_below(4).unwrap()), None);
        assert!(on_cpus_below(0).is_err());
    }
}
