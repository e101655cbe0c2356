//! The names, lines and machine code of JIT code, from jitdump files and perf maps.

use crate::support::*;

fn remove_perf_map(lab: &Lab) {
    lab.sh(&format!("rm /tmp/perf-{}.map", rows(&lab.json("info"), "threads")[0]["pid"]));
}

#[test]
fn code_that_shares_an_address_is_told_apart_by_time() {
    let lab = Lab::new();
    lab.write(
        "source.txt",
        "enter first\nloop of first\nleave first\nenter second\nloop of second\nleave second\n",
    );
    lab.sh("gcc -O2 -g jitdump.c -o jit");
    for record in [
        "$CALLSITE record ./jit $PWD/source.txt",
        "$CALLSITE record --sampler ptrace ./jit $PWD/source.txt",
        "perf record -N -o perf.data -k mono -e cpu-clock:u --call-graph dwarf ./jit $PWD/source.txt; $CALLSITE import perf.data",
    ] {
        lab.sh(&format!(
            "{record}; rm jit-*.dump; $CALLSITE import profile.callsite profile.callsite -o both.callsite"
        ));
        let lines = lab.json("lines -i both.callsite");
        for (row, (text, expected)) in
            rows(&lines, "lines").iter().zip([("loop of second", 70.0), ("loop of first", 30.0)])
        {
            assert!(
                row["text"] == text && (share(&lines, &row["cost"]) - expected).abs() < 8.0,
                "{record}: {lines:#}"
            );
        }
        let stacks = lab.stacks();
        for name in ["first", "second"] {
            assert!(
                stacks.through(&["main", "run", name]) * 10 > stacks.through(&[name]) * 9,
                "{record}: {stacks:?}"
            );
        }
        assert!(lab.run("annotate first --asm").stdout.contains("dec "));
        assert!(lab.run("loops").stdout.contains("source.txt:5"), "{record}");
    }

    // perf's own clock is not that of the jitdump file, so only the code that has an address to itself can be named.
    lab.sh("perf record -N -o perf.data -e cpu-clock:u ./jit $PWD/source.txt; $CALLSITE import perf.data");
    let stacks = lab.stacks();
    assert!(
        stacks.through(&["first"]) == 0 && stacks.through(&["[anonymous]"]) > stacks.through(&["second"])
    );
    assert!(warnings(&lab.json("lines")).contains("`-k mono`"));
}

#[test]
fn the_hottest_line_of_node_leads_the_report() {
    let lab = Lab::new();
    let advice = lab.run("record -- node lines.js").stderr.replace('\n', " ");
    let flags = advice.split_once("node with `").and_then(|(_, rest)| rest.split_once('`')).unwrap().0;
    lab.run(&format!("record -- node {flags} --no-turbo-inlining lines.js"));
    remove_perf_map(&lab);
    let lines = lab.json("lines");
    let first = &lines["lines"][0];
    assert!(
        first["line"] == lab.line("lines.js", "@line:hot") && share(&lines, &first["cost"]) > 50.0,
        "{lines:#}"
    );
    assert_eq!((&first["function"], &first["caller"]["function"]), (&"inner".into(), &"outer".into()));
    assert!(!warnings(&lines).contains("no name"), "{lines:#}");
    function(&lab.json("top"), "inner");

    lab.run("record -- node --perf-basic-prof --no-turbo-inlining lines.js");
    remove_perf_map(&lab);
    let first = &lab.json("lines")["lines"][0];
    assert!(first["function"] == "inner" && first["line"].is_null(), "{first}");
}

#[test]
fn files_whose_names_node_has_lost_keep_their_own_lines() {
    let lab = Lab::new();
    lab.sh("cp lines.js a.js; cp lines.js b.js; echo 'require(\"./a.js\"); require(\"./b.js\");' >main.js");
    lab.run("record -- node --perf-prof --interpreted-frames-native-stack main.js");
    let (lines, hot) = (lab.json("lines"), lab.line("lines.js", "@line:hot"));
    for file in ["a.js", "b.js"] {
        let is_hot =
            |row: &&serde_json::Value| row["line"] == hot && row["file"] == lab.path(file).to_str().unwrap();
        let cost: f64 =
            rows(&lines, "lines").iter().filter(is_hot).map(|row| share(&lines, &row["cost"])).sum();
        assert!((10.0..55.0).contains(&cost), "{file}: {lines:#}");
    }
}

#[test]
fn the_hottest_method_of_java_leads_the_report() {
    let lab = Lab::new();
    lab.sh("javac Sums.java");
    let advice = lab.run("record -- java Sums").stderr.replace('\n', " ");
    let flags = advice.split_once("java with `").and_then(|(_, rest)| rest.split_once('`')).unwrap().0;
    lab.run(&format!("record -- java {flags} -XX:-Inline Sums"));
    remove_perf_map(&lab);
    let (lines, info) = (lab.json("lines"), lab.json("info"));
    let first = &lines["lines"][0];
    assert!(first["function"] == "Sums.inner" && share(&lines, &first["cost"]) > 50.0, "{lines:#}");
    let is_own = |row: &serde_json::Value| row["function"].as_str().unwrap().starts_with("Sums.");
    assert!(
        rows(&lines, "lines").iter().filter(|row| row["module"] == "[anonymous]").all(is_own),
        "{lines:#}"
    );
    assert!(complete_share(&info) > 95.0, "{info:#}");
}
