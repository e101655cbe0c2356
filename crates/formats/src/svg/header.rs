//! What stands above the frames of a flame graph: its title, the verdict of a comparison, the legend and the controls.

use super::{ROW_HEIGHT, escape};
use crate::diff_text::CostFormatter;
use callsite_analysis::Report;
use callsite_analysis::reports::tree::Tree;
use callsite_profile::text::units;

// These sizes are in pixels.
const MARGIN: usize = 8;
const HEADING_HEIGHT: usize = 22;
const SWATCH_WIDTH: usize = 104;

/// SVG does not wrap text, so lines are broken at these numbers of characters, which fit a window of 800 pixels.
const HEADING_COLUMNS: usize = 76;
const TEXT_COLUMNS: usize = 115;

/// The search box and the reset button.
const CONTROLS: &str = r#"<div xmlns="http://www.w3.org/1999/xhtml" style="white-space: nowrap">
<input id="search" type="search" size="24" placeholder="Search ( / )" aria-label="Search" title="Enter steps through the matches"/>
<label><input id="regex" type="checkbox"/> Regular expression</label>
<button id="reset">Reset zoom</button> <output id="matched"/> <output id="match-note"/></div>"#;
const CONTROLS_HEIGHT: usize = 28;

/// The CSS class and the caption of each colour.
const PROFILE_LEGEND: [(&str, &str); 4] = [
    ("own", "own code"),
    ("own inlined", "own, inlined"),
    ("library", "library"),
    ("library inlined", "library, inlined"),
];
const COMPARISON_LEGEND: [(&str, &str); 3] =
    [("up2", "costs more"), ("down2", "costs less"), ("same", "within the noise")];

/// The header grows downwards, as each part is added below the last.
#[derive(Default)]
pub struct Header {
    pub markup: String,
    pub height: usize,
}

impl Header {
    pub fn of_profile(title: &str, filters: &str, report: &Report<Tree>) -> Self {
        let Report { event, selected, summed_runs, body, .. } = report;
        let samples = event.has_sample_counts.then_some(selected.samples);
        let mut summary = units::amount(selected.total, event.unit, &event.name, samples);
        if *summed_runs > 1 {
            summary += &format!(", the sum of {summed_runs} runs");
        }
        let kernel = body.nodes.iter().any(|node| node.kernel).then_some(("kernel", "kernel"));
        let mut header = Self::default();
        header.line(r#"class="title""#, HEADING_HEIGHT, title);
        if !filters.is_empty() {
            let (share, whole) =
                (units::percent(selected.total, event.total), units::cost(event.total, event.unit));
            for line in wrap(
                &format!("{filters} keeps {share} of {whole}. Shares are still of the whole."),
                TEXT_COLUMNS,
            ) {
                header.line(r#"class="facts""#, ROW_HEIGHT, &line);
            }
        }
        header.legend(&Vec::from_iter(PROFILE_LEGEND.into_iter().chain(kernel)), &summary);
        header
    }

    pub fn of_comparison(title: &str, wording: &CostFormatter) -> Self {
        let mut header = Self::default();
        let verdict = format!("{:?}", wording.overall.judgement.verdict).to_lowercase();
        for line in wrap(&wording.verdict(), HEADING_COLUMNS) {
            header.line(&format!(r#"class="verdict {verdict}""#), HEADING_HEIGHT, &line);
        }
        for line in [&wording.details(), title].into_iter().flat_map(|text| wrap(text, TEXT_COLUMNS)) {
            header.line(r#"class="facts""#, ROW_HEIGHT, &line);
        }
        if wording.has_table() {
            let costs = if wording.overall.normalized { "shares of the total" } else { "costs" };
            header.legend(&COMPARISON_LEGEND, &format!("A frame is as wide as its two {costs} together."));
        }
        header
    }

    fn line(&mut self, attributes: &str, height: usize, text: &str) {
        self.height += height;
        self.markup +=
            &format!(r#"<text {attributes} x="{MARGIN}" y="{}">{}</text>"#, self.height, escape(text));
        self.markup.push('\n');
    }

    /// Adds the legend, and the controls, which are hidden until the script runs. Below them is the `summary`, in whose
    /// place the script describes the frame under the pointer.
    fn legend(&mut self, legend: &[(&str, &str)], summary: &str) {
        let (mut x, y) = (MARGIN, self.height + 11);
        for (class, caption) in legend {
            self.markup += &format!(
                r#"<g class="{class}"><rect x="{x}" y="{y}" width="{}" height="{ROW_HEIGHT}"/><text x="{}" y="{}">{caption}</text></g>"#,
                SWATCH_WIDTH - 4,
                x + 4,
                y + 13
            );
            x += SWATCH_WIDTH;
        }
        self.height = y + ROW_HEIGHT + 5;
        self.markup += &format!(
            r#"<foreignObject id="controls" class="hidden" x="{MARGIN}" y="{}" width="98%" height="{CONTROLS_HEIGHT}">{CONTROLS}</foreignObject>"#,
            self.height
        );
        self.height += CONTROLS_HEIGHT - 4;
        self.line(r#"class="quiet" id="details""#, ROW_HEIGHT, summary);
        self.height += 10;
    }
}

/// Breaks text into lines between its words. A word that is longer than `columns` has a line to itself.
fn wrap(text: &str, columns: usize) -> Vec<String> {
    let mut lines = Vec::<String>::new();
    for word in text.split(' ') {
        match lines.last_mut() {
            Some(line) if line.chars().count() + word.chars().count() < columns => line.extend([" ", word]),
            _ => lines.push(word.to_owned()),
        }
    }
    lines
}
