//! The arguments `--json` and `--limit`, which control how a report is shown.

use super::output;
use crate::terminal::Page;
use anyhow::Result;
use callsite_formats::json;

#[derive(clap::Args)]
#[command(next_help_heading = "Output")]
pub struct Presentation {
    /// Print JSON. It has every row unless you give --limit
    #[arg(long)]
    pub json: bool,
    /// Show only the N rows that cost the most
    #[arg(long, value_name = "N")]
    pub limit: Option<usize>,
}

impl Presentation {
    /// Returns the number of rows to report. Without `--limit`, text has `default_rows` and JSON has all rows.
    pub fn limit_or(&self, default_rows: usize) -> Option<usize> {
        self.limit.or((!self.json).then_some(default_rows))
    }

    /// Prints the report as JSON, or as the text that `draw` produces.
    pub fn show<R: serde::Serialize>(&self, report: &R, draw: impl FnOnce(&mut Page, &R)) -> Result<()> {
        if self.json {
            output::data(|out| json::write(report, out))
        } else {
            output::page(|page| draw(page, report))
        }
    }
}
