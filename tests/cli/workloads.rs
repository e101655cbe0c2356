//! The answers in `workloads/README.md`, under gcc and clang.

use crate::oracle::assert_agreement;
use crate::support::{Lab, ROOT, complete_share, function, number, rows, share};
use serde_json::Value;
use std::collections::BTreeMap;
use std::ops::RangeBounds;

/// Builds and records a workload with each compiler, and passes on the shares that it printed.
fn under_both_compilers(name: &str, arguments: &str, check: impl Fn(&Lab, BTreeMap<&str, f64>)) {
    for compilers in ["CC=gcc CXX=g++", "CC=clang-22 CXX=clang++-22"] {
        println!("{compilers}");
        let lab = Lab::new();
        lab.sh(&format!("{compilers} ./build.sh . {name}"));
        let printed = lab.run(&format!("record -- ./{name} {arguments}")).stdout;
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
    under_both_compilers("phases", "", |lab, truth| {
        let report = lab.json("annotate simulate");
        for (phase, length) in [("seed", 4), ("divide", 3), ("sweep", 6)] {
            let first = lab.line("phases.c", &format!("@loop:{phase}"));
            assert_near(cost_of_lines(&report, "phases.c", first..first + length, "total"), truth[phase]);
        }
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
fn dispatch_parts_its_inlined_bodies_and_keeps_included_text_as_self_cost() {
    under_both_compilers("dispatch", "", |lab, truth| {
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
    under_both_compilers("eigen", "", |lab, truth| {
        let marked = lab.line("eigen.cpp", "@loop:score")..=lab.line("eigen.cpp", "@line:norm");
        let lines = lab.json("lines");
        assert!(rows(&lines, "lines").iter().all(|row| row["file"].as_str().unwrap().ends_with("eigen.cpp")));
        assert!(marked.contains(&number(&rows(&lines, "lines")[0]["line"])));
        // Most of `fill` is the kernel's time for page faults, which has no samples.
        assert!(cost_of_lines(&lines, "eigen.cpp", marked.clone(), "cost") > truth["score"] - 3.0);
        assert!(cost_of_lines(&lab.json("annotate score"), "eigen.cpp", marked, "inlined") > 30.0);
        assert!(assert_agreement(lab).longest_chain > 10);
    });
}

#[test]
fn a_chain_of_201_inlined_calls_is_whole() {
    under_both_compilers("deep", "", |lab, _| {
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
    under_both_compilers("awkward", "", |lab, _| {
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
    let said = lab.run("cargo --manifest-path sorter/Cargo.toml");
    assert!(said.stdout.starts_with("result sample-") && said.stdout.lines().count() == 1);
    for expected in ["@line:rank", "@line:sort", "Next: callsite annotate records::rank"] {
        assert!(said.stderr.contains(expected), "{}", said.stderr);
    }
    let top = lab.json("top");
    assert!(share(&top, &function(&top, "records::rank")["total"]) > 50.0);
    assert!(rows(&lab.json("top --by symbol"), "functions").iter().all(|row| row["name"] != "records::rank"));
    let sort = lab.line("sorter/src/main.rs", "@line:sort");
    assert!(cost_of_lines(&lab.json("annotate sorter::main"), "main.rs", sort..=sort, "total") > 50.0);
    assert_agreement(&lab);
}
