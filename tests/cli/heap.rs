//! `record --heap`: its costs, and the reports, comparisons and exports on them.

use crate::support::*;
use serde_json::Value;

pub const EVENTS: [&str; 4] = ["allocated", "allocations", "peak", "unfreed"];
/// The marked lines of the programs `known_heap`, with their costs in the order of `EVENTS`.
const KNOWN: [(&str, [u64; 4]); 5] = [
    ("@churn", [300_000 * 64, 300_000, 0, 0]),
    ("@leak", [1_000_000, 5000, 1_000_000, 1_000_000]),
    ("@grow", [(16 << 20) - 16, 20, 0, 0]),
    ("@small", [20_000_000, 20_000, 20_000_000, 0]),
    ("@large", [10 << 20, 10, 10 << 20, 0]),
];
const BUILD_C: &str = "gcc -O2 -g known_heap.c -o known";

/// The cost of the marked line among the rows of a report.
pub fn cost_at(lab: &Lab, rows: &[Value], file: &str, marker: &str) -> u64 {
    let line = lab.line(file, marker);
    let is_there =
        |row: &&Value| row["line"] == line && row["file"].as_str().is_some_and(|path| path.ends_with(file));
    rows.iter().filter(is_there).map(|row| number(&row["cost"])).sum()
}

/// The four costs of each marked line.
pub fn costs<const N: usize>(lab: &Lab, file: &str, markers: [&str; N]) -> [[u64; 4]; N] {
    let reports = EVENTS.map(|event| lab.json(&format!("lines --event {event}")));
    markers.map(|marker| reports.each_ref().map(|report| cost_at(lab, rows(report, "lines"), file, marker)))
}

pub fn totals(lab: &Lab) -> [u64; 4] {
    let report = lab.json("heap");
    EVENTS.map(|event| number(&report["totals"][event]))
}

#[track_caller]
pub fn assert_known_within_a_tenth(lab: &Lab, file: &str) {
    for (found, (marker, truth)) in costs(lab, file, KNOWN.map(|(marker, _)| marker)).into_iter().zip(KNOWN) {
        let is_near = |event: usize| found[event].abs_diff(truth[event]) <= truth[event] / 10;
        assert!((0..4).all(is_near), "{file} {marker}: {found:?}, and not {truth:?}");
    }
}

fn assert_known(file: &str, build: &str) {
    let lab = Lab::new();
    lab.sh(build);
    lab.run("record --heap --heap-interval 1 -- ./known");
    assert_eq!(costs(&lab, file, KNOWN.map(|(marker, _)| marker)), KNOWN.map(|(_, costs)| costs));
    assert_eq!(complete_share(&lab.json("info")), 100.0);
    let exact = totals(&lab);

    lab.run("record --heap -- ./known");
    assert_known_within_a_tenth(&lab, file);
    assert_eq!(totals(&lab), exact);
    let heap = lab.json("heap");
    assert!(number(&heap["event"]["samples"]) < 60_000 && warnings(&heap).is_empty(), "{heap}");
    for (hint, marker) in [("temporary", "@churn"), ("growing", "@grow")] {
        let lines = Vec::from_iter(rows(&heap, hint).iter().map(|row| number(&row["line"])));
        assert_eq!(lines, [lab.line(file, marker)], "{hint}");
    }
}

#[test]
fn the_lines_of_a_c_program_have_their_known_costs() {
    assert_known("known_heap.c", BUILD_C);
}

#[test]
fn the_lines_of_a_cpp_program_have_their_known_costs() {
    assert_known("known_heap.cpp", "clang++-22 -O2 -g known_heap.cpp -o known");
}

#[test]
fn the_lines_of_a_rust_program_have_their_known_costs() {
    assert_known("known_heap.rs", "rustc -O -g -Clto=fat --edition 2024 known_heap.rs -o known");
}

#[test]
fn an_ordinary_user_gets_the_heap_and_the_cpu_time_from_either_sampler() {
    let lab = Lab::new();
    lab.sh(BUILD_C);
    for sampler in ["", "--sampler ptrace"] {
        let script = format!(
            "$CALLSITE record --heap {sampler} -- sh -c 'for i in $(seq 300); do env >/dev/null; done; ./known'"
        );
        let summary = succeeded(lab.as_ordinary_user(&script)).stderr;
        for part in
            ["Heap: ", "The peak was 30.", "Freed almost at once", "Grown by realloc", "annotate main"]
        {
            assert!(summary.contains(part), "{summary}");
        }
        assert_known_within_a_tenth(&lab, "known_heap.c");
        assert!(number(&lab.json("top --event cpu-clock")["event"]["samples"]) > 0);
    }
}

