//! A recorded program starts as it would without callsite, and the recording overwrites none of its files.

use crate::support::{Background, Lab, assert_refused, number, warnings};

#[test]
fn signals_limits_and_closed_streams_are_inherited() {
    let lab = Lab::new();
    lab.sh("gcc -O2 inherited.c -o inherited");
    for setup in [
        "env",
        "env --ignore-signal",
        "env --block-signal",
        "env --ignore-signal=PIPE,URG --block-signal=USR1",
    ] {
        let run = |recorder: &str| {
            lab.sh(&format!("ulimit -Sn 200 -Ss 4000 -Sf 100000; {setup} {recorder} ./inherited <&-"))
        };
        let alone = run("");
        assert!(alone.contains("SigIgn") && alone.contains("stdin closed"), "{alone}");
        for sampler in ["perf", "ptrace"] {
            assert_eq!(run(&format!("$CALLSITE record --sampler {sampler} --")), alone, "{setup}, {sampler}");
        }
    }
}

#[test]
fn the_profile_does_not_replace_the_program_or_its_input() {
    let lab = Lab::new();
    lab.sh("gcc -O2 two_parts.c -o program; echo precious | tee input >kept.old; ln input link; printf '#!/bin/sh\n' >script; chmod +x script");
    lab.sh("cp input 'my input'; echo input >response");
    let before = lab.sh("ls -A; cat input kept.old script; md5sum program");
    for (arguments, role) in [
        ("-o program -- ./program", "the program itself"),
        ("-o script -- ./script", "the program itself"),
        ("-o program -- sh -c ./pro*", "a program or a library"),
        ("-o input -- cat ./input", "named in the program's arguments"),
        ("-o link -- sort --files0-from=input", "named in the program's arguments"),
        ("-o input -- sh -c 'wc <input'", "named in the program's arguments"),
        ("-o input -- grep -finput script", "named in the program's arguments"),
        ("-o input -- gcc @input", "named in the program's arguments"),
        ("-o input -- gcc @response", "named in the program's arguments"),
        (r#"-o 'my input' -- sh -c 'cat "my input"'"#, "named in the program's arguments"),
        ("-o kept -- cat kept.old", "named in the program's arguments"),
    ] {
        assert_refused(lab.attempt(&format!("record {arguments}")), 1, role);
    }
    let input = || std::fs::File::open(lab.path("input")).unwrap();
    assert_refused(
        lab.callsite("record -o input -- cat").stdin(input()).output().unwrap().into(),
        1,
        "standard input",
    );
    let running = Background::start(lab.command("sleep").arg("100").stdin(input()));
    assert_refused(
        lab.attempt(&format!("record -o input --pid {}", running.0.id())),
        1,
        "open in the process",
    );
    for command in ["record -o - -- true", "cargo -o -", "import input -o -", "pgo merge input -o -"] {
        assert_refused(lab.attempt(command), 2, "cannot go to standard output");
    }
    assert_eq!(lab.sh("ls -A; cat input kept.old script; md5sum program"), before);
    lab.sh("for _ in 1 2; do $CALLSITE record -o test -- echo test; done");
}

#[test]
fn an_earlier_profile_is_replaced_even_if_the_arguments_name_it() {
    let lab = Lab::new();
    lab.run("record -o run.prof -- echo run.prof");
    for _ in 0..2 {
        lab.sh("cp run.prof earlier");
        assert_eq!(lab.run("record -o run.prof -- echo run.prof").stdout, "run.prof\n");
        lab.sh("cmp earlier run.prof.old");
    }
    // This file would be deleted, and not kept under another name.
    assert_refused(
        lab.attempt("record -o run.prof -- cat run.prof.old"),
        1,
        "named in the program's arguments",
    );
}

#[test]
fn the_profile_does_not_replace_an_input_in_the_folder_where_cargo_runs_a_benchmark_or_test() {
    let lab = Lab::new();
    lab.write("Cargo.toml", "workspace = { members = ['app'], resolver = '2' }");
    lab.write(
        "app/Cargo.toml",
        "package = { name = 'app', edition = '2024' }
         bench = [{ name = 'timing', harness = false }]
         test = [{ name = 'whole', harness = false }]",
    );
    for file in ["app/benches/timing.rs", "app/tests/whole.rs"] {
        lab.write(file, "fn main() {}");
    }
    lab.write("app/in.txt", "precious");
    for target in ["--bench timing", "--test whole"] {
        let output = lab.attempt(&format!("cargo {target} -o app/in.txt -- in.txt"));
        assert_refused(output, 1, "named in the program's arguments");
        assert_eq!(lab.sh("cat app/in.txt"), "precious");
    }
}

#[test]
fn a_log_that_could_not_grow_says_how_much_it_lacks() {
    let lab = Lab::new();
    lab.sh("gcc -O2 -g -pthread crowd.c -o crowd");
    let script = "ulimit -f 3; $CALLSITE record ./crowd 1 3000 16";
    assert_refused(lab.command("bash").args(["-c", script]).output().unwrap().into(), 1, "still opens");
    let info = lab.json("info");
    let (kept, lost, warning_text) =
        (number(&info["event"]["samples"]), number(&info["lost"]), warnings(&info));
    assert!(lost > kept && (2500..3500).contains(&(kept + lost)), "{info:#}");
    assert!(
        warning_text.contains("could not grow: file too large")
            && warning_text.contains("missing from the profile's file"),
        "{warning_text}"
    );
    assert!(
        ["-F", "last moment", "waiting"].iter().all(|text| !warning_text.contains(text)),
        "{warning_text}"
    );
}
