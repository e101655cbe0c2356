//! The ptrace sampler, which is used where perf events are forbidden, and for `--wall`.

use crate::support::*;
use serde_json::Value;

/// The folder has `forbid_perf`, which runs a command under a seccomp filter that blocks perf events.
fn lab_without_perf() -> Lab {
    let lab = Lab::new();
    lab.sh("gcc forbid_perf.c -o forbid_perf");
    lab
}

/// The total cost of a function, in seconds.
fn total_seconds(report: &Value, name: &str) -> f64 {
    real(&function(report, name)["total"]) / 1e9
}

/// The seconds that a workload measured for one of its parts, and printed as `truth PART SECONDS`.
fn measured_seconds(printed: &str, part: &str) -> f64 {
    printed.lines().find_map(|line| line.strip_prefix(&format!("truth {part} "))).unwrap().parse().unwrap()
}

/// The letter for the state of a process in `/proc/PID/stat`, or `X` if it has gone.
fn process_state(pid: &str) -> char {
    let stat = std::fs::read_to_string(format!("/proc/{}/stat", pid.trim())).unwrap_or_default();
    stat.rsplit(") ").next().and_then(|rest| rest.chars().next()).unwrap_or('X')
}

#[test]
fn without_perf_events_the_first_command_still_shows_the_hottest_lines() {
    let lab = lab_without_perf();
    let output = lab.sh(&format!("cp -r {ROOT}/workloads/sorter .; ./forbid_perf $CALLSITE cargo --manifest-path sorter/Cargo.toml 2>&1"));
    assert_eq!(output.matches("Sampling with ptrace").count(), 1, "{output}");
    assert!(
        ["--cap-add PERFMON", "@line:rank", "@line:sort"].iter().all(|text| output.contains(text)),
        "{output}"
    );
    let info = lab.json("info");
    assert!(info["sampler"] == "ptrace" && info["unsampled_system_seconds"] == 0.0);
}

#[test]
fn what_ptrace_cannot_do_is_refused_before_the_program_starts() {
    let lab = lab_without_perf();
    lab.sh("gcc -DALSO=SYS_ptrace forbid_perf.c -o forbid_both");
    let record_under = |filter: &str, flags: &[&str]| {
        lab.command(filter)
            .args([CALLSITE, "record"])
            .args(flags)
            .args(["touch", "ran"])
            .output()
            .unwrap()
            .into()
    };
    assert_refused(
        record_under("./forbid_perf", &["-e", "page-faults"]),
        1,
        "page-faults needs perf events, and a seccomp filter",
    );
    for cause in ["blocks perf_event_open", "blocks ptrace"] {
        assert_refused(record_under("./forbid_both", &[]), 1, cause);
    }
    assert_refused(lab.attempt("record --wall -e page-faults touch ran"), 1, "needs perf events");
    assert_refused(lab.attempt("record --wall --sampler perf touch ran"), 1, "--sampler ptrace");
    assert!(!lab.path("ran").exists() && !lab.path("profile.callsite").exists());
}

#[test]
fn awkward_stacks_and_those_beyond_64_kb_are_complete_for_an_ordinary_user() {
    let lab = lab_without_perf();
    lab.sh("./build.sh . awkward; gcc -O2 -g crowd.c -o crowd -static -pthread");
    succeeded(
        lab.as_ordinary_user("./forbid_perf $CALLSITE record -- sh -c './awkward; ./crowd 1 100 1000000'"),
    );
    assert!(complete_share(&lab.json("info")) >= 99.0);
    let stacks = lab.stacks();
    for case in ["signal", "vdso", "callback", "recursion", "large_frame", "fork"] {
        assert!(stacks.through(&["_start", "main", &format!("case_{case}")]) >= 10, "{case}: {stacks:?}");
    }
    assert!(
        stacks.through(&["recurse"; 1001]) >= 10 && stacks.through(&["start_thread", "member"]) >= 20,
        "{stacks:?}"
    );
}

