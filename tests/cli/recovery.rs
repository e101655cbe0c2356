//! Stacks keep their callers where the unwind tables or the copy of the stack give out.

use crate::support::{Lab, complete_share, function, number, rows, share, warnings};
use serde_json::Value;

const SAMPLERS: [&str; 2] = ["perf", "ptrace"];

/// The share of the cost that `lines` gives to the line with this marker.
fn line_share(lab: &Lab, lines: &Value, file: &str, marker: &str) -> f64 {
    let line = lab.line(file, marker);
    let is_marked =
        |row: &&Value| row["line"] == line && row["file"].as_str().is_some_and(|path| path.ends_with(file));
    rows(lines, "lines").iter().filter(is_marked).map(|row| share(lines, &row["cost"])).sum()
}

fn total_share(lab: &Lab, name: &str) -> f64 {
    let top = lab.json("top");
    share(&top, &function(&top, name)["total"])
}

#[track_caller]
fn assert_near(found: f64, expected: f64, case: &str) {
    assert!((found - expected).abs() < 6.0, "{found} is not {expected} for {case}");
}

fn recovered_share(info: &Value, way: &str) -> f64 {
    number(&info["stacks"]["recovered"][way]) as f64 * 100.0 / number(&info["event"]["samples"]) as f64
}

#[test]
fn assembly_without_an_unwind_table_keeps_its_callers() {
    let lab = Lab::new();
    lab.sh("gcc -O2 -g -fno-omit-frame-pointer -c no_unwind_table.c && gcc no_unwind_table.o no_unwind_table.s -o program");
    for sampler in SAMPLERS {
        lab.run(&format!("record --sampler {sampler} -- ./program"));
        let (info, lines) = (lab.json("info"), lab.json("lines"));
        assert!(complete_share(&info) > 99.0, "{info:#}");
        assert_near(recovered_share(&info, "instructions"), 75.0, sampler);
        assert_near(recovered_share(&info, "frame_pointers"), 25.0, sampler);
        for marker in ["@leaf", "@framed", "@realigned", "@opaque"] {
            assert_near(line_share(&lab, &lines, "no_unwind_table.c", marker), 25.0, marker);
        }
        assert!(lab.run("info").stdout.contains("completed by reading the instructions"));
    }
}

#[test]
fn the_calls_of_a_program_with_musl_get_their_cost() {
    let lab = Lab::new();
    lab.sh("musl-gcc -O2 -g library_calls.c -o dynamic; musl-gcc -O2 -g -static library_calls.c -o static");
    lab.sh("strip static -o stripped");
    for sampler in SAMPLERS {
        for program in ["dynamic", "static", "stripped"] {
            lab.run(&format!("record --sampler {sampler} -- ./{program}"));
            let (info, lines) = (lab.json("info"), lab.json("lines"));
            assert!(complete_share(&info) > 98.0, "{program}: {info:#}");
            for marker in ["@memcpy", "@snprintf"].into_iter().filter(|_| program != "stripped") {
                assert_near(line_share(&lab, &lines, "library_calls.c", marker), 33.3, program);
            }
            let stacks = lab.stacks();
            assert_eq!(stacks.through(&["sort", "compare"]), stacks.through(&["compare"]), "{stacks:?}");
        }
    }
}

#[test]
fn frame_pointers_lead_beyond_a_huge_frame() {
    let lab = Lab::new();
    lab.sh("gcc -O2 -g -fno-omit-frame-pointer huge_frame.c -o program");
    for sampler in SAMPLERS {
        lab.run(&format!("record --sampler {sampler} -- ./program"));
        let info = lab.json("info");
        assert!(complete_share(&info) > 99.0, "{info:#}");
        assert_near(
            recovered_share(&info, "frame_pointers"),
            if sampler == "perf" { 100.0 } else { 0.0 },
            sampler,
        );
        assert_near(total_share(&lab, "first"), 75.0, sampler);
        let stacks = lab.stacks();
        assert!(stacks.through(&["_start", "main"]) * 10 > stacks.through(&["main"]) * 9, "{stacks:?}");
    }
}

