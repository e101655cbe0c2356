//! Writing LLVM's sample profile in its text form, which clang's `-fprofile-sample-use` reads.

use callsite_analysis::reports::exports::line_counts::{Key, LineCounts};
use std::io::{Result, Write};

/// Formats a line's offset from the start of its function, with its discriminator if it has one.
fn line_location((offset, discriminator): Key) -> String {
    if discriminator == 0 { offset.to_string() } else { format!("{offset}.{discriminator}") }
}

/// Whether the text starts with a function's `NAME:TOTAL:ENTRIES`, followed by an indented line of its body.
pub fn fits(text: &str) -> bool {
    let mut lines = text.lines().filter(|line| !line.starts_with('#'));
    let (Some(function), Some(body)) = (lines.next(), lines.next()) else { return false };
    let numbers = function.rsplit(':').take_while(|field| field.parse::<u64>().is_ok());
    numbers.count() >= 2 && body.starts_with(' ')
}

pub fn write(counts: &LineCounts, out: &mut dyn Write) -> Result<()> {
    for (path, counts) in &counts.instances {
        let Some(((site, name), callers)) = path.split_last() else { continue };
        let indent = " ".repeat(callers.len());
        match callers {
            [] => writeln!(out, "{name}:{}:{}", counts.total, counts.head)?,
            _ => writeln!(out, "{indent}{}: {name}:{}", line_location(*site), counts.total)?,
        }
        for (key, line) in &counts.lines {
            write!(out, "{indent} {}: {}", line_location(*key), line.count)?;
            for (callee, count) in &line.call_targets {
                write!(out, " {callee}:{count}")?;
            }
            writeln!(out)?;
        }
    }
    Ok(())
}

#[test]
fn a_sample_profile_is_told_from_folded_stacks() {
    assert!(fits("main:30:0\n 1: 10\n 2.1: step:20\n  1: 20\n"));
    assert!(!fits("main;a.c:3:7 30\n main 2\n") && !fits("main:30:0\n") && !fits(""));
}
