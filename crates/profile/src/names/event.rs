//! The names that perf gives events.

/// perf has two names for each of these.
const ALIASES: [(&str, &str); 3] =
    [("cpu-cycles", "cycles"), ("branch-instructions", "branches"), ("faults", "page-faults")];

/// Whether this PMU counts what a core does, under names that mean the same on every machine.
fn is_core_pmu(pmu: &str) -> bool {
    pmu == "cpu"
        || ["cpu_", "armv7_", "armv8_", "armv9_", "apple_"].iter().any(|start| pmu.starts_with(start))
}

/// Without the PMU, the terms and the modifiers: `cpu/cycles/P`, `cpu_core/cycles/` and `cycles:ppp` are `cycles`.
pub fn event_name(name: &str) -> &str {
    let is_modifiers = |text: &str| text.chars().all(|c| "ukhIGHpPSDWebR".contains(c));
    let plain = match Vec::from_iter(name.split('/'))[..] {
        [pmu, terms, _] if is_core_pmu(pmu) => match terms.split(',').next() {
            Some(event) if !event.is_empty() && !event.contains('=') => event_name(event),
            _ => name,
        },
        [event, terms, _] if terms.contains('=') && !terms.contains("event=") => event,
        _ => name
            .rsplit_once(':')
            .filter(|(_, modifiers)| is_modifiers(modifiers))
            .map_or(name, |(name, _)| name),
    };
    ALIASES.iter().find(|(alias, _)| *alias == plain).map_or(plain, |(_, name)| name)
}

/// The events that a file's names stand for, and which of them each name is.
///
/// The kinds of core of a hybrid CPU count one event. Names that differ only in their modifiers, as `cycles:u` and
/// `cycles:k` do, stay apart and keep them.
pub fn distinct_events(names: &[&str]) -> (Vec<String>, Vec<usize>) {
    let plain = Vec::from_iter(names.iter().map(|name| event_name(name)));
    let pmus = Vec::from_iter(names.iter().map(|name| {
        name.split_once('/').map(|(pmu, _)| pmu).filter(|pmu| is_core_pmu(pmu) && *pmu != "cpu")
    }));
    let (mut events, mut ids) = (Vec::<String>::new(), Vec::new());
    for index in 0..names.len() {
        let has_twin = (0..names.len())
            .any(|other| other != index && (plain[other], pmus[other]) == (plain[index], pmus[index]));
        let name = if has_twin { names[index] } else { plain[index] };
        match events.iter().position(|known| known == name) {
            Some(known) if !has_twin => ids.push(known),
            known => {
                ids.push(events.len());
                events.push(if known.is_some() { format!("{name}#{}", index + 1) } else { name.to_owned() });
            }
        }
    }
    (events, ids)
}

/// pprof's name for the time on the CPU is `cpu`.
pub fn is_same_event(a: &str, b: &str) -> bool {
    a == b || [a, b].iter().all(|name| ["cpu", "cpu-clock"].contains(name))
}

#[test]
fn a_name_loses_what_says_how_it_was_sampled() {
    #[rustfmt::skip]
    let names = [
        "cycles", "cycles:ppp", "cpu_atom/cycles:u/", "cpu_core/cycles/P", "cycles/period=1000/u", "cpu/cycles/P",
        "cpu/cycles/Pu", "cpu/cpu-cycles,period=9/", "armv8_pmuv3_0/cycles/P", "cpu-cycles:u",
    ];
    for name in names {
        assert_eq!(event_name(name), "cycles");
    }
    for name in ["sched:sched_switch", "cpu/event=0x3c/", "uncore_imc_0/cas_count_read/"] {
        assert_eq!(event_name(name), name);
    }
}

#[test]
fn kinds_of_core_are_one_event_and_modifiers_are_two() {
    let distinct = |names: &[&str]| distinct_events(names);
    assert_eq!(distinct(&["cpu_core/cycles/P", "cpu_atom/cycles/P"]), (vec!["cycles".into()], vec![0, 0]));
    assert_eq!(
        distinct(&["cpu/cycles/u", "cycles:k"]),
        (vec!["cpu/cycles/u".into(), "cycles:k".into()], vec![0, 1])
    );
}
