//! Code that a program copies in place keeps its names and its callers, but only where its bytes are the same.

use crate::support::{
    Background, Lab, Stacks, function, rows, succeeded, wait_until, warnings, without_root,
};
use std::process::Stdio;

/// An ordinary user's default is perf events with ptrace beside them.
const SAMPLERS: [&str; 3] = ["--sampler perf", "--sampler ptrace", ""];
const PROGRAM: &str = "-rdynamic copied_code.c copied_work.c -o app";
const LIBRARY: &str = "-shared -fPIC copied_work.c -o libwork.so; gcc -O2 -g copied_code.c -o app";
const INNER: &[&str] = &["_start", "main", "outer", "inner"];
const ANONYMOUS: &[&str] = &["[anonymous]"];

fn built(compiler: &str, target: &str) -> Lab {
    let lab = Lab::new();
    lab.sh(&format!("{compiler} -O2 -g -fno-toplevel-reorder {target}"));
    lab
}

/// Records as an ordinary user until each of the `expected` stacks has 100 samples, however busy the machine is.
#[track_caller]
fn record(lab: &Lab, arguments: &str, expected: &[&[&str]]) -> Stacks {
    let has_enough = |stacks: &Stacks| expected.iter().all(|names| stacks.through(names) >= 100);
    lab.sh("rm -f done profile.callsite");
    std::thread::scope(|scope| {
        let recording = scope.spawn(|| lab.as_ordinary_user(&format!("\"$CALLSITE\" record {arguments}")));
        wait_until(|| {
            let stacks = Stacks::parse(&lab.attempt("export --format folded").stdout);
            has_enough(&stacks) || stacks.all() > 10_000 || recording.is_finished()
        });
        lab.write("done", "");
        succeeded(recording.join().unwrap());
    });
    let stacks = lab.stacks();
    assert!(has_enough(&stacks), "{arguments}: {stacks:?}");
    stacks
}

/// Records a program whose samples are all in an exact copy, and checks their stacks and their line.
#[track_caller]
fn assert_named(lab: &Lab, arguments: &str) {
    let stacks = record(lab, arguments, &[INNER]);
    assert_eq!(stacks.through(INNER), stacks.through(&["inner"]), "{arguments}: {stacks:?}");
    // The scratch page that makes the copy is anonymous.
    assert!(stacks.through(ANONYMOUS) * 5 < stacks.through(INNER), "{arguments}: {stacks:?}");
    let (report, line) = (lab.json("annotate inner"), lab.line("copied_work.c", "@line:inner"));
    assert!(rows(&report, "lines").iter().any(|row| row["line"] == line && row["total"] != 0), "{report}");
}

#[test]
fn every_way_of_copying_keeps_the_names_under_every_sampler() {
    for (compiler, target, cases) in [
        ("gcc", PROGRAM, &["mprotect", "memfd", "mprotect fork"][..]),
        ("gcc -no-pie", PROGRAM, &["part rwx", "20 mremap"]),
        ("gcc", LIBRARY, &["rounded mprotect"]),
    ] {
        let lab = built(compiler, target);
        for steps in cases {
            for sampler in SAMPLERS {
                assert_named(&lab, &format!("{sampler} ./app {steps} outer"));
            }
        }
    }
}

#[test]
fn attaching_finds_the_file_whose_code_was_replaced() {
    for (compiler, target, steps) in [
        ("gcc", PROGRAM, "mprotect"),
        ("gcc -no-pie -Wl,-z,noseparate-code", PROGRAM, "memfd"),
        ("gcc -fuse-ld=mold", PROGRAM, "mremap"),
        ("gcc", LIBRARY, "rounded mprotect"),
        ("gcc -Wl,-z,noseparate-code", LIBRARY, "mprotect"),
        ("gcc -fuse-ld=mold", LIBRARY, "part memfd"),
    ] {
        let lab = built(compiler, target);
        lab.sh("gcc allow_tracing.c -o allow_tracing");
        for sampler in ["perf", "ptrace"] {
            lab.sh("rm -f done ready");
            let mut command = lab.command("./allow_tracing");
            command.arg("./app").args(steps.split(' ')).args(["ready", "outer"]);
            let server = Background::start(without_root(command.stdout(Stdio::null())));
            wait_until(|| lab.path("ready").exists());
            assert_named(&lab, &format!("--sampler {sampler} --pid {}", server.0.id()));
            // A pprof file lists the main program's mapping first.
            lab.run("export --format pprof -o out.pprof");
            let first = lab.sh("go tool pprof -raw -symbolize=none out.pprof | grep -A1 ^Mappings");
            assert!(first.contains("/app "), "{compiler} {target}, {steps}, {sampler}: {first}");
        }
    }
}

#[test]
fn patched_code_loses_its_name_and_the_rest_keeps_its_own() {
    let lab = built("gcc", PROGRAM);
    for steps in ["20 patched", "rwx 100 patch"] {
        for sampler in SAMPLERS {
            let stacks = record(&lab, &format!("{sampler} ./app {steps} both"), &[INNER, ANONYMOUS]);
            assert_eq!(stacks.through(&["countdown"]), 0, "{steps}, {sampler}: {stacks:?}");
        }
    }
}

#[test]
fn code_at_the_address_of_an_unloaded_library_does_not_get_its_names() {
    let lab = built("gcc", LIBRARY);
    for sampler in SAMPLERS {
        let stacks = record(&lab, &format!("{sampler} ./app 20 unload countdown"), &[ANONYMOUS]);
        assert_eq!(stacks.through(&["countdown"]), 0, "{sampler}: {stacks:?}");
    }
}

#[test]
fn a_program_that_exits_soon_after_the_copy_is_named() {
    let lab = built("gcc", PROGRAM);
    for sampler in SAMPLERS {
        // Perf events do not stop the program, so on a busy machine some of the runs end before they can be read.
        record(&lab, &format!("{sampler} sh -c 'until test -e done; do ./app mprotect 15; done'"), &[INNER]);
    }
}

#[test]
fn a_copy_that_cannot_be_read_stays_anonymous_and_says_why() {
    let lab = built("gcc", PROGRAM);
    let stacks = record(&lab, "--sampler perf ./app hide mprotect outer", &[ANONYMOUS]);
    assert_eq!(stacks.through(&["inner"]), 0, "{stacks:?}");
    assert!(warnings(&lab.json("info")).contains("may not read its memory"));

    lab.sh("perf record -N -o perf.data -e cpu-clock:u -F 1000 ./app mprotect 150");
    let top = lab.json("top -i perf.data");
    function(&top, "[anonymous]");
    assert!(rows(&top, "functions").iter().all(|row| row["name"] != "inner"), "{top}");
    assert!(warnings(&lab.json("info -i perf.data")).contains("a perf.data file does not hold the code"));
}
