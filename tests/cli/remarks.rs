//! The compiler's reasons reach the calls and loops that they are about.

use crate::support::{Lab, number, rows, warnings};
use serde_json::Value;

fn row<'a>(report: &'a Value, list: &str, field: &str, name: &str) -> &'a Value {
    rows(report, list)
        .iter()
        .find(|row| row[field] == name)
        .unwrap_or_else(|| panic!("no {name} in {report:#}"))
}

const BUILDS: [(&str, &str); 2] =
    [("gcc -fopt-info-all=build/all.txt", "build/all.txt"), ("clang-22 -fsave-optimization-record", "build")];

fn recorded(build: &str, remarks: &str, alter: &str) -> (Lab, Value) {
    let lab = Lab::new();
    lab.sh(&format!(
        "mkdir build; {build} -O3 -g -c shapes.c -o build/shapes.o; gcc build/shapes.o -o shapes; {alter}"
    ));
    lab.run(&format!("record -F 3000 --remarks {remarks} -- ./shapes"));
    lab.sh("rm -r build shapes");
    let report = lab.json("remarks");
    (lab, report)
}

#[test]
fn records_of_gcc_and_clang_explain_hot_calls_and_scalar_loops() {
    for (build, remarks) in BUILDS {
        let (lab, report) = recorded(build, remarks, "");
        let helper = row(&report, "calls_not_inlined", "callee", "helper");
        assert_eq!(helper["line"], lab.line("shapes.c", "@line:calls"));
        let reasons = rows(helper, "reasons");
        assert!(
            !reasons.is_empty() && reasons.iter().all(|reason| reason.as_str().unwrap().contains("helper")),
            "{helper}"
        );
        assert!(
            !rows(row(&report, "loops_not_vectorised", "function", "scalar"), "reasons").is_empty(),
            "{report:#}"
        );
        assert!(rows(&report, "loops_not_vectorised").iter().all(|each| each["function"] != "vector"));

        assert_eq!(
            row(&report, "calls_not_inlined", "callee", "passing_on")["line"],
            lab.line("shapes.c", "@line:tail")
        );
        let ordered = row(&report, "loops_not_vectorised", "function", "ordered")["reasons"].to_string();
        assert!(
            ordered.contains(if remarks == "build" { "reorder floating-point" } else { "vectorized" }),
            "{ordered}"
        );

        let all = rows(&report, "remarks");
        assert!(all.is_sorted_by_key(|remark| std::cmp::Reverse(number(&remark["cost"]))));
        let distinct: std::collections::BTreeSet<_> = all
            .iter()
            .map(|remark| {
                format!("{:?}", ["file", "line", "pass", "kind", "text"].map(|field| &remark[field]))
            })
            .collect();
        assert_eq!(distinct.len(), all.len());
        let is_success = |remark: &&Value| {
            remark["pass"] == "loop-vectorize"
                && remark["kind"] == "passed"
                && remark["line"] == lab.line("shapes.c", "@loop:vector")
        };
        assert_eq!(
            all.iter().find(is_success).unwrap()["cost"],
            lab.json("loops vector")["loops"][0]["total"]
        );

        assert!(lab.run("annotate calling").stdout.contains("↳ inline missed"));
        let of_one = lab.json("remarks scalar");
        assert!(
            rows(&of_one, "calls_not_inlined").is_empty() && rows(&of_one, "loops_not_vectorised").len() == 1
        );
    }
}

#[test]
fn records_saved_by_another_editor_or_cut_short_still_count() {
    let resave = r"for f in build/*.txt build/*.yaml; do [ ! -f $f ] || { sed -i '1s/^/\xef\xbb\xbf/; s/$/\r/' $f; truncate -s -20 $f; }; done";
    for (build, remarks) in BUILDS {
        let (_, report) = recorded(build, remarks, resave);
        let reasons = rows(row(&report, "calls_not_inlined", "callee", "helper"), "reasons");
        assert!(!reasons.is_empty() && !reasons[0].as_str().unwrap().contains('\r'));
    }
}

#[test]
fn without_records_the_calls_and_loops_are_listed_with_the_way_to_get_reasons() {
    let lab = Lab::new();
    lab.sh("gcc -O2 -g shapes.c -o shapes; echo 'other.c:1:1: missed: nothing' > other.txt");
    lab.run("record -- ./shapes");
    let shown = lab.run("remarks --limit 20").stdout;
    assert!(
        ["calling → helper", "@loop:scalar", "-fopt-info-all"].iter().all(|part| shown.contains(part)),
        "{shown}"
    );

    for (path, message) in
        [("absent", "cannot read the remarks"), ("spin.h", "holds no remarks"), (".", "holds no remarks")]
    {
        let output = lab.attempt(&format!("record --remarks {path} -- touch ran"));
        assert!(
            output.status == Some(1) && output.stderr.contains(message) && !lab.path("ran").exists(),
            "{output:?}"
        );
    }
    lab.run("record --remarks other.txt -- ./shapes");
    assert!(warnings(&lab.json("remarks")).contains("None of the remarks touches sampled code"));
}

