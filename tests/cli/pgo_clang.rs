//! Tests of PGO with clang, from counters and from samples. LLVM's own tools and remarks check the results.

use crate::support::{
    Background, Lab, assert_refused, function, number, parse, rows, succeeded, wait_until, warnings,
};
use serde_json::Value;

const BUILD: &str = "--build 'clang-22 -O2 -g $CFLAGS trained.c $LDFLAGS -o trained'";

impl Lab {
    /// Trains `trained.c`, and returns the JSON report.
    fn train(&self, arguments: &str) -> Value {
        self.json(&format!("pgo train {BUILD} {arguments}"))
    }

    /// Returns a `.profdata` file in LLVM's text format.
    pub fn counters(&self, profile: &str) -> String {
        self.sh(&format!("llvm-profdata-22 merge --text {profile}"))
    }
}

/// Returns the largest counter of a function, if the function ran.
pub fn top_count(stats: &Value, name: &str) -> Option<u64> {
    rows(stats, "hottest").iter().find(|row| row["name"] == name).map(|row| number(&row["count"]))
}

#[test]
fn many_processes_at_once_count_what_they_count_one_after_another() {
    let lab = Lab::new();
    let runs = |jobs| {
        let run = |run| format!("--run 'seq 12 | xargs -P {jobs} -I N ./trained encode N000 decode {run}' ");
        String::from_iter((1..=40).map(run))
    };
    let stats = lab.train(&format!("-j 1 {} -o serial.profdata", runs(1)));
    lab.train(&format!("-j 16 {} -o parallel.profdata", runs(12)));
    assert_eq!(lab.counters("serial.profdata"), lab.counters("parallel.profdata"));
    assert_eq!(top_count(&stats, "encode"), Some(40 * 78_000));
    assert_eq!(top_count(&stats, "decode"), Some(12 * 820));

    let summary = lab.sh("llvm-profdata-22 show --detailed-summary parallel.profdata");
    assert!(summary.contains(&format!("Total functions: {}\n", stats["functions"])), "{summary}");
    assert!(summary.contains(&format!("Total count: {}\n", stats["total"])), "{summary}");
    assert_eq!(rows(&stats, "cutoffs").len(), 7);
    for cutoff in rows(&stats, "cutoffs") {
        let share = (cutoff["share"].as_f64().unwrap() * 1e6).round() / 1e4;
        let line = summary.lines().find(|line| line.contains(&format!("account for {share}"))).unwrap();
        assert!(line.starts_with(&format!("{} blocks", cutoff["blocks"])), "{cutoff} {line}");
        assert!(line.contains(&format!("count >= {} ", cutoff["min_count"])), "{cutoff} {line}");
    }
    assert_eq!(lab.json("pgo stats parallel.profdata"), stats);
}

#[test]
fn runs_that_go_wrong_are_named_and_the_rest_is_kept() {
    let lab = Lab::new();
    let output = lab.run(&format!(
        r#"pgo train {BUILD} -o app.profdata --json
           --run './trained encode 1000'
           --run './trained decode 50; echo out of luck >&2; exit 3'
           --run './trained encode 7 leave 0'
           --run './trained encode 9; truncate -s 200 "$(dirname "$LLVM_PROFILE_FILE")"/*'"#
    ));
    let lines = Vec::from_iter(
        output
            .stderr
            .split("warning: ")
            .skip(1)
            .map(|text| text.split_whitespace().collect::<Vec<_>>().join(" ")),
    );
    assert!(lines[0].starts_with("Run 2,") && lines[0].contains("It said: out of luck"), "{output:?}");
    assert!(lines[1].starts_with("Run 3,") && lines[1].contains("wrote no counts"), "{output:?}");
    assert!(lines[2].starts_with("Run 4,") && lines[2].contains("left a damaged file"), "{output:?}");
    let counts = |stats: &Value| ["encode", "decode"].map(|name| top_count(stats, name));
    assert_eq!(counts(&parse(&output.stdout)), [Some(1000), Some(50)]);

    assert_eq!(
        counts(&lab.train("--add --run './trained encode 200' -o app.profdata")),
        [Some(1200), Some(50)]
    );
    assert_eq!(counts(&lab.train("--run './trained encode 200' -o app.profdata")), [Some(200), None]);

    lab.sh("cp app.profdata kept.profdata");
    for (arguments, message) in [
        (&*format!("{BUILD} --run true"), "no run wrote counts"),
        (&format!("{BUILD} --add --run './trained encode 5; false'"), "every run that wrote counts failed"),
        ("--build false --run true", "the build failed"),
        ("--build true --run true", "clang compiled nothing"),
        ("--build 'clang-22 trained.c' --run true", "did not pass CFLAGS"),
    ] {
        assert_refused(lab.attempt(&format!("pgo train {arguments} -o app.profdata")), 1, message);
    }
    let mut training = Background::start(&mut lab.callsite(&format!(
        "pgo train {BUILD} -o app.profdata --run './trained encode 5; echo $$ > part; mv part pid; exec sleep 600'"
    )));
    wait_until(|| lab.path("pid").exists());
    training.signal_group(libc::SIGINT);
    assert_eq!(training.status(), Some(1));
    lab.sh("cmp app.profdata kept.profdata; test ! -e /proc/$(cat pid)");
}

