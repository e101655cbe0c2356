//! `diff` follows loops, lines and functions from one build to another.

use crate::support::*;
use serde_json::Value;

const SUM: &str = "
unsigned numbers[4096];
__attribute__((noinline)) unsigned sum(unsigned total) {
    for (int i = 0; i < 4096; i++) {
        total += numbers[i] ^ i;
    }
    return total;
}
int main(void) {
    unsigned total = 0;
    for (int i = 0; i < 200000; i++) { numbers[i & 4095] = i; total = sum(total); }
    return total == 1;
}
";

/// The texts of the changes of one kind in a function.
fn changes<'r>(report: &'r Value, name: &str, kind: &str) -> Vec<&'r str> {
    let of_kind = rows(function(report, name), "changes").iter().filter(|change| change["kind"] == kind);
    of_kind.map(|change| change["text"].as_str().unwrap()).collect()
}

/// Builds two versions of `app.c`, each given with its compiler flags, and records them as `before` and `after`.
fn record(lab: &Lab, sides: [(&str, &str); 2], options: &str) {
    for (name, (source, flags)) in ["before", "after"].into_iter().zip(sides) {
        lab.write(&format!("{name}.d/app.c"), source);
        lab.sh(&format!(
            "cd {name}.d; gcc {flags} app.c -o app; $CALLSITE record {options} -o ../{name} ./app"
        ));
    }
}

#[track_caller]
fn assert_on_both_sides(row: &Value) {
    assert!(real(&row["before"]) > 0.0 && real(&row["after"]) > 0.0, "{row}");
}

#[test]
fn a_loop_is_paired_although_one_build_gives_its_test_the_line_of_its_body() {
    let lab = Lab::new();
    let source = lab.sh("sed s/60000/200000/ vectorised.c");
    for options in ["", "--no-source"] {
        record(&lab, [(&source, "-g -O1"), (&source, "-g -O3 -flto")], options);
        let (forward, backward) = (lab.json("diff before after"), lab.json("diff after before"));
        for (name, line) in [("add", 5), ("sum", 11), ("mul", 17)] {
            assert_eq!(
                [&forward, &backward].map(|report| changes(report, name, "vectorisation").concat()),
                [
                    format!("the loop at app.c:{line} is now vectorised, 128 bits wide"),
                    format!("the loop at app.c:{line} is no longer vectorised, and was 128 bits wide")
                ]
            );
        }
    }
}

#[test]
fn a_loop_is_paired_although_its_statement_was_rewritten() {
    let lab = Lab::new();
    let rewritten = SUM
        .replace("for (int i = 0; i < 4096; i++) {", "int i = 0;\n    while (i != 4096) {")
        .replace("^ i;", "^ i;\n        i++;");
    record(&lab, [(SUM, "-g -O1"), (&rewritten, "-g -O3")], "");
    assert_eq!(
        changes(&lab.json("diff before after"), "sum", "vectorisation"),
        ["the loop at app.c:5 is now vectorised, 128 bits wide"]
    );
}

#[test]
fn two_loops_of_which_each_build_ran_one_are_not_paired() {
    let lab = Lab::new();
    let source = SUM.replace(
        "    for (int i = 0; i < 4096; i++) {",
        "    if (SERIAL) for (int i = 0; i < 1024; i++) {\n        total = total * total + numbers[i];\n    }\n    \
         else for (int i = 0; i < 4096; i++) {",
    );
    record(&lab, [(&source, "-g -O3 -DSERIAL=1"), (&source, "-g -O3 -DSERIAL=0")], "");
    assert_eq!(changes(&lab.json("diff before after"), "sum", "vectorisation"), [""; 0]);
}

#[test]
fn a_renamed_function_is_one_row_by_its_source_or_by_its_code() {
    let lab = Lab::new();
    let renamed = SUM.replace("sum(", "checksum(");
    for (flags, options) in [(["-g -O1", "-g -O3"], ""), (["-g -O3"; 2], "--no-source"), (["-O3"; 2], "")] {
        record(&lab, [(SUM, flags[0]), (&renamed, flags[1])], options);
        let report = lab.json("diff before after");
        assert_on_both_sides(function(&report, "checksum"));
        assert_eq!(function(&report, "checksum")["before_name"], "sum", "{flags:?}");
        assert!(function(&report, "main")["before_name"].is_null());
        assert!(lab.run("diff before after --annotate checksum").stdout.contains("↳ renamed from sum"));
        assert!(rows(&report, "functions").iter().all(|row| row["name"] != "sum"));
        if flags[0] != flags[1] {
            assert_eq!(
                ["vectorisation", "size"].map(|kind| changes(&report, "checksum", kind).len()),
                [1, 1]
            );
            assert_eq!(lab.json("diff before after --annotate sum")["function"]["name"], "checksum");
        }
    }
    record(&lab, [(SUM, "-O3"), (&renamed.replace("^ i", "* i"), "-O3")], "");
    let report = lab.json("diff before after");
    assert!(
        function(&report, "checksum")["before_name"].is_null(),
        "without source, other code is no evidence"
    );
}

#[test]
fn a_function_that_now_ends_in_a_tail_call_keeps_its_cost() {
    let lab = Lab::new();
    let wrapper =
        "__attribute__((noinline)) unsigned step(unsigned total) {\n    return sum(total + 1);\n}\nint main";
    let source = SUM.replace("total = sum(total)", "total = step(total)").replace("int main", wrapper);
    record(&lab, [(&source, "-g -O2 -fno-optimize-sibling-calls"), (&source, "-g -O2")], "");
    let report = lab.json("diff before after");
    for side in ["before", "after"] {
        assert!(real(&function(&report, "step")[side]) >= real(&function(&report, "sum")[side]), "{report}");
    }
    for name in ["main", "step", "sum"] {
        assert_on_both_sides(function(&report, name));
        assert_eq!(changes(&report, name, "inlining"), [""; 0]);
    }
    let lines = lab.json("diff before after --annotate step");
    assert_on_both_sides(rows(&lines, "lines").iter().find(|line| line["line"] == 10).unwrap());
}
