//! Counts samples by function, inlined call and line, with the keys that LLVM's sample-based PGO uses.

use crate::queries::select::Selection;
use crate::reports::Report;
use anyhow::{Result, ensure};
use callsite_binary::disassembly::Code;
use callsite_profile::names::clone_suffix;
use callsite_profile::text::units::percent;
use callsite_profile::{Compiler, InstanceId, LocationId, SourceLine, Symbol, SymbolId, SymbolTables};
use std::collections::BTreeMap;

const BUILD_ADVICE: &str =
    "Build with -gline-tables-only -fdebug-info-for-profiling -funique-internal-linkage-names";

/// LLVM's `LineLocation`: a line's offset from the declaration of its function, and the base discriminator.
pub type Key = (u16, u32);

/// Identifies an instance. The first element names the outermost function, and each further element is an inlined call
/// with the name of its callee.
pub type Path<'p> = Vec<(Key, &'p str)>;

#[derive(Debug, Default)]
pub struct Counts {
    /// The samples of the instance's instructions, including the code that is inlined into it.
    pub total: u64,
    /// The largest count among the instructions of each line.
    pub lines: BTreeMap<Key, u64>,
}

pub struct LineCounts<'p> {
    /// The counts of each instance. In the map's order, an instance comes after its caller.
    pub instances: BTreeMap<Path<'p>, Counts>,
    /// Whether rustc compiled any of the sampled code.
    pub has_rust: bool,
}

/// Extracts the base discriminator. LLVM also packs a duplication factor and a copy ID into DWARF's discriminator.
///
/// The lowest bit is set if the base is 0. Otherwise the base has 5 bits, or 12 if the flag after those 5 is set.
fn base_discriminator(packed: u32) -> u32 {
    match packed >> 1 {
        _ if packed & 1 == 1 => 0,
        rest if rest & 0x20 != 0 => (rest >> 1) & 0xfe0 | rest & 0x1f,
        rest => rest & 0x1f,
    }
}

fn key(
    tables: &SymbolTables,
    symbol: &Symbol,
    instance: InstanceId,
    at: SourceLine,
    discriminator: u32,
) -> Option<Key> {
    let declared = tables.functions[tables.function_of(&symbol.instances[instance])].declared.line?;
    Some((at.line?.get().wrapping_sub(declared.get()) as u16, base_discriminator(discriminator)))
}

/// The path of an instance, or `None` if the format cannot express it.
fn path<'p>(tables: &'p SymbolTables, symbol: &Symbol, mut instance: InstanceId) -> Option<Path<'p>> {
    let mut path = Vec::new();
    loop {
        let instantiation = &tables.instantiations[symbol.instances[instance].instantiation];
        let function = &tables.functions[instantiation.function];
        let name = instantiation.linkage_name.as_ref().unwrap_or(&function.name);
        let name = name.strip_suffix(clone_suffix(name)).unwrap_or(name).split(".llvm.").next()?;
        // The format has no way to quote a name.
        if function.declared.line.is_none() || name.contains(|c: char| c.is_whitespace() || c.is_control()) {
            return None;
        }
        let Some(site) = symbol.instances[instance].inlined_at else {
            path.push(((0, 0), name));
            path.reverse();
            return Some(path);
        };
        // A call without a line has line 0, and LLVM computes its offset from that.
        let declared = tables.functions[tables.function_of(&symbol.instances[site.caller])].declared.line?;
        let key_of_line_0 =
            (0u32.wrapping_sub(declared.get()) as u16, base_discriminator(site.discriminator));
        path.push((
            key(tables, symbol, site.caller, site.at, site.discriminator).unwrap_or(key_of_line_0),
            name,
        ));
        instance = site.caller;
    }
}

pub fn line_counts<'p>(selection: &Selection<'p>) -> Result<Report<LineCounts<'p>>> {
    let (recording, tables) = (&selection.profile.recording, &selection.profile.tables);
    let mean_weight = selection.mean_weight();
    let mut costs = BTreeMap::<SymbolId, BTreeMap<LocationId, u64>>::new();
    for weighted in &selection.stacks {
        let location = recording.stacks[weighted.stack].location;
        *costs.entry(tables.resolved[location].symbol).or_default().entry(location).or_default() +=
            weighted.amount.total;
    }

    let mut counts = LineCounts { instances: BTreeMap::new(), has_rust: false };
    let (mut llvm_cost, mut attributed, mut has_discriminators) = (0, 0, false);
    for (symbol, costs) in costs {
        let symbol = &tables.symbols[symbol];
        let compiler = tables.modules[symbol.module].compiler;
        if !matches!(compiler, Some(Compiler::Clang | Compiler::Rustc)) {
            continue;
        }
        llvm_cost += costs.values().sum::<u64>();
        counts.has_rust |= compiler == Some(Compiler::Rustc);
        let code = Code::of(recording, symbol);
        let mut by_instruction = vec![0; code.instructions.len()];
        for (location, cost) in costs {
            if let Some(index) = code.index_at(recording.locations[location].address) {
                by_instruction[index] += cost;
            }
        }
        for (instruction, cost) in code.instructions.iter().zip(by_instruction).filter(|(_, cost)| *cost > 0)
        {
            let Some(path) = path(tables, symbol, instruction.instance) else { continue };
            let count = ((cost + mean_weight / 2) / mean_weight).max(1);
            attributed += cost;
            for end in 1..=path.len() {
                counts.instances.entry(path[..end].to_vec()).or_default().total += count;
            }
            if let Some(key) =
                key(tables, symbol, instruction.instance, instruction.at, instruction.discriminator)
            {
                let row = counts.instances.entry(path).or_default().lines.entry(key).or_default();
                *row = count.max(*row);
            }
        }
        has_discriminators |= code.instructions.iter().any(|instruction| instruction.discriminator != 0);
    }
    ensure!(
        llvm_cost > 0,
        "no sample is in code that clang or rustc compiled, and only they read this format"
    );
    ensure!(
        attributed > 0,
        "the debug information does not say where functions are declared. {BUILD_ADVICE}"
    );

    let mut report = Report::new(selection, counts);
    if (llvm_cost - attributed).saturating_mul(20) > llvm_cost {
        let share = percent(llvm_cost - attributed, llvm_cost);
        report.warnings.push(format!(
            "{share} of the program's cost is left out, because its functions have no declaration line. \
             {BUILD_ADVICE}."
        ));
    } else if !has_discriminators {
        report.warnings.push(format!(
            "The code has no discriminators, so the branches of one line get one count. {BUILD_ADVICE}."
        ));
    }
    Ok(report)
}

#[test]
fn only_the_base_of_a_discriminator_is_kept() {
    // The cases are: no base, 1, 31, 32 in the long form, no base with a duplication factor of 2, and 3 with that
    // factor.
    assert_eq!([0, 2, 62, 0xc0, 0b1001, 6 | 4 << 7].map(base_discriminator), [0, 1, 31, 32, 0, 3]);
}
