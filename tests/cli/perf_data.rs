//! Reading what `perf record` writes, checked against perf itself.

use crate::debug_info::assert_profile_of_two_parts;
use crate::support::{Lab, complete_share, function, module, number, public, rows, share, warnings};
use serde_json::Value;

fn recorded(flags: &str, options: &str) -> Lab {
    let lab = Lab::new();
    lab.sh(&format!(
        "gcc -O2 -g {flags} two_parts.c -o program; perf record -N -o perf.data {options} -- ./program 60"
    ));
    lab
}

fn sum(info: &Value, field: &str) -> u64 {
    rows(info, "events").iter().map(|event| number(&event[field])).sum()
}

#[track_caller]
fn assert_counts_of_perf(lab: &Lab, file: &str) {
    let periods = lab.sh(&format!("perf script -f -G -F period -i '{file}'"));
    let periods = Vec::from_iter(periods.split_whitespace().map(|period| period.parse::<u64>().unwrap()));
    let info = lab.json(&format!("info -i '{file}'"));
    assert_eq!(
        (sum(&info, "samples"), sum(&info, "total")),
        (periods.len() as u64, periods.iter().sum()),
        "{file}"
    );
}

#[test]
fn the_public_files_give_the_counts_of_perf() {
    let Some(folder) = public("perf") else { return };
    let (lab, table) = (Lab::new(), std::fs::read_to_string(folder.join("samples.tsv")).unwrap());
    assert!(table.lines().count() >= 14);
    for (name, samples) in table.lines().map(|line| line.split_once('\t').unwrap()) {
        let file = folder.join(name).display().to_string();
        lab.run(&format!("import '{file}'"));
        assert_eq!(sum(&lab.json("info"), "samples").to_string(), samples, "{name}");
        assert_eq!(lab.json("top"), lab.json(&format!("top -i '{file}'")), "{name}");
        assert_counts_of_perf(&lab, &file);
    }
    let top = lab.json(&format!("top -i '{}/perf.data.callgraph-3.8'", folder.display()));
    assert_eq!(function(&top, "[libglib-2.0.so.0.3400.3+0x45c0e]")["self"], 2_953_071);
}

#[test]
fn stack_copies_give_the_picture_of_a_live_recording_however_they_are_stored() {
    for options in
        ["", "-z", "--buildid-mmap", "-o - >perf.data", "-z -o - >perf.data", "-s -d -P --sample-cpu"]
    {
        println!("{options}");
        let lab = recorded("", &format!("-e cpu-clock:u -F 999 --call-graph dwarf {options}"));
        assert_counts_of_perf(&lab, "perf.data");
        for import in [
            "$CALLSITE import perf.data",
            "cat perf.data | $CALLSITE import -",
            "gzip perf.data; $CALLSITE import perf.data.gz",
        ] {
            lab.sh(import);
            assert_profile_of_two_parts(&lab);
            assert!(complete_share(&lab.json("info")) > 97.0);
        }
    }
}

#[test]
fn call_chains_and_bare_addresses_keep_their_inlined_frames() {
    let lab = recorded("-fno-omit-frame-pointer", "-e cpu-clock:u -g --user-callchains");
    lab.run("import perf.data");
    let stacks = lab.stacks();
    assert!(stacks.through(&["main", "major", "spin"]) * 100 > stacks.all() * 63, "{stacks:?}");
    assert!(complete_share(&lab.json("info")) > 90.0);

    let lab = recorded("", "-e cpu-clock:u");
    lab.run("import perf.data");
    let stacks = lab.stacks();
    assert!(
        stacks.through(&["[truncated: the callers were not recorded]", "major", "spin"]) * 100
            > stacks.all() * 63
    );
}

