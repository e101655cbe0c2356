//! Finding the symbol that contains an address, and reading that symbol's code, lines and inlined instances.

use super::Binary;
use crate::debug_info::body::{Body, Declaration, FileNames, Origin};
use crate::debug_info::dwarf::DieRef;
use crate::elf::plt;
use crate::elf::symtab::{ElfSymbol, SymbolKind};
use callsite_profile::address::ElfAddress;
use callsite_profile::names;
use callsite_profile::{CallSite, InstanceId, Piece, References, SourceLine, Span};
use rayon::prelude::*;
use std::collections::BTreeSet;
use std::ops::Range;

/// Identifies a symbol of a binary, by the table that says where its code is.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Extent {
    /// A `DW_TAG_subprogram`, whose code may be in several pieces.
    Subprogram(DieRef),
    /// An entry of a symbol table, of Go's table or of a symbol list.
    Listed(Range<u64>),
    /// A PLT stub.
    Stub(Range<u64>),
    /// A function that only the unwind table knows of.
    Nameless(Range<u64>),
}

/// What a binary says about one symbol. The `FileId`s in it are indexes into `files`, and not yet those of a profile.
#[derive(Default)]
pub struct Description {
    pub linkage_name: Option<String>,
    pub aliases: Vec<String>,
    /// For a static function, the source file that the symbol table lists it under.
    pub local_to: Option<String>,
    pub pieces: Vec<Piece>,
    pub references: References,
    /// For each instance, its declaration in the debug information and the call site that it is inlined at.
    pub instances: Vec<(Option<Origin>, Option<CallSite>)>,
    pub files: FileNames,
}

impl Binary {
    /// Indexes the symbol table and the compilation units that contain these addresses, in parallel. This only makes
    /// later lookups faster.
    pub fn prepare(&self, addresses: &[ElfAddress]) {
        let (debug_info, _) = rayon::join(|| self.debug_info(), || self.symbols());
        if let Some(debug_info) = debug_info {
            let addresses = addresses.iter().map(|address| address.0);
            debug_info.prepare(addresses.filter(|address| self.go_function(*address).is_none()));
        }
    }

    /// Finds the symbol that contains `address`, in the most detailed table that has it.
    pub fn extent_of(&self, ElfAddress(address): ElfAddress) -> Option<Extent> {
        let in_symbol_table = || self.symbol_around(address).map(|(_, range)| range);
        self.go_function(address)
            .map(|function| Extent::Listed(function.range()))
            .or_else(|| self.debug_info()?.subprogram_at(address, in_symbol_table).map(Extent::Subprogram))
            .or_else(|| plt::stub_at(&self.elf, address).map(Extent::Stub))
            .or_else(|| in_symbol_table().map(Extent::Listed))
            .or_else(|| {
                self.unwind_tables().find_map(|table| table.function_at(address)).map(Extent::Nameless)
            })
    }

    /// The ELF symbol that contains `address`. One without a size ends where the unwind table shows another function.
    pub(super) fn symbol_around(&self, address: u64) -> Option<(&ElfSymbol, Range<u64>)> {
        let (symbol, mut range) = self.symbols().find(address)?;
        if symbol.kind != SymbolKind::Sized {
            for table in self.unwind_tables() {
                let end = table
                    .function_at(range.start)
                    .map(|function| function.end)
                    .or(table.next_start(range.start));
                range.end = range.end.min(end.unwrap_or(u64::MAX));
            }
        }
        range.contains(&address).then_some((symbol, range))
    }

    pub fn describe(&self, extent: &Extent) -> Description {
        let body = self.body_of(extent);
        let ranges = body.instances.first().map(|root| root.ranges.as_slice()).unwrap_or_default();
        let piece = |range: &Range<u64>| Piece {
            address: range.start,
            code: self.elf.bytes_in(range).to_vec(),
            spans: spans(range, &body),
        };
        let pieces = Vec::from_iter(ranges.iter().map(piece));
        let mut description = Description {
            references: self.references(&pieces),
            pieces,
            instances: body.instances.iter().map(|instance| (instance.origin, instance.inlined_at)).collect(),
            files: body.files.clone(),
            ..Description::default()
        };
        match (extent, ranges.first()) {
            (Extent::Stub(stub), _) => {
                let target = plt::got_slot(&self.elf, stub).and_then(|slot| self.target_of_got_slot(slot));
                description.linkage_name = target.map(|target| target.name + names::PLT_SUFFIX);
            }
            (Extent::Subprogram(_) | Extent::Listed(_), Some(entry)) => {
                if let Some((best, others)) = self.symbols().starting_at(entry.start).split_first() {
                    let aliases =
                        others.iter().filter(|alias| alias.kind == best.kind && alias.name() != best.name());
                    let aliases = BTreeSet::from_iter(aliases.map(|alias| alias.name().to_owned()));
                    description.linkage_name = Some(best.name().to_owned());
                    description.aliases = Vec::from_iter(aliases);
                    if matches!(extent, Extent::Listed(_)) {
                        description.local_to = self.file_of_static(best);
                    }
                }
            }
            _ => {}
        }
        description
    }

