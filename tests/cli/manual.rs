//! The examples in `--help` and in the man pages.

use crate::support::Lab;

#[test]
fn every_man_page_has_the_examples_of_its_help() {
    let lab = Lab::new();
    lab.run("man pages");
    let files = lab.sh("ls pages");
    assert!(files.contains("callsite.1") && files.contains("callsite-pgo-train.1"), "{files}");
    for file in files.lines() {
        let page = lab.sh(&format!("cat pages/{file}"));
        let (_, section) = page.split_once("\n.SH EXAMPLES\n").unwrap_or_else(|| panic!("{file}"));
        let (section, _) = section.split_once("\n.SH \"EXIT STATUS\"\n").unwrap_or_else(|| panic!("{page}"));
        let text = section.lines().filter(|line| !line.starts_with('.')).map(without_roff_escapes);
        let in_page = Vec::from_iter(text);

        let subcommand = file.trim_start_matches("callsite").trim_end_matches(".1").replace('-', " ");
        let help = lab.run(&format!("{subcommand} --help")).stdout;
        let (_, section) = help.split_once("\nExamples:\n").unwrap_or_else(|| panic!("{help}"));
        // The help puts each command before its description, and the man page puts it after.
        let lines = Vec::from_iter(section.lines().map(str::trim));
        let in_help = Vec::from_iter(lines.chunks(2).flat_map(|example| [example[1], example[0]]));

        assert!(!in_page.is_empty(), "{file}");
        assert_eq!(in_page, in_help, "{file}");
    }
    assert_eq!(lab.run("man").stdout, lab.sh("cat pages/callsite.1"));
}

fn without_roff_escapes(line: &str) -> String {
    line.replace(r"\fB", "").replace(r"\fR", "").replace(r"\-", "-").replace(r"\*(Aq", "'")
}
