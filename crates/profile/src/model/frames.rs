//! Reading a stack as frames, inlined ones included, from the innermost outwards.

use super::{
    Caller, FunctionId, InstanceId, InstantiationId, LocationId, ModuleId, Profile, Recording, SourceLine,
    Stack, StackEnd, StackId, SymbolId, SymbolTables, Table,
};
use std::iter::successors;

/// One step of a chain.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Frame {
    pub function: FunctionId,
    pub instantiation: InstantiationId,
    pub symbol: SymbolId,
    pub instance: InstanceId,
    pub module: ModuleId,
    /// The line of `function` that is running.
    pub at: SourceLine,
    /// Whether it is inlined into the next frame outwards.
    pub inlined: bool,
}

impl SymbolTables {
    pub fn chain(&self, location: LocationId) -> impl Iterator<Item = Frame> {
        let place = self.resolved[location];
        self.chain_from(place.symbol, place.instance, place.at)
    }

    pub fn chain_from(
        &self,
        symbol: SymbolId,
        instance: InstanceId,
        at: SourceLine,
    ) -> impl Iterator<Item = Frame> {
        let super::Symbol { instances, module, .. } = &self.symbols[symbol];
        let outwards = |(instance, _): &(InstanceId, SourceLine)| {
            instances[*instance].inlined_at.map(|site| (site.caller, site.at))
        };
        successors(Some((instance, at)), outwards).map(move |(instance, at)| {
            let row = &instances[instance];
            let function = self.function_of(row);
            let (at, inlined) = (self.settle(at, function), row.inlined_at.is_some());
            Frame {
                function,
                instantiation: row.instantiation,
                symbol,
                instance,
                module: *module,
                at,
                inlined,
            }
        })
    }

    /// The file beside a line 0 is whichever came before it in the line table, so such code is
    /// given to the file of its function.
    fn settle(&self, at: SourceLine, function: FunctionId) -> SourceLine {
        match at.line {
            Some(_) => at,
            None => SourceLine { file: self.functions[function].declared.file.or(at.file), line: None },
        }
    }
}

impl Recording {
    fn nodes(&self, stack: StackId) -> impl Iterator<Item = &Stack> {
        successors(Some(&self.stacks[stack]), |node| match node.caller {
            Caller::Stack(caller) => Some(&self.stacks[caller]),
            Caller::None(_) => None,
        })
    }

    /// The sampled instruction, then each call above it.
    pub fn locations_of(&self, stack: StackId) -> impl Iterator<Item = LocationId> {
        self.nodes(stack).map(|node| node.location)
    }

    pub fn is_waiting(&self, stack: StackId) -> bool {
        self.modules[self.locations[self.stacks[stack].location].module].path == super::Module::WAITING
    }

    pub fn stack_ends(&self) -> Table<StackId, StackEnd> {
        let mut ends = Table::with_capacity(self.stacks.len());
        for stack in &self.stacks {
            ends.push(match stack.caller {
                Caller::Stack(caller) => ends[caller],
                Caller::None(end) => end,
            });
        }
        ends
    }
}

impl Profile {
    pub fn frames(&self, stack: StackId) -> impl Iterator<Item = Frame> {
        self.recording.locations_of(stack).flat_map(|location| self.tables.chain(location))
    }
}