#[test]
fn a_huge_frame_without_frame_pointers_is_joined_or_named_in_the_warning() {
    let lab = Lab::new();
    lab.sh("gcc -O2 -g huge_frame.c -o program");
    lab.run("record --sampler perf -- ./program");
    // The samples around the change of callers stay truncated, and a busy machine makes that more of them.
    assert!(recovered_share(&lab.json("info"), "joined") > 70.0, "{:#}", lab.json("info"));
    assert!(total_share(&lab, "first") < 76.0 && total_share(&lab, "second") < 26.0);
    assert!(total_share(&lab, "first") > 50.0);

    // An imported file has nothing to join these stacks to.
    lab.sh(
        "perf record -N -o perf.data -e cpu-clock:u -F 200 --call-graph dwarf,65528 ./program; $CALLSITE import perf.data",
    );
    let warnings = warnings(&lab.json("info"));
    assert!(
        warnings.contains("a large frame does not fit") && warnings.contains("The frame of copy_file"),
        "{warnings}"
    );
}

#[test]
fn stacks_lead_through_jit_code() {
    let lab = Lab::new();
    for sampler in SAMPLERS {
        lab.run(&format!("record --sampler {sampler} -- node --perf-basic-prof --no-turbo-inlining jit.js"));
        let (info, stacks) = (lab.json("info"), lab.stacks());
        lab.sh(&format!("rm /tmp/perf-{}.map", rows(&info, "threads")[0]["pid"]));
        assert!(complete_share(&info) > 98.0, "{info:#}");
        let called_by = |is_caller: &dyn Fn(&String) -> bool| {
            stacks.samples(|names| names.windows(2).any(|pair| is_caller(&pair[0]) && pair[1] == "inner"))
        };
        // Until `outer` has been compiled, its frame is the interpreter's.
        let from_outer = called_by(&|frame| frame == "outer" || frame.contains("InterpreterEntryTrampoline"));
        assert!(
            called_by(&|frame| frame == "outer") > 20 && from_outer * 2 > stacks.all(),
            "{sampler}: {from_outer} of {}",
            stacks.all()
        );
        assert_eq!(from_outer, called_by(&|_| true));
    }
}

#[test]
fn go_keeps_its_callers_above_c() {
    let lab = Lab::new();
    lab.sh("cd cgo && CGO_ENABLED=1 CC=gcc go build -o ../program");
    // Perf events alone cannot tell apart callers that take turns between two samples. By default, ptrace then helps.
    for (options, mode) in [
        ("--sampler perf", "phases"),
        ("--sampler ptrace", "mixed"),
        ("", "mixed"),
        ("--sampler perf", "mixed"),
    ] {
        lab.run(&format!("record {options} -- ./program {mode}"));
        let (stacks, case) = (lab.stacks(), format!("{options} {mode}: {:#}", lab.json("info")["stacks"]));
        let under = |caller| {
            stacks.through(&["runtime.goexit", "main.main", caller, "main._Cfunc_spin", "spin"]) as f64
        };
        let (first, second, all) =
            (under("main.first"), under("main.second"), stacks.through(&["spin"]) as f64);
        if (options, mode) == ("--sampler perf", "mixed") {
            assert!(
                first + second == 0.0 && warnings(&lab.json("info")).contains("--sampler ptrace"),
                "{case}"
            );
        } else {
            assert!(first + second > all * 0.8, "{case}");
            assert!((first / (first + second) - 0.75).abs() < 0.15, "{first} to {second} for {case}");
        }
    }
    // The cost passes through the code that cgo generates, to the line that made the call.
    lab.run("record --sampler ptrace -- ./program library");
    assert!(
        line_share(&lab, &lab.json("lines"), "cgo/main.go", "@library") > 70.0,
        "{:#}",
        lab.json("lines")
    );
    for sampler in SAMPLERS {
        lab.run(&format!("record --sampler {sampler} -- ./program callback"));
        let stacks = lab.stacks();
        let whole = stacks.through(&["main.main", "call_back", "main.calledBack", "spin"]);
        assert!(whole * 10 > stacks.through(&["spin"]) * 8, "{stacks:?}");
    }
}

#[test]
fn ptrace_takes_over_the_stacks_that_cannot_be_joined_and_counts_no_time_twice() {
    let lab = Lab::new();
    lab.sh("gcc -O2 -g routes.c -o routes");
    let record = "$CALLSITE record -o routes.callsite -- ./routes random; $CALLSITE info --json -i routes.callsite; rm routes.callsite";
    for output in [lab.sh(record), lab.as_ordinary_user(record).stdout] {
        let info = crate::support::parse(&output);
        assert!(recovered_share(&info, "traced") > 75.0, "{info:#}");
        assert!((number(&info["event"]["total"]) as f64 / 1.5e9 - 1.0).abs() < 0.1, "{info:#}");
    }
}
