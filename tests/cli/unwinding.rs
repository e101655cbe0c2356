//! A stack is complete, or marked with the reason. It never has an invented caller.

use crate::support::{Lab, Stacks, complete_share, number, rows, warnings};

fn recorded(build: &str, case: &str) -> (Lab, Stacks) {
    let lab = Lab::new();
    lab.sh(&format!("{build} -O2 -g -fno-builtin -falign-functions=1 frames.c -o frames"));
    lab.run(&format!("record -F 2000 -- ./frames {case}"));
    let stacks = lab.stacks();
    (lab, stacks)
}

/// Every sample in `burn` has these frames right above it.
#[track_caller]
fn assert_callers(stacks: &Stacks, callers: &[&str]) {
    let is_expected = |names: &[String]| {
        let burn = names.iter().position(|name| name == "burn");
        burn.is_some_and(|burn| burn >= callers.len() && names[burn - callers.len()..burn] == *callers)
    };
    assert!(stacks.through(&["burn"]) > 50, "{stacks:?}");
    assert_eq!(stacks.samples(is_expected), stacks.through(&["burn"]), "{stacks:?}");
}

#[test]
fn a_call_that_never_returns_is_not_given_to_the_next_function() {
    for build in ["gcc", "clang-22"] {
        let (lab, stacks) = recorded(build, "never_returns");
        assert_callers(&stacks, &["main", "never_returns", "burn_and_exit"]);
        let report = lab.json("annotate never_returns");
        let calling = rows(&report, "lines").iter().find(|row| number(&row["calls"]) > 0).unwrap();
        assert_eq!(calling["line"], lab.line("frames.c", "@line:last-call"));
    }
}

#[test]
fn an_interrupted_instruction_is_not_looked_up_one_byte_back() {
    for build in ["gcc", "gcc -static"] {
        assert_callers(&recorded(build, "interrupted").1, &["main", "wait_here", "__restore_rt", "on_timer"]);
    }
}

#[test]
fn a_realigned_frame_unwinds() {
    for build in ["gcc", "clang-22"] {
        assert_callers(&recorded(build, "realigned").1, &["main", "realigned"]);
    }
}

#[test]
fn prologues_epilogues_and_plt_stubs_unwind_under_every_linker() {
    for build in [
        "gcc",
        "gcc -fno-omit-frame-pointer",
        "gcc -fcf-protection -Wl,-z,ibtplt",
        "gcc -fuse-ld=mold",
        "clang-22 -fuse-ld=lld",
    ] {
        let (_, stacks) = recorded(build, "short_calls");
        let called_from_tiny = stacks.through(&["_start", "main", "short_calls", "tiny"]);
        assert_eq!(stacks.through(&["tiny"]), called_from_tiny, "{build}: {stacks:?}");
        assert_eq!(stacks.samples(|names| names[0].starts_with('[')), 0, "{build}: {stacks:?}");
        let (_, stacks) = recorded(build, "stuck_in_stub");
        let from_caller = stacks.through(&["_start", "main", "stuck_in_stub", "getppid@plt"]);
        assert!(from_caller > 20 && from_caller == stacks.through(&["getppid@plt"]), "{build}: {stacks:?}");
    }
}

#[test]
fn a_register_in_the_red_zone_skips_no_caller_and_remembered_states_break_no_stack() {
    let (_, stacks) = recorded("gcc -fno-omit-frame-pointer", "leaves");
    let is_whole = |leaf| stacks.through(&["main", "above_leaves", "calls_leaves", leaf]);
    assert!(stacks.through(&["in_red_zone"]) > 20 && stacks.through(&["many_states"]) > 20, "{stacks:?}");
    assert_eq!(is_whole("many_states"), stacks.through(&["many_states"]), "{stacks:?}");
    assert_eq!(is_whole("in_red_zone"), stacks.through(&["main", "in_red_zone"]), "{stacks:?}");
}

#[test]
fn longjmp_is_left_through_its_buffer() {
    let (lab, _) = recorded("gcc -U_FORTIFY_SOURCE", "jumps");
    assert!(complete_share(&lab.json("info")) > 99.0);
}

#[test]
fn a_coroutine_is_complete_at_its_start() {
    let (lab, stacks) = recorded("gcc", "coroutine");
    assert_callers(&stacks, &["__start_context", "in_coroutine"]);
    assert!(complete_share(&lab.json("info")) >= 99.0);
}

#[test]
fn the_instructions_replace_a_missing_or_wrong_table() {
    for case in ["without_table", "with_wrong_table"] {
        assert_callers(&recorded("gcc", case).1, &["main", case]);
    }
}

#[test]
fn a_frame_that_nothing_explains_breaks_the_stack_and_invents_no_caller() {
    for (case, root) in [
        ("hidden_without_table", "[broken: no unwind table]"),
        ("hidden_with_wrong_table", "[broken: the unwind table led to no call]"),
    ] {
        // The frame pointer is that of `main`, and following it would skip `main`.
        let (lab, stacks) = recorded("gcc -fno-omit-frame-pointer", case);
        assert_callers(&stacks, &[root, case]);
        assert_eq!(rows(&lab.json("tree"), "roots")[0]["name"], root);
        let info = lab.json("info");
        assert!(
            number(&info["stacks"]["broken"]) >= stacks.through(&["burn"])
                && warnings(&info).contains("broken stacks")
        );
        assert_eq!(warnings(&info).contains(".cfi directives"), case == "hidden_without_table");
    }
}

#[test]
fn a_copy_that_ends_early_is_continued_or_truncates_the_stack_with_the_reason() {
    for (case, root) in [
        ("too_deep", "[truncated: a large frame does not fit in the copy]"),
        ("untouched", "[truncated: the copy ended at an untouched page]"),
    ] {
        let (lab, stacks) = recorded("gcc -fno-stack-clash-protection", case);
        assert_callers(&stacks, &["main", "large_frame"]);

        // perf leaves the frame pointers out of such a recording.
        lab.sh(&format!(
            "perf record -N -o perf.data -e cpu-clock:u -F 1000 -m 4M --call-graph dwarf,65528 ./frames {case}"
        ));
        lab.run("import perf.data");
        let stacks = lab.stacks();
        assert_callers(&stacks, &[root, "large_frame"]);
        assert!(number(&lab.json("info")["stacks"]["truncated"]) >= stacks.through(&["burn"]));
    }
}
