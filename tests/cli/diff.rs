//! `diff`, and the repeated runs that it needs.

use crate::support::*;
use serde_json::Value;

const EDITED: &str = r#"
static volatile long sink;
#define SPIN(n) for (long i = 0; i < (n); i++) sink += i
__attribute__((noinline)) static void work(void) {
    SPIN(FIRST);
    SPIN(60000000);
}
int main(void) { work(); }
"#;

const SUM: &str = r#"
unsigned numbers[2048];
__attribute__((noinline)) unsigned sum(unsigned start) {
    for (int i = 0; i < 2048; i++) start += numbers[i];
    return start;
}
int main(void) {
    unsigned total = 0;
    for (int i = 0; i < 500000; i++) { numbers[i & 2047] = i; total = sum(total); }
    return total == 1;
}
"#;

fn named<'r>(report: &'r Value, name: &str) -> Vec<&'r Value> {
    rows(report, "functions").iter().filter(|row| row["name"] == name).collect()
}

fn changes(row: &Value, kind: &str) -> String {
    let of_kind = rows(row, "changes").iter().filter(|change| change["kind"] == kind);
    Vec::from_iter(of_kind.map(|change| change["text"].as_str().unwrap())).join("\n")
}

#[test]
fn rank_is_one_row_with_and_without_lto_and_the_inlining_is_named() {
    let lab = Lab::new();
    lab.sh(&format!(
        "cp -r {ROOT}/workloads/sorter one; cp -r one other
        (cd one; $CALLSITE cargo -o ../fat -- 100000)
        (cd other; CARGO_PROFILE_RELEASE_LTO=off $CALLSITE cargo -o ../off -- 100000)"
    ));
    let report = lab.json("diff fat off");
    let [rank] = named(&report, "records::rank")[..] else { panic!("{report}") };
    for (side, file) in [("before", "fat"), ("after", "off")] {
        assert_eq!(rank[side], function(&lab.json(&format!("top -i {file}")), "records::rank")["total"]);
    }
    assert!(changes(rank, "inlining").starts_with("no longer inlined into"), "{rank}");
    assert!(changes(rank, "inlining").contains("under sorter::main at main.rs:6"), "{rank}");
    let text = lab.run("diff fat off").stdout;
    assert!(text.contains("↳ no longer inlined into") && text.contains("only one run"), "{text}");
    assert!(lab.run("diff fat off --markdown").stdout.contains("| `records::rank` | `lib.rs:"));
    assert_eq!(lab.json("diff fat off --annotate main")["function"]["name"], "sorter::main");

    let same = lab.json("diff fat fat --fail-above 0");
    assert!(
        rows(&same, "functions")
            .iter()
            .all(|row| row["significant"] == false && rows(row, "changes").is_empty())
    );
    assert!(lab.run("diff fat fat").stdout.contains("No function changed"));
}

#[test]
fn an_edit_in_another_checkout_keeps_each_line_one_row() {
    let lab = Lab::new();
    lab.sh("mkdir old new");
    lab.write("old/app.c", EDITED.replace("FIRST", "20000000"));
    lab.write("new/app.c", format!("// moved\n\n\n{}", EDITED.replace("FIRST", "900000000")));
    lab.sh("for side in old new; do (cd $side; gcc -O2 -g app.c -o app; $CALLSITE record -o ../$side.cs ./app); done; rm -r old new");
    let report = lab.json("diff old.cs new.cs --annotate work");
    let line = |text: &str| {
        rows(&report, "lines")
            .iter()
            .find(|line| line["text"].as_str().is_some_and(|line| line.contains(text)))
            .unwrap()
    };
    let (edited, moved) = (line("900000000"), line("60000000"));
    assert_eq!(
        [&edited["before_line"], &edited["line"], &moved["before_line"], &moved["line"]],
        [5, 8, 6, 9]
    );
    assert!(edited["edit"] == "changed" && edited["significant"] == true && moved["edit"].is_null());
    assert!([edited, moved].iter().all(|line| real(&line["before"]) > 0.0 && real(&line["after"]) > 0.0));
    assert!(lab.run("diff old.cs new.cs --annotate work").stdout.contains("!     SPIN(900000000);"));
    assert_refused(lab.attempt("diff old.cs new.cs --annotate wrok"), 1, "The nearest: work");
}

