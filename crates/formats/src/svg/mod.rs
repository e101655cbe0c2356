//! A flame graph as one SVG file. It is whole as a picture, and its script adds zoom and search.

use crate::diff_text::Wording;
use callsite_analysis::Report;
use callsite_analysis::comparisons::diff::Overall;
use callsite_analysis::reports::tree::{Node, Tree};
use callsite_profile::text::sanitize::sanitize;
use callsite_profile::text::units;
use std::io::{Result, Write};

const WIDTH: u32 = 1200;
const ROW: usize = 17;
const TOP: usize = 78;
/// A narrower frame has no room for a name, until the script zooms in on it.
const NAMED_FROM_PERCENT: f64 = 1.5;

/// In pixels, on average.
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

/// Hidden until the script runs.
const CONTROLS: &str = r#"<foreignObject id="controls" class="hidden" x="432" y="29" width="760" height="28"><div xmlns="http://www.w3.org/1999/xhtml">
<input id="search" type="search" size="32" placeholder="Search by regular expression ( / )" aria-label="Search"/>
<button id="reset">Reset zoom</button> <output id="matched" style="font: 12px system-ui, sans-serif"/></div></foreignObject>"#;

/// XML has no way to write most control characters.
fn text(text: &str) -> String {
    sanitize(text)
        .replace(['\u{fffe}', '\u{ffff}'], "\u{fffd}")
        .replace('&', "&amp;")
        .replace('<', "&lt;")
        .replace('>', "&gt;")
        .replace('\'', "&apos;")
        .replace('"', "&quot;")
}

fn class(node: &Node) -> String {
    let kind = if let Some(shift) = node.delta {
        ["down3", "down2", "down1", "same", "up1", "up2", "up3"][(shift.grade() + 3) as usize]
    } else if node.own || node.may_be_own {
        "own"
    } else if node.is_missing {
        "missing"
    } else {
        "library"
    };
    format!("{kind}{}", if node.inlined { " inlined" } else { "" })
}

fn legend(is_comparison: bool, out: &mut dyn Write) -> Result<()> {
    let legend: &[_] = match is_comparison {
        true => &[("up2", "costs more"), ("down2", "costs less"), ("same", "within the noise")],
        false => &[
            ("own", "own code"),
            ("own inlined", "own, inlined"),
            ("library", "library"),
            ("library inlined", "library, inlined"),
        ],
    };
    for (index, (class, label)) in legend.iter().enumerate() {
        let x = 8 + index * 104;
        writeln!(
            out,
            r#"<g class="{class}"><rect x="{x}" y="33" width="100" height="{ROW}"/><text x="{}" y="46">{label}</text></g>"#,
            x + 4
        )?;
    }
    Ok(())
}

/// The class for a frame that is too narrow for its name. One that is tight shows the end of the name,
/// which says more than its scopes.
fn fit(name: &str, percent: f64) -> &'static str {
    if percent < NAMED_FROM_PERCENT {
        " narrow"
    } else if name.len() as f64 * CHARACTER_WIDTH > percent * f64::from(WIDTH) / 100.0 {
        " tight"
    } else {
        ""
    }
}

/// `overall` is for a tree of two profiles.
pub fn write(
    report: &Report<Tree>,
    overall: Option<Overall>,
    title: &str,
    out: &mut dyn Write,
) -> Result<()> {
    let (event, nodes, whole) = (&report.event, &report.body.nodes, report.selected.total);
    let height = TOP + ROW * (nodes.iter().map(|node| node.depth + 1).max().unwrap_or(0) + 1);
    let wording = overall.map(|overall| Wording { event, overall });
    let summary = match &wording {
        Some(wording) => wording.headline() + " A frame is as wide as its two costs together.",
        None => units::amount(
            whole,
            event.unit,
            &event.name,
            event.has_sample_counts.then_some(report.selected.samples),
        ),
    };
    writeln!(out, r#"<?xml version="1.0" encoding="UTF-8"?>"#)?;
    writeln!(
        out,
        r#"<svg xmlns="http://www.w3.org/2000/svg" width="{WIDTH}" height="{height}" data-total="{whole}">"#
    )?;
    writeln!(out, r##"<style>{STYLE}</style><rect width="100%" height="100%" fill="#fff"/>"##)?;
    writeln!(out, r#"<text class="title" x="8" y="22">{}</text>"#, text(title))?;
    writeln!(out, r#"<text class="quiet" id="details" x="8" y="68">{}</text>"#, text(&summary))?;
    legend(overall.is_some(), out)?;
    writeln!(out, r#"{CONTROLS}<g id="frames">"#)?;

    // For each depth, where the next frame starts.
    let mut starts = vec![0];
    for node in nodes {
        let start = starts[node.depth];
        starts.truncate(node.depth);
        starts.extend([start + node.total, start]);
        let [x, width] = [start, node.total].map(|cost| cost as f64 * 100.0 / whole.max(1) as f64);
        let (name, fit) = (text(&node.name), fit(&node.name, width));
        let cost = match wording.as_ref().zip(node.delta) {
            Some((wording, shift)) => wording.shift(shift),
            None => format!("{}, {}", units::cost(node.total, event.unit), units::percent(node.total, whole)),
        };
        let place = node.declared.file.as_ref().map(|file| {
            format!(", {}:{}", callsite_profile::names::file_name(file), node.declared.line.unwrap_or(0))
        });
        writeln!(
            out,
            r#"<svg class="{}{fit}" x="{x:.4}%" y="{}" width="{width:.4}%" height="{ROW}" data-start="{start}" data-total="{}"><title>{name}{} ({}{})</title><rect width="100%" height="100%"/><text x="3" y="12.5">{name}</text></svg>"#,
            class(node),
            TOP + ROW * node.depth,
            node.total,
            if node.inlined { " [inlined]" } else { "" },
            text(&cost),
            text(&place.unwrap_or_default()),
        )?;
    }
    writeln!(out, "</g><script><![CDATA[\n{}]]></script></svg>", include_str!("zoom.js"))
}
