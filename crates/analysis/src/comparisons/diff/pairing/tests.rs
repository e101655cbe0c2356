//! Tests of following functions and lines through an edit. The profiles are drawn as text.

use super::{Line, Pair, Pairing};
use crate::comparisons::diff::side::BEFORE;
use callsite_profile::testing::draw;
use callsite_profile::{FunctionId, Profile, Source, SourceLine};
use std::num::NonZeroU32;

/// Draws a profile with this source. Each function is declared on the first line that has its name before a `(`.
fn build(drawing: &str, text: &str) -> Profile {
    let mut profile = draw(drawing);
    for file in &mut profile.tables.files {
        file.source = Source::Text { text: text.into(), has_changed: false };
    }
    for function in &mut profile.tables.functions {
        let name = format!("{}(", function.name.rsplit("::").next().unwrap());
        function.declared.line =
            NonZeroU32::new(text.lines().position(|line| line.contains(&name)).unwrap() as u32 + 1);
    }
    profile
}

/// Where each line of the earlier `work` is in the later one, or 0 if it is gone. Each side is a text and the last line
/// that has code.
fn lines(sides: [(&str, u32); 2]) -> Vec<u32> {
    let profiles = sides.map(|(text, last)| build(&format!("work:{last} 1"), text));
    let pairing = Pairing::new(profiles.each_ref());
    let file = profiles[BEFORE].tables.functions[FunctionId(0)].declared.file;
    let follow =
        |line| match pairing.line(BEFORE, FunctionId(0), SourceLine { file, line: NonZeroU32::new(line) }) {
            Line::Now(at) => at.line.unwrap().get(),
            Line::Gone(_) => 0,
        };
    (1..=sides[BEFORE].0.lines().count() as u32).map(follow).collect()
}

#[test]
fn a_line_at_the_end_of_a_loop_is_not_paired_with_the_closing_brace() {
    let short = ("work() {\n for (;;) {\n  first();\n }\n}", 3);
    let long = ("work() {\n for (;;) {\n  first();\n  second();\n }\n}", 4);
    assert_eq!(lines([short, long]), [1, 2, 3, 5, 6]);
    assert_eq!(lines([long, short]), [1, 2, 3, 0, 4, 5]);
}

#[test]
fn the_brace_of_a_new_block_is_not_taken_for_that_of_the_loop() {
    let short = ("work() {\n for (;;) {\n  first();\n }\n}", 3);
    let long = ("work() {\n for (;;) {\n  first();\n  if (x) {\n   second();\n  }\n }\n}", 5);
    assert_eq!(lines([short, long]), [1, 2, 3, 7, 8]);
    assert_eq!(lines([long, short]), [1, 2, 3, 0, 0, 0, 4, 5]);
}

#[test]
fn an_edited_line_is_followed_beside_a_new_one() {
    let before = ("work() {\n total += weight(item, 1);\n}", 2);
    let after = ("work() {\n log();\n total += weight(item, 2);\n flush();\n}", 4);
    assert_eq!(lines([before, after]), [1, 3, 5]);
}

/// The renames between two builds, each of which is a drawing and a text.
fn renames(sides: [(&str, &str); 2]) -> Vec<String> {
    let profiles = sides.map(|(drawing, text)| build(drawing, text));
    let pairing = Pairing::new(profiles.each_ref());
    let describe = |pair| Some(format!("{} > {}", pairing.before_name(pair)?, pairing.newest(pair).1.name));
    (0..pairing.functions.len()).map(Pair).filter_map(describe).collect()
}

const SCAN: (&str, &str) = ("scan:3 1", "scan(n) {\n a();\n b();\n scan(n - 1);\n}\nrest() {\n c();\n}");

#[test]
fn a_rename_is_followed_if_the_function_also_moves_or_is_edited() {
    for after in [
        ("search:3 1", "search(n) {\n a();\n b();\n search(n - 1);\n}\nrest() {\n c();\n}"),
        ("search:6 1", "rest() {\n c();\n}\nsearch(n) {\n a();\n b();\n search(n - 1);\n}"),
        ("search:3 1", "search(n) {\n a();\n other();\n search(n - 1);\n}\nrest() {\n c();\n}"),
    ] {
        assert_eq!(renames([SCAN, after]), ["scan > search"], "{after:?}");
    }
}

#[test]
fn a_method_is_followed_when_its_type_is_renamed() {
    let [before, after] = ["Old", "New"]
        .map(|name| (format!("{name}::run:3 1"), format!("impl {name} {{\n run() {{\n  a();\n }}\n}}")));
    assert_eq!(renames([(&before.0, &before.1), (&after.0, &after.1)]), ["Old::run > New::run"]);
}

#[test]
fn other_functions_are_not_taken_for_a_rename() {
    let body = "(n) {\n a();\n b();\n scan(n - 1);\n}\n";
    for (drawing, text) in [
        // Another function has taken its place.
        ("search:2 1", "search(n) {\n x();\n y();\n z();\n}\nrest() {\n c();\n}".to_owned()),
        // It was copied, and only the copy was sampled.
        ("search:2 1", format!("search{body}scan{body}")),
        // It has two copies.
        (
            "left:2 1 \n right:7 1",
            format!("left{}right{}", body.replace("scan", "left"), body.replace("scan", "right")),
        ),
        // Another function of the same source was sampled.
        ("rest:7 1", SCAN.1.to_owned()),
    ] {
        assert_eq!(renames([SCAN, (drawing, &text)]), [""; 0], "{text}");
    }
}
