//! Text and archives as other tools write them.

use crate::support::{Lab, assert_refused, function, number, rows, share, warnings};
use serde_json::{Value, json};

/// The name and the self cost of each function.
fn self_costs(top: &Value) -> Vec<(&str, u64)> {
    let mut costs = Vec::from_iter(
        rows(top, "functions").iter().map(|row| (row["name"].as_str().unwrap(), number(&row["self"]))),
    );
    costs.sort_unstable();
    costs
}

#[test]
fn folded_stacks_are_read_in_the_dialects_of_other_tools() {
    let lab = Lab::new();
    let top = |text: &str| {
        lab.write("stacks", text);
        lab.json("top -i stacks")
    };
    let marked = top(
        "App.main_[j];App.run_[j] 50\nApp.main_[j];App.run_[i] 30\nApp.main_[0];App.run_[1];vfs_read_[k] 20\n",
    );
    assert_eq!(self_costs(&marked), [("App.main", 0), ("App.run", 80), ("vfs_read", 20)]);
    assert_eq!(function(&marked, "App.run")["inlined_total"], 30);
    assert_eq!(self_costs(&top("main;sum<[u8; 4]> 10\n")), [("main", 0), ("sum<[u8; 4]>", 10)]);
    let mangled = top(
        "main;_ZN3geo4areaEi 10\nmain;_ZN3geo4sizeIiEEvT_ 1\nmain;_ZN3geo4sizeIdEEvT_ 2\nmain;_ZN3app4rank17h0123456789abcdefE 4\n",
    );
    assert_eq!(self_costs(&mangled), [("app::rank", 4), ("geo::area", 10), ("geo::size", 3), ("main", 0)]);
    assert_eq!(
        self_costs(&top("\u{feff}main;a 1\n\u{feff}main;a 2\u{feff}main;a 4\n")),
        [("a", 7), ("main", 0)]
    );
    assert_eq!(self_costs(&top("main;worker 1 5\nmain 2\n")), [("main", 2), ("worker 1", 5)]);

    let python = top(
        "<module> (app.py:30);parse (app.py:10) 40\n<module> (app.py:30);parse (app.py:12) 35\n<module> (app.py:31);emit (app.py:20) 25\n",
    );
    assert_eq!(self_costs(&python), [("<module>", 0), ("emit", 25), ("parse", 75)]);
    let lines = lab.json("lines -i stacks");
    let lines = Vec::from_iter(
        rows(&lines, "lines").iter().map(|row| json!([row["file"], row["line"], row["cost"]])),
    );
    assert_eq!(lines, [json!(["app.py", 10, 40]), json!(["app.py", 12, 35]), json!(["app.py", 20, 25])]);
}

#[test]
fn fractions_in_folded_stacks_are_weights() {
    let lab = Lab::new();
    lab.write("fractions", "main;emit 0.5\nmain;parse 1.5\n");
    lab.write("whole", "main;emit 1\nmain;parse 3\n");
    let top = lab.json("top -i fractions");
    assert_eq!((share(&top, &function(&top, "parse")["self"]), warnings(&top)), (75.0, String::new()));
    assert!(lab.run("top -i fractions").stdout.contains(" 1.5 "));
    assert_eq!(lab.run("export -i fractions --format folded").stdout, "main;emit 0.5\nmain;parse 1.5\n");
    let diff = lab.json("diff fractions whole");
    assert_eq!(number(&function(&diff, "parse")["after"]), 2 * number(&function(&diff, "parse")["before"]));
    lab.run("import whole fractions");
    assert_eq!(lab.run("export --format folded").stdout, "main;emit 1.5\nmain;parse 4.5\n");
}

#[test]
fn two_counts_on_each_line_are_a_before_and_an_after() {
    let lab = Lab::new();
    lab.write("both", "main;parse 30 60\nmain;emit 10 10\nmain;gone 5 0\n");
    let after = lab.json("top -i both");
    assert_eq!(self_costs(&after), [("emit", 10), ("main", 0), ("parse", 60)]);
    assert!(warnings(&after).contains("`before` and `after`"), "{after}");
    assert_eq!(function(&lab.json("top -i both --event before"), "parse")["self"], 30);
    let diff = lab.json("diff both");
    assert_eq!(["before", "after"].map(|side| number(&function(&diff, "parse")[side])), [30, 60]);
    lab.write("one", "main 1\n");
    assert_refused(lab.attempt("diff one"), 2, "name two profiles");
}

#[test]
fn the_text_of_perf_script_gives_the_costs_of_its_perf_data_file() {
    let lab = Lab::new();
    lab.sh("gcc -O2 -g -fno-omit-frame-pointer two_parts.c -o 'a program 1'");
    for (record, script) in [
        ("", ""),
        ("-g", "--header --show-mmap-events --show-task-events --ns"),
        ("-g", "-F comm,pid,tid,period,event,ip,sym,dso"),
        ("--call-graph dwarf,2048", "-F +srcline --full-source-path"),
    ] {
        lab.sh(&format!("perf record -N -F 499 -e cpu-clock:u {record} -o perf.data './a program 1' 60; perf script {script} >text"));
        let [text, data] =
            ["text", "perf.data"].map(|file| lab.json(&format!("top -i {file} --thread 'a program 1'")));
        assert_eq!(
            (&text["event"], &text["selected"]),
            (&data["event"], &data["selected"]),
            "{record} {script}"
        );
        for name in ["major", "minor"] {
            assert_eq!(function(&text, name)["total"], function(&data, name)["total"], "{record} {script}");
        }
    }
    let [text, data] =
        ["text", "perf.data"].map(|file| lab.json(&format!("lines -i {file}"))["lines"][0].take());
    assert_eq!(
        ["file", "line", "cost"].map(|field| &text[field]),
        ["file", "line", "cost"].map(|field| &data[field])
    );
}

