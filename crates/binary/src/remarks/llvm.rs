//! Reading LLVM's optimisation records, which have one YAML document for each remark. A file can have gigabytes, so it
//! is read one document at a time, and only the documents about a wanted line are parsed.

use super::RawRemark;
use callsite_profile::RemarkKind;
use saphyr_parser::{Event, Parser};
use std::io;

/// A longer record is cut off. Real records have a few kilobytes.
const MAX_RECORD_SIZE: usize = 1 << 20;

pub fn starts_record(line: &str) -> bool {
    line.starts_with("--- !")
}

/// Calls `on_remark` for each record whose line number `is_wanted`. Returns how many of those records are damaged.
pub fn read(
    lines: impl Iterator<Item = io::Result<String>>,
    is_wanted: impl Fn(u32) -> bool,
    mut on_remark: impl FnMut(RawRemark),
) -> io::Result<usize> {
    let (mut record, mut damaged) = (String::new(), 0);
    // A record is handled when the next one starts, so an extra start is added at the end.
    for line in lines.chain([Ok("--- !".to_owned())]) {
        let line = line?;
        if starts_record(&line) {
            if first_line_number(&record).is_some_and(&is_wanted) {
                match parse(&record) {
                    Some(remark) => on_remark(remark),
                    None => damaged += 1,
                }
            }
            record.clear();
        }
        if (starts_record(&line) || !record.is_empty()) && record.len() < MAX_RECORD_SIZE {
            record.extend([&line, "\n"]);
        }
    }
    Ok(damaged)
}

/// Finds the remark's line number without parsing the YAML.
fn first_line_number(record: &str) -> Option<u32> {
    record.split_once("Line:")?.1.trim_start().split(|c: char| !c.is_ascii_digit()).next()?.parse().ok()
}

fn parse(record: &str) -> Option<RawRemark> {
    let mut remark = RawRemark::default();
    // For each mapping that is open, the key whose value comes next or is being read.
    let mut keys: Vec<Option<String>> = Vec::new();
    for event in Parser::new_from_str(record) {
        match event.ok()?.0 {
            Event::MappingStart(_, tag) => {
                remark.kind = match tag.as_ref().map(|tag| tag.suffix.as_str()) {
                    Some("Passed") => RemarkKind::Passed,
                    Some("Missed" | "Failure") => RemarkKind::Missed,
                    Some(_) => RemarkKind::Analysis,
                    None => remark.kind,
                };
                keys.push(None);
            }
            Event::MappingEnd => {
                keys.pop();
                // `Args` is a list of mappings, so it remains the current key until the list ends.
                if let Some(key) = keys.last_mut()
                    && key.as_deref() != Some("Args")
                {
                    *key = None;
                }
            }
            Event::SequenceEnd => *keys.last_mut()? = None,
            Event::Scalar(text, ..) if keys.last()?.is_none() => *keys.last_mut()? = Some(text.into_owned()),
            Event::Scalar(text, ..) => {
                match Vec::from_iter(keys.iter().flatten().map(String::as_str))[..] {
                    ["Pass"] => remark.pass = text.into_owned(),
                    ["Function"] => remark.function = Some(text.into_owned()),
                    ["DebugLoc", "File"] => remark.file = text.into_owned(),
                    ["DebugLoc", "Line"] => remark.line = text.parse().ok()?,
                    ["Args", _] => remark.text.push_str(&text),
                    _ => {}
                }
                *keys.last_mut()? = None;
            }
            _ => {}
        }
    }
    (!remark.pass.is_empty()).then_some(remark)
}

#[test]
fn a_record_gives_its_own_line_and_the_text_of_its_arguments() {
    let records = "--- !Missed\nPass: inline\nName: TooCostly\nDebugLoc: { File: 'a b.c', Line: 7,\n   Column: 3 }\nFunction: main\nArgs:\n  - Callee: step\n    DebugLoc: { File: other.c, Line: 1, Column: 0 }\n  - String: ' isn''t inlined'\n...\n--- !Passed\nPass: [\nDebugLoc: { Line: 7\n--- !Passed\nPass: licm\nDebugLoc: { File: a.c, Line: 9 }\n";
    let mut all = Vec::new();
    let damaged =
        read(records.lines().map(|line| Ok(line.to_owned())), |line| line == 7, |remark| all.push(remark))
            .unwrap();
    let expected = RawRemark {
        file: "a b.c".into(),
        line: 7,
        function: Some("main".into()),
        pass: "inline".into(),
        kind: RemarkKind::Missed,
        text: "step isn't inlined".into(),
    };
    assert_eq!((all, damaged), (vec![expected], 1));
}
