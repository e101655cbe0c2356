//! Tests of PGO for Go. Go's own compiler and tools check the results.

use crate::http_mock::{Mock, answer};
use crate::support::{Lab, ROOT, assert_refused, function, number, public, rows, warnings};
use serde_json::Value;
use std::collections::{BTreeMap, BTreeSet};
use std::sync::{Arc, Barrier};

/// Returns a test folder with the `gohot` workload, which has a hot function `wide` and a cold one, `rare`.
pub fn gohot() -> Lab {
    let lab = Lab::new();
    lab.sh(&format!("cp '{ROOT}'/workloads/gohot/* ."));
    lab
}

/// Returns a pprof file of `gohot` that Go's own profiler wrote.
pub fn recorded() -> Vec<u8> {
    std::fs::read(format!("{ROOT}/workloads/gohot/recorded.pprof")).unwrap()
}

/// The weight of each call edge, by its caller, its callee and the line offset of the call.
type Edges = BTreeMap<(String, String, u64), u64>;

impl Lab {
    /// Returns which of `wide` and `rare` the compiler inlines when it is given this profile.
    fn inlined_with(&self, profile: &str) -> Vec<&str> {
        let output = self.sh(&format!(
            "go tool compile -p main -m -pgoprofile={profile} -importcfg <(go list -export -deps \
             -f '{{{{if .Export}}}}packagefile {{{{.ImportPath}}}}={{{{.Export}}}}{{{{end}}}}' net/http/pprof flag) main.go"
        ));
        let names = ["wide", "rare"].into_iter();
        names.filter(|name| output.contains(&format!("inlining call to {name}\n"))).collect()
    }

    /// Returns the edges of a profile as Go's compiler reads them.
    fn edges(&self, profile: &str) -> Edges {
        let text = self.sh(&format!("go tool preprofile -i {profile}"));
        let edge = |lines: &[&str]| {
            let (offset, weight) = lines[2].split_once(' ').unwrap();
            ((lines[0].into(), lines[1].into(), offset.parse().unwrap()), weight.parse().unwrap())
        };
        Vec::from_iter(text.lines().skip(1)).chunks(3).map(edge).collect()
    }
}

/// Returns each edge's share of the total weight as a fixed-point number, with any renaming undone.
fn shares(edges: &Edges) -> Edges {
    let total = u128::from(edges.values().sum::<u64>());
    let share = |weight: u64| ((u128::from(weight) << 50) / total) as u64;
    let edges = edges.iter().map(|((caller, callee, offset), weight)| {
        ((caller.clone(), callee.replace("DO NOT INLINE: ", ""), *offset), share(*weight))
    });
    edges.collect()
}

fn hot_callees(report: &Value) -> Vec<&str> {
    rows(&report["edges"], "hot").iter().map(|edge| edge["callee"].as_str().unwrap()).collect()
}

#[test]
fn the_compiler_inlines_the_hot_function_and_with_the_flag_neither() {
    let lab = gohot();
    let plain = lab.json("pgo merge recorded.pprof -o plain.pgo");
    let blocked = lab.json("pgo merge recorded.pprof -o blocked.pgo --no-inline wide");
    assert_eq!(lab.inlined_with("plain.pgo"), ["wide"]);
    assert_eq!(lab.inlined_with("blocked.pgo"), [""; 0]);
    assert_eq!(hot_callees(&plain), ["main.wide"]);
    assert_eq!(hot_callees(&blocked), ["DO NOT INLINE: main.wide"]);
    assert_eq!(plain["nanoseconds"], blocked["nanoseconds"]);
    assert_eq!(shares(&lab.edges("blocked.pgo")), shares(&lab.edges("recorded.pprof")));

    // Deleting the hot function's samples instead would make the compiler inline the cold function.
    lab.sh("go tool pprof -proto -ignore=main.wide recorded.pprof > deleted.pgo 2>/dev/null");
    assert_eq!(lab.inlined_with("deleted.pgo"), ["rare"]);

    let output = lab.run("pgo merge recorded.pprof -o blocked.pgo --no-inline main.wide --no-inline narrow");
    assert!(output.stdout.contains("Renamed main.wide where it is called"), "{output:?}");
    assert!(output.stdout.contains("inlined regardless"), "{output:?}");
    assert_eq!(output.stderr.matches("matches no function").count(), 1, "{output:?}");
    assert!(output.stderr.contains("--no-inline narrow matches no function"), "{output:?}");
}

#[test]
fn a_recording_of_callsite_serves_the_compiler_too() {
    let lab = gohot();
    lab.sh("go build -o gohot main.go");
    lab.run("record -- ./gohot -rounds 300000");
    let merged = lab.json("pgo merge profile.callsite -o default.pgo");
    assert_eq!(hot_callees(&merged)[0], "main.wide");
    assert_eq!(lab.inlined_with("default.pgo")[0], "wide");
    let heaviest = |profile| lab.edges(profile).into_iter().max_by_key(|(_, weight)| *weight).unwrap().0;
    assert_eq!(heaviest("default.pgo"), heaviest("recorded.pprof"));
}

