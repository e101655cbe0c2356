//! Runs the commands of `docs/tutorial.md`, and checks the conclusions that the tutorial draws from them.

use crate::support::{Lab, ROOT, function, number, rows, share, warnings};

/// The contents of all the `sh` code blocks of a Markdown page, in order.
fn shell_commands(page: &str) -> String {
    let blocks = page.split("\n```sh\n").skip(1);
    blocks.map(|block| block.split_once("```").expect("a code block is not closed").0).collect()
}

#[test]
fn the_tutorial_leads_from_the_first_recording_to_a_proven_gain() {
    let page = std::fs::read_to_string(format!("{ROOT}/docs/tutorial.md")).unwrap();
    let lab = Lab::new();
    // The tutorial starts in a checkout, and works in the folder `callsite-tutorial` beside it.
    let printed = lab.sh(&format!(
        "PATH=\"$(dirname \"$CALLSITE\"):$PATH\"
         mkdir checkout
         cd checkout
         ln -s '{ROOT}/workloads' workloads
         {}",
        shell_commands(&page)
    ));

    // The program runs once, then five times before the change and five times after it, with one result.
    let results: Vec<&str> = printed.lines().filter(|line| line.starts_with("result ")).collect();
    assert_eq!(results, ["result sample-00006004"; 11], "{printed}");
    assert!(page.contains(results[0]));

    // The hottest line is in `rank`, and is reached from the sort.
    let lines = lab.json("lines -i callsite-tutorial/profile.callsite");
    let hottest = &rows(&lines, "lines")[0];
    assert_eq!(hottest["function"], "records::rank", "{lines:#}");
    assert_eq!(number(&hottest["caller"]["line"]), lab.line("callsite-tutorial/src/main.rs", "@line:sort"));

    // `rank` takes most of the time (about 90%), although it has no symbol.
    let top = lab.json("top -i callsite-tutorial/profile.callsite");
    assert!(share(&top, &function(&top, "records::rank")["total"]) > 50.0, "{top:#}");
    let symbols = lab.json("top --by symbol -i callsite-tutorial/profile.callsite");
    assert!(rows(&symbols, "functions").iter().all(|row| row["name"] != "records::rank"), "{symbols:#}");

    // The program becomes about 6 times as fast, and `rank` about 80 times. The bounds are far below
    // those factors, so that a busy machine cannot fail the test.
    let diff = lab.json("diff callsite-tutorial/before.callsite callsite-tutorial/after.callsite");
    for (runs, profile) in [("before_runs", "earlier"), ("after_runs", "later")] {
        // A run that the machine has slowed down is left out as an outlier, and a warning then names it.
        let has_outlier = warnings(&diff).contains(&format!("of the {profile} profile, whose cost is far"));
        assert_eq!(number(&diff[runs]) + u64::from(has_outlier), 5, "{diff:#}");
    }
    assert_eq!(diff["significant"], true, "{diff:#}");
    assert!(number(&diff["before"]) > 2 * number(&diff["after"]), "{diff:#}");
    let rank = function(&diff, "records::rank");
    assert_eq!(rank["here"]["significant"], true, "{rank:#}");
    assert!(number(&rank["before"]) > 10 * number(&rank["after"]), "{rank:#}");
}
