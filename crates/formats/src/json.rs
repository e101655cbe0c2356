//! Writing reports as JSON, and recognising JSON that was given as a profile.

use callsite_analysis::Report;
use callsite_analysis::reports::tree::Tree;
use serde::Serialize;
use serde::de::IgnoredAny;
use std::io::{Result, Write};

/// Whether the text starts with a JSON object or array. The text may end before that does.
pub fn fits(text: &str) -> bool {
    if !text.starts_with(['{', '[']) {
        return false;
    }
    let mut values = serde_json::Deserializer::from_str(text).into_iter::<IgnoredAny>();
    match values.next() {
        // In folded stacks, a frame such as `[1]` has more frames or a count after it on its line.
        Some(Ok(_)) => text[values.byte_offset()..].lines().next().is_none_or(|rest| rest.trim().is_empty()),
        Some(Err(error)) => error.is_eof(),
        None => false,
    }
}

pub fn write(value: &impl Serialize, out: &mut dyn Write) -> Result<()> {
    serde_json::to_writer(&mut *out, value)?;
    writeln!(out)
}

/// Writes a call tree with its nodes nested. It does not recurse, because a tree can be thousands of frames deep.
pub fn write_tree(report: &Report<Tree>, out: &mut dyn Write) -> Result<()> {
    open_with_list(report, "roots", out)?;
    let mut open_nodes = 0;
    for node in &report.body.nodes {
        if node.depth < open_nodes {
            write!(out, "{},", "]}".repeat(open_nodes - node.depth))?;
        }
        open_with_list(node, "children", out)?;
        open_nodes = node.depth + 1;
    }
    writeln!(out, "{}", "]}".repeat(open_nodes + 1))
}

/// Writes an object, and leaves one more field of it open as a list.
fn open_with_list(object: &impl Serialize, field: &str, out: &mut dyn Write) -> Result<()> {
    let object = serde_json::to_string(object)?;
    write!(out, "{},\"{field}\":[", object.strip_suffix('}').unwrap_or(&object))
}

#[test]
fn json_is_told_from_folded_stacks() {
    for text in ["{\"a\": 1}\n{\"a\": 2}\n", "[{\"name\": \"ma", "[\n  {\n    \"a\": 5\n"] {
        assert!(fits(text), "{text}");
    }
    for text in ["[{unknown};a 5\n", "[1];a 5\n", "{\"a\"};b 5\n", "[unknown] 5\n"] {
        assert!(!fits(text), "{text}");
    }
}
