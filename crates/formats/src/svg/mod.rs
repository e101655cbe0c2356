//! Writing a flame graph as one SVG file. The picture is complete without its script, which adds zoom and search.

use crate::diff_text::CostFormatter;
use callsite_analysis::Report;
use callsite_analysis::comparisons::diff::Overall;
use callsite_analysis::reports::tree::{Node, Tree};
use callsite_profile::text::sanitize::sanitize;
use callsite_profile::text::units;
use std::io::{Result, Write};

// These sizes are in pixels.
const WIDTH: u32 = 1200;
const ROW_HEIGHT: usize = 17;
const HEADER_HEIGHT: usize = 78;
/// A narrower frame has no room for a name, until the script zooms in on it.
const MIN_LABELLED_PERCENT: f64 = 1.5;

/// The average width of a character, in pixels.
const CHARACTER_WIDTH: f64 = 6.5;

const STYLE: &str = "
text, input, button { font: 12px system-ui, sans-serif; fill: #1b1b1f }
.title { font-size: 16px; font-weight: 600 }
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
.tight text { text-anchor: end; transform: translateX(calc(100% - 6px)) }
.narrow text, .hidden { display: none }
";

/// The search box and the reset button, which are hidden until the script runs.
const CONTROLS: &str = r#"<foreignObject id="controls" class="hidden" x="536" y="29" width="656" height="28"><div xmlns="http://www.w3.org/1999/xhtml">
<input id="search" type="search" size="32" placeholder="Search by regular expression ( / )" aria-label="Search"/>
<button id="reset">Reset zoom</button> <output id="matched" style="font: 12px system-ui, sans-serif"/></div></foreignObject>"#;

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

fn write_legend(nodes: &[Node], is_comparison: bool, out: &mut dyn Write) -> Result<()> {
    let legend: &[_] = match is_comparison {
        true => &[("up2", "costs more"), ("down2", "costs less"), ("same", "within the noise")],
        false => &[
            ("own", "own code"),
            ("own inlined", "own, inlined"),
            ("library", "library"),
            ("library inlined", "library, inlined"),
        ],
    };
    let has_kernel = !is_comparison && nodes.iter().any(|node| node.kernel);
    for (index, (class, label)) in
        legend.iter().chain(has_kernel.then_some(&("kernel", "kernel"))).enumerate()
    {
        let x = 8 + index * 104;
        writeln!(
            out,
            r#"<g class="{class}"><rect x="{x}" y="33" width="100" height="{ROW_HEIGHT}"/><text x="{}" y="46">{label}</text></g>"#,
            x + 4
        )?;
    }
    Ok(())
}

/// Returns the CSS class for a frame that is too narrow for its name. A `narrow` frame shows no name. A `tight` one
/// shows the end of the name, which says more than its scopes.
fn label_class(name: &str, percent: f64) -> &'static str {
    if percent < MIN_LABELLED_PERCENT {
        " narrow"
    } else if name.len() as f64 * CHARACTER_WIDTH > percent * f64::from(WIDTH) / 100.0 {
        " tight"
    } else {
        ""
    }
}

/// Writes the flame graph of a call tree. `overall` is given if the tree compares two profiles.
pub fn write(
    report: &Report<Tree>,
    overall: Option<Overall>,
    title: &str,
    out: &mut dyn Write,
) -> Result<()> {
    let (event, nodes, total) = (&report.event, &report.body.nodes, report.selected.total);
    let height =
        HEADER_HEIGHT + ROW_HEIGHT * (nodes.iter().map(|node| node.depth + 1).max().unwrap_or(0) + 1);
    let wording = overall.map(|overall| CostFormatter { event, overall });
    let summary = match &wording {
        Some(wording) => format!(
            "{}. {} A frame is as wide as its two costs together.",
            wording.verdict(),
            wording.details()
        ),
        None => units::amount(
            total,
            event.unit,
            &event.name,
            event.has_sample_counts.then_some(report.selected.samples),
        ),
    };
    writeln!(out, r#"<?xml version="1.0" encoding="UTF-8"?>"#)?;
    writeln!(
        out,
        r#"<svg xmlns="http://www.w3.org/2000/svg" width="{WIDTH}" height="{height}" data-total="{total}">"#
    )?;
    writeln!(out, r##"<style>{STYLE}</style><rect width="100%" height="100%" fill="#fff"/>"##)?;
    writeln!(out, r#"<text class="title" x="8" y="22">{}</text>"#, escape(title))?;
    writeln!(out, r#"<text class="quiet" id="details" x="8" y="68">{}</text>"#, escape(&summary))?;
    write_legend(nodes, overall.is_some(), out)?;
    writeln!(out, r#"{CONTROLS}<g id="frames">"#)?;

    // For each depth, this holds the cost to the left of the next frame.
    let mut starts = vec![0];
    for node in nodes {
        let start = starts[node.depth];
        starts.truncate(node.depth);
        starts.extend([start + node.total, start]);
        let [x, width] = [start, node.total].map(|cost| cost as f64 * 100.0 / total.max(1) as f64);
        let (name, label_class) = (escape(&node.name), label_class(&node.name, width));
        let cost = match wording.as_ref().zip(node.delta) {
            Some((wording, delta)) => wording.describe(delta),
            None => format!("{}, {}", units::cost(node.total, event.unit), units::percent(node.total, total)),
        };
        let declaration = node.declared.file.as_ref().map(|file| {
            format!(", {}:{}", callsite_profile::names::file_name(file), node.declared.line.unwrap_or(0))
        });
        writeln!(
            out,
            r#"<svg class="{}{label_class}" x="{x:.4}%" y="{}" width="{width:.4}%" height="{ROW_HEIGHT}" data-start="{start}" data-total="{}"><title>{name}{} ({}{})</title><rect width="100%" height="100%"/><text x="3" y="12.5">{name}</text></svg>"#,
            colour_class(node),
            HEADER_HEIGHT + ROW_HEIGHT * node.depth,
            node.total,
            match node {
                Node { inlined: true, .. } => " [inlined]",
                Node { tail_call: true, .. } => " [tail call]",
                _ => "",
            },
            escape(&cost),
            escape(&declaration.unwrap_or_default()),
        )?;
    }
    writeln!(out, "</g><script><![CDATA[\n{}]]></script></svg>", include_str!("zoom.js"))
}
