//! This machine's CPUs, and what each of them can count.

use super::catalogue::{self, Selector};
use anyhow::{Context, Result, bail};
use perf_event_open_sys::bindings::{self as sys, perf_event_attr};
use std::path::Path;
use std::{fs, io};

/// The sample has the very instruction that caused the event, or as near as the CPU can tell.
const BEST_PRECISION: u64 = 3;

pub struct Machine {
    /// The online ones. On a hybrid CPU, each has the number of the counting unit of its kind of core.
    pub cpus: Vec<(u32, Option<u32>)>,
}

/// Finds out whether the kernel would open an event on a CPU.
pub type Probe<'a> = &'a dyn Fn(perf_event_attr, u32) -> io::Result<()>;

fn read_cpus(list: &Path) -> Result<Vec<u32>> {
    let text = fs::read_to_string(list).with_context(|| format!("cannot read {}", list.display()))?;
    let mut cpus = Vec::new();
    for range in text.trim().split(',').filter(|range| !range.is_empty()) {
        let (first, last) = range.split_once('-').unwrap_or((range, range));
        cpus.extend(first.parse::<u32>()?..=last.parse()?);
    }
    Ok(cpus)
}

impl Machine {
    /// `devices` is `/sys/devices`.
    pub fn read(devices: &Path) -> Result<Self> {
        let unit = |name| {
            let folder = devices.join(name);
            Some((
                read_cpus(&folder.join("cpus")).ok()?,
                fs::read_to_string(folder.join("type")).ok()?.trim().parse().ok()?,
            ))
        };
        let units: Vec<(Vec<u32>, u32)> =
            ["cpu_core", "cpu_atom", "cpu_lowpower"].into_iter().filter_map(unit).collect();
        let unit_of = |cpu| units.iter().find(|(cpus, _)| cpus.contains(&cpu)).map(|(_, number)| *number);
        Ok(Self {
            cpus: read_cpus(&devices.join("system/cpu/online"))?
                .into_iter()
                .map(|cpu| (cpu, unit_of(cpu)))
                .collect(),
        })
    }

    /// For each CPU, the attributes that count this event there as precisely as it can.
    pub fn fit(&self, attributes: perf_event_attr, probe: Probe) -> io::Result<Vec<perf_event_attr>> {
        let mut by_unit = Vec::<(Option<u32>, perf_event_attr)>::new();
        let mut on = |&(cpu, unit): &(u32, Option<u32>)| {
            if let Some((_, known)) = by_unit.iter().find(|(known, _)| *known == unit) {
                return Ok(*known);
            }
            let mut attributes = attributes;
            match (attributes.type_, unit) {
                (sys::PERF_TYPE_HARDWARE | sys::PERF_TYPE_HW_CACHE, Some(unit)) => {
                    attributes.config |= u64::from(unit) << sys::PERF_PMU_TYPE_SHIFT
                }
                (sys::PERF_TYPE_RAW, Some(unit)) => attributes.type_ = unit,
                _ => {}
            }
            attributes.set_precise_ip(if attributes.type_ == sys::PERF_TYPE_SOFTWARE {
                0
            } else {
                BEST_PRECISION
            });
            while let Err(error) = probe(attributes, cpu) {
                attributes.set_precise_ip(attributes.precise_ip().checked_sub(1).ok_or(error)?);
            }
            by_unit.push((unit, attributes));
            Ok(attributes)
        };
        self.cpus.iter().map(&mut on).collect()
    }

    /// The events that the user named. One that the machine lacks is refused with those that it has.
    pub fn select(&self, names: &[String], has: impl Fn(&Selector) -> bool) -> Result<Vec<Selector>> {
        let mut selected = Vec::new();
        for name in names.iter().map(String::as_str).chain(names.is_empty().then_some(catalogue::DEFAULT)) {
            let lack = match catalogue::named(name) {
                Some(event) if event.kind == sys::PERF_TYPE_SOFTWARE || has(&event) => {
                    selected.extend((!selected.contains(&event)).then_some(event));
                    continue;
                }
                Some(_) => format!("this machine cannot count `{name}`"),
                None if catalogue::KERNEL_ONLY.contains(&name) => {
                    format!("`{name}` happens in the kernel, which callsite does not sample")
                }
                None => format!("there is no event `{name}`"),
            };
            let available: Vec<Selector> = catalogue::all()
                .into_iter()
                .filter(|event| event.kind == sys::PERF_TYPE_SOFTWARE || has(event))
                .collect();
            let rest = match available.iter().all(|event| event.kind == sys::PERF_TYPE_SOFTWARE) {
                true => {
                    ". It has no hardware counters that callsite may use, as is usual in a virtual machine"
                }
                false => ", and raw codes such as r01c2",
            };
            bail!(
                "{lack}. The events here are {}{rest}",
                Vec::from_iter(available.into_iter().map(|event| event.name)).join(", ")
            );
        }
        Ok(selected)
    }
}

#[cfg(test)]
mod tests {
    use super::super::counter;
    use super::*;
    use crate::capture::Rate;

    /// Two fast cores and a small one. A fourth CPU is offline.
    fn hybrid() -> Machine {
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
        Machine::read(devices.path()).unwrap()
    }

    /// The type, config and precision on each CPU, where the fast cores reach precision 3 and the small one 1.
    fn fitted(machine: &Machine, name: &str) -> Vec<(u32, u64, u64)> {
        let attributes = counter::sampling(&catalogue::named(name).unwrap(), Rate::Frequency(999), 8192);
        let probe = |attributes: perf_event_attr, cpu| {
            assert_eq!(
                (
                    attributes.exclude_kernel(),
                    attributes.freq(),
                    attributes.sample_type & u64::from(sys::PERF_SAMPLE_PERIOD) > 0
                ),
                (1, 1, true)
            );
            if cpu == 3 && attributes.precise_ip() > 1 {
                Err(io::ErrorKind::Unsupported.into())
            } else {
                Ok(())
            }
        };
        machine
            .fit(attributes, &probe)
            .unwrap()
            .iter()
            .map(|each| (each.type_, each.config, each.precise_ip()))
            .collect()
    }

    #[test]
    fn each_kind_of_core_gets_its_own_unit_and_its_best_precision() {
        assert_eq!(
            fitted(&hybrid(), "instructions"),
            [(0, 4 << 32 | 1, 3), (0, 4 << 32 | 1, 3), (0, 10 << 32 | 1, 1)]
        );
        assert_eq!(fitted(&hybrid(), "r00c5")[1..], [(4, 0xc5, 3), (10, 0xc5, 1)]);
        assert_eq!(fitted(&hybrid(), "page-faults"), [(1, 2, 0); 3]);
        assert_eq!(fitted(&Machine { cpus: vec![(0, None)] }, "LLC-load-misses"), [(3, 0x1_00_02, 3)]);
    }

    #[test]
    fn an_event_that_the_machine_lacks_is_refused_with_those_that_it_has() {
        let refusal = |name: &str, has: fn(&Selector) -> bool| {
            hybrid().select(&[name.to_owned()], has).unwrap_err().to_string()
        };
        let said = refusal("cache-misses", |event| event.name == "cycles");
        assert!(
            said.contains("cannot count `cache-misses`")
                && said.contains("emulation-faults, cycles, and raw codes"),
            "{said}"
        );
        assert!(refusal("cycles", |_| false).contains("no hardware counters"));
        assert!(refusal("context-switches", |_| true).contains("happens in the kernel"));
    }
}
