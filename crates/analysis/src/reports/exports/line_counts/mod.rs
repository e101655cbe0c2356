//! Counts executions by function, inlined call and line, as LLVM's sample-based PGO takes them.
//!
//! The counts follow those of `llvm-profgen`. `instructions` gets them from the branch records or, without those,
//! estimates them from the timer samples.

mod instructions;
mod keys;

pub use keys::{Key, Path};

use crate::queries::select::Selection;
use crate::reports::Report;
use crate::reports::branches::BranchSummary;
use anyhow::{Result, ensure};
use callsite_binary::disassembly::Code;
use callsite_profile::text::units::percent;
use callsite_profile::{Compiler, InstanceId, SymbolId, SymbolTables};
use instructions::{InstructionCounts, Source};
use std::collections::BTreeMap;

const BUILD_ADVICE: &str =
    "Build with -gline-tables-only -fdebug-info-for-profiling -funique-internal-linkage-names";
const RUST_BUILD_ADVICE: &str =
    "Record with `callsite cargo --branches`, which builds with full debug information";
/// clang's -funique-internal-linkage-names puts this in the name of each static function.
const UNIQUE_NAME_MARK: &str = ".__uniq.";

#[derive(Debug, Default)]
pub struct Counts<'p> {
    /// The counts of the instance's instructions, including the code that is inlined into it. Each instruction counts once
    /// for each of its bytes.
    pub total: u64,
    /// How often the function was called. This is 0 for an inlined instance.
    pub head: u64,
    pub lines: BTreeMap<Key, Line<'p>>,
}

#[derive(Debug, Default)]
pub struct Line<'p> {
    /// The largest count among the line's instructions.
    pub count: u64,
    /// How often the line called each function.
    pub call_targets: BTreeMap<&'p str, u64>,
}

#[derive(Default)]
pub struct LineCounts<'p> {
    /// The counts of each instance. In the map's order, an instance comes after its caller.
    pub instances: BTreeMap<Path<'p>, Counts<'p>>,
    /// Whether rustc compiled any of the counted code.
    pub has_rust: bool,
    /// Whether clang did.
    pub has_clang: bool,
    /// Whether the code was built with `-fdebug-info-for-profiling`, or otherwise has discriminators.
    pub has_discriminators: bool,
    /// Whether there are enough branch records to conclude that a function without any is cold.
    pub is_accurate: bool,
}

pub fn line_counts<'p>(selection: &Selection<'p>) -> Result<Report<LineCounts<'p>>> {
    let (recording, tables) = (&selection.profile.recording, &selection.profile.tables);
    ensure!(
        selection.heap_event().is_none(),
        "a compiler needs to know how often code ran, which the heap's events do not tell. Leave out --event"
    );
    ensure!(!selection.hides_branches(), "{}", super::FILTERED_BRANCHES);
    let source = Source::of(selection);
    let summary = BranchSummary::of(recording);
    let is_accurate = summary.as_ref().is_some_and(|summary| summary.enough_for_pgo);
    let mut counts = LineCounts { is_accurate, ..LineCounts::default() };
    let (mut llvm_count, mut attributed) = (0, 0);
    for symbol in source.symbols() {
        let compiler = tables.modules[tables.symbols[symbol].module].compiler;
        if !matches!(compiler, Some(Compiler::Clang | Compiler::Rustc)) {
            continue;
        }
        let code = Code::of(recording, &tables.symbols[symbol]);
        let instructions = source.counts(symbol, &code);
        llvm_count += instructions.sum();
        attributed += counts.add(tables, &code, &instructions);
        counts.has_rust |= compiler == Some(Compiler::Rustc);
        counts.has_clang |= compiler == Some(Compiler::Clang);
        counts.has_discriminators |=
            code.instructions.iter().any(|instruction| instruction.discriminator != 0);
    }
    let advice = if counts.has_clang { BUILD_ADVICE } else { RUST_BUILD_ADVICE };
    ensure!(
        llvm_count > 0,
        "no sample is in code that clang or rustc compiled, and only they read this format"
    );
    ensure!(attributed > 0, "the debug information does not say where functions are declared. {advice}");

    let mut report = Report::new(selection, counts);
    if (llvm_count - attributed).saturating_mul(20) > llvm_count {
        let share = percent(llvm_count - attributed, llvm_count);
        report.warnings.push(format!(
            "{share} of the program's work is left out, because its functions have no declaration line. {advice}."
        ));
    } else if !report.body.has_discriminators && report.body.has_clang {
        report.warnings.push(format!(
            "The code has no discriminators, so the branches of one line get one count. {BUILD_ADVICE}."
        ));
    }
    report.warnings.extend(match summary {
        Some(summary) => summary.advice(),
        None => Some(
            "The profile has no branch records, so the counts are estimated from the time that each line took. \
             A recording with --branches gives the compiler much better ones."
                .to_owned(),
        ),
    });
    Ok(report)
}

impl<'p> LineCounts<'p> {
    /// Whether the code was built with `-funique-internal-linkage-names`.
    pub fn has_unique_names(&self) -> bool {
        self.instances.keys().flatten().any(|(_, name)| name.contains(UNIQUE_NAME_MARK))
    }

    /// Adds the counts of one symbol. Returns the sum of those that the format can express.
    fn add(&mut self, tables: &'p SymbolTables, code: &Code, instructions: &InstructionCounts) -> u64 {
        let paths =
            Vec::from_iter(code.symbol.instances.keys().map(|id| keys::path(tables, code.symbol, id)));
        let (mut totals, mut attributed) = (vec![0_u64; paths.len()], 0);
        for (index, (instruction, count)) in code.instructions.iter().zip(&instructions.executed).enumerate()
        {
            let instance = usize::from(instruction.instance);
            let (Some(path), Some(count)) = (&paths[instance], *count) else { continue };
            attributed += count;
            totals[instance] =
                totals[instance].saturating_add(count.saturating_mul(instruction.bytes.len() as u64));
            let counts = self.instances.entry(path.clone()).or_default();
            let key = keys::key(
                tables,
                code.symbol,
                instruction.instance,
                instruction.at,
                instruction.discriminator,
            );
            let Some(line) = key.map(|key| counts.lines.entry(key).or_default()) else { continue };
            let factor = keys::duplication_factor(instruction.discriminator);
            line.count = line.count.max(count.saturating_mul(factor.into()));
            for &(callee, count) in instructions.calls.get(&index).into_iter().flatten() {
                if let Some(name) = function_name(tables, callee) {
                    *line.call_targets.entry(name).or_default() += count;
                }
            }
        }
        for (path, total) in paths.iter().zip(totals) {
            let Some(path) = path.as_ref().filter(|path| self.instances.contains_key(*path)) else {
                continue;
            };
            for end in 1..=path.len() {
                let counts = self.instances.entry(path[..end].to_vec()).or_default();
                counts.total = counts.total.saturating_add(total);
            }
        }
        if let Some(counts) = paths[0].as_ref().and_then(|path| self.instances.get_mut(path)) {
            counts.head += instructions.entries;
        }
        attributed
    }
}

/// The name of a symbol in the format, if LLVM compiled it.
fn function_name(tables: &SymbolTables, symbol: SymbolId) -> Option<&str> {
    let symbol = &tables.symbols[symbol];
    let is_llvm = matches!(tables.modules[symbol.module].compiler, Some(Compiler::Clang | Compiler::Rustc));
    keys::path(tables, symbol, InstanceId(0)).filter(|_| is_llvm).map(|path| path[0].1)
}
