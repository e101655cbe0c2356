//! The frames that tail calls remove are restored where they are certain, and nowhere else.

use crate::support::{Background, Lab, function, number, rows, wait_until};
use serde_json::Value;
use std::collections::{BTreeMap, BTreeSet};

/// For each case of `tail_calls.c`, the frames between it and the function that works. `*` marks a tail call.
const PATHS: [(&str, &str); 16] = [
    ("case_single", "single*"),
    ("case_chain", "first* second* single*"),
    ("case_inlined", "inlining* helper"),
    ("case_conditional", "conditional*"),
    ("case_switch", "switching*"),
    ("case_from_cold", "jumps_from_cold*"),
    ("case_in_cold", "calls_from_cold"),
    ("case_to_cold", "to_cold* calls_from_cold"),
    ("case_twice", "twice*"),
    ("case_two_paths", ""),
    ("case_also_indirect", ""),
    ("case_also_callback", ""),
    ("case_cycle", ""),
    ("case_indirect", ""),
    ("case_library", "library_entry*"),
    ("case_to_library", "to_library* library_entry*"),
];
const RUN: &str = "./program 60";

fn build(lab: &Lab, compiler: &str) {
    lab.sh(&format!(
        "{compiler} -shared -fPIC tail_call_library.c -o libtail.so
         {compiler} tail_calls.c -L. -ltail -Wl,-rpath,$PWD -o program"
    ));
}

fn recorded(compiler: &str) -> Lab {
    let lab = Lab::new();
    build(&lab, compiler);
    lab.run(&format!("record -- {RUN}"));
    lab
}

/// The path to each node of the call tree, from its root down. The kernel's frames are left out.
fn tree_paths(lab: &Lab, options: &str) -> Vec<Vec<String>> {
    let tree = lab.json(&format!("tree --min-share 0 {options}"));
    let mut pending = Vec::from_iter(rows(&tree, "roots").iter().map(|root| (Vec::new(), root)));
    let mut paths = Vec::new();
    while let Some((mut path, node)) = pending.pop() {
        let mark = if node["tail_call"].as_bool().unwrap() { "*" } else { "" };
        path.push(format!("{}{mark}", node["name"].as_str().unwrap()));
        let children = rows(node, "children").iter().filter(|child| child["kernel"] == false);
        pending.extend(children.map(|child| (path.clone(), child)));
        paths.push(path);
    }
    paths
}

/// For each `case_` function, the distinct paths from it to a function that `is_end` accepts, without those two.
fn paths_to(lab: &Lab, options: &str, is_end: fn(&str) -> bool) -> BTreeMap<String, BTreeSet<String>> {
    let mut found = BTreeMap::<_, BTreeSet<_>>::new();
    for path in tree_paths(lab, options) {
        let from_case = Vec::from_iter(path.into_iter().skip_while(|name| !name.contains("case_")));
        if let Some(end) = from_case.iter().skip(1).position(|name| is_end(name)) {
            let case = from_case[0].rsplit("::").next().unwrap().to_owned();
            found.entry(case).or_default().insert(from_case[1..=end].join(" "));
        }
    }
    found
}

fn one_each(paths: &[(&str, &str)]) -> BTreeMap<String, BTreeSet<String>> {
    paths.iter().map(|(case, path)| (case.to_string(), [path.to_string()].into())).collect()
}

fn is_work(name: &str) -> bool {
    name == "work" || name == "library_work"
}

#[track_caller]
fn assert_paths(lab: &Lab, options: &str) {
    assert_eq!(paths_to(lab, options, is_work), one_each(&PATHS));
}

#[track_caller]
fn assert_paths_into_libc(lab: &Lab) {
    let is_implementation = |name: &str| name.starts_with("__mem") || name.starts_with("__strlen");
    let expected = one_each(&[("case_memcpy", "copy*"), ("case_strlen", "length*")]);
    assert_eq!(paths_to(lab, "", is_implementation), expected);
}