#[test]
fn cpu_time_is_what_each_thread_used_on_a_crowded_cpu() {
    let lab = Lab::new();
    lab.sh("gcc -O2 -g two_parts.c -o app; gcc -O2 -g crowd.c -o crowd -pthread; gcc -O2 -g waits.c -o waits -pthread");
    lab.run("record --sampler ptrace -- sh -c './crowd 8 100 16 & ./waits & ./app 200; wait'");
    let top = lab.json("top");
    for (name, seconds) in [("major", 0.6), ("minor", 0.2), ("member", 0.8), ("compute", 0.4)] {
        assert!(
            (total_seconds(&top, name) - seconds).abs() < 0.04,
            "{name} has {}",
            total_seconds(&top, name)
        );
    }
    assert!(lab.stacks().through(&["nap"]) + lab.stacks().through(&["queue"]) <= 5);
}

#[test]
fn cpu_time_does_not_go_to_the_place_where_a_thread_was_preempted() {
    let lab = Lab::alone();
    lab.sh("gcc -O2 -g preempted.c -o program");
    let cpu = nix::sched::sched_getcpu().unwrap().to_string();
    let _rival =
        Background::start(lab.command("taskset").args(["-c", &cpu, "sh", "-c", "while :; do :; done"]));
    // In the first two cases, callsite stops the program from another core. In the third, it has to share the program's.
    // The call really takes about 5% of the time with 60,000 iterations, and under 1% with 600,000.
    let pinned = format!("taskset -c {cpu}");
    for (outer, inner, iterations, min_share) in
        [("", &*pinned, 60_000, 87.0), ("", &*pinned, 600_000, 95.0), (&*pinned, "", 600_000, 95.0)]
    {
        lab.sh(&format!("{outer} $CALLSITE record --sampler ptrace -- {inner} ./program {iterations}"));
        let lines = lab.json("lines");
        if !outer.is_empty() && warnings(&lines).contains("could not get a CPU") {
            return skip("this kernel does not let callsite preempt a program");
        }
        assert_eq!(lines["lines"][0]["line"], lab.line("preempted.c", "@line:work"));
        assert!(share(&lines, &lines["lines"][0]["cost"]) > min_share, "{outer} {iterations}: {lines:#}");
    }
}

#[test]
fn a_very_deep_stack_keeps_its_cost_and_its_callers() {
    let lab = Lab::new();
    lab.sh("gcc -O2 -g deep_stack.c -o program");
    lab.run("record --sampler ptrace -- ./program");
    let top = lab.json("top");
    for name in ["first", "second", "shallow"] {
        assert!((share(&top, &function(&top, name)["total"]) - 100.0 / 3.0).abs() < 3.0, "{name}: {top:#}");
    }
    let stacks = lab.stacks();
    let is_whole = |stack: &[String]| stack.iter().filter(|name| *name == "descend").count() == 60_001;
    assert!(stacks.samples(is_whole) >= stacks.through(&["deep"]));
}

#[test]
fn the_wall_clock_separates_sleep_lock_contention_and_work() {
    let lab = Lab::alone();
    for (flags, idle) in [("-O2", 0), ("-O0", 0), ("-O2", 500)] {
        lab.sh(&format!("gcc {flags} -g waits.c -o waits -pthread"));
        let printed = lab.run(&format!("record --wall ./waits {idle}")).stdout;
        let top = lab.json(&format!("top --thread {}", printed.split_whitespace().last().unwrap()));
        assert_eq!(top["event"]["name"], "wall-clock");
        for part in ["nap", "queue", "compute"] {
            assert!(
                (total_seconds(&top, part) - measured_seconds(&printed, part)).abs() < 0.1,
                "{flags} {idle}: {part} has {} in {printed}",
                total_seconds(&top, part)
            );
        }
        let stacks = lab.stacks();
        assert!(
            stacks.through(&["main", "queue", "[futex]"]) * 100 >= stacks.through(&["queue"]) * 90,
            "{stacks:?}"
        );
        assert!(
            stacks.through(&["main", "nap", "[clock_nanosleep]"]) * 100 >= stacks.through(&["nap"]) * 90,
            "{stacks:?}"
        );
        assert!(
            stacks.through(&["idle", "[pause]"]) >= idle * 400 && complete_share(&lab.json("info")) >= 99.0
        );
        assert_eq!(lab.json("lines --focus ^queue")["lines"][0]["line"], lab.line("waits.c", "@line:lock"));
    }
}