#[test]
fn a_new_training_removes_the_settings_of_a_cargo_build_and_no_other_file() {
    let lab = Lab::new();
    for (saved_request, options, is_kept) in [
        (r#"{"profile": "shipped", "program": ["bin", "app"]}"#, "", false),
        (r#"{"profile": "shipped", "program": ["bin", "app"]}"#, "--add", true),
        (r#"{"notes": "mine"}"#, "", true),
    ] {
        lab.write("app.profdata.json", saved_request);
        lab.train(&format!("--run './trained encode 5' -o app.profdata {options}"));
        assert_eq!(lab.path("app.profdata.json").exists(), is_kept, "{saved_request} {options}");
    }
}

#[test]
fn a_build_says_what_the_profile_did_not_fit() {
    let lab = Lab::new();
    lab.train("--run './trained encode 10000 decode 100' -o 'my app.profdata'");
    std::fs::copy(lab.path("my app.profdata"), lab.path("app.profdata")).unwrap();
    let output = lab.run(&format!("pgo build 'my app.profdata' {BUILD}"));
    assert!(
        output.stdout.contains("The profile fits every function") && output.stderr.is_empty(),
        "{output:?}"
    );
    let output = lab.run(&format!("pgo build app.profdata {BUILD}")).stdout;
    let code = "objcopy -O binary -j .text trained code; md5sum code; rm trained";
    let optimised = lab.sh(code);
    assert_eq!(lab.sh(&format!("{}; {code}", output.lines().last().unwrap())), optimised);
    assert_ne!(lab.sh(&format!("clang-22 -O2 -g trained.c -o trained; {code}")), optimised);

    let output =
        lab.run(&format!("pgo build app.profdata {}", BUILD.replace("-g", "-DCHANGED -Werror"))).stdout;
    let line = |start| output.lines().find(|line| line.starts_with(start)).unwrap_or_default();
    assert!(line("1 stale function").ends_with(": encode."), "{output}");
    assert!(line("1 missing function").ends_with(": added."), "{output}");

    let output =
        lab.attempt(&format!("pgo build app.profdata {}", BUILD.replace("trained.c", "two_parts.c")));
    assert!(
        output.status == Some(1) && output.stderr.contains("the compiler ignored app.profdata"),
        "{output:?}"
    );
    lab.sh("head -c 300 app.profdata > truncated.profdata");
    assert_refused(lab.attempt(&format!("pgo build truncated.profdata {BUILD}")), 1, "truncated.profdata");
    assert_refused(lab.attempt("pgo stats trained.c"), 1, "trained.c");
}

#[test]
fn an_audit_finds_the_costly_function_that_the_training_missed_or_left_cold() {
    let lab = Lab::new();
    lab.train("--run './trained encode 1000000' -o missed.profdata");
    lab.train("--run './trained encode 1000000 decode 3' -o cold.profdata");
    lab.train("--run './trained encode 1000000 decode 1000000' -o whole.profdata");
    lab.run(&format!("pgo build missed.profdata {BUILD}"));
    lab.run("record -- ./trained encode 100000000 decode 100000000");
    let cost = number(&function(&lab.json("top"), "decode")["total"]);
    for (name, uncovered) in [("missed", cost), ("cold", 0)] {
        let audit = lab.json(&format!("pgo audit {name}.profdata"));
        let [row] = rows(&audit, "untrained") else { panic!("{audit:#}") };
        assert!(row["name"] == "decode" && row["verdict"] == name, "{audit:#}");
        assert_eq!(number(&audit["instrumented"]) - number(&audit["covered"]), uncovered);
    }
    let audit = lab.json("pgo audit whole.profdata --fail-below 100");
    assert!(rows(&audit, "untrained").is_empty() && !warnings(&audit).contains("no record"), "{audit:#}");
    assert_eq!(lab.attempt("pgo audit missed.profdata --fail-below 99").status, Some(1));
}

#[test]
fn clang_applies_a_profile_of_samples() {
    let lab = Lab::new();
    let build = "clang-22 -O2 -gline-tables-only -fdebug-info-for-profiling -funique-internal-linkage-names trained.c";
    lab.sh(build);
    lab.run("record -- ./a.out encode 200000000 decode 100000000");
    lab.run("export --format llvm-sample -o app.prof");
    assert_refused(lab.attempt("pgo stats app.prof"), 1, "app.prof is a profile of samples");
    let text = std::fs::read_to_string(lab.path("app.prof")).unwrap();
    let total = |start: &str| {
        let line =
            text.lines().find(|line| line.starts_with(start)).unwrap_or_else(|| panic!("{start} in {text}"));
        line.split(':').nth(1).unwrap().parse::<u64>().unwrap()
    };
    // A sample counts as 100 executions, spread over its block, and a total counts each byte of an instruction.
    let samples = |name: &str| lab.stacks().samples(|names| names.last().is_some_and(|last| last == name));
    for (start, samples) in
        [("decode:", samples("decode")), ("_ZL6encodel.__uniq.", samples("encode") + samples("step"))]
    {
        let instruction_size = total(start) as f64 / (100 * samples) as f64;
        assert!((2.0..8.0).contains(&instruction_size), "{start} has {samples} samples in {text}");
    }

    let remarks = lab.sh(&format!(
        "{build} -fprofile-sample-use=app.prof -Rpass-analysis=sample-profile -Rpass=sample-profile-inline \
         -mllvm -sample-profile-check-record-coverage=70 -fno-caret-diagnostics 2>&1"
    ));
    assert!(!remarks.contains("warning"), "{remarks}\n{text}");
    assert!(remarks.lines().any(|line| line.contains("step") && line.contains("inlined into")), "{remarks}");
    let start_line = lab.sh("grep -n 'void decode' trained.c | cut -d: -f1").trim().parse::<u64>().unwrap();
    let rows = text.lines().skip_while(|line| !line.starts_with("decode:")).skip(1);
    // The row for offset 0 is that of the prologue, which the compiler adds only after it has read the profile.
    for row in rows.take_while(|line| line.starts_with(' ')).filter(|line| !line.starts_with(" 0:")) {
        let (key, samples) = row.trim().split_once(": ").unwrap();
        let line = start_line + key.split('.').next().unwrap().parse::<u64>().unwrap();
        let remark = format!("Applied {samples} samples from profile (offset: {key})");
        let is_expected =
            |output: &str| output.starts_with(&format!("trained.c:{line}:")) && output.contains(&remark);
        assert!(remarks.lines().any(is_expected), "{remark} in {remarks}");
    }

    lab.sh("gcc -O2 -g trained.c");
    succeeded(lab.attempt("record -- ./a.out decode 100000000"));
    assert_refused(
        lab.attempt("export --format llvm-sample"),
        1,
        "no sample is in code that clang or rustc compiled",
    );
}

#[test]
fn a_training_warns_about_counts_that_are_lost_or_outdated() {
    let lab = Lab::new();
    lab.write("main.c", "int work(int); int main(int count, char **words) { return work(count); }");
    lab.write("work.c", "int work(int count) { return count > 5; }");
    let train = |flags: &str, options: &str| {
        let build = format!("clang-22 -O2 {flags} -c work.c && clang-22 -O2 $CFLAGS main.c work.o -o app");
        lab.run(&format!("pgo train --build '{build}' -o out {options}")).stderr
    };
    assert!(train("", "--run ./app").contains("to clang for work.c, so PGO leaves"));
    assert!(train("$CFLAGS", "--run './app; sleep 3 &'").contains("left processes running"));
    assert!(!train("$CFLAGS", "--run ./app --add").contains("warning: "));
    lab.write(
        "work.c",
        "#include <stdio.h>\nint work(int count) { if (count > 5) puts(\"many\"); return 0; }",
    );
    assert!(
        train("$CFLAGS", "--run ./app --add").contains("functions that have changed since, above all work")
    );
}
