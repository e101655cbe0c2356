//! Reading and writing folded stacks, the input of flame graph tools: `main;parse;next 30`.

mod counts;
mod frames;
mod read;

pub use counts::fits;
pub use read::read;

use callsite_analysis::reports::exports::stacks::NamedStacks;
use callsite_profile::Unit;
use callsite_profile::text::units::fraction;
use std::io::{Result, Write};

pub fn write(stacks: &NamedStacks, unit: Unit, out: &mut dyn Write) -> Result<()> {
    for (names, amount) in stacks {
        // The format has no way to quote its separators.
        let names: Vec<String> =
            names.iter().map(|name| name.replace(';', ",").replace(char::is_control, " ")).collect();
        let amount = match unit {
            Unit::Millionths => format!("{}{}", amount / Unit::MILLION, fraction(*amount)),
            _ => amount.to_string(),
        };
        writeln!(out, "{} {amount}", names.join(";"))?;
    }
    Ok(())
}
