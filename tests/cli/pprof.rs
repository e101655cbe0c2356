//! pprof files in both directions, checked against `go tool pprof`.

use crate::support::{Lab, function, number, public, rows};
use std::collections::BTreeMap;

/// The self and total cost of each name.
type Costs = BTreeMap<String, (u64, u64)>;

fn pprof(lab: &Lab, arguments: &str) -> String {
    lab.sh(&format!("go tool pprof -symbolize=none -nodefraction=0 -edgefraction=0 -nodecount=0 {arguments}"))
}

fn theirs(lab: &Lab, arguments: &str) -> Costs {
    let row = |line: &str| {
        let words = Vec::from_iter(line.split_whitespace());
        let cost = |index: usize| words.get(index)?.trim_end_matches(char::is_alphabetic).parse().ok();
        let name = words.get(5..)?.join(" ");
        Some((
            name.trim_end_matches(" (inline)").trim_end_matches(" (partial-inline)").to_owned(),
            (cost(0)?, cost(3)?),
        ))
    };
    pprof(lab, &format!("-top {arguments}"))
        .lines()
        .filter_map(row)
        .filter(|(name, _)| !name.starts_with("[truncated") && !name.starts_with("[broken"))
        .collect()
}

/// pprof has a row for each instantiation of a generic function, and adds up namesakes such as the loader's `_start`
/// and the program's.
fn ours(lab: &Lab, arguments: &str) -> Costs {
    let top = lab.json(&format!("top --by instantiation {arguments}"));
    let mut costs = Costs::new();
    for row in rows(&top, "functions") {
        let (own, total) = costs.entry(row["name"].as_str().unwrap().to_owned()).or_default();
        *own += number(&row["self"]);
        *total += number(&row["total"]);
    }
    costs
}

#[track_caller]
fn assert_same(ours: Costs, theirs: Costs) {
    let differing = Vec::from_iter(
        ours.keys()
            .chain(theirs.keys())
            .map(|name| (name, ours.get(name), theirs.get(name)))
            .filter(|(_, a, b)| a != b),
    );
    assert!(!ours.is_empty() && differing.is_empty(), "{differing:?}");
}

#[track_caller]
fn assert_round_trip(lab: &Lab, file: &str) {
    lab.run(&format!("import '{file}'"));
    lab.run("export --format pprof -o again");
    // A set of lines, since neither tool promises an order among equals.
    let view = |report: &str, file: &str| {
        std::collections::BTreeSet::from_iter(
            pprof(lab, &format!("{report} '{file}'")).lines().map(str::to_owned),
        )
    };
    for report in ["-top -addresses", "-top -lines -sample_index=0", "-tags"] {
        let (before, after) = (view(report, file), view(report, "again"));
        assert_eq!(
            Vec::from_iter(before.symmetric_difference(&after).take(10)),
            Vec::<&String>::new(),
            "{report}"
        );
    }
    assert_eq!(lab.json("info -i again")["events"], lab.json(&format!("info -i '{file}'"))["events"]);
}

#[test]
fn the_public_file_has_its_known_figures() {
    let Some(file) = public("pprof/grpc-anon.pprof") else { return };
    let (lab, file) = (Lab::new(), file.display().to_string());
    let top = lab.json(&format!("top -i '{file}'"));
    assert_eq!((number(&top["event"]["samples"]), number(&top["event"]["total"])), (40_344, 403_440_000_000));
    let row = function(&top, "google.golang.org/grpc/internal/transport.(*loopyWriter).processData");
    assert_eq!((number(&row["self"]), number(&row["total"])), (770_000_000, 1_900_000_000));
    assert_same(ours(&lab, &format!("-i '{file}'")), theirs(&lab, &format!("-unit=ns '{file}'")));
    assert_round_trip(&lab, &file);
}

#[test]
fn every_sample_type_and_label_of_gos_own_profiles_is_read() {
    let lab = Lab::new();
    lab.sh("go run self_profiling.go; gunzip <cpu.pprof >plain");
    assert_same(ours(&lab, "-i plain"), theirs(&lab, "-unit=ns cpu.pprof"));
    assert_same(
        ours(&lab, "-i cpu.pprof --label job=large"),
        theirs(&lab, "-unit=ns -tagfocus=job=large cpu.pprof"),
    );
    assert_same(ours(&lab, "-i heap.pprof"), theirs(&lab, "-unit=B heap.pprof"));
    for (kind, unit) in [("alloc_objects", ""), ("alloc_space", "-unit=B"), ("inuse_objects", "")] {
        assert_same(
            ours(&lab, &format!("-i heap.pprof --event {kind}")),
            theirs(&lab, &format!("-sample_index={kind} {unit} heap.pprof")),
        );
    }
    let top = lab.json("top -i cpu.pprof");
    assert_eq!(function(&top, "main.step")["inlined_total"], function(&top, "main.step")["total"]);
    ["cpu.pprof", "heap.pprof"].into_iter().for_each(|file| assert_round_trip(&lab, file));
}

