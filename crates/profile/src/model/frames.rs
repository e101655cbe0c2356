//! Reading a stack as frames, inlined ones included, from the innermost outwards.

use super::{
    Caller, FunctionId, InstanceId, InstantiationId, LocationId, ModuleId, ModuleKind, Profile, Recording,
    Recovery, SourceLine, StackEnd, StackId, SymbolId, SymbolTables, Synthetic, Table,
};
use std::iter::successors;
use std::num::NonZeroU32;

/// One function on a stack, and the line that it is at.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Frame {
    pub kind: FrameKind,
    pub function: FunctionId,
    pub instantiation: InstantiationId,
    pub symbol: SymbolId,
    pub instance: InstanceId,
    pub module: ModuleId,
    /// The line of `function` that is running.
    pub at: SourceLine,
    /// For an inlined function, the column at which its caller calls it, if the debug information tells.
    pub call_column: Option<NonZeroU32>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum FrameKind {
    /// A function that was compiled ahead of time and really called.
    #[default]
    Native,
    /// A function that the compiler inlined into the next frame outwards.
    Inlined,
    /// A function that left by a jump to the next frame inwards. It was not on the stack, and has been restored.
    TailCall,
    Kernel,
    /// Code that the program generated at run time.
    Jit,
    /// A function of a script, which an interpreter runs.
    Interpreted,
    /// A frame that stands for no code, such as the system call that a thread waits in.
    Synthetic,
}

impl Frame {
    pub fn is_inlined(&self) -> bool {
        self.kind == FrameKind::Inlined
    }

    pub fn is_tail_call(&self) -> bool {
        self.kind == FrameKind::TailCall
    }
}

impl SymbolTables {
    /// The frames of one location, from the innermost inlined function out to the symbol's own.
    #[inline]
    pub fn chain(&self, location: LocationId) -> impl Iterator<Item = Frame> {
        let resolved = self.resolved[location];
        let kind =
            if resolved.is_tail_call { FrameKind::TailCall } else { self.symbols[resolved.symbol].kind };
        self.chain_of_kind(kind, resolved.symbol, resolved.instance, resolved.at)
    }

    /// Does what `chain` does for any instruction of a symbol, whether it was sampled or not.
    #[inline]
    pub fn chain_from(
        &self,
        symbol: SymbolId,
        instance: InstanceId,
        at: SourceLine,
    ) -> impl Iterator<Item = Frame> + Clone {
        self.chain_of_kind(self.symbols[symbol].kind, symbol, instance, at)
    }

    /// `kind` is that of the outermost frame.
    #[inline]
    fn chain_of_kind(
        &self,
        kind: FrameKind,
        symbol: SymbolId,
        instance: InstanceId,
        at: SourceLine,
    ) -> impl Iterator<Item = Frame> + Clone {
        let super::Symbol { instances, module, .. } = &self.symbols[symbol];
        let outwards = |(instance, _): &(InstanceId, SourceLine)| {
            instances[*instance].inlined_at.map(|site| (site.caller, site.at))
        };
        successors(Some((instance, at)), outwards).map(move |(instance, at)| {
            let row = &instances[instance];
            let function = self.function_of(row);
            Frame {
                kind: if row.inlined_at.is_some() { FrameKind::Inlined } else { kind },
                function,
                instantiation: row.instantiation,
                symbol,
                instance,
                module: *module,
                at: self.with_reliable_file(at, function),
                call_column: row.inlined_at.and_then(|site| site.column),
            }
        })
    }

    /// DWARF gives a line 0 whichever file came before it in the line table. That file means nothing, so such code
    /// gets the file of its function.
    fn with_reliable_file(&self, at: SourceLine, function: FunctionId) -> SourceLine {
        match at.line {
            Some(_) => at,
            None => SourceLine { file: self.functions[function].declared.file.or(at.file), line: None },
        }
    }
}

impl Recording {
    /// `stack` itself, followed by the stack that ends in each of its callers.
    #[inline]
    pub fn stacks_from(&self, stack: StackId) -> impl Iterator<Item = StackId> {
        successors(Some(stack), |stack| match self.stacks[*stack].caller {
            Caller::Stack(caller) => Some(caller),
            Caller::None(_) => None,
        })
    }

    /// The location of the sampled instruction, followed by that of each call above it.
    #[inline]
    pub fn locations_of(&self, stack: StackId) -> impl Iterator<Item = LocationId> {
        self.stacks_from(stack).map(|stack| self.stacks[stack].location)
    }

    /// Whether the stack is that of a thread that was waiting, not running.
    pub fn is_waiting(&self, stack: StackId) -> bool {
        self.innermost_module(stack).kind == ModuleKind::Synthetic(Synthetic::Wait)
    }

    /// Whether the innermost frame of the stack is the kernel's.
    pub fn is_in_kernel(&self, stack: StackId) -> bool {
        self.innermost_module(stack).kind == ModuleKind::Kernel
    }

    /// Whether the stacks tell the time in the kernel from the rest. Another tool's file does if it has a kernel frame.
    pub fn separates_system_time(&self) -> bool {
        let is_kernel = |location: &super::Location| self.modules[location.module].kind == ModuleKind::Kernel;
        match self.metadata.format.as_deref() {
            None | Some(super::metadata::SEVERAL_FORMATS) => {
                self.metadata.has_kernel_frames || self.metadata.traced_system_nanoseconds > Some(0)
            }
            Some(_) => self.locations.iter().any(is_kernel),
        }
    }

    /// How each stack ends. A recovered stack counts as `Complete`.
    pub fn stack_ends(&self) -> Table<StackId, StackEnd> {
        self.by_end(|end| if end.is_complete() { StackEnd::Complete } else { end })
    }

    /// How each stack was recovered, if it was.
    pub fn stack_recoveries(&self) -> Table<StackId, Option<Recovery>> {
        self.by_end(|end| if let StackEnd::Recovered(recovery) = end { Some(recovery) } else { None })
    }

    /// Applies `describe` to the end of every stack, in one pass over the tree.
    fn by_end<T: Copy>(&self, describe: impl Fn(StackEnd) -> T) -> Table<StackId, T> {
        let mut ends = Table::with_capacity(self.stacks.len());
        for stack in &self.stacks {
            ends.push(match stack.caller {
                Caller::Stack(caller) => ends[caller],
                Caller::None(end) => describe(end),
            });
        }
        ends
    }
}

impl Profile {
    #[inline]
    pub fn frames(&self, stack: StackId) -> impl Iterator<Item = Frame> {
        self.recording.locations_of(stack).flat_map(|location| self.tables.chain(location))
    }
}
