//! The text that clang's `-fprofile-sample-use` reads.

use crate::analysis::line_counts::{Key, LineCounts};
use std::io::{Result, Write};

fn place((offset, discriminator): Key) -> String {
    if discriminator == 0 { offset.to_string() } else { format!("{offset}.{discriminator}") }
}

pub fn write(counts: &LineCounts, out: &mut dyn Write) -> Result<()> {
    for (path, counts) in &counts.instances {
        let Some(((site, name), callers)) = path.split_last() else { continue };
        let indent = " ".repeat(callers.len());
        match callers {
            // Samples do not tell how often a function was entered.
            [] => writeln!(out, "{name}:{}:0", counts.total)?,
            _ => writeln!(out, "{indent}{}: {name}:{}", place(*site), counts.total)?,
        }
        counts
            .lines
            .iter()
            .try_for_each(|(key, count)| writeln!(out, "{indent} {}: {count}", place(*key)))?;
    }
    Ok(())
}
