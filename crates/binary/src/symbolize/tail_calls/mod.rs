//! Restoring the frames that tail calls have removed from the stacks.
//!
//! A function that ends in a jump to another leaves no return address. It shows only as a gap: the call in one frame
//! leads to a different function than that of the next frame. Each distinct gap is examined once, after unwinding.

mod linker;
mod search;

use super::Symbolizer;
use crate::arch::pointers::CodePointer;
use callsite_profile::address::ElfAddress;
use callsite_profile::{
    Address, Caller, Frame, InstanceId, Location, LocationId, Recording, ResolvedLocation, SourceLine, Stack,
    SymbolId,
};
use linker::{Entry, Gap, Linker};
use rayon::prelude::*;
use rustc_hash::{FxHashMap, FxHashSet};
use search::{Search, TailCaller};

/// The location of a call, and the symbol in the next frame inwards.
type Edge = (LocationId, SymbolId);

impl Symbolizer {
    /// Adds a frame for each function that is certain to have made a tail call. All locations of `recording` must have
    /// been symbolized.
    pub fn restore_tail_calls(&mut self, recording: &mut Recording) {
        let paths = self.find_paths(recording);
        // If a file was overwritten while it was being read, nothing that was read can be trusted.
        let overwritten = self.modules.keys().filter(|module| self.drop_if_overwritten(*module)).count();
        if paths.is_empty() || overwritten > 0 {
            return;
        }
        let locations = self.add_tail_callers(recording, paths.iter().flat_map(|(_, path)| path));
        let paths: FxHashMap<Edge, Vec<LocationId>> = paths
            .iter()
            .map(|(edge, path)| {
                (*edge, path.iter().filter_map(|caller| locations.get(caller)).copied().collect())
            })
            .collect();
        recording.insert_frames(|call, callee| {
            paths.get(&(call, self.tables.resolved[callee].symbol)).map_or(&[], Vec::as_slice)
        });
    }

    /// The edges that lack frames, each with the missing functions from the outermost inwards.
    fn find_paths(&self, recording: &Recording) -> Vec<(Edge, Vec<TailCaller>)> {
        let binaries = self.modules.iter().map(|state| {
            // A pprof file does not say whether it gives a caller by its call or by its return address.
            let is_usable = state.unwinding != Unwinding::ByAnotherTool;
            state
                .binary
                .as_deref()
                .filter(|binary| is_usable && binary.elf().has_code() && binary.elf().is_intact())
        });
        let search = Search::new(Linker::new(binaries));
        let edge = |stack: &Stack| {
            let Caller::Stack(caller) = stack.caller else { return None };
            Some((recording.stacks[caller].location, self.tables.resolved[stack.location].symbol))
        };
        let mut edges = Vec::from_iter(FxHashSet::from_iter(recording.stacks.iter().filter_map(edge)));
        edges.sort_unstable_by_key(|&(call, callee)| (self.tables.resolved[call].symbol, call, callee));
        let by_caller = edges.par_chunk_by(|(first, _), (second, _)| {
            self.tables.resolved[*first].symbol == self.tables.resolved[*second].symbol
        });
        let paths = by_caller.flat_map_iter(|edges| {
            let gaps = self.gaps(recording, &search.linker, edges).into_iter();
            gaps.filter_map(|(edge, gap)| {
                Some((edge, search.missing_frames(&gap, self.may_skip_callers(gap.callee))?))
            })
        });
        paths.collect()
    }

