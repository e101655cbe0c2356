//! The system time of an ordinary user's programs, which ptrace adds to perf events without being asked.

use crate::support::*;

/// A program that was stopped fewer times than this was not traced. A page fault can also make it wait.
const MAX_STOPS_WITHOUT_TRACING: u64 = 10;

/// A lab in which an ordinary user has perf events for user time only, or `None` if this machine differs.
fn lab_without_permission(new_lab: fn() -> Lab) -> Option<Lab> {
    let paranoid = std::fs::read_to_string("/proc/sys/kernel/perf_event_paranoid").unwrap_or_default();
    if paranoid.trim() != "2" {
        skip("perf_event_paranoid is not 2");
        return None;
    }
    Some(new_lab())
}

fn printed_number(finished: &Finished) -> u64 {
    finished.stdout.trim().parse().unwrap_or_else(|_| panic!("{}{}", finished.stdout, finished.stderr))
}

fn first_line(lab: &Lab) -> String {
    lab.run("lines").stdout.lines().next().unwrap().to_owned()
}

#[test]
fn an_ordinary_user_gets_the_whole_cost_of_each_line() {
    let Some(lab) = lab_without_permission(Lab::alone) else { return };
    lab.sh("gcc -O2 -g system_time.c -o program");
    let summary = succeeded(lab.as_ordinary_user("$CALLSITE record --repeat 3 -- ./program")).stderr;
    assert!(summary.contains(" system ") && !summary.contains("of system time"), "{summary}");
    let top = lab.json("top");
    for name in ["spin", "fill", "touch"] {
        assert!((share(&top, &function(&top, name)["total"]) - 100.0 / 3.0).abs() < 3.0, "{name}: {top:#}");
    }
    // Neither sampler may count what the other has counted.
    assert!((real(&top["event"]["total"]) / 4.5e9 - 1.0).abs() < 0.05, "{top:#}");
    assert_eq!(rows(&top, "functions").iter().filter(|row| row["name"] == "main").count(), 1);
    let stacks = lab.stacks();
    assert!(
        stacks.through(&["main", "fill", "[kernel]"]) * 100 > stacks.through(&["fill"]) * 95,
        "{stacks:?}"
    );
    assert!(stacks.through(&["main", "touch", "[kernel]"]) * 2 > stacks.through(&["touch"]), "{stacks:?}");
    assert!(complete_share(&lab.json("info")) > 99.0);
}

#[test]
fn a_running_process_has_its_system_time_sampled() {
    let Some(lab) = lab_without_permission(Lab::alone) else { return };
    lab.sh("gcc -O2 -g system_time.c -o program");
    let summary = succeeded(lab.as_ordinary_user("./program & $CALLSITE record --pid $!")).stderr;
    if summary.contains("ptrace_scope") {
        return skip("Yama lets a user trace only descendants");
    }
    let top = lab.json("top");
    assert!(share(&top, &function(&top, "[kernel]")["self"]) > 45.0, "{top:#}");
}

#[test]
fn only_a_program_with_system_time_is_traced_and_only_by_default() {
    let Some(lab) = lab_without_permission(Lab::alone) else { return };
    lab.sh("gcc -O2 -g unasked.c -o app");
    let stops =
        |arguments: &str| printed_number(&lab.as_ordinary_user(&format!("$CALLSITE record {arguments}")));
    assert!(stops("./app read") > 5 * MAX_STOPS_WITHOUT_TRACING);
    assert!(stops("./app compute") < MAX_STOPS_WITHOUT_TRACING);
    assert!(!first_line(&lab).contains("system time"));
    for option in ["--sampler perf", "--user-only", "-e cpu-clock:u"] {
        assert!(stops(&format!("{option} ./app read")) < MAX_STOPS_WITHOUT_TRACING, "{option}");
        assert!(first_line(&lab).contains("ms of system time"), "{option}: {}", first_line(&lab));
    }
}

