//! How the reports show system time, the kernel's frames and the states of the wall clock.

use crate::support::*;
use callsite_profile::Profile;
use callsite_profile::file::Output;
use callsite_profile::testing::{draw, draw_wall_clock};
use serde_json::{Value, json};

const IN_KERNEL: &str = "
    main:3 400
    main:4 100
    main:4;[kernel]do_syscall_64;[kernel]__x64_sys_read;[kernel]vfs_read 500
";

const WAITING: &str = "
    main:3 200000000
    main:3;[runnable] 500000000
    main:4;[blocked] 300000000
";

fn lab_with(profile: &Profile) -> Lab {
    let lab = Lab::new();
    Output::save(&lab.path("profile.callsite"), profile).unwrap();
    lab
}

/// Checks that a report has these lines, apart from the spaces at their ends.
#[track_caller]
fn assert_shows(lab: &Lab, report: &str, expected: &[&str]) {
    let shown = lab.run(report).stdout;
    assert!(expected.iter().all(|row| shown.lines().any(|line| line.trim() == row.trim())), "{shown}");
}

/// The `system`, `running`, `runnable` and `blocked` fields of a report's first line, all of which must be there.
fn first_breakdown(lab: &Lab, report: &str) -> Value {
    let report = lab.json(report);
    let field = |name| report["lines"][0].get(name).unwrap().clone();
    ["system", "running", "runnable", "blocked"].map(field).into_iter().collect()
}

#[test]
fn annotate_shows_system_time_where_the_profile_tells_it() {
    let lab = lab_with(&draw(IN_KERNEL));
    assert_shows(
        &lab,
        "annotate main",
        &[
            " self  inlined  calls   total  system  line",
            "40.0%                   40.0%             3",
            "10.0%           50.0%   60.0%   50.0%     4  → do_syscall_64 50.0%",
        ],
    );
    assert_eq!(first_breakdown(&lab, "annotate main --line 4"), json!([500, null, null, null]));
    assert_eq!(lab.json("annotate main")["function"]["system"], 500);

    let lab = lab_with(&draw("main:3 400"));
    assert!(!lab.run("annotate main").stdout.contains("system"));
    assert_eq!(first_breakdown(&lab, "annotate main"), json!([null, null, null, null]));
}

#[test]
fn the_frames_of_the_kernel_have_their_own_colour_and_are_folded_in_a_comparison() {
    let lab = lab_with(&draw(IN_KERNEL));
    let tree = lab.sh("CLICOLOR_FORCE=1 $CALLSITE tree");
    assert!(tree.contains("\x1b[35m__x64_sys_read\x1b[0m") && tree.contains("\x1b[1mmain"), "{tree:?}");
    let main = &lab.json("tree")["roots"][0];
    assert_eq!([&main["kernel"], &main["children"][0]["kernel"]], [false, true]);

    let [single, compared] =
        ["", "--base profile.callsite"].map(|base| lab.run(&format!("export --format svg {base}")).stdout);
    let frame = single.lines().find(|line| line.contains("<title>__x64_sys_read")).unwrap();
    assert!(frame.starts_with(r#"<svg class="kernel""#) && single.contains(">kernel</text>"), "{single}");
    for svg in [single, compared] {
        assert!(svg.contains("__x64_sys_read") && !svg.contains("vfs_read") && !svg.contains("do_syscall"));
    }
    assert!(lab.run("diff profile.callsite profile.callsite --json").stdout.contains("vfs_read"));
}

#[test]
fn the_wall_clock_is_split_into_running_runnable_and_blocked() {
    let lab = lab_with(&draw_wall_clock(WAITING));
    assert_shows(
        &lab,
        "lines",
        &[
            "share    cost  running  runnable  blocked  line           function",
            "70.0%  700 ms   200 ms    500 ms           /app/main.c:3  main",
            "30.0%  300 ms                      300 ms  /app/main.c:4  main",
        ],
    );
    assert_shows(
        &lab,
        "annotate main",
        &[
            " self  inlined  calls   total  runnable  blocked  line",
            "20.0%           50.0%   70.0%     50.0%              3  → [runnable] 50.0%",
            "                30.0%   30.0%              30.0%     4  → [blocked] 30.0%",
        ],
    );
    for report in ["lines", "annotate main"] {
        assert_eq!(first_breakdown(&lab, report), json!([null, 200_000_000, 500_000_000, 0]));
    }
}

#[test]
fn the_summary_of_a_recording_shows_the_time_that_was_blocked() {
    let lab = Lab::new();
    lab.sh("gcc -O2 -g waits.c -o waits -pthread");
    let summary = lab.run("record --wall ./waits").stderr;
    let titles = summary.lines().find(|line| line.trim_start().starts_with("share")).unwrap();
    assert!(titles.contains("  blocked  "), "{summary}");
    let lines = lab.json("lines");
    let blocked_in = |function: &str| -> u64 {
        let own = rows(&lines, "lines").iter().filter(|row| row["function"] == function);
        own.map(|row| number(&row["blocked"])).sum()
    };
    assert!(blocked_in("nap") > 300_000_000 && blocked_in("spin") < 100_000_000, "{lines:#}");
}
