//! This machine's CPUs, and what each of them can count.

use super::catalogue;
use super::catalogue::Selector;
use anyhow::{Context, Result, bail};
use perf_event_open_sys::bindings::{self as sys, perf_event_attr};
use std::collections::BTreeMap;
use std::path::Path;
use std::{fs, io};

/// The sample has the very instruction that caused the event, or as near as the CPU can tell.
const BEST_PRECISION: u64 = 3;
/// At precision 3, recent Intel cores allow an event only on one particular counter, so several would take turns.
const BEST_SHARED_PRECISION: u64 = 2;

/// The highest `precise_ip` to ask for, when these events are recorded together.
pub fn best_precision(events: &[Selector]) -> u64 {
    let hardware = events.iter().filter(|event| event.kind != sys::PERF_TYPE_SOFTWARE);
    if hardware.count() > 1 { BEST_SHARED_PRECISION } else { BEST_PRECISION }
}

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

/// `unit` is the PMU of this kind of core, on a hybrid CPU.
fn fit_to_core(
    mut attributes: perf_event_attr,
    precision: u64,
    unit: Option<u32>,
    probe: impl Fn(perf_event_attr) -> io::Result<()>,
) -> io::Result<perf_event_attr> {
    match (attributes.type_, unit) {
        (sys::PERF_TYPE_HARDWARE | sys::PERF_TYPE_HW_CACHE, Some(unit)) => {
            attributes.config |= u64::from(unit) << sys::PERF_PMU_TYPE_SHIFT
        }
        (sys::PERF_TYPE_RAW, Some(unit)) => attributes.type_ = unit,
        _ => {}
    }
    attributes.set_precise_ip(if attributes.type_ == sys::PERF_TYPE_SOFTWARE { 0 } else { precision });
    while let Err(error) = probe(attributes) {
        attributes.set_precise_ip(attributes.precise_ip().checked_sub(1).ok_or(error)?);
    }
    Ok(attributes)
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

    /// For each CPU, the attributes that count this event there as precisely as it can, up to `precision`. A kind of
    /// core that lacks the event gets `None`. It is an error only if all do.
    pub fn fit(
        &self,
        attributes: perf_event_attr,
        precision: u64,
        probe: Probe,
    ) -> io::Result<Vec<Option<perf_event_attr>>> {
        let mut by_unit = BTreeMap::new();
        for &(cpu, unit) in &self.cpus {
            by_unit.entry(unit).or_insert_with(|| {
                fit_to_core(attributes, precision, unit, |attributes| probe(attributes, cpu))
            });
        }
        let fitted = Vec::from_iter(self.cpus.iter().map(|(_, unit)| by_unit[unit].as_ref().ok().copied()));
        match by_unit.into_values().find_map(Result::err) {
            Some(error) if fitted.iter().all(Option::is_none) => Err(error),
            _ => Ok(fitted),
        }
    }

    /// A note for an event that `fit` found on only some of the CPUs.
    pub fn note_if_partial(&self, name: &str, fitted: &[Option<perf_event_attr>]) -> Option<String> {
        let with_event = self.cpus.iter().zip(fitted).filter(|(_, attributes)| attributes.is_some());
        let cpus = Vec::from_iter(with_event.map(|((cpu, _), _)| *cpu));
        let ranges = cpus.chunk_by(|cpu, next| cpu + 1 == *next).map(|range| match range {
            [first, .., last] => format!("{first}-{last}"),
            _ => range[0].to_string(),
        });
        let list = Vec::from_iter(ranges).join(",");
        (cpus.len() < self.cpus.len()).then(|| {
            format!(
                "Only one kind of core can count {name}, so what ran on other CPUs than {list} is not in its cost. \
                 `taskset -c {list} COMMAND` keeps the program on those."
            )
        })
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
    use super::*;
    use crate::sources::perf_events::counter;
    use crate::sources::settings::Rate;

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
            .fit(attributes, BEST_PRECISION, &probe)
            .unwrap()
            .iter()
            .flatten()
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
    fn several_hardware_events_do_not_ask_for_the_one_most_precise_counter() {
        let precision = |names: &[&str]| {
            best_precision(&Vec::from_iter(names.iter().flat_map(|name| catalogue::named(name))))
        };
        assert_eq!([precision(&["cycles", "page-faults"]), precision(&["cycles", "cache-misses"])], [3, 2]);
        let attributes = counter::sampling(&catalogue::named("cycles").unwrap(), Rate::Frequency(999), 8192);
        let fitted = hybrid().fit(attributes, 2, &|_, _| Ok(())).unwrap();
        assert_eq!(Vec::from_iter(fitted.iter().flatten().map(perf_event_attr::precise_ip)), [2; 3]);
    }

    #[test]
    fn an_event_of_one_kind_of_core_is_sampled_there() {
        let attributes =
            counter::sampling(&catalogue::named("L1-icache-loads").unwrap(), Rate::Frequency(999), 8192);
        let on_cpus_below = |end| {
            hybrid().fit(attributes, 3, &|_, cpu| {
                if cpu < end { Ok(()) } else { Err(io::ErrorKind::NotFound.into()) }
            })
        };
        let fitted = on_cpus_below(2).unwrap();
        assert_eq!(Vec::from_iter(fitted.iter().map(Option::is_some)), [true, true, false]);
        assert!(
            hybrid()
                .note_if_partial("L1-icache-loads", &fitted)
                .unwrap()
                .contains("`taskset -c 0-1 COMMAND`")
        );
        assert_eq!(hybrid().note_if_partial("L1-icache-loads", &on_cpus_below(4).unwrap()), None);
        assert!(on_cpus_below(0).is_err());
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
