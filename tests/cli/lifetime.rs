//! Each sample uses the code that was mapped when it was taken, whatever becomes of the files.

use crate::support::{Background, Lab, warnings};

#[track_caller]
fn assert_both_named(lab: &Lab) {
    let stacks = lab.stacks();
    for name in ["alpha", "omega"] {
        assert!(
            (stacks.through(&[name, "spin"]) as f64 / stacks.all() as f64 - 0.5).abs() < 0.2,
            "{name}: {stacks:?}"
        );
    }
}

#[test]
fn a_library_that_takes_the_address_of_another_has_its_own_names() {
    let lab = Lab::new();
    lab.sh("gcc -O2 -g reload.c -o reload
            gcc -O2 -g -shared -fPIC -DNAME=alpha named.c -o first.so
            gcc -O2 -g -shared -fPIC -DNAME=omega named.c -o second.so");
    assert_eq!(lab.run("record -- ./reload").stdout, "same address\n");
    assert_both_named(&lab);
}

#[test]
fn a_binary_may_be_replaced_overwritten_or_deleted_during_the_run() {
    for flags in ["", "-Wl,--build-id=none"] {
        for replace in ["mv omega program", "cp omega program"] {
            let lab = Lab::new();
            lab.sh(&format!("gcc -O2 -g {flags} -DNAME=alpha named.c -o program; gcc -O2 -g {flags} -DNAME=omega named.c -o omega"));
            lab.run(&format!("record -- sh -c './program 400; {replace}; ./program 400; rm program'"));
            assert_both_named(&lab);
        }
    }
}

#[test]
fn a_finished_profile_needs_neither_binary_nor_source() {
    let lab = Lab::new();
    lab.sh("gcc -O2 -g two_parts.c -o program");
    lab.run("record -- ./program");
    let reports = || {
        ["info", "lines", "top", "tree", "annotate spin", "annotate main --json"]
            .map(|report| lab.run(report).stdout)
    };
    let before = reports();
    lab.sh("gcc -O2 -g -DNAME=other named.c -o program; rm two_parts.c; echo changed > spin.h");
    assert_eq!(reports(), before);
}

#[test]
fn a_killed_recording_opens_with_names_from_the_same_build_only() {
    for (flags, reason) in [("", "has another build ID"), ("-Wl,--build-id=none", "has changed")] {
        let lab = Lab::new();
        lab.sh(&format!(
            "gcc -O2 -g {flags} -DNAME=alpha named.c -o program; echo earlier > profile.callsite"
        ));
        let mut recording = Background::start(&mut lab.callsite("record -- ./program 1e6"));
        lab.wait_for_samples(300);
        assert!(lab.attempt("record -- true").stderr.contains("another recording is writing"));
        recording.signal_group(libc::SIGKILL);
        assert_eq!(recording.status(), None);
        assert!(lab.stacks().through(&["main", "alpha", "spin"]) >= 250);
        assert!(warnings(&lab.json("info")).contains("cut off"));
        assert_eq!(lab.sh("cat profile.callsite.old"), "earlier\n");

        lab.sh(&format!("gcc -O2 -g {flags} -DNAME=omega named.c -o program"));
        let stacks = lab.stacks();
        assert!(stacks.through(&["omega"]) == 0 && stacks.through(&["[program]"]) >= 250, "{stacks:?}");
        assert!(warnings(&lab.json("info")).contains(reason));
    }
}