#[test]
fn cargo_gets_them_from_stable_rustc_and_keeps_the_users_flags() {
    let lab = Lab::new();
    lab.write("Cargo.toml", "package = { name = 'it', edition = '2024' }");
    lab.write(".cargo/config.toml", "build.rustflags = ['--cfg', 'kept', '-Aunexpected_cfgs']");
    lab.sh("mkdir src; (cat iterators.rs; echo 'const _: () = assert!(cfg!(kept)); fn unused() {}') > src/main.rs");
    for _build_then_fresh in 0..2 {
        let output = lab.run("cargo --remarks").stderr;
        assert!(output.contains("`unused` is never used") && !output.contains("(missed)"), "{output}");
        let report = lab.json("remarks");
        let reason =
            rows(row(&report, "calls_not_inlined", "callee", "it::opaque"), "reasons")[0].as_str().unwrap();
        assert!(
            rows(&report, "remarks").iter().any(|remark| remark["pass"] == "loop-vectorize")
                && !output.contains("vectoriz"),
            "{output}"
        );
        assert!(reason.starts_with("'it::opaque' not inlined into 'it::mix'"), "{reason}");
    }
}

#[test]
fn files_of_one_name_keep_their_own_remarks() {
    let lab = Lab::new();
    for (name, body) in [("a", "while (*p++ != n) n++;"), ("b", "for (int i = 0; i < n; i++) n += p[n & 7];")]
    {
        lab.write(&format!("{name}/util.c"), format!("int {name}(int *p, int n) {{\n{body}\nreturn n; }}\n"));
        lab.sh(&format!("cd {name}; clang-22 -O2 -g -fsave-optimization-record -c util.c"));
    }
    let calls = "for (int i = 0; i < 2000; i++) data[99999] = 100000, a(data, 1), b(data, 100000);";
    lab.write("main.c", format!("int a(int *, int), b(int *, int), data[100000]; int main() {{ {calls} }}"));
    lab.sh("gcc -O2 -g main.c a/util.o b/util.o -o program");
    lab.run("record --remarks . -- ./program");
    let report = lab.json("remarks");
    for name in ["a", "b"] {
        let count = |remark: &&Value| {
            remark["text"] == "loop not vectorized"
                && remark["file"].as_str().unwrap().ends_with(&format!("{name}/util.c"))
        };
        assert_eq!(rows(&report, "remarks").iter().find(count).unwrap()["count"], 1, "{report:#}");
    }
}

#[test]
fn a_scalar_instance_keeps_its_reason_when_another_is_vectorised() {
    for build in ["gcc -fopt-info-all=build/all.txt", "clang-22 -fsave-optimization-record"] {
        let lab = Lab::new();
        lab.sh(&format!(
            "mkdir build; sed -i 's/ 60000/ 6000/; s/ 200000/ 100/; s/c, 30000/c, 1/; s/ 5000)/ 500)/; s/fib(38/fib(1/' page.cpp
            {build} -O3 -g -c page.cpp -o build/page.o; g++ build/page.o page_extern.cpp -o page"
        ));
        let remarks = if build.starts_with("gcc") { "build/all.txt" } else { "build" };
        lab.run(&format!("record --remarks {remarks} -- ./page"));
        let report = lab.json("remarks");
        assert!(!report.to_string().contains("will not early inline"), "{report:#}");
        if remarks == "build" {
            let reasons = row(&report, "loops_not_vectorised", "function", "sum")["reasons"].to_string();
            assert!(
                reasons.contains("reorder floating-point") && !reasons.contains("compiler says"),
                "{reasons}"
            );
        }
    }
}

#[test]
fn a_limit_keeps_the_calls_whose_cost_is_all_in_their_callees() {
    let lab = Lab::new();
    lab.write(
        "stacks",
        "main (a.c:1);run (a.c:5);big (a.c:9) 50\nmain (a.c:1);run (a.c:6);small (a.c:12) 30\nmain (a.c:2);tiny (a.c:15) 1\n",
    );
    let report = lab.json("remarks -i stacks --limit 3");
    let callees = Vec::from_iter(rows(&report, "calls_not_inlined").iter().map(|call| &call["callee"]));
    assert_eq!(callees, ["big", "small", "run"]);
}

#[test]
fn a_file_without_machine_code_says_so_and_claims_nothing_about_loops() {
    let lab = Lab::new();
    let text = lab.sh("echo 'main;work 100' >stacks; COLUMNS=1000 $CALLSITE remarks -i stacks");
    assert!(text.contains("folded stacks, a format without machine code"), "{text}");
    assert!(!text.contains("vectorised") && !text.contains("clang"), "{text}");
}
