//! Reports as JSON.

use callsite_analysis::Report;
use callsite_analysis::reports::tree::Tree;
use serde::Serialize;
use std::io::{Result, Write};

pub fn write(value: &impl Serialize, out: &mut dyn Write) -> Result<()> {
    serde_json::to_writer(&mut *out, value)?;
    writeln!(out)
}

/// Nests the nodes without recursion, which a stack of thousands of frames would overflow.
pub fn write_tree(report: &Report<Tree>, out: &mut dyn Write) -> Result<()> {
    open_with_list(report, "roots", out)?;
    let mut open = 0;
    for node in &report.body.nodes {
        if node.depth < open {
            write!(out, "{},", "]}".repeat(open - node.depth))?;
        }
        open_with_list(node, "children", out)?;
        open = node.depth + 1;
    }
    writeln!(out, "{}", "]}".repeat(open + 1))
}

/// Writes an object, and leaves one more field of it open as a list.
fn open_with_list(object: &impl Serialize, field: &str, out: &mut dyn Write) -> Result<()> {
    let object = serde_json::to_string(object)?;
    write!(out, "{},\"{field}\":[", object.strip_suffix('}').unwrap_or(&object))
}
