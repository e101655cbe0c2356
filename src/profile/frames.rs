//! Reading a stack as frames, inlined ones included, from the innermost outwards.

use super::{
    Caller, FunctionId, InstantiationId, LocationId, ModuleId, Profile, Program, Recording, SourceLine,
    Stack, StackEnd, StackId, SymbolId, Table,
};
use std::iter::successors;

/// One step of a chain.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Frame {
    pub function: FunctionId,
    pub instantiation: InstantiationId,
    pub symbol: SymbolId,
    pub module: ModuleId,
    /// The line of `function` that is running.
    pub at: SourceLine,
    /// Whether it is inlined into the next frame outwards.
    pub inlined: bool,
}

impl Program {
    pub fn chain(&self, location: LocationId) -> impl Iterator<Item = Frame> {
        let place = self.places[location];
        let symbol = &self.symbols[place.symbol];
        let outwards = |(instance, _): &(&super::Instance, SourceLine)| {
            instance.inlined_at.map(|site| (&symbol.instances[site.caller], site.at))
        };
        successors(Some((&symbol.instances[place.instance], place.at)), outwards).map(
            move |(instance, at)| {
                let function = self.function_of(instance);
                Frame {
                    function,
                    instantiation: instance.instantiation,
                    symbol: place.symbol,
                    module: symbol.module,
                    at: self.settle(at, function),
                    inlined: instance.inlined_at.is_some(),
                }
            },
        )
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
        self.recording.locations_of(stack).flat_map(|location| self.program.chain(location))
    }
}
