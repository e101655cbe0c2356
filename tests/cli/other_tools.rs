//! Reading the files of other tools: folded stacks, the text of `perf script`, heap profiles and archives.

use crate::support::{Lab, assert_refused, function, number, rows, share, warnings};
use serde_json::{Value, json};

/// Returns the name and the self cost of each function, sorted by name.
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
    let text = lab.run("top -i both").stdout;
    assert!(text.contains("70 samples (after)"), "{text}");
    assert_eq!(function(&lab.json("top -i both --event before"), "parse")["self"], 30);
    let diff = lab.json("diff both");
    assert_eq!(["before", "after"].map(|side| number(&function(&diff, "parse")[side])), [30, 60]);
    lab.write("one", "main 1\n");
    assert_refused(lab.attempt("diff one"), 2, "name two profiles");
}

#[test]
fn a_number_that_may_be_a_name_or_a_count_gets_a_warning() {
    let lab = Lab::new();
    let top = |text: &str| {
        lab.write("stacks", text);
        lab.json("top -i stacks")
    };
    let workers = top("worker 1 30\nworker 2 60\n");
    assert_eq!(self_costs(&workers), [("worker 1", 30), ("worker 2", 60)]);
    assert!(warnings(&workers).contains("part of the name `worker 2`"), "{workers}");
    let mixed = top("a 30 60\nb 10\n");
    assert_eq!(self_costs(&mixed), [("a 30", 60), ("b", 10)]);
    assert!(warnings(&mixed).contains("part of the name `a 30`"), "{mixed}");
    for certain in ["worker 1; 300\n", "worker 1 300\nworker 1;run 200\n"] {
        let top = top(certain);
        assert_eq!(function(&top, "worker 1")["self"], 300);
        assert!(!warnings(&top).contains("two numbers"), "{top}");
    }
}

#[test]
fn native_frames_in_folded_stacks_get_plain_names() {
    let lab = Lab::new();
    lab.write(
        "stacks",
        "[{unknown};app`_ZN3foo3barEv 1\n_ZN3foo3bazEv+0x12 2\n__ZN3foo3bazEv 4\nmunmap (/lib/libc.so.6) 8\n",
    );
    let top = lab.json("top -i stacks");
    assert_eq!(self_costs(&top), [("[{unknown}", 0), ("foo::bar", 1), ("foo::baz", 6), ("munmap", 8)]);
    assert!(function(&top, "munmap")["module"].as_str().unwrap().ends_with("libc.so.6"), "{top}");
}

#[test]
fn weights_that_are_too_small_to_keep_are_reported() {
    let lab = Lab::new();
    for (text, effect) in
        [("a 0.5\nb 1e-7\n", "turned 1 weight into 0"), ("a 1.4e-6\nb 2.6e-6\n", "by 20.0%")]
    {
        lab.write("stacks", text);
        let top = lab.json("top -i stacks");
        assert!(warnings(&top).contains(effect), "{top}");
    }
    lab.write("stacks", "a 3e-7\nb 1e-7\n");
    assert_refused(lab.attempt("top -i stacks"), 1, "Multiply all the weights");
}

#[test]
fn perf_script_is_read_with_any_choice_of_fields() {
    let lab = Lab::new();
    lab.sh("gcc -O2 -g -fno-omit-frame-pointer two_parts.c -o 'a program 1'");
    for record in ["", "-g"] {
        lab.sh(&format!("perf record -N -F 499 -e cpu-clock:u {record} -o perf.data './a program 1' 30"));
        let top = |fields: &str, options: &str| {
            lab.sh(&format!("perf script -F {fields} >text"));
            lab.json(&format!("top -i text {options}"))
        };
        let timed = top("comm,tid,time,period,event,ip,sym,dso", "");
        let counted = top("comm,tid,time,event,ip,sym,dso", "");
        let samples = number(&lab.json("top -i perf.data")["event"]["samples"]);
        let thread = "--thread 'a program 1'";
        for (fields, options, expected) in [
            ("comm,ip,sym", thread, &counted),
            ("ip,sym", "", &counted),
            ("ip,sym,srcline,insn", "", &counted),
            ("comm,time,ip,sym", thread, &counted),
            ("comm,pid,tid,ip,sym", thread, &counted),
            ("comm,misc,event,ip,sym", thread, &counted),
            ("event,ip,sym,period", "", &timed),
            ("ip,sym,period", "", &timed),
            ("+misc", thread, &timed),
            ("+insn,+insnlen", thread, &timed),
            ("+srcline,+srccode", thread, &timed),
        ] {
            let top = top(fields, options);
            assert_eq!(number(&top["event"]["samples"]), samples, "{record} {fields}");
            for name in ["major", "minor"] {
                for cost in ["self", "total"] {
                    assert_eq!(
                        function(&top, name)[cost],
                        function(expected, name)[cost],
                        "{record} {fields}"
                    );
                }
            }
            assert!(!warnings(&top).contains("`perf script"), "{record} {fields} {top}");
        }
    }
}

#[test]
fn the_text_of_perf_script_gives_the_costs_of_its_perf_data_file() {
    let lab = Lab::new();
    // The program keeps out of the vDSO, because perf cannot unwind from there and its text would lack the callers.
    lab.write(
        "no_vdso.c",
        "#include <sys/syscall.h>\n#include <unistd.h>
        int clock_gettime(int clock, void *time) { return syscall(SYS_clock_gettime, clock, time); }",
    );
    lab.sh("gcc -O2 -g -fno-omit-frame-pointer -fno-plt two_parts.c no_vdso.c -o 'a program 1'");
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
fn an_unsupported_format_is_named_in_the_error() {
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

#[test]
fn no_output_replaces_a_program() {
    let lab = Lab::new();
    lab.write("stacks", "main;work 3\n");
    lab.sh("cp /bin/true program");
    for command in ["import stacks", "export -i stacks --format folded"] {
        assert_refused(lab.attempt(&format!("{command} -o program")), 1, "is a program or a library");
    }
    lab.sh("cmp /bin/true program");
}

#[test]
fn perf_script_text_whose_inlined_frames_lack_their_module_gets_a_warning() {
    let lab = Lab::new();
    let sample = |module| {
        format!("app 7 1.000000: 1000 cpu-clock:\n\t1130 sort+0x10 ({module})\n\t1200 main+0x4 (/app)\n\n")
    };
    for (module, is_warned) in [("inlined", true), ("/lib/libc.so.6", false)] {
        lab.write("text", sample(module));
        assert_eq!(warnings(&lab.json("top -i text")).contains("--no-inline"), is_warned, "{module}");
    }
}

#[test]
fn a_function_that_is_inlined_into_itself_is_inlined_where_its_innermost_frame_is() {
    let lab = Lab::new();
    lab.sh("printf 'main;fib;fib_[i] 30\\nmain;fib;fib_[i];fib 70\\n' >stacks");
    assert_eq!(function(&lab.json("top -i stacks"), "fib")["inlined_total"], 30);
}
