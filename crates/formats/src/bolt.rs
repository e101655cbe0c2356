//! Writing BOLT's pre-aggregated profile, which `llvm-bolt` and `perf2bolt` read with `--pa`.

use callsite_analysis::reports::exports::binary_branches::BinaryBranches;
use std::io::{Result, Write};

/// Writes a `B` record for each taken branch, and an `F` record for each fall-through.
pub fn write(profile: &BinaryBranches, out: &mut dyn Write) -> Result<()> {
    let location =
        |address: Option<u64>| address.map_or_else(|| "X:0".to_owned(), |address| format!("{address:x}"));
    for (&(from, to), count) in &profile.branches {
        // The last field is the number of mispredictions, which callsite does not record.
        writeln!(out, "B {} {} {count} 0", location(from), location(to))?;
    }
    for ((first, last), count) in &profile.fall_throughs {
        writeln!(out, "F {first:x} {last:x} {count}")?;
    }
    Ok(())
}
