//! The answers in `workloads/README.md`, under gcc and clang.

use crate::assembly::assert_instructions_add_up;
use crate::oracle::assert_agreement;
use crate::support::{Lab, ROOT, assert_own_lines, complete_share, function, number, rows, share};
use serde_json::Value;
use std::collections::BTreeMap;
use std::ops::RangeBounds;

/// Builds and records a workload with each compiler, and passes on the shares that it printed.
fn under_both_compilers(
    name: &str,
    levels: &[&str],
    options: &str,
    check: impl Fn(&Lab, BTreeMap<&str, f64>),
) {
    let both = ["CC=gcc CXX=g++", "CC=clang-22 CXX=clang++-22"].into_iter();
    for compilers in
        both.flat_map(|compilers| levels.iter().map(move |level| format!("{compilers} FLAGS='-g {level}'")))
    {
        println!("{compilers}");
        let lab = Lab::new();
        lab.sh(&format!("{compilers} ./build.sh . {name}"));
        let printed = lab.run(&format!("record {options} -- ./{name}")).stdout;
        let truths = printed.lines().filter_map(|line| line.strip_prefix("truth ")?.split_once(' '));
        let seconds: Vec<(&str, f64)> =
            truths.map(|(part, seconds)| (part, seconds.parse().unwrap())).collect();
        let whole: f64 = seconds.iter().map(|(_, seconds)| seconds).sum();
        check(&lab, seconds.into_iter().map(|(part, seconds)| (part, seconds * 100.0 / whole)).collect());
    }
}

fn cost_of_lines(report: &Value, file: &str, lines: impl RangeBounds<u64>, cost: &str) -> f64 {
    let is_counted = |row: &&Value| {
        row["file"].as_str().is_some_and(|path| path.ends_with(file))
            && row["line"].as_u64().is_some_and(|line| lines.contains(&line))
    };
    rows(report, "lines").iter().filter(is_counted).map(|row| share(report, &row[cost])).sum()
}

#[track_caller]
fn assert_near(measured: f64, truth: f64) {
    assert!((measured - truth).abs() <= 3.0, "{measured:.1}% should be {truth:.1}%");
}

#[test]
fn phases_have_the_shares_that_they_print() {
    under_both_compilers("phases", &["-O2", "-O3"], "", |lab, truth| {
        let report = lab.json("annotate simulate");
        for (phase, length) in [("seed", 4), ("divide", 3), ("sweep", 6)] {
            let first = lab.line("phases.c", &format!("@loop:{phase}"));
            assert_near(cost_of_lines(&report, "phases.c", first..first + length, "total"), truth[phase]);
        }
        let report_of_loops = lab.json("loops simulate");
        let loops = rows(&report_of_loops, "loops");
        let expected = [("seed", 1), ("divide", 1), ("sweep", 1), ("sweep-inner", 2)];
        assert_eq!(loops.len(), expected.len(), "{report_of_loops:#}");
        for (row, (marker, depth)) in loops.iter().zip(expected) {
            assert_eq!(
                [&row["line"], &row["depth"], &row["vector_bits"]].map(number),
                [lab.line("phases.c", &format!("@loop:{marker}")), depth, 0]
            );
            assert_near(share(&report, &row["total"]), truth[marker.trim_end_matches("-inner")]);
        }
        assert_eq!(number(&loops[2]["total"]), number(&loops[2]["self"]) + number(&loops[3]["total"]));
        assert_instructions_add_up(lab, "simulate");
        let bare = lab.json("annotate simulate --no-propagate");
        assert_eq!(cost_of_lines(&bare, "phases.c", .., "inlined"), 0.0);
        assert_eq!(
            cost_of_lines(&bare, "phases.c", .., "self"),
            cost_of_lines(&report, "phases.c", .., "self")
        );
        assert_agreement(lab);
    });
}

#[test]
fn ptrace_gives_the_printed_shares_too() {
    under_both_compilers("dispatch", &["-O2"], "--sampler ptrace", |lab, truth| {
        let top = lab.json("top");
        ["encode", "decode"]
            .iter()
            .for_each(|part| assert_near(share(&top, &function(&top, part)["total"]), truth[part]));
    });
}

#[test]
fn dispatch_parts_its_inlined_bodies_and_keeps_included_text_as_self_cost() {
    under_both_compilers("dispatch", &["-O2", "-O3"], "", |lab, truth| {
        let report = lab.json("annotate dispatch");
        for part in ["encode", "decode"] {
            let line = lab.line("dispatch.c", &format!("@line:{part}"));
            assert_near(cost_of_lines(&report, "dispatch.c", line..=line, "inlined"), truth[part]);
        }
        assert_near(cost_of_lines(&report, "dispatch_tail.inc", .., "self"), truth["tail"]);
        let stacks = lab.stacks();
        let [encode, decode] =
            ["encode", "decode"].map(|caller| stacks.through(&["dispatch", caller, "mix"]) as f64);
        assert!((0.65..1.5).contains(&(encode / decode * truth["decode"] / truth["encode"])), "{stacks:?}");
        let [all, encode, decode] =
            ["", "--scope encode", &format!("--scope dispatch.c:{}", lab.line("dispatch.c", "@line:decode"))]
                .map(|scope| number(&lab.json(&format!("annotate mix {scope}"))["function"]["total"]));
        assert!(
            all == encode + decode && (2.0..4.5).contains(&(encode as f64 / decode as f64)),
            "{encode} and {decode} of {all}"
        );
        assert_instructions_add_up(lab, "mix --scope decode");
        assert_instructions_add_up(lab, "dispatch");
        let report_of_loops = lab.json("loops dispatch");
        for (part, function) in [("encode", "encode"), ("decode", "decode"), ("tail", "dispatch")] {
            let row = rows(&report_of_loops, "loops").iter().find(|row| row["function"] == function).unwrap();
            assert!(row["text"].as_str().unwrap().contains("for (long i"), "{row}");
            assert_near(share(&report, &row["total"]), truth[part]);
        }
        // `mix` exists only inlined.
        let mix = lab.json("annotate mix");
        assert!(
            cost_of_lines(&mix, "dispatch.c", .., "self") > 30.0
                && rows(&mix, "lines")[0]["text"].as_str().unwrap().contains("mix(")
        );
        assert_agreement(lab);
    });
}

