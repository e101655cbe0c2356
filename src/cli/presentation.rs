//! The arguments that say how a report is shown.

use super::output;
use crate::terminal::Page;
use anyhow::Result;
use callsite_formats::json;

#[derive(clap::Args)]
#[command(next_help_heading = "Output")]
pub struct Presentation {
    /// Print JSON, with every row unless --limit is given
    #[arg(long)]
    pub json: bool,
    /// Show only the N costliest rows
    #[arg(long, value_name = "N")]
    pub limit: Option<usize>,
}

impl Presentation {
    /// `rows` is how many the text shows unless the user says.
    pub fn limit_or(&self, rows: usize) -> Option<usize> {
        self.limit.or((!self.json).then_some(rows))
    }

    pub fn show<R: serde::Serialize>(&self, report: &R, draw: impl FnOnce(&mut Page, &R)) -> Result<()> {
        if self.json {
            output::data(|out| json::write(report, out))
        } else {
            output::page(|page| draw(page, report))
        }
    }
}
