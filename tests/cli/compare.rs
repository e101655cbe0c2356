//! `compare`, which records two commands in shuffled rounds.

use crate::support::{Background, Lab, assert_refused, function, number, parse, real, wait_until};
use std::process::Stdio;

#[test]
fn the_commands_take_turns_until_the_answer_is_clear() {
    let lab = Lab::new();
    lab.sh("gcc -O2 -g gate.c -o gate");
    let output = lab.attempt("compare 'echo a >>order; ./gate 100' 'echo b >>order; ./gate 150' --repeat 30 --fail-above 10 --json");
    let report = parse(&output.stdout);
    assert!(
        output.status == Some(1) && report["verdict"] == "slower" && report["paired"] == true,
        "{output:?}"
    );
    assert!((1.3..1.6).contains(&real(&report["ratio"])) && function(&report, "work")["significant"] == true);

    // The first round is a warm-up.
    let order = lab.sh("tr -d '\\n' <order");
    let rounds = number(&lab.json("info -i before.callsite")["runs"]);
    assert!((5..30).contains(&rounds) && order.len() as u64 == 2 * (rounds + 1), "{order}");
    assert!(order.as_bytes().chunks(2).all(|round| round[0] != round[1]), "{order}");
    let saved = parse(&lab.attempt("diff before.callsite after.callsite --fail-above 10 --json").stdout);
    assert_eq!(saved, report);

    let report = lab.json("compare './gate 20' './gate 20' --repeat 2 -o one,other");
    assert!(report["before_runs"] == 2 && lab.json("info -i other")["command"][0] == "./gate");
}

#[test]
fn a_command_that_fails_ends_the_comparison_at_once() {
    let lab = Lab::new();
    lab.sh("gcc -O2 -g gate.c -o gate");
    let output = lab.attempt("compare './gate 20' 'echo >>runs; ./gate 20 fail' --fail-above 5");
    assert!(output.status == Some(1) && output.stdout.starts_with("invalid: "), "{output:?}");
    assert!(output.stderr.contains("The second command failed, and said: no input"), "{output:?}");
    assert_eq!(lab.sh("cat runs"), "\n");
    assert_refused(
        lab.attempt("compare './gate 20' './missing 20'"),
        1,
        "cannot run ./missing: file not found",
    );
    assert_refused(lab.attempt("compare './gate 20' './gate 20' -o gate,other"), 1, "gate");
    assert_refused(lab.attempt("compare true true -o gate.c,other"), 1, "gate.c is not a callsite profile");
    assert!(
        lab.sh("echo data | $CALLSITE compare true true 2>&1 || true").contains("standard input is a pipe")
    );
    let piped = lab.attempt("compare 'yes | ./gate 20 | cat' './gate 20 crash | cat'");
    assert!(
        piped.status == Some(1) && piped.stdout.contains("later program was killed by signal 6"),
        "{piped:?}"
    );
    assert_refused(lab.attempt("compare true true --bin app"), 2, "need --rev");
}

#[test]
fn an_interrupt_keeps_the_rounds_that_have_ended() {
    let lab = Lab::new();
    lab.sh("gcc -O2 -g gate.c -o gate");
    let third_round_hangs =
        "'./gate 20; echo >>runs; test $(wc -l <runs) -lt 4 || { touch hung; exec sleep 100; }'";
    let mut comparison = Background::start(
        lab.callsite(&format!("compare './gate 20' {third_round_hangs}")).stdout(Stdio::null()),
    );
    wait_until(|| lab.path("hung").exists());
    comparison.signal_group(libc::SIGINT);
    assert_eq!(comparison.status(), Some(0));
    assert_eq!(lab.json("diff before.callsite after.callsite")["after_runs"], 2);
}

#[test]
fn a_cargo_project_is_compared_with_a_revision_and_left_as_it_is() {
    let lab = Lab::new();
    lab.write("project/app/Cargo.toml", "[package]\nname = 'app'\nedition = '2024'\n");
    lab.write("project/Cargo.toml", "[workspace]\nmembers = ['app']\nresolver = '3'\n");
    lab.write(
        "project/app/src/main.rs",
        "#[inline(never)]\nfn count(limit: u64) { for i in 0..limit { std::hint::black_box(i); } }\n\
         fn main() { count(std::env::args().nth(1).unwrap().parse::<u64>().unwrap() * 1_000_000); }\n",
    );
    let state = "git status --porcelain --ignored=no; git stash list; git worktree list; git rev-parse HEAD; cat app/src/main.rs";
    let before = lab.sh(&format!(
        "cd project; git init -q; printf 'target\\nCargo.lock\\n' >.gitignore; git add .
        git -c user.name=test -c user.email=test@localhost commit -qm first
        sed -i s/1_000_000/8_000_000/ app/src/main.rs; {state}"
    ));
    let compare = "cd project/app; XDG_CACHE_HOME=$PWD/../../cache $CALLSITE compare -o ../../a,../../b";
    let report = parse(&lab.sh(&format!("{compare} --rev HEAD --repeat 12 --json -- 30")));
    assert!(
        report["verdict"] == "slower" && function(&report, "app::count")["significant"] == true,
        "{report}"
    );
    assert_eq!(lab.sh(&format!("cd project; {state}")), before);
    assert!(lab.run("diff a b --annotate main").stdout.contains("! fn main()"));
    assert!(
        lab.sh(&format!("{compare} --rev nowhere 2>&1 || true")).contains("git knows no revision nowhere")
    );
}