#[test]
fn eigen_has_its_cost_on_the_marked_lines() {
    under_both_compilers("eigen", &["-O2", "-O3"], "-e cpu-clock,page-faults", |lab, truth| {
        let marked = lab.line("eigen.cpp", "@loop:score")..=lab.line("eigen.cpp", "@line:norm");
        let lines = lab.json("lines");
        assert_own_lines(&lines, "/eigen.cpp");
        assert!(marked.contains(&number(&rows(&lines, "lines")[0]["line"])));
        // Most of `fill` is the kernel's time for page faults, which has no samples.
        assert!(cost_of_lines(&lines, "eigen.cpp", marked.clone(), "cost") > truth["score"] - 3.0);
        assert!(cost_of_lines(&lab.json("annotate score"), "eigen.cpp", marked, "inlined") > 30.0);
        assert!(assert_agreement(lab).longest_chain > 10);
        let hottest = lab.json("loops --limit 1")["loops"][0].clone();
        assert_eq!(
            [&hottest["line"], &hottest["vector_bits"]].map(number),
            [lab.line("eigen.cpp", "@loop:score"), 128]
        );
        assert_instructions_add_up(lab, "score");

        let fault = lab.line("eigen.cpp", "@line:fault");
        assert!(
            cost_of_lines(
                &lab.json("annotate fill --event page-faults"),
                "eigen.cpp",
                fault..=fault,
                "inlined"
            ) > 80.0
        );
        let side_by_side = lab.json(&format!("annotate fill --line {fault}"));
        assert!(
            number(&side_by_side["lines"][0]["other_costs"][0]["inlined"]) * 2
                > number(&side_by_side["other_events"][0]["total"])
        );
        // The faults have a column for their system time only if this user may sample the kernel.
        let titles = match side_by_side["function"]["system"].as_u64() {
            Some(system) if system > number(&side_by_side["function"]["total"]) / 100 => {
                "total  system  page-faults  line"
            }
            _ => "total  page-faults  line",
        };
        assert!(lab.run("annotate fill").stdout.contains(titles));
    });
}

#[test]
fn a_chain_of_201_inlined_calls_is_whole() {
    under_both_compilers("deep", &["-O2"], "", |lab, _| {
        let stacks = lab.stacks();
        let is_whole =
            |names: &[String]| names.iter().skip_while(|name| *name != "entry").skip(1).eq(["descend"; 201]);
        assert!(stacks.samples(is_whole) * 100 >= stacks.all() * 97, "{stacks:?}");
        let line = lab.line("deep.cpp", "@line:entry");
        assert_near(cost_of_lines(&lab.json("annotate entry"), "deep.cpp", line..=line, "inlined"), 100.0);
        let top = lab.json("top");
        assert!((97.0..=100.0).contains(&share(&top, &function(&top, "descend")["total"])));
        assert!(lab.run("tree").stdout.contains("descend [inlined] ×201"));
    });
}

#[test]
fn awkward_stacks_are_complete() {
    under_both_compilers("awkward", &["-O2"], "", |lab, _| {
        assert!(complete_share(&lab.json("info")) >= 99.0);
        let stacks = lab.stacks();
        for case in ["signal", "vdso", "callback", "recursion", "large_frame", "fork"] {
            assert!(stacks.through(&["_start", "main", &format!("case_{case}")]) >= 20, "{case}: {stacks:?}");
        }
        assert!(stacks.through(&["start_thread", "case_thread", "burn"]) >= 20);
        assert_eq!(stacks.through(&["on_signal"]), stacks.through(&["case_signal", "on_signal"]));
        assert!(stacks.through(&["recurse"; 1001]) >= 20);
        let tree = lab.json("tree");
        assert_eq!(
            rows(&tree, "roots").iter().map(|root| number(&root["total"])).sum::<u64>(),
            number(&tree["event"]["total"])
        );
        assert_agreement(lab);
    });
}

#[test]
fn sorter_shows_its_culprit_under_fat_lto() {
    let lab = Lab::new();
    lab.sh(&format!(
        "cd '{ROOT}/workloads' && tar c --exclude target sorter | tar x -C '{}'",
        lab.path("").display()
    ));
    let output = lab.run("cargo --manifest-path sorter/Cargo.toml");
    assert!(output.stdout.starts_with("result sample-") && output.stdout.lines().count() == 1);
    for expected in ["@line:rank", "@line:sort", "Next: callsite annotate records::rank"] {
        assert!(output.stderr.contains(expected), "{}", output.stderr);
    }
    let top = lab.json("top");
    assert!(share(&top, &function(&top, "records::rank")["total"]) > 50.0);
    assert!(rows(&lab.json("top --by symbol"), "functions").iter().all(|row| row["name"] != "records::rank"));
    let sort = lab.line("sorter/src/main.rs", "@line:sort");
    assert!(cost_of_lines(&lab.json("annotate sorter::main"), "main.rs", sort..=sort, "total") > 50.0);
    assert_agreement(&lab);
}
