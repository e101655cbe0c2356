//! Sampling inside the kernel, where the user has permission for that.

use crate::support::*;

/// A lab with `system_time.c` built as `program`, or `None` if this user may not sample the kernel.
fn lab_with_permission() -> Option<Lab> {
    let lab = Lab::new();
    lab.sh("gcc -O2 -g system_time.c -o program");
    if lab.command("perf").args(["stat", "-e", "cpu-clock:k", "true"]).output().unwrap().status.success() {
        return Some(lab);
    }
    skip("this user may not sample the kernel");
    None
}

#[test]
fn time_in_the_kernel_goes_to_the_line_that_caused_it() {
    let Some(lab) = lab_with_permission() else { return };
    let summary = lab.run("record -- ./program").stderr;
    assert!(summary.contains(" system ") && !summary.contains("was not sampled"), "{summary}");
    let top = lab.json("top");
    for name in ["spin", "fill", "touch"] {
        assert!((share(&top, &function(&top, name)["total"]) - 100.0 / 3.0).abs() < 3.0, "{name}: {top:#}");
    }
    let lines = lab.json("lines");
    let system_share = |function: &str| {
        let line = rows(&lines, "lines").iter().find(|row| row["function"] == function).unwrap();
        real(&line["system"]) / real(&line["cost"])
    };
    assert!(system_share("fill") > 0.95 && system_share("spin") < 0.3, "{lines:#}");
    let info = lab.json("info");
    assert!(info["unsampled_system_seconds"] == 0.0 && complete_share(&info) > 99.0, "{info:#}");

    if !lab.sh("grep -m1 ' _text$' /proc/kallsyms").starts_with("00000000") {
        assert!(lab.stacks().through(&["main", "fill", "do_syscall_64", "vfs_read"]) > 300);
        let [folded, unfolded] = ["tree", "tree --kernel"].map(|command| lab.run(command).stdout);
        assert!(folded.contains("sys_read") && folded.contains("page_fault"), "{folded}");
        assert!(!folded.contains("vfs_read") && unfolded.contains("vfs_read"), "{folded}{unfolded}");
        assert!(lab.run("tree --json").stdout.contains("vfs_read"));
    }
}

#[test]
fn a_page_fault_is_not_a_call_of_a_function() {
    let Some(lab) = lab_with_permission() else { return };
    lab.run("record -- ./program");
    let loops = lab.json("loops touch");
    let faulting = &loops["loops"][0];
    let [call] = rows(faulting, "calls") else { panic!("{loops:#}") };
    assert!(call["name"] == "[kernel]" && number(&call["total"]) > 0, "{loops:#}");
    assert_eq!(number(&faulting["total"]), number(&faulting["self"]) + number(&call["total"]));

    let remarks = lab.json("remarks touch");
    let calls = rows(&remarks, "calls_not_inlined");
    // The name is `__munmap` where glibc has debug information.
    assert!(
        calls.iter().any(|call| call["callee"] == "munmap" || call["callee"] == "__munmap"),
        "{remarks:#}"
    );
    assert!(calls.iter().all(|call| call["line"] != lab.line("system_time.c", "@line:fault")), "{remarks:#}");
}

#[test]
fn a_kernel_that_hides_its_addresses_is_one_frame() {
    let Some(lab) = lab_with_permission() else { return };
    let with_perfmon =
        "setpriv --reuid 65534 --regid 65534 --clear-groups --inh-caps +perfmon --ambient-caps +perfmon";
    if !lab.sh(&format!("{with_perfmon} grep -m1 ' _text$' /proc/kallsyms || true")).starts_with("00000000") {
        return skip("no user here may sample the kernel without seeing its addresses");
    }
    lab.sh(&format!("cp $CALLSITE copy; {with_perfmon} ./copy record -- ./program"));
    let stacks = lab.stacks();
    assert!(stacks.through(&["main", "fill", "[kernel]"]) > 300, "{stacks:?}");
    assert_eq!(stacks.through(&["[kernel]", "[kernel]"]), 0);
    assert!(!warnings(&lab.json("top")).contains("[kernel]"));
}