#[test]
fn a_recording_exports_with_its_costs_lines_and_build_ids() {
    let lab = Lab::new();
    lab.sh("gcc -O2 -g two_parts.c -o program");
    lab.run("record -e cpu-clock -e page-faults -- ./program");
    lab.run("export --format pprof -o cpu.pprof");
    assert_eq!(
        lab.json("info -i cpu.pprof --event cpu-clock")["event"]["total"],
        lab.json("info")["event"]["total"]
    );
    let own = |mut costs: Costs| {
        costs.retain(|name, _| ["_start", "main", "major", "minor", "spin"].contains(&name.as_str()));
        costs
    };
    assert_same(own(ours(&lab, "")), own(theirs(&lab, "-unit=ns cpu.pprof")));
    assert_same(
        own(ours(&lab, "--event page-faults")),
        own(theirs(&lab, "-sample_index=page-faults cpu.pprof")),
    );
    assert_eq!(lab.json("lines")["lines"][0]["cost"], lab.json("lines -i cpu.pprof")["lines"][0]["cost"]);

    let (raw, id) = (pprof(&lab, "-raw cpu.pprof"), lab.json("info")["modules"][0]["build_id"].clone());
    let start = number(&function(&lab.json("top"), "spin")["line"]);
    let line =
        format!("spin {}:{}:0 s={start}", lab.path("spin.h").display(), lab.line("spin.h", "@line:spin"));
    assert!(
        raw.contains(&line)
            && raw.contains(&format!("{} {}", lab.path("program").display(), id.as_str().unwrap())),
        "{raw}"
    );
    assert!(pprof(&lab, "-top cpu.pprof").contains("spin (inline)"));
}

#[test]
fn the_addresses_of_an_export_lead_back_into_the_binary() {
    for flags in ["", "-no-pie", "-fuse-ld=mold"] {
        let lab = Lab::new();
        lab.sh(&format!(
            "mkdir kept; gcc -O2 -g {flags} two_parts.c -o kept/whole; strip kept/whole -o program"
        ));
        lab.sh("perf record -N -o perf.data -e cpu-clock:u ./program; rm program");
        lab.run("export -i perf.data --format pprof -o bare.pprof");
        assert_same(
            ours(&lab, "-i bare.pprof --debug-dir kept --focus spin --ignore cpu_"),
            ours(&lab, "-i perf.data --debug-dir kept --focus spin --ignore cpu_"),
        );
    }
}

#[test]
fn functions_of_one_name_stay_apart_and_included_text_stays_with_its_function() {
    let lab = Lab::new();
    for (name, time) in [("a", 150), ("b", 50)] {
        lab.write(&format!("{name}.c"), format!("#include \"spin.h\"\nstatic NOINLINE void helper(void) {{ spin({time}); }}\nvoid {name}(void) {{ helper(); sink++; }}"));
    }
    lab.sh("echo 'void a(), b(); int main() { a(); b(); }' >main.c; gcc -O2 -g a.c b.c main.c -o twins; ./build.sh . dispatch");
    for program in ["twins", "dispatch"] {
        lab.run(&format!("record -- ./{program}"));
        lab.run("export --format pprof -o cpu.pprof");
        let own = |options| {
            let top = lab.json(&format!("top {options}"));
            let own = rows(&top, "functions").iter().filter(|row| row["own"] == true);
            std::collections::BTreeSet::from_iter(
                own.map(|row| format!("{} {} {} {}", row["name"], row["file"], row["self"], row["total"])),
            )
        };
        assert_eq!(own("-i cpu.pprof"), own(""));
    }
}

#[test]
fn a_debug_file_alone_names_what_was_recorded_of_a_stripped_binary() {
    for flags in ["", "-no-pie", "-fuse-ld=mold", "-fuse-ld=lld", "-Wl,-z,noseparate-code"] {
        println!("{flags}");
        let lab = Lab::new();
        lab.sh(&format!(
            "clang-22 -O2 -g -Wl,--build-id {flags} two_parts.c -o program; mkdir debug; objcopy --only-keep-debug program debug/any; strip program
             perf record -N -o perf.data -e cpu-clock:u ./program; $CALLSITE export -i perf.data --format pprof -o cpu.pprof"
        ));
        let expected = ours(&lab, "-i perf.data --debug-dir debug --focus ^(major|minor)$");
        assert!(expected["spin"].0 > 100_000_000);
        lab.sh("rm program");
        for file in ["perf.data", "cpu.pprof"] {
            assert_same(
                ours(&lab, &format!("-i {file} --debug-dir debug --focus ^(major|minor)$")),
                expected.clone(),
            );
        }
    }
}
