//! Code whose names are not at the path that the kernel gives: in another mount namespace, or made at run time.

use crate::debug_info::assert_profile_of_two_parts;
use crate::support::{Lab, function, module, share, skip};

/// Runs `script` with a folder `inside` and a `/tmp` of its own. The outside has other files at those paths.
fn record_in_container(lab: &Lab, script: &str) -> bool {
    if !lab.command("unshare").args(["-Urmpf", "true"]).status().unwrap().success() {
        skip("this user may make no namespace");
        return false;
    }
    lab.write(
        "enter",
        format!(
            "mount -t tmpfs none /mnt; cp -p -R image/. /mnt; cd /mnt; mount -t tmpfs none /tmp; {script}"
        ),
    );
    lab.run("record -- unshare -Urmpf sh -e enter");
    true
}

#[test]
fn a_container_is_read_through_its_own_root() {
    let lab = Lab::new();
    lab.sh("mkdir image; gcc -O2 -g two_parts.c -o program; objcopy --only-keep-debug program image/program.debug
            objcopy -S --add-gnu-debuglink=image/program.debug program image/program
            mv image/program.debug image/kept; ln -s /mnt/kept image/program.debug");
    if record_in_container(&lab, "exec ./program 300") {
        assert_profile_of_two_parts(&lab);
        assert_eq!(module(&lab.json("info"), "/mnt/program")["debug_file"], "/mnt/program.debug");
    }
}

#[track_caller]
fn assert_named_from_map(lab: &Lab) {
    let top = lab.json("top");
    assert!((share(&top, &function(&top, "hot loop")["self"]) - 75.0).abs() < 12.0, "{top:#}");
    assert!((share(&top, &function(&top, "cool")["self"]) - 25.0).abs() < 12.0, "{top:#}");
}

#[test]
fn code_made_at_run_time_is_named_from_the_perf_map() {
    let lab = Lab::new();
    lab.sh("mkdir image; gcc -O2 -g jit.c -o image/jit");
    let map = lab.run("record -- image/jit").stdout;
    std::fs::remove_file(map.trim()).unwrap();
    assert_named_from_map(&lab);

    lab.sh(
        "perf record -N -o perf.data -e cpu-clock:u image/jit >map; $CALLSITE import perf.data; rm $(<map)",
    );
    assert_named_from_map(&lab);

    assert!(lab.run("record -- image/jit unlisted").stderr.contains("/tmp/perf-PID.map"));
    if record_in_container(&lab, "exec ./jit") {
        assert_named_from_map(&lab);
    }
}

#[test]
fn a_forked_process_is_named_from_its_own_perf_map_first() {
    let lab = Lab::new();
    lab.sh("gcc -O2 -g forked_jit.c -o jit");
    for record in [
        "$CALLSITE record ./jit >maps",
        "perf record -N -e cpu-clock:u ./jit >maps; $CALLSITE import perf.data",
    ] {
        lab.sh(&format!("{record}; rm -f $(<maps)"));
        let stacks = lab.stacks();
        let percent = |name| stacks.through(&[name]) * 100 / stacks.all();
        assert!(percent("of_child").abs_diff(75) < 8 && percent("inherited").abs_diff(25) < 8, "{stacks:?}");
        assert_eq!(stacks.through(&["of_parent"]), 0);
    }
}
