//! Loops are found in the machine code, and named by the line that a programmer would point at.

use crate::support::{Lab, number, rows};
use serde_json::Value;

fn summary(row: &Value) -> [u64; 3] {
    [&row["line"], &row["depth"], &row["vector_bits"]].map(number)
}

#[test]
fn loops_of_every_shape_are_named_and_their_copies_grouped() {
    for build in ["gcc", "gcc -fno-pie -no-pie", "clang-22", "clang-22 -fuse-ld=lld"] {
        let lab = Lab::new();
        lab.sh(&format!("{build} -O3 -g shapes.c -o shapes"));
        // With kernel samples, a chance interrupt would add `[kernel]` to the calls of a loop.
        lab.run("record --user-only -F 3000 -- ./shapes");
        lab.sh("rm shapes");
        let line = |marker: &str| lab.line("shapes.c", &format!("@loop:{marker}"));
        let loops = |function: &str| {
            let report = lab.json(&format!("loops {function}"));
            assert!(rows(&report, "incomplete").is_empty(), "{build}: {report:#}");
            rows(&report, "loops").to_vec()
        };
        for (function, bits) in [
            ("vector", 128),
            ("scalar", 0),
            ("unswitched", 128),
            ("endless", 0),
            ("calling", 0),
            ("undecodable", 0),
            ("at_least_once", 0),
        ] {
            assert_eq!(
                Vec::from_iter(loops(function).iter().map(summary)),
                [[line(function), 1, bits]],
                "{build}: {function}"
            );
        }
        assert_eq!(
            Vec::from_iter(loops("one_line").iter().map(summary)),
            [1, 2].map(|depth| [line("one_line"), depth, 0]),
            "{build}"
        );
        assert!(rows(&loops("unswitched")[0], "copies").len() >= 2);
        assert_eq!(
            Vec::from_iter(loops("switched").iter().map(summary)),
            [[line("switched"), 1, 0], [line("in-case"), 2, 0]],
            "{build}"
        );
        let in_threaded = number(&lab.json("annotate threaded")["function"]["total"]);
        assert!(number(&loops("threaded")[0]["total"]) * 10 >= in_threaded * 8, "{build}");

        let calling = &loops("calling")[0];
        let mut calls =
            Vec::from_iter(rows(calling, "calls").iter().map(|call| call["name"].as_str().unwrap()));
        calls.sort_unstable();
        assert_eq!(calls, ["helper", "strlen@plt"], "{build}");
        let in_calls: u64 = rows(calling, "calls").iter().map(|call| number(&call["total"])).sum();
        assert!(
            in_calls > 0 && number(&calling["total"]) == number(&calling["self"]) + in_calls,
            "{calling}"
        );
        assert!(lab.run("annotate vector").stdout.contains("depth 1, 128-bit"));
    }
}

#[test]
fn a_rust_loop_is_named_by_the_users_line() {
    for flags in ["-C opt-level=3 -C lto", "-C opt-level=2"] {
        let lab = Lab::new();
        lab.sh(&format!("rustc --edition 2024 -g {flags} iterators.rs"));
        lab.run("record -- ./iterators");
        let report = lab.json("loops mix");
        let line = |marker: &str| {
            lab.line("iterators.rs", &format!("@loop:{marker}")) + u64::from(marker != "chain")
        };
        let expected =
            [[line("rounds"), 1, 0], [line("for"), 2, 128], [line("chain"), 2, 128], [line("bare"), 2, 0]];
        assert_eq!(Vec::from_iter(rows(&report, "loops").iter().map(summary)), expected, "{report:#}");
        assert!(rows(&report, "loops").iter().all(|row| row["function"] == "iterators::mix"));
    }
}

#[test]
fn a_function_with_a_jump_that_cannot_be_followed_keeps_its_other_loops_and_says_so() {
    let lab = Lab::new();
    let jump = r#"__asm__ volatile("lea 1f(%%rip), %%rax\n xor $0, %%rax\n jmp *%%rax\n 1:" ::: "rax");"#;
    lab.write("lost.c", format!("#include \"spin.h\"\nint main(void) {{\n{jump}\nspin(200);\n}}\n"));
    lab.sh("gcc -O2 -g -fno-asynchronous-unwind-tables -fno-omit-frame-pointer lost.c -o lost");
    lab.run("record -- ./lost");
    assert_eq!(lab.json("loops --limit 1")["loops"][0]["line"], lab.line("spin.h", "@line:spin"));
    assert!(lab.run("loops main").stdout.contains("Not all jumps could be followed in main"));
}

#[test]
fn loops_are_found_without_debug_information() {
    let lab = Lab::new();
    lab.sh("gcc -O2 -s two_parts.c -o program");
    lab.run("record -- ./program");
    let hottest = &lab.json("loops")["loops"][0];
    assert!(hottest["line"].is_null() && hottest["depth"] == 2 && number(&hottest["self"]) > 0, "{hottest}");
}