#[test]
fn where_ptrace_is_forbidden_the_first_line_says_how_much_is_missing() {
    let Some(lab) = lab_without_permission(Lab::new) else { return };
    lab.sh("gcc -O2 -g unasked.c -o app; sed 's/SYS_perf_event_open/SYS_ptrace/' forbid_perf.c | gcc -xc - -o forbid");
    succeeded(lab.as_ordinary_user("./forbid $CALLSITE record ./app read"));
    let missing = real(&lab.json("info")["unsampled_system_seconds"]);
    assert!(missing > 0.5, "{missing}");
    assert!(
        first_line(&lab).contains(&format!("without {:.0} ms of system time", missing * 1e3)),
        "{}",
        first_line(&lab)
    );
    assert!(warnings(&lab.json("lines")).contains("blocks ptrace"));
}

#[test]
fn leak_sanitizer_still_finds_leaks() {
    let Some(lab) = lab_without_permission(Lab::new) else { return };
    for build in [
        "gcc -fsanitize=address",
        "gcc -fsanitize=address -static-libasan -s",
        "gcc -fsanitize=leak",
        "clang-22 -fsanitize=leak -s",
    ] {
        lab.sh(&format!("{build} -O1 unasked.c -o app"));
        let (alone, recorded) =
            (lab.as_ordinary_user("./app leak"), lab.as_ordinary_user("$CALLSITE record ./app leak"));
        assert!(recorded.stderr.contains("detected memory leaks"), "{build}: {}", recorded.stderr);
        assert!(
            recorded.status == alone.status && printed_number(&recorded) < MAX_STOPS_WITHOUT_TRACING,
            "{build}"
        );
        assert!(warnings(&lab.json("lines")).contains("app has LeakSanitizer"), "{build}");
    }
}

#[test]
fn a_program_that_uses_ptrace_can_always_attach() {
    let Some(lab) = lab_without_permission(Lab::new) else { return };
    for flags in ["", "-static", "-static -s"] {
        lab.sh(&format!("gcc -O2 -g -DDEBUGGER {flags} unasked.c -o app"));
        assert_eq!(printed_number(&lab.as_ordinary_user("$CALLSITE record ./app debug")), 500);
        assert!(warnings(&lab.json("lines")).contains("app can use ptrace itself"), "{flags}");
    }
}

#[test]
fn tracing_ends_when_a_program_installs_a_seccomp_filter() {
    let Some(lab) = lab_without_permission(Lab::new) else { return };
    lab.sh("gcc -O2 -g unasked.c -o app");
    assert!(
        printed_number(&lab.as_ordinary_user("$CALLSITE record ./app seccomp")) < MAX_STOPS_WITHOUT_TRACING
    );
    assert!(warnings(&lab.json("lines")).contains("app has a seccomp filter"));
}

#[test]
fn a_program_with_io_uring_is_not_traced() {
    let Some(lab) = lab_without_permission(Lab::new) else { return };
    lab.sh("gcc -O2 -g unasked.c -o app");
    if lab.as_ordinary_user("./app io_uring").stdout.is_empty() {
        return skip("this user may not use io_uring");
    }
    assert!(
        printed_number(&lab.as_ordinary_user("$CALLSITE record ./app io_uring")) < MAX_STOPS_WITHOUT_TRACING
    );
    assert!(warnings(&lab.json("lines")).contains("app uses io_uring"));
}

#[test]
fn a_set_user_id_program_keeps_its_privileges() {
    let Some(lab) = lab_without_permission(Lab::alone) else { return };
    lab.sh("gcc -O2 -g unasked.c -o app; cp app privileged; chmod u+s privileged");
    if printed_number(&lab.as_ordinary_user("./app exec ./privileged")) != 30 {
        return skip("this user cannot make a program that is set-user-ID root");
    }
    assert_eq!(printed_number(&lab.as_ordinary_user("$CALLSITE record ./app exec ./privileged")), 30);
    assert!(real(&lab.json("info")["traced_system_seconds"]) > 0.3);
}

#[test]
fn calls_are_not_interrupted_or_cut_short() {
    let Some(lab) = lab_without_permission(Lab::new) else { return };
    for (source, arguments, expected) in [
        ("undisturbed.c", "", "undisturbed\n"),
        ("transfer_flags.c", "", "undisturbed\n"),
        ("forking.c", "2000", "0\n"),
        ("unasked.c", "batches", "0\n"),
    ] {
        lab.sh(&format!("gcc -O2 -g -pthread {source} -o app"));
        let recorded = lab.as_ordinary_user(&format!("$CALLSITE record ./app {arguments}"));
        assert_eq!(recorded.stdout, expected, "{source}: {}", recorded.stderr);
    }
}