#[test]
fn a_real_profile_keeps_its_time_and_every_edge() {
    let Some(profile) = public("pprof/grpc-anon.pprof") else { return };
    let lab = Lab::new();
    std::fs::copy(profile, lab.path("in.pprof")).unwrap();
    let output = lab.run("pgo merge in.pprof -o default.pgo").stdout;
    assert!(output.contains("403.44 s") && output.contains("(*loopyWriter).processData"), "{output}");
    assert!(lab.sh("go tool pprof -top default.pgo 2>&1").contains("403.44s total"));
    let (before, after) = (lab.edges("in.pprof"), lab.edges("default.pgo"));
    assert_eq!(shares(&after), shares(&before));
    let renamed = after.keys().filter_map(|(_, callee, _)| callee.strip_prefix("DO NOT INLINE: "));
    assert_eq!(
        BTreeSet::from_iter(renamed),
        ["google.golang.org/grpc/internal/transport.(*loopyWriter).processData"].into()
    );

    let cleared = lab.json("pgo merge in.pprof -o cleared.pgo --clear-no-inline");
    assert!(rows(&cleared, "renamed").is_empty());
    // The tool lists the edges in the compiler's order.
    let listed = lab.sh("go tool preprofile -i in.pprof");
    let (total, mut sum) = (before.values().sum::<u64>(), 0);
    let lines = Vec::from_iter(listed.lines().skip(1));
    let mut expected_callees = Vec::new();
    // Each edge has three lines: the caller, the callee, and the offset with the weight.
    for edge in lines.chunks(3) {
        if sum as f64 * 100.0 / total as f64 > 99.0 {
            break;
        }
        expected_callees.push(edge[1]);
        sum += edge[2].split_once(' ').unwrap().1.parse::<u64>().unwrap();
    }
    assert_eq!(hot_callees(&cleared), expected_callees);
    assert_eq!(lab.json("pgo stats cleared.pgo")["edges"], cleared["edges"]);
}

#[test]
fn a_merge_drops_labels_keeps_inlined_frames_and_ignores_the_order_of_its_inputs() {
    let lab = gohot();
    lab.sh("go build -o self self_profiling.go && ./self");
    let merged = lab.json("pgo merge cpu.pprof recorded.pprof -o one.pgo");
    lab.run("pgo merge recorded.pprof cpu.pprof -o other.pgo");
    lab.run("pgo merge one.pgo -o again.pgo");
    lab.sh("cmp one.pgo other.pgo; cmp one.pgo again.pgo");
    let total = |file| number(&lab.json(&format!("top -i {file}"))["event"]["total"]);
    assert_eq!(number(&merged["nanoseconds"]), total("cpu.pprof") + total("recorded.pprof"));
    assert_eq!(total("one.pgo"), number(&merged["nanoseconds"]));
    assert!(lab.sh("go tool pprof -raw cpu.pprof 2>&1").contains("tenant"));
    assert!(!lab.sh("go tool pprof -raw one.pgo 2>&1").contains("tenant"));
    assert!(
        lab.edges("one.pgo").keys().any(|(caller, callee, _)| caller == "main.work" && callee == "main.step")
    );

    lab.sh("cp one.pgo kept.pgo; : > empty.pprof; gcc -O2 -g two_parts.c -o c; go tool pprof -proto -focus=nothing cpu.pprof > none.pprof 2>&1 || true");
    lab.run("record -- ./c");
    lab.sh("echo 'main.main;main.work 5' > stacks.folded; $CALLSITE export -i stacks.folded --format pprof -o bare.pprof");
    for (file, reason) in [
        ("heap.pprof", "it is a heap profile"),
        ("empty.pprof", "empty"),
        ("bare.pprof", "no start lines"),
        ("profile.callsite", "it is not a profile of a Go program"),
    ] {
        let output = lab.attempt(&format!("pgo merge cpu.pprof {file} -o one.pgo"));
        assert!(output.stderr.contains(file), "{output:?}");
        assert_refused(output, 1, reason);
    }
    lab.sh("cmp one.pgo kept.pgo");
}

#[test]
fn services_are_profiled_at_the_same_time() {
    let lab = gohot();
    // Neither server answers until both have been asked.
    let barrier = Arc::new(Barrier::new(2));
    let [one, other] = [barrier.clone(), barrier].map(|barrier| {
        Mock::answering(move |_, _| {
            barrier.wait();
            answer("200 OK", recorded())
        })
    });
    let merged = lab.json(&format!(
        "pgo merge {} recorded.pprof {}/debug/pprof/profile?seconds=7 -o default.pgo",
        one.url, other.url
    ));
    assert_eq!(one.requests()[0].line, "GET /debug/pprof/profile?seconds=30");
    assert_eq!(other.requests()[0].line, "GET /debug/pprof/profile?seconds=7");
    let single = number(&lab.json("top -i recorded.pprof")["event"]["total"]);
    assert_eq!(number(&merged["nanoseconds"]), 3 * single);
    assert_eq!(warnings(&merged), "");

    let failing = Mock::start(vec![answer("404 Not Found", "no such page")]);
    let output = lab.attempt(&format!("pgo merge recorded.pprof {} --seconds 1 -o new.pgo", failing.url));
    assert_refused(output, 1, "404 Not Found: no such page");
    assert!(!lab.path("new.pgo").exists());
}

#[test]
fn an_audit_names_the_go_function_that_the_training_missed() {
    let lab = gohot();
    let same = lab.json("pgo audit recorded.pprof -i recorded.pprof --fail-below 99");
    assert_eq!(same["covered_share"], 1.0);

    lab.sh("go tool pprof -proto -ignore=main.wide recorded.pprof > training.pprof 2>/dev/null");
    let audit = lab.json("pgo audit training.pprof -i recorded.pprof");
    let (missed, top) = (&rows(&audit, "untrained")[0], lab.json("top -i recorded.pprof"));
    assert_eq!((&missed["name"], &missed["verdict"]), (&"main.wide".into(), &"missed".into()));
    assert_eq!(missed["cost"], function(&top, "main.wide")["self"]);
    let output = lab.attempt("pgo audit training.pprof -i recorded.pprof --fail-below 50");
    assert!(output.status == Some(1) && output.stderr.contains("below 50%"), "{output:?}");
}