/// The lines of a function under which a call was running, with the names of their callees.
fn calling_lines(lab: &Lab, name: &str) -> Vec<(Option<u64>, String)> {
    let report = lab.json(&format!("annotate {name}"));
    let callee = |line: &Value| rows(line, "callees")[0]["name"].as_str().unwrap().to_owned();
    let calls_work = |line: &&Value| number(&line["calls"]) * 2 > number(&report["function"]["total"]);
    rows(&report, "lines")
        .iter()
        .filter(calls_work)
        .map(|line| (line["line"].as_u64(), callee(line)))
        .collect()
}

#[test]
fn each_compiler_gives_the_certain_frames_with_the_lines_of_their_jumps() {
    for compiler in [
        "gcc -O2 -g",
        "gcc -O2 -gdwarf-4 -fno-plt -fcf-protection -fno-omit-frame-pointer",
        "clang-22 -O2 -gdwarf-4",
        "clang-22 -Os -gline-tables-only -fuse-ld=lld",
    ] {
        println!("{compiler}");
        let lab = recorded(compiler);
        assert_paths(&lab, "");
        assert_paths_into_libc(&lab);
        let calls = [
            ("single", "work"),
            ("first", "second"),
            ("second", "single"),
            ("inlining", "helper"),
            ("helper", "work"),
        ];
        for (name, callee) in calls {
            let line = lab.line("tail_calls.c", &format!("@line:{name}"));
            assert_eq!(calling_lines(&lab, name), [(Some(line), callee.to_owned())]);
        }
        assert_eq!(calling_lines(&lab, "twice"), [(None, "work".to_owned())]);
    }
}

#[test]
fn the_machine_code_is_enough() {
    let lab = recorded("gcc -O2");
    let without_inlined = PATHS.map(|(case, path)| (case, path.trim_end_matches(" helper")));
    assert_eq!(paths_to(&lab, "", is_work), one_each(&without_inlined));
}

#[test]
fn a_static_program_has_them_too() {
    let lab = Lab::new();
    lab.sh("gcc -O2 -g -static -fno-pie tail_calls.c tail_call_library.c -o program");
    lab.run(&format!("record -- {RUN}"));
    assert_paths(&lab, "");
    assert_paths_into_libc(&lab);
}

#[test]
fn ptrace_and_perf_data_give_the_same_frames() {
    let lab = Lab::new();
    build(&lab, "gcc -O2 -g");
    // On a busy machine, ptrace gets few samples.
    lab.run("record --sampler ptrace -- ./program 200");
    assert_paths(&lab, "");
    lab.sh(&format!("perf record -N -o perf.data -e cpu-clock:u -F 999 --call-graph dwarf -- {RUN}"));
    assert_paths(&lab, "-i perf.data");
}

#[test]
fn the_log_of_a_killed_recording_gives_them() {
    let lab = Lab::new();
    build(&lab, "gcc -O2 -g");
    let mut recording = Background::start(&mut lab.callsite(&format!("record -- sh -c '{RUN}; sleep 600'")));
    wait_until(|| lab.attempt("export --format folded").stdout.contains("case_memcpy"));
    recording.signal_group(libc::SIGKILL);
    recording.status();
    assert_paths(&lab, "");
}

#[test]
fn a_stripped_program_gets_their_names_from_a_debug_file_later() {
    let lab = Lab::new();
    build(&lab, "gcc -O2 -g");
    lab.sh("mkdir debug; objcopy --only-keep-debug program debug/program.debug; strip program");
    lab.run(&format!("record -- {RUN}"));
    assert_paths(&lab, "--debug-dir debug");
    lab.sh("rm program");
    let paths = paths_to(&lab, "--debug-dir debug", is_work);
    assert_eq!(paths["case_chain"], one_each(&PATHS)["case_chain"]);
}

