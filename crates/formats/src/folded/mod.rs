//! Folded stacks, the input of flame graph tools: `main;parse;next 30`.

mod frames;
mod read;

pub use read::{fits, read};

use callsite_analysis::reports::exports::stacks::NamedStacks;
use callsite_profile::Unit;
use std::io::{Result, Write};

pub fn write(stacks: &NamedStacks, unit: Unit, out: &mut dyn Write) -> Result<()> {
    for (names, amount) in stacks {
        // The format has no way to quote its separators.
        let names: Vec<String> =
            names.iter().map(|name| name.replace(';', ",").replace(char::is_control, " ")).collect();
        let amount = match unit {
            Unit::Millionths => {
                format!("{}{}", amount / Unit::MILLION, callsite_profile::text::units::fraction(*amount))
            }
            _ => amount.to_string(),
        };
        writeln!(out, "{} {amount}", names.join(";"))?;
    }
    Ok(())
}
