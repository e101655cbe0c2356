//! How a recording ends, and what the program notices of it.

use crate::support::{Background, Lab, function, real, warnings};
use std::os::unix::fs::PermissionsExt;

const ENDLESS: &str = "record -- sh -c 'echo $$ > pid; exec ./program 1e6'";

fn lab() -> Lab {
    let lab = Lab::new();
    lab.sh("gcc -O2 -g -DNAME=alpha named.c -o program");
    lab
}

#[track_caller]
fn assert_finished_and_gone(lab: &Lab) {
    assert!(!warnings(&lab.json("info")).contains("cut off"));
    assert!(lab.stacks().through(&["alpha"]) > 0);
    assert_eq!(lab.sh("kill -0 $(cat pid) 2> /dev/null || echo gone"), "gone\n");
}

#[test]
fn the_program_keeps_its_streams_its_status_and_its_signal_state() {
    let lab = lab();
    assert_eq!(
        lab.sh("echo in | $CALLSITE record -- sh -c 'cat; echo out; exit 7' || echo $?"),
        "in\nout\n7\n"
    );
    assert_eq!(lab.attempt("record -- sh -c 'kill -SEGV $$'").status, Some(128 + libc::SIGSEGV));
    // The last eight digits leave out the real-time signal that the C library keeps for its threads.
    let state = "grep -E 'Sig(Blk|Ign)' /proc/self/status | cut -c 17-; ls /proc/self/fd";
    assert_eq!(
        lab.sh(&format!("$CALLSITE record -- sh -c \"{state}\"")),
        lab.sh(&format!("sh -c \"{state}\""))
    );
}

#[test]
fn an_interrupt_gives_a_finished_profile_and_ends_the_program() {
    for (signal, to_group) in [(libc::SIGINT, true), (libc::SIGINT, false), (libc::SIGTERM, false)] {
        let lab = lab();
        let mut recording = Background::start(&mut lab.callsite(ENDLESS));
        lab.wait_for_samples(100);
        if to_group {
            recording.signal_group(signal)
        } else {
            recording.signal(signal)
        }
        assert_eq!(recording.status(), Some(128 + signal));
        assert_finished_and_gone(&lab);
    }
}

#[test]
fn a_program_that_ignores_the_interrupt_is_killed_by_a_second() {
    let lab = lab();
    let mut recording = Background::start(&mut lab.callsite(&ENDLESS.replace("echo", "trap \"\" INT; echo")));
    lab.wait_for_samples(100);
    recording.signal_group(libc::SIGINT);
    let mut output = String::new();
    std::io::BufRead::read_line(
        &mut std::io::BufReader::new(recording.0.stderr.as_mut().unwrap()),
        &mut output,
    )
    .unwrap();
    assert!(output.contains("waiting for the program to exit"), "{output}");
    recording.signal_group(libc::SIGINT);
    assert_eq!(recording.status(), Some(128 + libc::SIGKILL));
    assert_finished_and_gone(&lab);
}

/// Checks that the profile has the 400 ms of work at the end of `lingering.c`.
#[track_caller]
fn assert_has_late_work(lab: &Lab) {
    let top = lab.json("top");
    assert!(real(&function(&top, "after")["total"]) > 300e6, "{top:#}");
    assert!(!warnings(&top).contains("left running"));
}

#[test]
fn the_shutdown_after_an_interrupt_is_in_the_profile() {
    for sampler in ["perf", "ptrace"] {
        let lab = Lab::new();
        lab.sh("gcc -O2 -g lingering.c -o program");
        let mut recording =
            Background::start(&mut lab.callsite(&format!("record --sampler {sampler} ./program interrupt")));
        lab.wait_for_samples(20);
        recording.signal(libc::SIGINT);
        assert_eq!(recording.status(), Some(3));
        assert_has_late_work(&lab);
    }
}

#[test]
fn a_daemon_is_reported_or_waited_for() {
    for sampler in ["perf", "ptrace"] {
        let lab = Lab::new();
        lab.sh("gcc -O2 -g lingering.c -o program");
        lab.run(&format!("record --sampler {sampler} --wait-all ./program daemon"));
        assert_has_late_work(&lab);

        lab.write("hold", "");
        let summary = lab.run(&format!("record --sampler {sampler} ./program daemon")).stderr;
        assert!(summary.contains("--wait-all") && !summary.contains("more work"), "{summary}");
    }
}

#[test]
fn an_interrupt_reaches_a_daemon_that_is_waited_for() {
    let lab = lab();
    let mut recording = Background::start(&mut lab.callsite(
        "record --wait-all -- sh -c \"setsid -f sh -c 'echo \\$\\$ > pid; exec ./program 1e6'; exit 4\"",
    ));
    lab.wait_for_samples(100);
    recording.signal_group(libc::SIGINT);
    assert_eq!(recording.status(), Some(4));
    assert_finished_and_gone(&lab);
}

#[test]
fn a_duration_ends_the_recording_and_the_program() {
    let lab = lab();
    lab.run(&ENDLESS.replace("record", "record --duration 1"));
    assert_finished_and_gone(&lab);
}

#[test]
fn the_previous_profile_is_kept_and_a_profile_is_private() {
    let lab = lab();
    lab.run("record -o out -- ./program 20");
    let first = std::fs::read(lab.path("out")).unwrap();
    assert!(lab.run("record -o out -- ./program 30").stderr.contains("Next: callsite annotate spin -i out"));
    assert_eq!(std::fs::read(lab.path("out.old")).unwrap(), first);
    assert_eq!(lab.path("out").metadata().unwrap().permissions().mode() & 0o777, 0o600);
    assert_eq!(lab.sh("ls -A | grep -E '^(out|\\.callsite)'"), "out\nout.old\n");
}

#[test]
fn a_profile_whose_folder_is_gone_is_saved_elsewhere() {
    let lab = Lab::new();
    lab.sh("gcc -O2 -g two_parts.c -o program; mkdir gone spare
        TMPDIR=$PWD/spare $CALLSITE record -o gone/profile -- sh -c './program; rm -r gone' 2>stderr && exit 1
        grep -qF \"the profile is in $(echo $PWD/spare/.callsite-*)\" stderr; mv spare/.callsite-* profile.callsite");
    assert!(lab.stacks().through(&["spin"]) > 50);
}
