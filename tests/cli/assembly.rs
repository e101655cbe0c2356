//! Instructions, tied to the lines that own them, from the profile alone.

use crate::support::{Lab, number, rows};
use serde_json::Value;

fn sum(rows: &[Value], field: &str) -> u64 {
    rows.iter().map(|row| number(&row[field])).sum()
}

/// With and without propagation, and for the function as for its hottest line.
#[track_caller]
pub fn assert_instructions_add_up(lab: &Lab, function: &str) {
    let hottest = lab.json(&format!("annotate {function} --limit 1"))["lines"][0].clone();
    let one_line = format!("--line {}:{}", hottest["file"].as_str().unwrap(), hottest["line"]);
    for options in ["", "--no-propagate", &one_line, &format!("{one_line} --no-propagate")] {
        let report = lab.json(&format!("annotate {function} --asm {options}"));
        let (lines, instructions) = (rows(&report, "lines"), rows(&report, "instructions"));
        assert_eq!(sum(instructions, "cost"), sum(lines, "self") + sum(lines, "inlined"), "{options}");
        assert_eq!(sum(instructions, "calls"), sum(lines, "calls"), "{options}");
        for instruction in instructions {
            let owner = &instruction["chain"][number(&instruction["owner"]) as usize];
            assert_eq!(owner["function"], report["function"]["name"]);
            assert!(!options.contains("--line") || owner["line"] == hottest["line"]);
            assert!(
                !options.contains("--no-propagate")
                    || instruction["owner"] == 0
                    || number(&instruction["calls"]) > 0
            );
        }
    }
}

fn texts(lab: &Lab, arguments: &str) -> Vec<String> {
    rows(&lab.json(&format!("annotate {arguments}")), "instructions")
        .iter()
        .map(|row| row["text"].as_str().unwrap().to_owned())
        .collect()
}

#[test]
fn instructions_agree_with_objdump_and_calls_are_named() {
    for (build, library_call) in [
        ("gcc", "call strlen@plt"),
        ("gcc -fno-plt", "] <strlen>"),
        ("gcc -fuse-ld=mold", "call strlen@plt"),
        ("clang-22 -fuse-ld=lld", "call strlen@plt"),
    ] {
        let lab = Lab::new();
        lab.sh(&format!("{build} -O2 -g shapes.c -o shapes"));
        lab.run("record -F 3000 -- ./shapes");
        let dumped = lab.sh("objdump --no-show-raw-insn --disassemble=switched shapes | grep -Eo '^ +[0-9a-f]+:'; rm shapes shapes.c");
        let addresses = Vec::from_iter(
            dumped.lines().map(|line| u64::from_str_radix(line.trim().trim_end_matches(':'), 16).unwrap()),
        );
        let report = lab.json("annotate switched --asm");
        let listed = rows(&report, "instructions").iter().filter(|row| row["cold"] == false);
        assert_eq!(Vec::from_iter(listed.map(|row| number(&row["address"]))), addresses, "{build}");

        let calling = texts(&lab, "calling --asm");
        assert!(
            calling.contains(&"call helper".to_owned())
                && calling.iter().any(|text| text.ends_with(library_call)),
            "{calling:?}"
        );
        assert!(texts(&lab, "calling --att").iter().any(|text| text.contains("%r")));
        assert!(texts(&lab, "undecodable --asm").contains(&".byte 0x06".to_owned()));
        assert_instructions_add_up(&lab, "calling");
        let shown = lab.run("annotate scalar --asm").stdout;
        assert!(
            shown.contains('▶')
                && shown.contains("↻ loop")
                && shown.matches("just after the slow one").count() == 1,
            "{shown}"
        );
    }
}

#[test]
fn a_cold_part_is_shown_with_its_function() {
    let lab = Lab::new();
    lab.sh("g++ -O2 -g identity.cpp identity_other.cpp -o identity");
    lab.run("record -- ./identity");
    let report = lab.json("annotate split --asm");
    let cost = |cold: bool| {
        rows(&report, "instructions")
            .iter()
            .filter(|row| row["cold"] == cold)
            .map(|row| number(&row["cost"]))
            .sum::<u64>()
    };
    assert!(cost(true) > 0 && cost(false) > 0);
    assert!(lab.run("annotate split --asm").stdout.contains("in the cold part of split"));
}

#[test]
fn the_command_that_a_line_prints_steps_into_its_callee() {
    let lab = Lab::new();
    lab.sh("./build.sh . dispatch");
    lab.run("record -o 'my profile' -- ./dispatch 40000000");
    let mut command = "callsite annotate dispatch -i 'my profile'".to_owned();
    for (marker, callee) in [("@line:decode", "decode"), ("@line:decode-mix", "mix")] {
        let at_line =
            format!("{} --line {}", command.trim_start_matches("callsite "), lab.line("dispatch.c", marker));
        let listed = lab.json(&at_line)["lines"][0]["callees"][0].clone();
        command = lab
            .run(&at_line)
            .stdout
            .lines()
            .map(str::trim)
            .find(|line| line.starts_with("callsite annotate"))
            .unwrap()
            .to_owned();
        let inside = lab.json(command.trim_start_matches("callsite "));
        assert_eq!(
            (&inside["function"]["name"], &inside["function"]["total"]),
            (&callee.into(), &listed["total"])
        );
    }
    let shown = lab.run(command.trim_start_matches("callsite ")).stdout;
    assert!(shown.contains("100.0%") && shown.contains("in this scope"), "{shown}");
    assert!(lab.attempt("annotate mix -i 'my profile' --line 999").stderr.contains("has no line 999"));
    assert!(
        lab.attempt("annotate encode -i 'my profile' --scope decode")
            .stderr
            .contains("no instance of encode is under decode")
    );
}