#[test]
fn the_kernel_can_be_left_out_and_a_comparison_says_so() {
    let Some(lab) = lab_with_permission() else { return };
    lab.run("record -o whole -- ./program");
    for option in ["--user-only", "-e cpu-clock:u"] {
        assert!(lab.run(&format!("record {option} -- ./program")).stderr.contains("was not sampled"));
        assert!(lab.json("lines")["lines"][0]["system"].is_null());
        assert!(!lab.run("top --by module").stdout.contains("[kernel"));
    }
    let warnings = warnings(&lab.json("diff profile.callsite whole"));
    assert!(warnings.contains("Only the later profile includes the time in the kernel"), "{warnings}");
    assert_refused(lab.attempt("record --user-only -e context-switches true"), 1, "--user-only");
}

#[test]
fn context_switches_go_to_the_line_that_waits() {
    let Some(lab) = lab_with_permission() else { return };
    lab.write(
        "naps.c",
        "#include <unistd.h>\nint main(void) {\n for (int i = 0; i < 200; i++) usleep(2000);\n}",
    );
    lab.sh("gcc -O2 -g naps.c -o naps");
    lab.run("record -e cs -c 1 -- ./naps");
    let lines = lab.json("lines --event context-switches");
    let (line, cost) = (&lines["lines"][0]["line"], number(&lines["lines"][0]["cost"]));
    assert!(line == 3 && cost + number(&lab.json("info")["lost"]) >= 190, "{lines:#}");
}

#[test]
fn the_loading_of_a_program_is_not_a_broken_stack() {
    let Some(lab) = lab_with_permission() else { return };
    lab.run("record -F 4000 -- sh -c 'for i in $(seq 300); do /bin/true; done'");
    let stacks = lab.stacks();
    let unmapped = stacks.through(&["[broken: code in no known mapping]"]);
    assert!(stacks.all() > 200 && unmapped * 100 < stacks.all(), "{unmapped} of {}", stacks.all());
}

#[test]
fn an_event_of_the_kernel_is_refused_with_the_permission_that_it_needs() {
    let lab = Lab::new();
    if lab.sh("cat /proc/sys/kernel/perf_event_paranoid").trim() != "2" {
        return skip("kernel.perf_event_paranoid is not 2");
    }
    assert_refused(lab.as_ordinary_user("$CALLSITE record -e context-switches true"), 1, "CAP_PERFMON");
}

#[test]
fn the_whole_machine_includes_earlier_and_later_processes() {
    let lab = Lab::alone();
    if !lab.command("perf").args(["stat", "-a", "-e", "cpu-clock", "true"]).output().unwrap().status.success()
    {
        return skip("this user may not sample the whole machine");
    }
    lab.sh("gcc -O2 -g -DNAME=alpha named.c -o earlier; gcc -O2 -g -DNAME=beta named.c -o later");
    let earlier = Background::start(lab.command("./earlier").arg("1e6"));
    let mut recording = Background::start(&mut lab.callsite("record --all"));
    lab.wait_for_samples(100);
    lab.sh("./later 400");
    recording.signal(libc::SIGINT);
    assert_eq!(recording.status(), Some(0));

    let processes = lab.json("top --by process");
    assert_eq!(function(&processes, "earlier")["pid"], earlier.0.id());
    assert!(real(&function(&processes, "later")["total"]) > 300e6, "{processes:#}");
    for (process, name) in [(earlier.0.id().to_string(), "alpha"), ("later".to_owned(), "beta")] {
        let top = lab.json(&format!("top --process {process}"));
        assert!(real(&function(&top, name)["total"]) > 0.9 * real(&top["selected"]["total"]), "{top:#}");
    }
}

#[test]
fn the_whole_machine_is_refused_with_what_it_needs() {
    let lab = Lab::new();
    assert_refused(lab.attempt("record --all --wall"), 1, "--all needs perf events");
    if lab.sh("cat /proc/sys/kernel/perf_event_paranoid").trim() != "2" {
        return skip("kernel.perf_event_paranoid is not 2");
    }
    assert_refused(lab.as_ordinary_user("$CALLSITE record --all --duration 1"), 1, "CAP_PERFMON");
}