#[test]
fn a_saved_or_merged_profile_needs_no_binary() {
    let lab = recorded("gcc -O2 -g");
    lab.sh("rm program libtail.so; mv tail_calls.c kept.c; mv profile.callsite first");
    lab.run("import first first");
    assert_paths(&lab, "");
    assert!(lab.run("tree").stdout.contains("second [tail call]"));

    let calling = |name: &str| {
        let report = lab.json(&format!("annotate {name} --asm"));
        let calling = rows(&report, "instructions")
            .iter()
            .filter(|row| number(&row["calls"]) * 2 > number(&report["function"]["total"]));
        Vec::from_iter(calling.map(|row| row["text"].as_str().unwrap().to_owned()))
    };
    assert_eq!(calling("first"), ["jmp second"]);
    assert_eq!(calling("twice"), ["(a tail call by one of several jumps)"]);
    assert!(lab.run("annotate first").stdout.contains("return second(ms);"));

    let lines = lab.json("lines --focus ^copy$");
    assert_eq!(rows(&lines, "lines")[0]["function"], "copy");
}

#[test]
fn rust_calls_through_the_got_and_through_a_register() {
    let lab = Lab::new();
    lab.sh("rustc -O -g --edition 2024 --crate-type rlib tail_calls.rs
            rustc -O -g --edition 2024 tail_calls_main.rs --extern tail_calls=libtail_calls.rlib -o program");
    lab.run("record -- ./program");
    let forward = "forward*";
    assert_eq!(paths_to(&lab, "", is_work), one_each(&[("case_once", forward), ("case_loop", forward)]));
    let line = lab.line("tail_calls.rs", "@line:forward");
    assert_eq!(calling_lines(&lab, "forward"), [(Some(line), "work".to_owned())]);
}

#[test]
fn delete_leads_through_two_libraries() {
    let lab = Lab::new();
    lab.sh("g++ -O2 -g tail_calls.cpp -o program");
    lab.run("record -- ./program");
    let expected = one_each(&[("case_delete", "release* operator delete* operator delete*")]);
    assert_eq!(paths_to(&lab, "", |name| name.ends_with("free")), expected);
}

#[test]
fn a_caller_that_frame_pointers_skip_is_no_tail_call() {
    for (start, end) in [("", ""), (".cfi_startproc;", ".cfi_endproc;")] {
        let lab = Lab::new();
        lab.sh(&format!(
            r#"gcc -O2 -g -fno-omit-frame-pointer -DSTART='"{start}"' -DEND='"{end}"' tail_call_or_not.c -o program
               perf record -N -o perf.data -e cpu-clock:u -F 999 -g -- ./program"#
        ));
        let names = BTreeSet::from_iter(tree_paths(&lab, "-i perf.data").concat());
        assert!(names.contains("leaf") && !names.contains("both*"), "{names:?}");
    }
}

#[test]
fn a_function_does_not_vanish_from_a_comparison() {
    let lab = recorded("gcc -O2 -g -fno-optimize-sibling-calls");
    assert!(!tree_paths(&lab, "").concat().contains(&"first*".to_owned()));
    lab.sh("mv profile.callsite before");
    build(&lab, "gcc -O2 -g");
    lab.run(&format!("record -- {RUN}"));
    let diff = lab.json("diff before profile.callsite");
    for name in ["first", "second", "inlining", "helper", "to_library"] {
        let row = function(&diff, name);
        assert!(
            number(&row["after"]) * 2 > number(&row["before"])
                && rows(row, "changes").iter().all(|change| change["kind"] == "size"),
            "{row}"
        );
    }
}

#[test]
fn exports_describe_a_tail_call_as_a_real_call() {
    let lab = recorded("clang-22 -O2 -g -fdebug-info-for-profiling");
    // An indented name would tell LLVM that the function was inlined.
    let samples = lab.run("export --format llvm-sample").stdout;
    assert!(samples.lines().any(|line| line.starts_with("work:")), "{samples}");
    assert!(!samples.contains(" work:") && !samples.contains(" single:"), "{samples}");

    lab.run("export --format pprof -o exported");
    let traces = lab.sh("go tool pprof -symbolize=none -focus case_chain -traces exported");
    let names = Vec::from_iter(traces.lines().map(str::trim));
    assert!(names.windows(4).any(|names| names == ["work", "single", "second", "first"]), "{traces}");
}