#[test]
fn a_loop_that_lost_its_vectors_and_code_that_shrank_are_named() {
    let lab = Lab::new();
    lab.write("sum.c", SUM);
    lab.sh("clang-22 -O2 -g sum.c -o wide; clang-22 -O2 -g -fno-vectorize -fno-slp-vectorize -fno-unroll-loops sum.c -o scalar
        $CALLSITE record -o a ./wide; $CALLSITE record -o b ./scalar");
    let report = lab.json("diff a b");
    let sum = named(&report, "sum")[0];
    assert_eq!(
        changes(sum, "vectorisation"),
        "the loop at sum.c:4 is no longer vectorised, and was 128 bits wide"
    );
    assert!(changes(sum, "size").starts_with("its code shrank"), "{sum}");
}

#[test]
fn the_check_fails_only_on_growth_beyond_the_noise_and_the_limit() {
    let lab = Lab::new();
    for (name, work) in [("base", 1000), ("noise", 1040), ("slow", 1600)] {
        lab.write(name, format!("main;work {work}\nmain;rest 1000\n"));
    }
    let status = |args: &str| lab.attempt(&format!("diff {args}")).status.unwrap();
    assert_eq!(
        ["base noise --fail-above 1", "base slow --fail-above 31", "slow base --fail-above 0"].map(status),
        [0; 3]
    );
    assert_eq!(
        ["--fail-above 29%", "--fail-above 45 --focus work", "--normalize --fail-above 11"]
            .map(|flags| status(&format!("base slow {flags}"))),
        [1; 3]
    );
    assert!(lab.attempt("diff base slow --fail-above 5").stderr.contains("grew by 30.0%"));
    assert_eq!(named(&lab.json("diff base slow --normalize"), "rest")[0]["after"], 769);

    let svg = lab.run("export --format svg --base base -i slow").stdout;
    let frame = |name: &str| svg.lines().find(|line| line.contains(&format!("<title>{name} "))).unwrap();
    assert!(frame("work").contains(r#"class="up2""#) && frame("work").contains("1,000 → 1,600, +600 (+60%)"));
    assert!(frame("rest").contains(r#"class="same""#));
    assert_refused(
        lab.attempt("export --format folded --base base -i slow"),
        2,
        "--format html and --format svg",
    );
}

#[test]
fn the_check_fails_on_growth_in_files_without_sample_counts() {
    let lab = Lab::new();
    lab.write("base", "main;work 1.5\nmain;rest 0.5\n");
    lab.write("slow", "main;work 3.5\nmain;rest 0.5\n");
    let output = lab.attempt("diff base slow --fail-above 5");
    assert!(output.status == Some(1) && output.stderr.contains("grew by 100.0%"), "{}", output.stderr);
    assert!(warnings(&lab.json("diff base slow")).contains("no sample counts"));
    assert_eq!(lab.attempt("diff base slow --fail-above 101").status, Some(0));
}

#[test]
fn repeated_runs_stay_apart_and_each_reads_the_input() {
    let lab = Lab::new();
    lab.sh("gcc -O2 -g two_parts.c -o app; echo 30 > input
        $CALLSITE record --repeat 3 -o three -- sh -c 'read time; echo $time >> seen; ./app $time' < input");
    assert_eq!(lab.sh("cat seen"), "30\n30\n30\n");
    assert_eq!(lab.json("info -i three")["runs"], 3);
    let (report, top) = (lab.json("diff three three"), lab.json("top -i three"));
    assert_eq!(
        real(&named(&report, "major")[0]["before"]),
        (real(&function(&top, "major")["total"]) / 3.0).round()
    );
    assert!(!warnings(&report).contains("sampling error"));

    let failed = lab.attempt("record --repeat 2 -- sh -c 'test ! -e ran && touch ran || exit 7'");
    assert_eq!(failed.status, Some(7));
    assert!(warnings(&lab.json("info")).contains("Run 1 exited with 0 and run 2 with 7"));
    let reason = &lab.json("diff three profile.callsite")["reason"];
    assert_eq!(reason, "the later program exited with 0 in one run and with 7 in another");
}

#[test]
fn an_interrupt_ends_the_series_and_its_run_is_left_out_of_a_comparison() {
    let lab = Lab::new();
    lab.sh("gcc -O2 -g two_parts.c -o app");
    let script = "'./app 20; if test -e first; then touch second; exec sleep 100; fi; touch first'";
    let mut recording =
        Background::start(&mut lab.callsite(&format!("record --repeat 50 -- sh -c {script}")));
    wait_until(|| lab.path("second").exists());
    recording.signal_group(libc::SIGINT);
    recording.status();
    let report = lab.json("diff profile.callsite profile.callsite");
    assert_eq!([&lab.json("info")["runs"], &report["before_runs"]], [2, 1]);
    assert!(warnings(&report).contains("Run 2 of 50 was cut short"));
}
