//! The `callsite tree` command, which shows the call tree from the top down or from the bottom up.

use super::input::Input;
use super::presentation::Presentation;
use super::{output, values};
use crate::terminal;
use callsite_analysis::reports::tree::{Options, tree};
use callsite_formats::json;

const DEFAULT_MIN_PERCENT: f64 = 1.0;

/// Show the call tree, with inlined calls marked
#[derive(clap::Args)]
pub struct Args {
    /// Start from the sampled functions, and go up to their callers
    #[arg(long)]
    callers: bool,
    /// Hide library frames, and charge their cost to your own code that called them
    #[arg(long)]
    own_only: bool,
    /// Show every frame inside the kernel, and not only the system call or fault that entered it. --json always does
    #[arg(long)]
    kernel: bool,
    /// Leave out the nodes whose share is below this percentage [default: 1, or 0 with --json or --limit]
    #[arg(long, value_name = "PERCENT", value_parser = values::share)]
    min_share: Option<f64>,
    #[command(flatten)]
    presentation: Presentation,
    #[command(flatten)]
    input: Input,
}

impl Args {
    pub fn run(self) -> anyhow::Result<()> {
        let Presentation { json, limit } = self.presentation;
        let min_share =
            self.min_share.unwrap_or(if json || limit.is_some() { 0.0 } else { DEFAULT_MIN_PERCENT });
        let options = Options {
            callers: self.callers,
            own_only: self.own_only,
            folds_kernel: !self.kernel && !json,
            limit,
            min_share,
        };
        self.input.select(|selection| {
            let report = tree(selection, options);
            if json {
                output::data(|out| json::write_tree(&report, out))
            } else {
                output::page(|page| terminal::tree(page, &report))
            }
        })
    }
}