#[test]
fn a_pasted_perf_script_has_short_names_plain_events_and_whole_thread_names() {
    let lab = Lab::new();
    let sample = |thread: &str, event: &str, leaf: &str| {
        format!(
            "{thread} 7 [001] 5.000000: 100 {event}: \r\n    1a {leaf}+0x1 (/app)\r\n    2b main+0x2 (/app)\r\n\r\n"
        )
    };
    let samples = [
        sample("a-thread-with-a-long-name", "cpu/cycles/P", "geo::area<int>"),
        sample("a-thread-with-a", "cpu/cycles/P", "geo::area<std::pair<int, long> >.isra.0"),
        sample("other", "cpu/cycles/P", "std::less<int>::operator()<int>"),
    ];
    lab.write("pasted", format!("$ perf script\r\n{}", samples.concat()));
    let top = lab.json("top -i pasted --event cycles");
    assert_eq!(self_costs(&top), [("geo::area", 200), ("main", 0), ("std::less::operator()", 100)]);
    assert_eq!(lab.json("top -i pasted --thread a-thread-with-a-long-name")["selected"]["total"], 100);
    lab.write("older", sample("other", "cycles:ppp", "geo::area<int>"));
    assert_eq!(function(&lab.json("diff older pasted"), "geo::area")["after"], 200);
    lab.run("import older pasted");
    assert_eq!(rows(&lab.json("info"), "events").len(), 1);
}

#[test]
fn a_file_of_another_kind_is_called_what_it_is() {
    let lab = Lab::new();
    let heaptrack = "v 10400 3\nX ./program\nI 1000 5f1c3\ns 7 program\nt 1 0\n+ 0\n";
    lab.write("heaptrack.txt", heaptrack);
    lab.write("heaptrack.zst", zstd::encode_all(heaptrack.as_bytes(), 1).unwrap());
    lab.write("stacks.zst", zstd::encode_all(&b"main;a 1\n"[..], 1).unwrap());
    lab.write("goroutines", "goroutine profile: total 3\n2 @ 0x43a 0x44b\n");
    lab.sh("echo 'main;a 1' >perf.data; tar cf a.tar perf.data; tar czf a.tgz perf.data; xz -k perf.data; gzip -k heaptrack.txt");
    for (file, kind) in [
        ("heaptrack.txt", "recording of heaptrack"),
        ("heaptrack.txt.gz", "recording of heaptrack"),
        ("heaptrack.zst", "recording of heaptrack"),
        ("stacks.zst", "compressed with zstd"),
        ("perf.data.xz", "compressed with xz"),
        ("a.tar", "tar archive"),
        ("a.tgz", "tar archive"),
        ("goroutines", "debug=1"),
    ] {
        assert_refused(lab.attempt(&format!("top -i {file}")), 1, kind);
    }
}

#[test]
fn a_heap_profile_has_no_samples_and_its_differences_are_read() {
    let lab = Lab::new();
    lab.sh("go build -o heap heap.go; ./heap");
    let text = lab.run("top -i heap.pprof").stdout;
    assert!(text.contains("main.keep") && !text.contains("sample"), "{text}");
    assert_refused(lab.attempt("top -i heap.txt"), 1, "debug=1");
    for base in ["-base", "-diff_base"] {
        lab.sh(&format!("go tool pprof -proto {base} heap.pprof freed.pprof >delta.pprof"));
        let allocated = lab.json("top -i delta.pprof --event alloc_space");
        assert!(share(&allocated, &function(&allocated, "main.later")["self"]) > 99.0, "{allocated}");
        let freed = lab.json("top -i delta.pprof --event inuse_space-decrease");
        assert!(share(&freed, &function(&freed, "main.keep")["self"]) > 95.0, "{freed}");
        assert!(
            warnings(&lab.json("top -i delta.pprof --event inuse_space"))
                .contains("inuse_space changed by -2")
        );
    }
}

#[test]
fn two_perf_data_files_are_compared_with_a_single_thread() {
    let lab = Lab::new();
    lab.sh("gcc -O2 -g two_parts.c -o program; for name in a b; do perf record -N -e cpu-clock:u --call-graph dwarf -o $name.data ./program 20; done");
    for threads in [1, 2] {
        let run = |arguments: &str| {
            lab.sh(&format!("RAYON_NUM_THREADS={threads} timeout 100 $CALLSITE {arguments}"))
        };
        assert!(run("diff a.data b.data --json").contains("major"));
        assert!(run("export --format html -i a.data --base b.data").contains("importmap"));
        run("import a.data b.data");
        run("record -- ./program 20");
    }
}
