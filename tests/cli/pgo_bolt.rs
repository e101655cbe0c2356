//! `pgo bolt`, and profiling the binary that it writes.

use crate::branches::RECORD;
use crate::support::*;

#[test]
fn the_rewritten_binary_works_and_can_be_recorded_and_verified() {
    for build in ["gcc -g", "clang-22 -g -fuse-ld=lld", "gcc -no-pie"] {
        let lab = Lab::new();
        lab.sh(&format!("{build} -O2 -Wl,--emit-relocs cold_cases.c -o program"));
        lab.run(&format!("{RECORD} ./program 50000000"));
        let report = lab.run("pgo bolt program -o rewritten").stdout;
        assert!(report.contains("functions have a profile"), "{report}");
        assert_eq!(lab.sh("./rewritten 1000"), lab.sh("./program 1000"));
        assert!(lab.sh("nm rewritten").contains(" dispatch.cold"), "{build}");
        assert_eq!(lab.attempt("verify rewritten").status, Some(1), "{build}");

        lab.run("export --format bolt -o branches.txt");
        let bolt = lab.sh("llvm-bolt-22 program -o by-hand --pa -p branches.txt 2>&1");
        assert!(bolt.contains("mismatching disassembled function contents: 0"), "{bolt}");

        lab.run(&format!("{RECORD} ./rewritten 50000000"));
        let (top, stacks) = (lab.json("top"), lab.stacks());
        assert!(share(&top, &function(&top, "dispatch")["self"]) > 50.0, "{top:#}");
        assert!(stacks.through(&["main", "dispatch"]) == stacks.through(&["dispatch"]), "{stacks:?}");
        assert!(complete_share(&lab.json("info")) > 99.0);
        if build.contains("-g") {
            let report = lab.json("lines");
            let hot =
                rows(&report, "lines").iter().find(|row| row["line"] == lab.line("cold_cases.c", "@hot"));
            assert!(share(&report, &hot.unwrap()["cost"]) > 10.0, "{build}: {report:#}");
        }
        assert_eq!(lab.json("verify rewritten")["same_share"], 1.0, "{build}");
        assert_refused(lab.attempt("pgo bolt rewritten -o again"), 1, "already rewritten");
        assert_refused(lab.attempt("pgo bolt program -o again"), 1, "no branch records of that binary");
    }
}

#[test]
fn lines_keep_their_files_although_bolt_misnumbers_those_of_gcc() {
    let lab = Lab::new();
    // Code from the header comes first, so the main file is not number 1.
    lab.write(
        "first.h",
        "static __attribute__((noinline)) void first() { for (volatile int i = 0; i < 30; i++); }",
    );
    lab.write("last.h", "\n\nstatic inline void last() { for (volatile int i = 0; i < 30; i++); }");
    lab.write(
        "main.cpp",
        "#include \"first.h\"\n#include \"last.h\"\nint main() {\nfor (int round = 0; round < 4000000; round++) { first(); last();\n\
         for (volatile int i = 0; i < 30; i++); } }",
    );
    lab.sh("g++ -O1 -g -Wl,--emit-relocs main.cpp -o program");
    lab.run(&format!("{RECORD} ./program"));
    lab.run("pgo bolt program -o rewritten");
    lab.run("record ./rewritten");
    let report = lab.json("lines");
    let mut lines =
        Vec::from_iter(rows(&report, "lines")[..3].iter().map(|row| {
            format!("{}:{}", row["file"].as_str().unwrap().rsplit('/').next().unwrap(), row["line"])
        }));
    lines.sort();
    assert_eq!(lines, ["first.h:1", "last.h:3", "main.cpp:5"]);
}

#[test]
fn what_bolt_needs_is_explained_and_no_file_is_lost() {
    let lab = Lab::new();
    lab.sh("gcc -O2 cold_cases.c -o plain; gcc -O2 -Wl,--emit-relocs cold_cases.c -o program; strip program -o stripped");
    lab.run("record ./program 1000");
    lab.write("output", "earlier");
    assert_refused(lab.attempt("pgo bolt plain -o output"), 1, "-Wl,--emit-relocs");
    assert_refused(lab.attempt("pgo bolt stripped -o output"), 1, "is stripped");
    assert_refused(lab.attempt("pgo bolt cold_cases.c -o output"), 1, "cannot read cold_cases.c");
    assert_refused(lab.attempt("pgo bolt program -o output"), 1, "Record with --branches");
    assert_refused(lab.attempt("pgo bolt program -o program"), 1, "is an input");
    lab.run(&format!("{RECORD} --sampler ptrace ./program 20000000"));
    assert_refused(lab.attempt("pgo bolt program -o output -- --no-such-option"), 1, "no-such-option");
    let without_bolt = lab.callsite("pgo bolt program -o output").env("PATH", "").output().unwrap();
    assert_refused(without_bolt.into(), 1, "there is no llvm-bolt");
    assert_eq!(lab.sh("cat output"), "earlier");
    lab.run("pgo bolt program -o output -- -reorder-blocks=none");
    lab.sh("./output 10");
}
