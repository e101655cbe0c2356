//! Profiles that a release saved open in every later one. A fixture is never made anew.

use crate::support::*;

/// A folder in which a fixture is the default profile.
fn lab_with(fixture: &str) -> Lab {
    let lab = Lab::new();
    lab.sh(&format!("cp {ROOT}/tests/fixtures/{fixture}.callsite profile.callsite"));
    lab
}

/// Some fields of each row of a report, as one line of text.
fn columns(lab: &Lab, report: &str, list: &str, fields: &[&str]) -> String {
    let report = lab.json(report);
    let rows = rows(&report, list)
        .iter()
        .map(|row| Vec::from_iter(fields.iter().map(|field| row[field].to_string())).join(" "));
    Vec::from_iter(rows).join("; ")
}

#[test]
fn a_profile_of_version_1_has_its_figures() {
    let lab = lab_with("version-1");
    let columns = |report: &str, list: &str, fields: &[&str]| columns(&lab, report, list, fields);
    assert_eq!(
        columns("info", "events", &["name", "samples", "total"]),
        r#""cpu-clock" 102 102102102; "page-faults" 14 1400"#
    );
    assert_eq!(
        columns("top", "functions", &["name", "line", "self", "total"]),
        r#""mix" 4 55055055 55055055; "work" 11 31031031 102102102; "fill" 6 16016016 16016016; "_start" 20 0 102102102"#
    );
    assert_eq!(
        columns("loops", "loops", &["line", "total", "vector_bits"]),
        "15 86086086 0; 7 16016016 128; 13 102102102 0"
    );
    assert_eq!(
        columns("lines --time ..0.02 --limit 1", "lines", &["cost", "text"]),
        r#"16016016 "        for (int i = 0; i < 60000; i++) value = mix(value) + i;""#
    );
    assert_eq!(rows(&lab.json("remarks"), "remarks").len(), 21);
    assert_eq!(rows(&lab.json("annotate work --asm"), "instructions").len(), 48);
    assert_eq!(lab.json("info")["runs"], 2);
}

#[test]
fn version_1_keeps_its_kernel_frames_and_generated_code() {
    let lab = lab_with("version-1-kernel");
    let stacks = lab.stacks();
    assert_eq!(stacks.through(&["main", "in_kernel", "read", "do_syscall_64", "read_zero"]), 54);
    assert_eq!((stacks.through(&["[broken: no unwind table]", "jit_loop"]), stacks.all()), (74, 131));
    assert_eq!(
        columns(&lab, "top --by module", "functions", &["name", "self"]),
        r#""[anonymous]" 74074074; "[kernel.kallsyms]" 55055055; "/tmp/app/app" 2002002"#
    );
    assert_eq!(columns(&lab, "lines --limit 2", "lines", &["line", "cost"]), "null 74074074; 13 56056056");
}

#[test]
fn version_1_keeps_its_waits() {
    let stacks = lab_with("version-1-wall").stacks();
    assert_eq!(stacks.through(&["main", "usleep", "[clock_nanosleep]"]), 15);
    assert_eq!((stacks.through(&["in_kernel", "read"]), stacks.all()), (14, 42));
}

#[test]
fn the_labels_of_version_1_move_from_threads_to_samples() {
    let lab = lab_with("version-1-labels");
    let samples = |filter: &str| number(&lab.json(&format!("top {filter}"))["selected"]["samples"]);
    assert_eq!(
        ["", "--label tenant", "--label job=large", "--label job=small"].map(samples),
        [42, 38, 28, 10]
    );
    assert_eq!(columns(&lab, "info", "threads", &["samples"]), "28; 10; 4");
}

#[test]
fn the_log_of_a_killed_recording_of_version_1_opens() {
    let lab = lab_with("version-1-log");
    assert_eq!(
        columns(&lab, "top --by module", "functions", &["name", "self"]),
        r#""[anonymous]" 38038038; "/tmp/app/app" 1001001"#
    );
}

#[test]
fn a_profile_of_version_2_has_its_figures() {
    let lab = lab_with("version-2");
    assert_eq!(
        columns(&lab, "info", "events", &["name", "samples"]),
        r#""cpu-clock" 173; "samples" 42; "wall-clock" 36"#
    );
    let top = |options: &str| columns(&lab, &format!("top {options}"), "functions", &["name", "self"]);
    assert_eq!(top("--limit 3"), r#""main.work" 420000000; "jit_loop" 74074074; "read_zero" 54054054"#);
    assert_eq!(top("--limit 1 --label job=small"), r#""main.work" 100000000"#);
    assert_eq!(top("--limit 1 --event wall-clock"), r#""[clock_nanosleep]" 60240960"#);
    assert_eq!(
        columns(&lab, "lines --thread app --limit 2", "lines", &["line", "cost"]),
        "null 74074074; 13 56056056"
    );
}

#[test]
fn version_2_keeps_the_history_of_its_heap() {
    let lab = lab_with("version-2-heap");
    assert_eq!(crate::heap::totals(&lab), [186_300, 1110, 51_200, 20_000]);
    assert_eq!(columns(&lab, "lines", "lines", &["line", "cost"]), "6 102403; 4 63806; 8 20091");
    assert_eq!(columns(&lab, "heap", "temporary", &["line", "allocations"]), "4 1002");
    assert_eq!(columns(&lab, "heap", "growing", &["line", "allocations"]), "6 8");
}

#[test]
fn a_profile_of_a_later_version_is_named_as_one() {
    let lab = Lab::new();
    let mut bytes = std::fs::read(format!("{ROOT}/tests/fixtures/version-1.callsite")).unwrap();
    bytes[8] = 200;
    lab.write("profile.callsite", bytes);
    assert_refused(lab.attempt("top"), 1, "format version 200");
}
