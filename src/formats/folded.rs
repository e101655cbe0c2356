//! Folded stacks, the input of flame graph tools: `main;parse;next 30`.

use crate::analysis::stacks::NamedStacks;
use std::io::{Result, Write};

pub fn write(stacks: &NamedStacks, out: &mut dyn Write) -> Result<()> {
    for (names, amount) in stacks {
        // The format has no way to quote its separators.
        let names: Vec<String> =
            names.iter().map(|name| name.replace(';', ",").replace(char::is_control, " ")).collect();
        writeln!(out, "{} {amount}", names.join(";"))?;
    }
    Ok(())
}
