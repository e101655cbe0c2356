//! Writing a flame graph as one SVG file. The picture is complete without its script, which adds zoom and search.

mod header;
mod labels;

use crate::diff_text::CostFormatter;
use callsite_analysis::Report;
use callsite_analysis::comparisons::diff::Overall;
use callsite_analysis::reports::tree::{Node, Tree};
use callsite_profile::text::sanitize::sanitize;
use callsite_profile::text::units;
use header::Header;
use std::io::{Result, Write};

// These sizes are in pixels.
const WIDTH: u32 = 1200;
const ROW_HEIGHT: usize = 17;

const STYLE: &str = "
text, input, button, label, output { font: 12px system-ui, sans-serif; fill: #1b1b1f }
.title { font-size: 16px; font-weight: 600 }
.verdict { font-size: 16px; font-weight: 600 }
.faster { fill: #1c56b8 } .slower { fill: #a34a00 } .invalid { fill: #b3261e }
.quiet { fill: #5c5f66 }
#frames svg { cursor: pointer }
rect { stroke: #fff }
.own rect { fill: #f6a04d }
.own.inlined rect { fill: #fdd9ad }
.library rect { fill: #9db8d9 }
.library.inlined rect { fill: #d9e4f2 }
.kernel rect { fill: #74d0c1 }
.kernel.inlined rect { fill: #c6ece6 }
.missing rect { fill: #c9c9c9 }
.same rect { fill: #e3e3e6 }
.up1 rect { fill: #fdd9b5 } .up2 rect { fill: #f9b06a } .up3 rect { fill: #f0852d }
.down1 rect { fill: #d0e3f7 } .down2 rect { fill: #9cc4ee } .down3 rect { fill: #64a3e3 }
.inlined text { font-style: italic }
#frames .match rect { fill: #e07bf0 }
#frames .above { opacity: 0.55 }
#frames svg:hover rect { stroke: #1b1b1f }
#frames .current rect { stroke: #1b1b1f; stroke-width: 4 }
.hidden { display: none }
";

/// Escapes text for XML, and replaces the characters that XML has no way to write.
fn escape(text: &str) -> String {
    sanitize(text)
        .replace(['\u{fffe}', '\u{ffff}'], "\u{fffd}")
        .replace('&', "&amp;")
        .replace('<', "&lt;")
        .replace('>', "&gt;")
        .replace('\'', "&apos;")
        .replace('"', "&quot;")
}

/// Returns the CSS classes that give a frame its colour.
fn colour_class(node: &Node) -> String {
    let kind = if let Some(delta) = node.delta {
        ["down3", "down2", "down1", "same", "up1", "up2", "up3"][(delta.grade() + 3) as usize]
    } else if node.kernel {
        "kernel"
    } else if node.own || node.may_be_own {
        "own"
    } else if node.is_missing {
        "missing"
    } else {
        "library"
    };
    format!("{kind}{}", if node.inlined { " inlined" } else { "" })
}

/// Returns the attributes from which the script adds up the matches of a search in each profile.
fn both_costs(before: u64, after: u64) -> String {
    format!(r#" data-before="{before}" data-after="{after}""#)
}

/// Returns the attributes from which the script searches a frame's name, and fits its label after a zoom.
fn name_attributes(name: &str) -> String {
    let name = sanitize(name);
    let [short, shortest] = labels::shorter_forms(&name).map(|form| form.chars().count());
    format!(r#" data-name="{}" data-lengths="{short} {shortest}""#, escape(&name))
}

/// Writes the flame graph of a call tree. `overall` is given if the tree compares two profiles. If their costs mean
/// nothing, the picture has only the verdict. `filters` are the flags that narrowed the tree.
pub fn write(
    report: &Report<Tree>,
    overall: Option<Overall>,
    title: &str,
    filters: &str,
    out: &mut dyn Write,
) -> Result<()> {
    let (event, nodes, total) = (&report.event, &report.body.nodes, report.selected.total);
    let wording = overall.map(|overall| CostFormatter { event, overall });
    let has_frames = wording.as_ref().is_none_or(CostFormatter::has_table);
    let header = match &wording {
        Some(wording) => Header::of_comparison(title, wording),
        None => Header::of_profile(title, filters, report),
    };
    let rows = nodes.iter().filter(|_| has_frames).map(|node| node.depth + 1).max().unwrap_or(0);
    let height = header.height + ROW_HEIGHT * (rows + 1);
    writeln!(out, r#"<?xml version="1.0" encoding="UTF-8"?>"#)?;
    writeln!(
        out,
        r#"<svg xmlns="http://www.w3.org/2000/svg" width="{WIDTH}" height="{height}" data-total="{total}" data-whole="{}" data-omitted="{}">"#,
        event.total, report.body.omitted.cost
    )?;
    writeln!(out, r##"<style>{STYLE}</style><rect width="100%" height="100%" fill="#fff"/>"##)?;
    if !has_frames {
        return writeln!(out, "{}</svg>", header.markup);
    }
    writeln!(out, r#"<g id="frames">"#)?;

    // For each depth, this holds the cost to the left of the next frame.
    let mut starts = vec![0];
    for node in nodes {
        let start = starts[node.depth];
        starts.truncate(node.depth);
        starts.extend([start + node.total, start]);
        let [x, width] = [start, node.total].map(|cost| cost as f64 * 100.0 / total.max(1) as f64);
        let label = escape(&labels::fit(&sanitize(&node.name), width * f64::from(WIDTH) / 100.0));
        let cost = match wording.as_ref().zip(node.delta) {
            Some((wording, delta)) => wording.describe(delta),
            None => format!(
                "{}, {}",
                units::cost(node.total, event.unit),
                units::percent(node.total, event.total)
            ),
        };
        let declaration = node.declared.file.as_ref().map(|file| {
            format!(", {}:{}", callsite_profile::names::file_name(file), node.declared.line.unwrap_or(0))
        });
        writeln!(
            out,
            r#"<svg class="{}" x="{x:.4}%" y="{}" width="{width:.4}%" height="{ROW_HEIGHT}" data-start="{start}" data-total="{}"{}{}><title>{}{} ({}{})</title><rect width="100%" height="100%"/><text x="3" y="12.5">{label}</text></svg>"#,
            colour_class(node),
            header.height + ROW_HEIGHT * node.depth,
            node.total,
            node.delta.map(|delta| both_costs(delta.before, delta.after)).unwrap_or_default(),
            name_attributes(&node.name),
            escape(&node.name),
            match node {
                Node { inlined: true, .. } => " [inlined]",
                Node { tail_call: true, .. } => " [tail call]",
                _ => "",
            },
            escape(&cost),
            escape(&declaration.unwrap_or_default()),
        )?;
    }
    // The header comes last, so that it covers the frames when the script keeps it in sight.
    let background = format!(r##"<rect width="100%" height="{}" fill="#fff"/>"##, header.height - 2);
    writeln!(out, r#"</g><g id="header">{background}{}</g>"#, header.markup)?;
    writeln!(out, "<script><![CDATA[\n{}]]></script></svg>", include_str!("zoom.js"))
}
