//! Recording under stress: many threads and processes, low resource limits, and sudden exits.
//! The stress tests that take long are in `scripts/benchmark`.

use crate::support::*;

const SAMPLERS: [&str; 2] = ["perf", "ptrace"];

fn lab() -> Lab {
    let lab = Lab::alone();
    lab.sh("gcc -O2 -g crowd.c -o crowd -pthread");
    lab
}

/// The seconds that the samples stand for, with the lost ones.
fn accounted(lab: &Lab) -> f64 {
    let info = lab.json("info");
    (real(&info["event"]["total"]) + real(&info["lost"]) * real(&info["events"][0]["period"])) / 1e9
}

#[test]
fn every_sample_of_200_busy_threads_or_of_10_khz_is_kept_or_counted() {
    let lab = lab();
    for sampler in SAMPLERS {
        for (options, crowd) in [("", "200 10 30000"), ("-F 10000", "2 1000 100")] {
            lab.run(&format!("record --sampler {sampler} {options} ./crowd {crowd}"));
            assert!((1.4..2.8).contains(&accounted(&lab)), "{sampler} {options}: {}", accounted(&lab));
            assert!(complete_share(&lab.json("info")) >= 98.0);
        }
    }
}

#[test]
fn many_short_processes_are_named_under_a_low_limit_on_open_files() {
    let lab = lab();
    for sampler in SAMPLERS {
        lab.sh(&format!("ulimit -n $((32 + 6 * $(getconf _NPROCESSORS_CONF))); $CALLSITE record --sampler {sampler} -- sh -c 'seq 300 | xargs -P 40 -I @ ./crowd 1 5 16'"));
        let stacks = lab.stacks();
        assert!(
            stacks.through(&["member"]) * 2 > stacks.all() && accounted(&lab) > 1.0,
            "{sampler}: {stacks:?}"
        );
    }
    for limit in 5..16 {
        let output: Finished = lab
            .command("bash")
            .args(["-c", &format!("ulimit -n {limit}; $CALLSITE record -o low ./crowd 1 5 16")])
            .output()
            .unwrap()
            .into();
        assert!(
            output.status == Some(0)
                || output.status == Some(1) && output.stderr.to_lowercase().contains("open files"),
            "{limit}: {}",
            output.stderr
        );
    }
}

/// At a `ptrace_scope` of 2 only root may attach, and at 3 nobody may, whatever the target allows.
fn yama_forbids_attaching() -> bool {
    let scope = std::fs::read_to_string("/proc/sys/kernel/yama/ptrace_scope").unwrap_or_default();
    scope.trim() == "3" || scope.trim() == "2" && !is_root()
}

#[test]
fn a_process_may_exit_at_any_moment_of_attaching() {
    let lab = lab();
    lab.sh("gcc -O2 allow_tracing.c -o allow_tracing");
    for sampler in SAMPLERS {
        if sampler == "ptrace" && yama_forbids_attaching() {
            skip("Yama forbids this user to attach with ptrace");
            continue;
        }
        let start = |milliseconds| format!("read pid < <(exec ./allow_tracing ./crowd 4 {milliseconds} 16)");
        let attach = format!("$CALLSITE record --sampler {sampler} --pid $pid");

        // Attaching must succeed when the process stays alive. Otherwise the refusals below would prove nothing.
        lab.sh(&format!("{}; trap 'kill $pid' EXIT; {attach} --duration 0.5", start(100_000)));
        assert!(lab.stacks().through(&["member"]) > 0, "{sampler}");

        for milliseconds in 0..12 {
            let script = format!("{}; {attach}", start(milliseconds));
            let output: Finished = lab.command("bash").args(["-ec", &script]).output().unwrap().into();
            let has_exited =
                ["no running process", "exited before"].iter().any(|text| output.stderr.contains(text));
            assert!(
                output.status == Some(0) || output.status == Some(1) && has_exited,
                "{sampler}: {}",
                output.stderr
            );
        }
    }
}

#[test]
fn a_kill_at_any_moment_leaves_the_earlier_profile_whole() {
    let lab = lab();
    lab.sh("$CALLSITE record -o earlier ./crowd 1 20 16");
    for step in 0..40 {
        lab.sh(&format!(
            "rm -f profile.callsite*; cp earlier profile.callsite
            timeout -s KILL {} $CALLSITE record ./crowd 1 20 16 || true
            cmp -s earlier profile.callsite || cmp earlier profile.callsite.old
            test ! -e profile.callsite || $CALLSITE top",
            f64::from(step + 1) * 0.003
        ));
    }
}

#[test]
fn a_full_disk_leaves_a_log_that_opens() {
    let lab = lab();
    lab.sh("$CALLSITE record ./crowd 1 20 16; cp profile.callsite earlier");
    let script = "ulimit -f 4; $CALLSITE record ./crowd 1 3000 16";
    assert_refused(lab.command("bash").args(["-c", script]).output().unwrap().into(), 1, "still opens");
    assert!(lab.stacks().through(&["member"]) > 100);
    lab.sh("cmp earlier profile.callsite.old");
}
