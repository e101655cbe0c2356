//! How text reports and progress look in a terminal and in a pipe.

use crate::support::Lab;

const REPORTS: [&str; 11] = [
    "loops",
    "remarks",
    "annotate split --asm",
    "annotate spin --att",
    "lines",
    "top",
    "top --by instantiation",
    "tree",
    "tree --callers",
    "annotate spin",
    "info",
];

/// Records a program whose source has terminal escape sequences in a comment.
fn record_with_escapes_in_source() -> Lab {
    let lab = Lab::new();
    lab.sh("sed -i 's|// @line:spin|/* \\x1b[2J\\x07 */|' spin.h; g++ -O2 -g identity.cpp identity_other.cpp -o program");
    lab.run("record -- ./program");
    lab
}

/// Runs a command in a pseudo-terminal of the given width, and returns what it printed.
fn in_terminal(lab: &Lab, columns: usize, command: &str) -> String {
    lab.sh(&format!("TERM=xterm script -qec 'stty cols {columns} rows 24; {command}' /dev/null"))
}

#[test]
fn reports_fit_the_terminal_in_colour_and_are_plain_elsewhere() {
    let lab = record_with_escapes_in_source();
    for report in REPORTS {
        for columns in [50, 80] {
            let shown = in_terminal(&lab, columns, &format!("$CALLSITE {report}"));
            assert!(
                shown.contains("\x1b[1m") && !shown.contains("\x1b[2J") && !shown.contains('\x07'),
                "{shown}"
            );
            let plain = anstream::adapter::strip_str(&shown).to_string();
            assert!(plain.lines().all(|line| line.trim_end().chars().count() <= columns), "{plain}");
        }
        assert!(!in_terminal(&lab, 80, &format!("NO_COLOR=1 $CALLSITE {report}")).contains('\x1b'));
        assert!(!lab.run(report).stdout.contains(['\x1b', '…']));
    }
    assert!(in_terminal(&lab, 120, "$CALLSITE annotate spin").contains("\x1b[35mfor\x1b[0m"));
}

#[test]
fn cold_lines_fold_unless_all_are_asked_for() {
    let lab = Lab::new();
    let filler = "    sink++;\n".repeat(30);
    lab.write(
        "long.c",
        format!("#include \"spin.h\"\nint main(void) {{\n{filler}    spin(200);\n{filler}}}\n"),
    );
    lab.sh("gcc -O2 -g long.c -o program");
    lab.run("record -- ./program");
    let folded = lab.run("annotate main").stdout;
    assert_eq!((folded.matches('⋮').count(), folded.matches("sink++").count()), (2, 4), "{folded}");
    assert_eq!(lab.run("annotate main --all").stdout.matches("sink++").count(), 60);
    assert_eq!(lab.json("annotate main")["lines"].as_array().unwrap().len(), 63);
    assert_eq!(lab.json("annotate main --limit 1")["lines"][0]["text"], "    spin(200);");
}

#[test]
fn a_long_recording_shows_progress_only_in_a_terminal() {
    let lab = Lab::new();
    let shown = in_terminal(&lab, 80, "$CALLSITE record -- sleep 3");
    let last_progress = shown.rfind("samples. Ctrl-C stops.").or(shown.rfind("sample. Ctrl-C"));
    let scroll_region_reset = shown.rfind("\x1b[r");
    assert!(last_progress.is_some() && last_progress < scroll_region_reset, "{shown:?}");
    assert!(!lab.run("record -- sleep 2").stderr.contains("Recording"));
}