#[test]
fn a_chain_of_frame_pointers_marks_the_caller_that_it_skips() {
    let lab = Lab::new();
    lab.sh("gcc -O2 -g -fno-omit-frame-pointer -fno-builtin frames.c -o frames
            perf record -N -o perf.data -e cpu-clock:u -g --user-callchains ./frames short_calls");
    lab.run("import perf.data");
    let stacks = lab.stacks();
    let is_strlen = |name: &String| name.contains("strlen");
    assert!(
        stacks.samples(|names| names.ends_with(&["[skipped caller]".into(), names[names.len() - 1].clone()])
            && names.iter().any(is_strlen))
            > 50
    );
    assert_eq!(
        stacks.samples(|names| names.windows(2).any(|pair| pair[0] == "short_calls" && is_strlen(&pair[1]))),
        0
    );
}

#[test]
fn several_events_and_groups_weigh_what_perf_gives_them() {
    for events in ["cpu-clock:u,page-faults:u", "'{cpu-clock,page-faults}:u'", "'{cpu-clock,page-faults}:Su'"]
    {
        let lab = recorded("", &format!("-e {events}"));
        assert_counts_of_perf(&lab, "perf.data");
        let faults = &lab.json("top -i perf.data --event page-faults")["event"];
        assert!(faults["unit"] == "occurrences" && number(&faults["total"]) > 10, "{faults}");
    }
}

#[test]
fn a_hardware_event_propagates_to_calling_lines() {
    // The event's kind and number are the first fields of its description: these make it `cache-misses`.
    let lab = recorded("", "-e cpu-clock:u --call-graph dwarf -o - >perf.data");
    let mut bytes = std::fs::read(lab.path("perf.data")).unwrap();
    (bytes[24], bytes[32]) = (0, 3);
    let name = bytes.windows(12).position(|window| window == b"cpu-clock:u\0").unwrap();
    for start in
        (name..bytes.len() - 12).filter(|at| bytes[*at..].starts_with(b"cpu-clock:u\0")).collect::<Vec<_>>()
    {
        bytes[start..start + 12].copy_from_slice(b"cache-misses");
    }
    lab.write("perf.data", bytes);
    let report = lab.json("annotate major -i perf.data --event cache-misses");
    assert_eq!(report["event"]["unit"], "occurrences");
    assert!(
        share(&report, &rows(&report, "lines").iter().map(|row| number(&row["inlined"])).sum::<u64>().into())
            > 60.0
    );
}

#[test]
fn a_binary_that_was_rebuilt_is_not_used_and_can_be_supplied_later() {
    for options in ["", "-z"] {
        let lab = recorded("", &format!("-e cpu-clock:u --call-graph dwarf {options}"));
        lab.sh("mkdir kept; cp program kept/old; sleep 0.05; gcc -O1 -g two_parts.c -o program");
        // Where the file system tells inodes of one number apart, the time of the file is not needed.
        lab.sh("if lsattr -v program; then touch perf.data; fi");
        lab.run("import perf.data -o nameless");
        let (top, info) = (lab.json("top -i nameless"), lab.json("info -i nameless"));
        assert!(rows(&top, "functions")[0]["name"].as_str().unwrap().starts_with("[program+0x"), "{top:#}");
        assert!(
            warnings(&info).contains("Names in program are missing")
                && module(&info, "/program")["debug_info"] == false
        );
        if options.is_empty() {
            lab.run("import perf.data --debug-dir kept");
            assert_profile_of_two_parts(&lab);
            let top = lab.json("top -i nameless --debug-dir kept");
            assert!(share(&top, &function(&top, "spin")["total"]) > 90.0);
        }
    }
}

#[test]
fn a_binary_that_was_replaced_while_perf_ran_does_not_lend_its_names_to_the_one_before() {
    for then in
        ["mv next program", "mv next program; ./program 20", "gcc -O2 -g -DNAME=later work.c -o program"]
    {
        let lab = Lab::new();
        lab.write("work.c", "#include \"spin.h\"\n#include <stdlib.h>\nNOINLINE void NAME(int time) { spin(time); }\nint main(int n, char **words) { NAME(atoi(words[1])); }");
        lab.sh(&format!(
            "gcc -O2 -g -DNAME=earlier work.c -o program; gcc -O2 -g -DNAME=later work.c -o next
            perf record -N -e cpu-clock:u -o perf.data -- sh -c './program 400; {then}'"
        ));
        let top = lab.json("top -i perf.data");
        let later = rows(&top, "functions").iter().filter(|row| row["name"] == "later");
        assert!(later.map(|row| number(&row["total"])).sum::<u64>() < 100_000_000, "{top}");
        assert!(warnings(&top).contains("another file has taken its path"), "{top}");
    }
}

#[test]
fn a_file_that_is_cut_gives_the_samples_so_far() {
    for options in ["", "-z", "-o - >perf.data"] {
        let lab = recorded("", &format!("-e cpu-clock:u -F 4000 -m 16 --call-graph dwarf,1024 {options}"));
        lab.sh("head -c $(($(stat -c %s perf.data) * 3 / 5 / 8 * 8 + 3)) perf.data >cut");
        let (whole, cut) = (lab.json("top -i perf.data"), lab.json("top -i cut"));
        assert!(
            (1..number(&whole["event"]["samples"])).contains(&number(&cut["event"]["samples"])),
            "{cut:#}"
        );
        assert!(warnings(&cut).contains("only the samples before that point"), "{cut:#}");
        assert!(share(&cut, &function(&cut, "spin")["total"]) > 80.0);
    }
}
