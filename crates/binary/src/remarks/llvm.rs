//! LLVM's optimisation records: a YAML document for each remark. The files can have gigabytes, so
//! they are taken a document at a time, and only those on a wanted line are parsed.

use super::Said;
use callsite_profile::RemarkKind;
use saphyr_parser::{Event, Parser};
use std::io;

/// Real records have a few kilobytes.
const LARGEST_RECORD: usize = 1 << 20;

pub fn starts_record(line: &str) -> bool {
    line.starts_with("--- !")
}

/// Returns the number of records that are damaged.
pub fn read(
    lines: impl Iterator<Item = io::Result<String>>,
    is_wanted: impl Fn(u32) -> bool,
    mut take: impl FnMut(Said),
) -> io::Result<usize> {
    let (mut record, mut damaged) = (String::new(), 0);
    // One more start ends the last record.
    for line in lines.chain([Ok("--- !".to_owned())]) {
        let line = line?;
        if starts_record(&line) {
            if first_line_number(&record).is_some_and(&is_wanted) {
                match parse(&record) {
                    Some(said) => take(said),
                    None => damaged += 1,
                }
            }
            record.clear();
        }
        if (starts_record(&line) || !record.is_empty()) && record.len() < LARGEST_RECORD {
            record.extend([&line, "\n"]);
        }
    }
    Ok(damaged)
}

fn first_line_number(record: &str) -> Option<u32> {
    record.split_once("Line:")?.1.trim_start().split(|c: char| !c.is_ascii_digit()).next()?.parse().ok()
}

fn parse(record: &str) -> Option<Said> {
    let mut said = Said::default();
    // For each mapping that is open, the key whose value comes next or is being read.
    let mut keys: Vec<Option<String>> = Vec::new();
    for event in Parser::new_from_str(record) {
        match event.ok()?.0 {
            Event::MappingStart(_, tag) => {
                said.kind = match tag.as_ref().map(|tag| tag.suffix.as_str()) {
                    Some("Passed") => RemarkKind::Passed,
                    Some("Missed" | "Failure") => RemarkKind::Missed,
                    Some(_) => RemarkKind::Analysis,
                    None => said.kind,
                };
                keys.push(None);
            }
            Event::MappingEnd => {
                keys.pop();
                // The items of `Args` end one by one, and its key holds until the list does.
                if let Some(key) = keys.last_mut() {
                    key.take_if(|key| key != "Args");
                }
            }
            Event::SequenceEnd => *keys.last_mut()? = None,
            Event::Scalar(text, ..) if keys.last()?.is_none() => *keys.last_mut()? = Some(text.into_owned()),
            Event::Scalar(text, ..) => {
                match Vec::from_iter(keys.iter().flatten().map(String::as_str))[..] {
                    ["Pass"] => said.pass = text.into_owned(),
                    ["Function"] => said.function = Some(text.into_owned()),
                    ["DebugLoc", "File"] => said.file = text.into_owned(),
                    ["DebugLoc", "Line"] => said.line = text.parse().ok()?,
                    ["Args", _] => said.text.push_str(&text),
                    _ => {}
                }
                *keys.last_mut()? = None;
            }
            _ => {}
        }
    }
    (!said.pass.is_empty()).then_some(said)
}

#[test]
fn a_record_gives_its_own_place_and_the_text_of_its_arguments() {
    let records = "--- !Missed\nPass: inline\nName: TooCostly\nDebugLoc: { File: 'a b.c', Line: 7,\n   Column: 3 }\nFunction: main\nArgs:\n  - Callee: step\n    DebugLoc: { File: other.c, Line: 1, Column: 0 }\n  - String: ' isn''t inlined'\n...\n--- !Passed\nPass: [\nDebugLoc: { Line: 7\n--- !Passed\nPass: licm\nDebugLoc: { File: a.c, Line: 9 }\n";
    let mut all = Vec::new();
    let damaged =
        read(records.lines().map(|line| Ok(line.to_owned())), |line| line == 7, |said| all.push(said))
            .unwrap();
    let expected = Said {
        file: "a b.c".into(),
        line: 7,
        function: Some("main".into()),
        pass: "inline".into(),
        kind: RemarkKind::Missed,
        text: "step isn't inlined".into(),
    };
    assert_eq!((all, damaged), (vec![expected], 1));
}
