//! The checks that let the rest of the program index a profile's tables freely, whoever wrote the
//! file: every index is in range, no chain of callers loops, and no cost overflows.

use super::{
    Caller, Executions, HeapChange, HeapRow, InstanceId, Recording, SourceLine, Symbol, SymbolTables, Table,
};
use anyhow::{Result, ensure};

fn has<Id: Into<usize>, Row>(table: &Table<Id, Row>, id: Id) -> bool {
    id.into() < table.len()
}

impl Recording {
    pub fn validate(&self) -> Result<()> {
        ensure!(!self.metadata.events.is_empty(), "it names no event");
        ensure!(self.locations.iter().all(|at| has(&self.modules, at.module)), "a location has no module");
        for (id, stack) in self.stacks.iter_enumerated() {
            ensure!(has(&self.locations, stack.location), "a stack has no location");
            ensure!(!matches!(stack.caller, Caller::Stack(caller) if caller >= id), "a stack calls itself");
        }
        let mut total = Some(0_u64);
        for sample in self.samples.iter() {
            ensure!(
                has(&self.stacks, sample.stack)
                    && has(&self.threads, sample.thread)
                    && sample.labels.is_none_or(|set| has(&self.label_sets, set))
                    && has(&self.metadata.events, sample.event)
                    && has(&self.metadata.runs, sample.run),
                "a sample refers to something that is not there"
            );
            total = total.and_then(|total| total.checked_add(sample.weight.max(sample.count)));
        }
        ensure!(total.is_some_and(|total| i64::try_from(total).is_ok()), "its costs overflow");
        let mut ends = self.branches.iter().flat_map(|(range, _)| range.ends());
        ensure!(ends.all(|end| has(&self.locations, end)), "a branch record has no location");
        let Executions { observed, weight } = self.branches.total();
        ensure!(i64::try_from(observed.max(weight)).is_ok(), "the counts of its branch records overflow");
        ensure!(
            self.metadata.default_event.is_none_or(|event| has(&self.metadata.events, event)),
            "its default event is not there"
        );
        ensure!(
            self.heap.is_sorted_by_key(|row| (row.run, row.time)),
            "the history of its heap is out of order"
        );
        let mut total = 0_u128;
        for rows in self.heap_runs() {
            total += self.validate_heap(rows)?;
        }
        ensure!(i64::try_from(total).is_ok(), "the costs of its heap overflow");
        Ok(())
    }

    /// Checks the history of one run. Returns a number that none of its totals exceeds.
    fn validate_heap(&self, rows: &[HeapRow]) -> Result<u128> {
        const INCONSISTENT: &str = "the history of its heap is inconsistent";
        let has_start = matches!(rows[0].change, HeapChange::Start { .. });
        ensure!(has_start && has(&self.metadata.runs, rows[0].run), INCONSISTENT);
        let (mut is_live, mut sum, mut highest) = (vec![false; rows.len()], 0, 0);
        for (position, mut change) in rows.iter().map(|row| row.change).enumerate() {
            if let Some((stack, thread)) = change.origin_mut() {
                ensure!(has(&self.stacks, *stack) && has(&self.threads, *thread), INCONSISTENT);
            }
            match change {
                HeapChange::Start { .. } => {}
                HeapChange::Allocated(block) => {
                    ensure!(block.weight > 0, INCONSISTENT);
                    is_live[position] = true;
                    sum += u128::from(block.size.max(1)) * u128::from(block.weight);
                }
                HeapChange::Freed { block, .. } => {
                    ensure!(is_live.get_mut(block as usize).is_some_and(std::mem::take), INCONSISTENT);
                }
                HeapChange::UnsampledLive { peak, live } => highest = highest.max(peak).max(live),
                HeapChange::UnsampledAllocations { bytes, count } => sum += u128::from(bytes.max(count)),
                HeapChange::UnsampledUnfreed(bytes) => sum += u128::from(bytes),
            }
        }
        Ok(sum + u128::from(highest))
    }
}

impl SymbolTables {
    pub(crate) fn validate(&self, recording: &Recording) -> Result<()> {
        ensure!(
            self.modules.len() == recording.modules.len() && self.resolved.len() == recording.locations.len(),
            "its names do not fit its addresses"
        );
        ensure!(self.functions.iter().all(|row| self.has_line(row.declared)), "a function has no file");
        ensure!(
            self.instantiations.iter().all(|row| has(&self.functions, row.function)),
            "an instantiation has no function"
        );
        ensure!(self.symbols.iter().all(|symbol| self.is_sound(symbol)), "a symbol is inconsistent");
        ensure!(self.remarks.iter().all(|remark| self.has_line(remark.at)), "a remark has no file");
        for resolved in &self.resolved {
            let instances = self.symbols.get(resolved.symbol).map(|symbol| &symbol.instances);
            ensure!(
                instances.is_some_and(|instances| has(instances, resolved.instance))
                    && self.has_line(resolved.at),
                "an address has no instance"
            );
        }
        Ok(())
    }

    fn has_line(&self, at: SourceLine) -> bool {
        at.file.is_none_or(|file| has(&self.files, file))
    }

    fn is_sound(&self, symbol: &Symbol) -> bool {
        let mut spans = symbol.pieces.iter().flat_map(|piece| &piece.spans);
        has(&self.modules, symbol.module)
            && !symbol.instances.is_empty()
            && spans.all(|span| has(&symbol.instances, span.instance) && self.has_line(span.at))
            && symbol.instances.iter_enumerated().all(|(id, instance)| {
                has(&self.instantiations, instance.instantiation)
                    && match instance.inlined_at {
                        Some(site) => site.caller < id && self.has_line(site.at),
                        None => id == InstanceId(0),
                    }
            })
    }
}
