//! The names that perf gives events.

/// Without the kind of core, the terms and the modifiers: `cpu_core/cycles/` and `cycles:ppp` are `cycles`.
pub fn event_name(name: &str) -> &str {
    let is_modifiers = |text: &str| text.chars().all(|c| "ukhIGHpPSDWebR".contains(c));
    match Vec::from_iter(name.split('/'))[..] {
        [unit, event, _] if unit.starts_with("cpu_") && !event.contains('=') => event_name(event),
        [event, terms, _]
            if !event.starts_with("cpu_")
                && event != "cpu"
                && terms.contains('=')
                && !terms.contains("event=") =>
        {
            event
        }
        _ => name
            .rsplit_once(':')
            .filter(|(_, modifiers)| is_modifiers(modifiers))
            .map_or(name, |(name, _)| name),
    }
}

/// pprof's name for the time on the CPU is `cpu`.
pub fn is_same_event(a: &str, b: &str) -> bool {
    a == b || [a, b].iter().all(|name| ["cpu", "cpu-clock"].contains(name))
}

#[test]
fn a_name_loses_what_says_how_it_was_sampled() {
    for name in ["cycles", "cycles:ppp", "cpu_atom/cycles:u/", "cpu_core/cycles/P", "cycles/period=1000/u"] {
        assert_eq!(event_name(name), "cycles");
    }
    for name in ["sched:sched_switch", "cpu/event=0x3c/"] {
        assert_eq!(event_name(name), name);
    }
}