    fn body_of(&self, extent: &Extent) -> Body {
        match extent {
            Extent::Subprogram(subprogram) => {
                self.debug_info().map(|info| info.body_of(*subprogram)).unwrap_or_default()
            }
            Extent::Listed(range) | Extent::Stub(range) | Extent::Nameless(range) => {
                match (self.go_function(range.start), self.debug_info()) {
                    (Some(function), _) => function.body(),
                    (None, Some(debug_info)) => debug_info.body_in(range.clone()),
                    (None, None) => Body::without_lines(range.clone()),
                }
            }
        }
    }

    /// The source file that a static function is local to. The `.cold` part of a global function has a local symbol
    /// too, but gives `None` because it belongs to the global function.
    fn file_of_static(&self, symbol: &ElfSymbol) -> Option<String> {
        let file = symbol.local_to.as_deref()?;
        let function = names::without_clone_suffix(symbol.name());
        let is_part_of_global = function != symbol.name() && self.symbols().has_global(function);
        (!is_part_of_global).then(|| file.to_owned())
    }

    /// Reads the declaration of each origin, in parallel.
    pub fn declarations(&self, origins: &[Origin]) -> Vec<Declaration> {
        let declaration = |origin: &Origin| match *origin {
            Origin::Dwarf(die) => self.debug_info().map(|info| info.declaration(die)),
            Origin::Go(origin) => self.go_table().map(|table| table.declaration(origin)),
        };
        origins.par_iter().map(|origin| declaration(origin).unwrap_or_default()).collect()
    }
}

/// Divides a piece into spans, with a boundary wherever its line or its innermost instance changes.
fn spans(piece: &Range<u64>, body: &Body) -> Vec<Span> {
    let instance_ranges = || {
        let instances = body.instances.iter().enumerate();
        instances
            .flat_map(|(id, instance)| instance.ranges.iter().map(move |range| (InstanceId::from(id), range)))
    };
    let mut boundaries: Vec<u64> = instance_ranges()
        .map(|(_, range)| range)
        .chain(body.lines.iter().map(|row| &row.range))
        .flat_map(|range| [range.start, range.end])
        .filter(|address| piece.contains(address))
        .chain([piece.start, piece.end])
        .collect();
    boundaries.dedup();
    // The lines are already in order, and the stable sort is faster on sorted runs.
    boundaries.sort();
    boundaries.dedup();

    let blank_span = |pair: &[u64]| Span {
        bytes: pair[1] - pair[0],
        instance: InstanceId(0),
        at: SourceLine::default(),
        discriminator: 0,
    };
    let mut spans: Vec<Span> = boundaries.windows(2).map(blank_span).collect();
    let starts = &boundaries[..spans.len()];
    let spans_within = |range: &Range<u64>| {
        let first = starts.partition_point(|start| *start < range.start);
        first..first + starts[first..].iter().take_while(|start| **start < range.end).count()
    };
    // An instance comes after the one that it is inlined into, so the innermost is assigned last.
    for (id, range) in instance_ranges() {
        for span in &mut spans[spans_within(range)] {
            span.instance = id;
        }
    }
    for row in &body.lines {
        for span in &mut spans[spans_within(&row.range)] {
            (span.at, span.discriminator) = (row.at, row.discriminator);
        }
    }
    merge_equal_neighbours(spans)
}

fn merge_equal_neighbours(spans: Vec<Span>) -> Vec<Span> {
    let mut merged = Vec::<Span>::with_capacity(spans.len());
    for span in spans {
        match merged.last_mut() {
            Some(last) if Span { bytes: last.bytes, ..span } == *last => last.bytes += span.bytes,
            _ => merged.push(span),
        }
    }
    merged.shrink_to_fit();
    merged
}
