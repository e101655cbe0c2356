//! The verdicts of `diff`, and the gate of `--fail-above`.

use crate::support::{Background, Lab, function, number, parse, real, rows, warnings};
use serde_json::Value;

fn with_program() -> Lab {
    let lab = Lab::new();
    lab.sh("gcc -O2 -g gate.c -o gate");
    lab
}

/// Runs a gate of 5%, checks its status and that all three outputs start with the verdict, and returns the JSON.
#[track_caller]
fn assert_gate(lab: &Lab, arguments: &str, status: i32, verdict: &str) -> Value {
    let [text, markdown, json] = ["", "--markdown", "--json"]
        .map(|flag| lab.attempt(&format!("diff {arguments} --fail-above 5 {flag}")));
    assert_eq!([text.status, markdown.status, json.status], [Some(status); 3], "{text:?}");
    assert!(text.stdout.starts_with(&format!("{verdict}: ")), "{text:?}");
    assert!(markdown.stdout.starts_with(&format!("### {verdict}: ")), "{markdown:?}");
    assert!(verdict != "invalid" || !markdown.stdout.contains("|"), "{markdown:?}");
    let report = parse(&json.stdout);
    assert_eq!(report["verdict"], verdict);
    report
}

#[test]
fn a_side_that_crashed_failed_or_is_empty_is_invalid() {
    let lab = with_program();
    lab.sh("$CALLSITE record --repeat 3 -o good ./gate 100
        $CALLSITE record --repeat 3 -o crashed ./gate 100 crash || true
        $CALLSITE record --repeat 3 -o failed ./gate 100 fail || true
        $CALLSITE record -c 10000000000 -o empty ./gate 100
        $CALLSITE record --repeat 3 --duration 0.1 -o stopped ./gate 100000");
    for (sides, reason) in [
        ("good crashed", "the later program was killed by signal 6"),
        ("crashed good", "the earlier program was killed by signal 6"),
        ("crashed crashed", "killed by signal 6"),
        ("good failed", "the earlier program exited with 0, and the later with 1"),
        ("good empty", "the later profile has no samples"),
        ("good good --focus nothing", "the filters keep no samples"),
    ] {
        let report = assert_gate(&lab, sides, 1, "invalid");
        assert!(report["reason"].as_str().unwrap().contains(reason) && report["ratio"].is_null(), "{report}");
    }
    assert_gate(&lab, "good empty --normalize", 1, "invalid");
    assert_gate(&lab, "good crashed --annotate main", 1, "invalid");
    assert_eq!(lab.attempt("diff good crashed").status, Some(0), "only a gate fails");
    for sides in ["failed failed", "stopped stopped"] {
        let report = lab.json(&format!("diff {sides} --fail-above 5"));
        assert!(report["verdict"] != "invalid" && report["ratio"] == 1.0, "{report}");
    }
}

#[test]
fn a_recording_that_was_killed_or_interrupted_is_invalid() {
    let lab = with_program();
    lab.run("record -o good ./gate 100");
    for (signal, reason) in [(libc::SIGKILL, "did not finish"), (libc::SIGINT, "was interrupted")] {
        let mut recording = Background::start(&mut lab.callsite("record ./gate 100000"));
        lab.wait_for_samples(20);
        recording.signal_group(signal);
        recording.status();
        lab.sh("mv profile.callsite ended; $CALLSITE import ended -o imported");
        for file in ["ended", "imported"] {
            let report = assert_gate(&lab, &format!("good {file}"), 1, "invalid");
            assert!(report["reason"].as_str().unwrap().contains(reason), "{report}");
        }
    }
    assert_ne!(lab.json("diff good ended --work 1,1")["verdict"], "invalid");
}

#[test]
fn an_outlier_on_either_side_hides_no_slowdown() {
    let lab = with_program();
    lab.sh("printf '%s\\n' 200 200 200 200 200  800 200 200 200 200  260 260 800 260 260 >times
        for name in steady cold slow; do $CALLSITE record --repeat 5 -o $name ./gate file; done");
    for sides in ["steady slow", "cold slow"] {
        let report = assert_gate(&lab, sides, 1, "slower");
        assert!((1.2..1.4).contains(&real(&report["ratio"])) && real(&report["low"]) > 1.05, "{report}");
        assert!(warnings(&report).contains("leaves out run 3 of the later profile"), "{report}");
        let first = &rows(&report, "functions")[0];
        assert!(first["name"] == "spin" && first["here"]["significant"] == true, "{first}");
        assert!(
            rows(&report, "functions").iter().all(|row| row["name"] != "_start" || row["notable"] == false)
        );
    }
    assert_gate(&lab, "slow cold", 0, "faster");
    assert!(lab.run("top -i slow").stdout.contains("the sum of 5 runs"));
    assert!(lab.run("diff steady slow").stdout.contains("the means of 5 and of 4 runs"));
}

#[test]
fn several_slow_runs_of_the_later_program_are_no_outliers() {
    let lab = Lab::new();
    lab.write("usual", "main;work 1000000\n");
    lab.write("slow", "main;work 9000000\n");
    lab.sh("$CALLSITE import usual usual usual usual usual usual -o before
        $CALLSITE import usual usual usual usual usual slow -o once
        $CALLSITE import usual usual slow usual usual slow -o twice");
    assert_gate(&lab, "before once --fail-unclear", 0, "same");
    assert!(
        warnings(&assert_gate(&lab, "before twice --fail-unclear", 1, "unclear"))
            .contains("slow only at times")
    );
}

#[test]
fn time_in_the_kernel_counts_even_if_it_was_not_sampled() {
    let lab = with_program();
    lab.sh("$CALLSITE record --user-only --repeat 3 -o user ./gate 100
        $CALLSITE record --user-only --repeat 3 -o kernel ./gate 100 kernel
        $CALLSITE record --sampler ptrace --repeat 3 -o traced ./gate 100 kernel");
    let report = assert_gate(&lab, "user kernel", 1, "slower");
    assert!((2.5..3.2).contains(&real(&report["ratio"])) && report["measured"] == true, "{report}");
    assert!(warnings(&report).contains("The commands differ: `./gate 100`, and then `./gate 100 kernel`"));
    let warnings = warnings(&lab.json("diff kernel traced"));
    assert!(
        warnings.contains("the later with ptrace") && warnings.contains("Only the later profile includes"),
        "{warnings}"
    );
    assert!(!warnings.contains("commands differ") && !warnings.contains("machines"), "{warnings}");
}

#[test]
fn same_needs_a_narrow_interval_and_unclear_says_what_would_decide() {
    let lab = Lab::new();
    for (name, samples) in [("few", 500), ("few_more", 510), ("many", 500_000), ("many_more", 510_000)] {
        lab.write(name, format!("main;work {samples}\n"));
    }
    let same = assert_gate(&lab, "many many_more --fail-unclear", 0, "same");
    assert!(real(&same["low"]) > 1.0 && real(&same["high"]) < 1.03 && same["runs_needed"].is_null());
    assert_eq!(parse(&lab.attempt("diff many many_more --fail-above 1 --json").stdout)["verdict"], "slower");
    let unclear = assert_gate(&lab, "few few_more", 0, "unclear");
    assert!((60..120).contains(&number(&unclear["runs_needed"])), "{unclear}");
    assert!(lab.run("diff few few_more").stdout.contains("runs of each would decide"));
    assert_gate(&lab, "few few_more --fail-unclear", 1, "unclear");
}

#[test]
fn dividing_by_the_work_leaves_an_untouched_function_unchanged() {
    let lab = Lab::new();
    lab.write("before", "main;parse 100000\nmain;query 500000\n");
    lab.write("after", "main;parse 300000\nmain;query 300000\n");
    assert_eq!(function(&lab.json("diff before after"), "parse")["significant"], true);
    let report = assert_gate(&lab, "before after --work 10,30", 0, "faster");
    let parse = function(&report, "parse");
    assert_eq!(
        [&parse["before"], &parse["after"], &report["before"], &report["after"]],
        [10_000, 10_000, 60_000, 20_000]
    );
    assert!(parse["significant"] == false && report["work_units"] == 1.0);

    // The cost of one unit would round to 0.
    let text = lab.run("diff before after --work 1e6,3e6").stdout;
    assert!(text.contains("60,000 → 20,000 for 100,000 units of work"), "{text}");
    lab.write("renamed", "main;read 300000\nmain;query 300000\n");
    assert_gate(&lab, "before renamed --focus parse", 1, "invalid");
    assert_eq!(lab.attempt("diff before after --work 1,200,3,400").status, Some(2));
}