#[test]
fn the_wall_clock_tells_running_from_waiting_for_a_cpu() {
    let lab = Lab::alone();
    lab.sh("gcc -O2 -g -DNAME=alpha named.c -o program");
    let cpu = nix::sched::sched_getcpu().unwrap().to_string();
    let _rivals = [(); 2].map(|()| {
        Background::start(lab.command("taskset").args(["-c", &cpu, "sh", "-c", "while :; do :; done"]))
    });
    lab.run(&format!("record --wall -- taskset -c {cpu} ./program 600"));
    let lines = lab.json("lines");
    let [running, runnable, blocked] = ["running", "runnable", "blocked"]
        .map(|state| rows(&lines, "lines").iter().map(|line| real(&line[state]) / 1e9).sum::<f64>());
    assert!((running - 0.6).abs() < 0.15 && runnable > 0.9 && blocked < 0.1, "{lines:#}");
}

#[test]
fn many_threads_that_seldom_run_keep_their_time_on_both_clocks() {
    let lab = Lab::alone();
    lab.sh("gcc -O2 -g -pthread sleepers.c -o program");
    let truth: f64 = lab.run("record --wall -e cpu-clock ./program").stdout.trim().parse().unwrap();
    let cpu = real(&lab.json("info --event cpu-clock")["event"]["total"]) / 1e9;
    let lines = lab.json("lines --event wall-clock");
    let running = rows(&lines, "lines").iter().map(|line| real(&line["running"]) / 1e9).sum::<f64>();
    assert!(
        (cpu / truth - 1.0).abs() < 0.1 && (running / truth - 1.0).abs() < 0.25,
        "{cpu} {running} {truth}"
    );
}

#[test]
fn the_wall_clock_of_an_attached_thread_lasts_as_long_as_the_recording() {
    let lab = Lab::alone();
    let sleeper = Background::start(lab.command("sleep").arg("60"));
    lab.run(&format!("record --wall --duration 1 --pid {}", sleeper.0.id()));
    let info = lab.json("info");
    assert!((real(&info["event"]["total"]) / 1e9 - real(&info["wall_seconds"])).abs() < 0.05, "{info:#}");
}

#[test]
fn the_program_sees_no_interrupted_call_short_transfer_or_longer_timeout() {
    let lab = Lab::new();
    for (flags, options) in [("-O2", "--sampler ptrace -F 5000"), ("-O0", "--wall")] {
        lab.sh(&format!("gcc {flags} -g undisturbed.c -o app"));
        assert_eq!(lab.attempt(&format!("record {options} ./app")).stdout, "undisturbed\n", "{options}");
    }
}

#[test]
fn preadv2_and_pwritev2_with_flags_transfer_what_they_would_alone() {
    let lab = Lab::new();
    assert_eq!(lab.sh("gcc -O2 -g transfer_flags.c -o app; ./app"), "undisturbed\n");
    assert_eq!(lab.attempt("record --sampler ptrace -F 5000 ./app").stdout, "undisturbed\n");
}

#[test]
fn the_exit_of_a_child_interrupts_no_other_thread() {
    let lab = Lab::new();
    lab.sh("gcc -O2 -g -pthread forking.c -o app");
    assert_eq!(lab.attempt("record --sampler ptrace ./app 2000").stdout, "0\n");
}