    /// Finds the targets of calls that are all in one symbol, and keeps those that may not be the running function.
    fn gaps(&self, recording: &Recording, linker: &Linker, edges: &[Edge]) -> Vec<(Edge, Gap)> {
        let Some((first, _)) = edges.first() else { return Vec::new() };
        let caller = &self.tables.symbols[self.tables.resolved[*first].symbol];
        let Some(binary) = linker.binary(caller.module) else { return Vec::new() };
        // Frames of the kernel, of JIT code and of waits have no machine code, and are left out here.
        let with_code = edges.iter().filter_map(|&(call, callee)| {
            let Address::Elf(ElfAddress(address)) = recording.locations[call].address else { return None };
            let symbol = &self.tables.symbols[callee];
            let entry = Entry { module: symbol.module, address: symbol.pieces.first()?.address };
            let is_plain_call =
                entry.module == caller.module && binary.calls_directly(address, entry.address);
            (!is_plain_call).then_some((address, ((call, callee), entry)))
        });
        let (calls, callees): (Vec<u64>, Vec<(Edge, Entry)>) = with_code.unzip();
        let pieces = caller
            .pieces
            .iter()
            .map(|piece| piece.address..piece.address.saturating_add(piece.code.len() as u64));
        let gap = |((edge, callee), target): (_, Option<CodePointer>)| {
            Some((edge, Gap { caller: caller.module, target: target?, callee }))
        };
        callees.into_iter().zip(binary.call_targets(pieces.collect(), &calls)).filter_map(gap).collect()
    }

    /// Whether real frames may be missing above a function. It takes an unwind table to notice that a chain of frame
    /// pointers has skipped a caller.
    fn may_skip_callers(&self, callee: Entry) -> bool {
        let state = &self.modules[callee.module];
        state.unwinding != Unwinding::WithBinary
            || !state.binary.as_ref().is_some_and(|binary| binary.has_unwind_table_at(callee.address))
    }

    /// Symbolizes the jumps, and adds one location for each distinct tail caller.
    fn add_tail_callers<'c>(
        &mut self,
        recording: &mut Recording,
        callers: impl Iterator<Item = &'c TailCaller>,
    ) -> FxHashMap<&'c TailCaller, LocationId> {
        let mut seen = FxHashSet::default();
        let callers = Vec::from_iter(callers.filter(|caller| seen.insert(*caller)));
        let jumps = callers.iter().flat_map(|&TailCaller { module, jumps }| {
            jumps
                .iter()
                .map(|jump| Location { module: *module, address: Address::TailCall(ElfAddress(*jump)) })
        });
        let mut resolved = self.resolve(&Vec::from_iter(jumps)).into_iter();
        let (first_new, mut locations) = (recording.locations.len(), FxHashMap::default());
        for caller in callers {
            let of_jumps = resolved.by_ref().take(caller.jumps.len());
            let Some(common) = of_jumps.reduce(|first, second| self.common_part(first, second)) else {
                continue;
            };
            let address = match caller.jumps[..] {
                [] => continue,
                [jump] => Address::TailCall(ElfAddress(jump)),
                [first, ..] => Address::AmbiguousTailCall(ElfAddress(first)),
            };
            self.tables.resolved.push(common);
            locations.insert(
                caller,
                recording.locations.push_and_get_key(Location { module: caller.module, address }),
            );
        }
        self.read_sources((first_new..recording.locations.len()).map(LocationId::from));
        locations
    }

    /// What two jumps of one function agree on: the innermost instance that holds both, and the line if it is the same.
    fn common_part(&self, first: ResolvedLocation, second: ResolvedLocation) -> ResolvedLocation {
        let chain = |jump: ResolvedLocation| self.tables.chain_from(jump.symbol, jump.instance, jump.at);
        let shared = chain(first).find_map(|frame| {
            let is_same = |other: &Frame| (other.symbol, other.instance) == (frame.symbol, frame.instance);
            let other = chain(second).find(is_same)?;
            Some((frame.instance, if other.at == frame.at { frame.at } else { SourceLine::default() }))
        });
        let (instance, at) = shared.unwrap_or((InstanceId(0), SourceLine::default()));
        ResolvedLocation { instance, at, ..first }
    }
}

/// How the stacks through a module were unwound.
#[derive(Clone, Copy, Default, PartialEq)]
pub(super) enum Unwinding {
    #[default]
    WithBinary,
    /// The binary was missing then, so nothing has checked the frame pointers.
    WithoutBinary,
    ByAnotherTool,
}