#[test]
fn a_preloaded_allocator_still_gets_every_call() {
    let lab = Lab::new();
    lab.sh("g++ -O2 -g known_heap.cpp -o known
            MALLOC_CONF=stats_print:true LD_PRELOAD=libjemalloc.so.2 $CALLSITE record --heap -- ./known 2>log");
    assert_known_within_a_tenth(&lab, "known_heap.cpp");
    assert!(number(&module(&lab.json("info"), "libjemalloc.so.2")["self"]) > 60_000_000);
}

#[test]
fn the_totals_agree_with_heaptrack() {
    let lab = Lab::new();
    // heaptrack's own use of libstdc++ adds one block of about 72 KB.
    for command in ["awk -f words.awk /usr/include/elf.h", "clang-22 -fsyntax-only awkward_heap.c"] {
        lab.write("words.awk", "{ for (i = 1; i <= NF; i++) for (n = 0; n < 20; n++) seen[$i n] = $0 }");
        let printed =
            lab.sh(&format!("heaptrack -o peer {command} >/dev/null 2>&1; heaptrack_print peer.* | tail"));
        let figure = |label: &str| {
            let text = printed.split(label).nth(1).unwrap().split_whitespace().next().unwrap();
            text.replace('K', "e3").replace('M', "e6").parse::<f64>().unwrap()
        };
        lab.run(&format!("record --heap -- {command}"));
        let [_, allocations, peak, _] = totals(&lab).map(|total| total as f64);
        let theirs = [figure("calls to allocation functions:"), figure("peak heap memory consumption:")];
        assert!((allocations - theirs[0]).abs() <= 10.0 + theirs[0] / 1000.0, "{allocations}: {printed}");
        assert!((peak - theirs[1]).abs() <= 100e3 + theirs[1] / 200.0, "{peak}: {printed}");
    }
}

#[test]
fn a_time_range_shows_what_held_the_memory_then() {
    let lab = Lab::new();
    lab.sh(BUILD_C);
    lab.run("record --heap --heap-interval 512 -- ./known");
    // The program frees the small blocks 0.1 s after the peak, and the large ones 0.2 s later. On a busy machine these pauses
    // are longer, so this looks for a moment between the two.
    let peak = real(&lab.json("heap")["totals"]["peak_seconds"]);
    let held = |flags: String| {
        let report = lab.json(&format!("lines {flags}"));
        ["@small", "@large"].map(|marker| cost_at(&lab, rows(&report, "lines"), "known_heap.c", marker))
    };
    let mut moments = (0..).map(|step| peak + 0.01 + f64::from(step) * 0.05);
    let between = moments.find(|moment| held(format!("--event unfreed --time ..{moment}"))[0] == 0).unwrap();
    assert_eq!(held(format!("--event unfreed --time ..{}", peak + 0.01)), [20_000_000, 10 << 20]);
    assert_eq!(held(format!("--event unfreed --time ..{between}")), [0, 10 << 20]);
    assert_eq!(held(format!("--event peak --time {between}..")), [0, 10 << 20]);
    assert_eq!(held(format!("--event allocated --time {between}..")), [0, 0]);
    assert!(lab.run(&format!("top --event peak --time {between}..")).stdout.contains("11.0 MiB at the peak"));
}

#[test]
fn every_report_and_export_works_on_the_heap() {
    let lab = Lab::new();
    lab.sh(BUILD_C);
    lab.run("record --heap -- ./known");
    let [allocated, allocations, peak, unfreed] = totals(&lab);
    assert_eq!(number(&function(&lab.json("top --event peak"), "main")["total"]), peak);
    assert_eq!(number(&function(&lab.json("top --event unfreed"), "leak")["total"]), unfreed);
    assert_eq!(number(&rows(&lab.json("tree"), "roots")[0]["total"]), allocated);
    assert_eq!(number(&lab.json("annotate main --event allocations")["function"]["total"]), allocations);
    assert!(
        share(
            &lab.json("loops --event allocations"),
            &lab.json("loops --event allocations")["loops"][0]["total"]
        ) > 85.0
    );
    assert_eq!(lab.stacks().all(), allocated);
    for format in ["svg", "firefox", "html"] {
        assert!(
            lab.run(&format!("export --format {format} --event peak")).stdout.contains("main"),
            "{format}"
        );
    }
    assert_refused(lab.attempt("export --format llvm-sample --event peak"), 1, "Leave out --event");

    lab.run("export --format pprof -o heap.pprof");
    let raw = lab.sh("go tool pprof -raw heap.pprof");
    let types =
        "alloc_objects/count alloc_space/bytes[dflt] inuse_objects/count inuse_space/bytes peak_space/bytes";
    assert!(raw.contains(types) && raw.contains("PeriodType: space bytes"), "{raw}");
    let info = lab.json("info -i heap.pprof");
    let exported = Vec::from_iter(rows(&info, "events").iter().map(|event| number(&event["total"])));
    assert_eq!([exported[0], exported[1], exported[3], exported[4]], [allocations, allocated, unfreed, peak]);
    assert!(exported[2].abs_diff(5000) < 100, "{exported:?}");

    lab.run("import profile.callsite profile.callsite -o twice.callsite");
    assert_eq!(lab.json("heap -i twice.callsite")["totals"]["peak"], peak);
}

#[test]
fn the_gate_sees_a_change_of_the_heap_and_nothing_else() {
    let lab = Lab::new();
    lab.sh("record() { sed \"$2\" known_heap.c >app.c; gcc -O2 -g app.c -o app; $CALLSITE record -q --heap -o $1 -- ./app; }
            record before ''; record same ''; record larger 's/malloc(1000)/malloc(1200)/'
            record fixed 's/sink = leak()/free(leak())/'");
    let diff = |after: &str, event: &str| {
        let output = lab.attempt(&format!("diff before {after} --event {event} --fail-above 5 --json"));
        let report = parse(&output.stdout);
        let changed = rows(&report, "functions").iter().filter(|row| row["significant"] == true);
        let changed = Vec::from_iter(changed.map(|row| row["name"].as_str().unwrap().to_owned()));
        (output.status, report["verdict"].as_str().unwrap().to_owned(), changed)
    };
    for event in EVENTS {
        assert_eq!(diff("same", event), (Some(0), "same".to_owned(), vec![]), "{event}");
    }
    let (status, verdict, changed) = diff("larger", "peak");
    assert!(status == Some(1) && verdict == "slower" && changed.contains(&"main".to_owned()), "{changed:?}");
    assert!(!changed.contains(&"leak".to_owned()));
    assert_eq!(diff("larger", "allocations").1, "same");
    assert!(matches!(diff("fixed", "unfreed"), (Some(0), verdict, _) if verdict == "faster"));
    assert_eq!(lab.attempt("diff fixed before --event unfreed --fail-above 5").status, Some(1));
    assert_eq!(lab.json("diff fixed fixed --event unfreed")["verdict"], "same");

    // A program whose allocations can no longer be seen has not improved.
    lab.sh(
        "gcc -O2 -static known_heap.c -o app; $CALLSITE record -q --heap -o unseen -- sh -c './app; true'",
    );
    assert!(matches!(diff("unseen", "allocated"), (Some(1), verdict, _) if verdict == "invalid"));
}

#[test]
fn compare_and_cargo_record_the_heap() {
    let lab = Lab::new();
    lab.sh("gcc -O2 -g known_heap.c -o old; sed 's/malloc(64)/malloc(32)/' known_heap.c >new.c; gcc -O2 -g new.c -o new");
    let report = lab.json("compare --heap --repeat 2 ./old ./new");
    assert_eq!([&report["verdict"], &report["event"]["name"]], ["faster", "allocated"]);
    assert_eq!(lab.json("compare --event peak --repeat 2 ./old ./new")["verdict"], "same");

    lab.write(
        "Cargo.toml",
        "[package]\nname = 'known'\nedition = '2024'\n[[bin]]\nname = 'known'\npath = 'known_heap.rs'",
    );
    lab.run("cargo --heap");
    assert_known_within_a_tenth(&lab, "known_heap.rs");
}

#[test]
fn a_coarse_interval_keeps_the_totals_and_states_its_error() {
    let lab = Lab::new();
    lab.sh(BUILD_C);
    lab.run("record --heap --heap-interval 4m -- ./known");
    let sum = |event: usize| KNOWN.iter().map(|(_, costs)| costs[event]).sum::<u64>();
    assert_eq!(totals(&lab), [0, 1, 2, 3].map(sum));
    let lines = lab.json("lines --event peak");
    assert!(warnings(&lines).contains("`--heap-interval 8192`"), "{lines}");
    assert!(
        rows(&lines, "lines")
            .iter()
            .all(|line| line["function"] == "[unsampled]" || number(&line["sampling_error"]) > 1 << 20),
        "{lines}"
    );
    assert!(lab.run("lines").stdout.contains("cost         ±"));
}