#[test]
fn a_library_that_takes_the_place_of_another_has_its_own_name() {
    let lab = Lab::new();
    lab.write("plugin.c", "#include \"spin.h\"\nvoid NAME(double time) { spin(time); }");
    lab.sh("gcc -O2 -g -shared -fPIC -DNAME=alpha plugin.c -o first.so; gcc -O2 -g -shared -fPIC -DNAME=omega plugin.c -o second.so
        gcc -O2 -g reload.c -o reload; $CALLSITE record --sampler ptrace ./reload");
    let top = lab.json("top");
    assert!(["alpha", "omega"].iter().all(|name| (total_seconds(&top, name) - 0.2).abs() < 0.05), "{top}");
}

#[test]
fn go_has_complete_stacks() {
    let lab = Lab::new();
    lab.sh("go build -o app busy_runtime.go; $CALLSITE record --wall -e cpu-clock ./app");
    for event in ["wall-clock", "cpu-clock"] {
        assert!(complete_share(&lab.json(&format!("info --event {event}"))) >= 95.0, "{event}");
    }
}

#[test]
fn statuses_and_signals_pass_through() {
    let lab = Lab::new();
    let status = |script: &str| {
        lab.attempt(&format!("record --sampler ptrace --repeat 2 -- bash -c '{script}'")).status
    };
    assert_eq!(
        [
            "exit 7",
            "kill -SEGV $$",
            "trap \"exit 9\" RTMIN; kill -RTMIN $$; sleep 5",
            "exec sh -c \"exit 3\""
        ]
        .map(status),
        [7, 139, 9, 3].map(Some)
    );

    let mut recording = Background::start(
        &mut lab
            .callsite("record --wall -- bash -c 'trap \"exit 5\" INT; echo $$ > pid; while :; do :; done'"),
    );
    wait_until(|| lab.sh("cat pid || true").ends_with('\n'));
    let (program, callsite) = (lab.sh("cat pid"), recording.0.id().to_string());
    recording.signal_group(libc::SIGTSTP);
    wait_until(|| process_state(&program).eq_ignore_ascii_case(&'t') && process_state(&callsite) == 'T');
    recording.signal_group(libc::SIGCONT);
    wait_until(|| process_state(&program) == 'R');
    recording.signal_group(libc::SIGINT);
    assert_eq!(recording.status(), Some(5));
}

#[test]
fn a_program_that_stops_itself_stays_stopped_and_none_is_left_stopped_by_callsite() {
    let lab = Lab::new();
    let script =
        "echo $$ > pid; kill -STOP $$; touch continued; until test -e end; do /bin/true; done; touch ended";
    let mut recording =
        Background::start(&mut lab.callsite(&format!("record --wall -F 5000 -- sh -c '{script}'")));
    wait_until(|| lab.attempt("top").stdout.contains("[stopped]"));
    assert!(!lab.path("continued").exists());
    lab.sh("kill -CONT $(cat pid)");
    wait_until(|| lab.path("continued").exists());
    recording.signal(libc::SIGKILL);
    recording.status();
    lab.sh("touch end");
    wait_until(|| lab.path("ended").exists());
}

#[test]
fn a_running_process_is_left_as_it_was() {
    let lab = Lab::new();
    if !is_root()
        && std::fs::read_to_string("/proc/sys/kernel/yama/ptrace_scope")
            .is_ok_and(|scope| scope.trim() != "0")
    {
        return skip("the kernel lets only a program's parent trace it");
    }
    lab.sh("gcc -O2 -g crowd.c -o crowd -pthread");
    let program = Background::start(lab.command("./crowd").args(["2", "100000", "16"]));
    let pid = program.0.id();
    lab.run(&format!("record --wall --pid {pid} --duration 0.3 --repeat 2"));
    assert!(lab.stacks().through(&["main", "[futex]"]) > 0 && lab.stacks().through(&["member"]) > 0);
    assert_eq!(
        lab.sh(&format!("cat /proc/{pid}/task/*/status | grep -E '^TracerPid|stop' | sort -u")),
        "TracerPid:\t0\n"
    );
}

#[test]
fn a_wait_that_callsite_has_not_seen_is_not_charged_to_another() {
    let lab = Lab::new();
    lab.write(
        "stall.c",
        "#include <signal.h>
        #include <unistd.h>
        void seen(void) { usleep(400000); }
        void unseen(void) { kill(getppid(), SIGSTOP); usleep(2000000); kill(getppid(), SIGCONT); }
        int main(void) { seen(); unseen(); seen(); }",
    );
    lab.sh("gcc -g -fomit-frame-pointer stall.c -o stall");
    lab.run("record --wall -- ./stall");
    let top = lab.json("top");
    assert!(real(&function(&top, "seen")["total"]) < 1.6e9, "{top:#}");
    assert!(warnings(&top).contains("did not see where the threads waited"), "{top:#}");
}
