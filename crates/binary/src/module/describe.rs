//! From an address to its symbol, and from a symbol to the chain of each of its instructions.

use super::Binary;
use crate::debug_info::body::{Body, Declaration, FileNames, Origin};
use crate::debug_info::dwarf::DieRef;
use crate::elf::plt;
use crate::elf::symtab::{ElfSymbol, Kind};
use callsite_profile::address::ElfAddress;
use callsite_profile::names;
use callsite_profile::{CallSite, InstanceId, Piece, References, SourceLine, Span};
use rayon::prelude::*;
use std::ops::Range;

/// Which symbol an address is in.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Extent {
    /// A function of the debug information, in one piece or several.
    Subprogram(DieRef),
    Listed(Range<u64>),
    Stub(Range<u64>),
    /// A function that only the unwind table knows of.
    Nameless(Range<u64>),
}

/// A symbol, with file indexes that are still those of its own `files`.
#[derive(Default)]
pub struct Description {
    pub linkage_name: Option<String>,
    pub aliases: Vec<String>,
    /// The source file of a static function, by the symbol table.
    pub local_to: Option<String>,
    pub pieces: Vec<Piece>,
    pub references: References,
    /// Where each is declared, if the debug information says, and where it is inlined.
    pub instances: Vec<(Option<Origin>, Option<CallSite>)>,
    pub files: FileNames,
}

impl Binary {
    /// Indexes the units that hold these addresses, on all cores.
    pub fn prepare(&self, addresses: &[ElfAddress]) {
        let (debug_info, _) = rayon::join(|| self.debug_info(), || self.symbols());
        if let Some(debug_info) = debug_info {
            debug_info.prepare(
                addresses
                    .iter()
                    .map(|address| address.0)
                    .filter(|address| self.go_function(*address).is_none()),
            );
        }
    }

    pub fn extent_of(&self, ElfAddress(address): ElfAddress) -> Option<Extent> {
        let listed = || self.symbol_around(address).map(|(_, range)| range);
        self.go_function(address)
            .map(|function| Extent::Listed(function.range()))
            .or_else(|| self.debug_info()?.subprogram_at(address, listed).map(Extent::Subprogram))
            .or_else(|| plt::stub_at(&self.elf, address).map(Extent::Stub))
            .or_else(|| listed().map(Extent::Listed))
            .or_else(|| {
                self.unwind_tables().find_map(|table| table.function_at(address)).map(Extent::Nameless)
            })
    }

    /// A symbol without a size ends where the unwind table shows another function.
    pub(crate) fn symbol_around(&self, address: u64) -> Option<(&ElfSymbol, Range<u64>)> {
        let (symbol, mut range) = self.symbols().find(address)?;
        for table in self.unwind_tables().filter(|_| symbol.kind != Kind::Sized) {
            let end =
                table.function_at(range.start).map(|function| function.end).or(table.next_start(range.start));
            range.end = range.end.min(end.unwrap_or(u64::MAX));
        }
        range.contains(&address).then_some((symbol, range))
    }

    pub fn describe(&self, extent: &Extent) -> Description {
        let debug_info = self.debug_info();
        let body = match extent {
            Extent::Subprogram(subprogram) => {
                debug_info.map(|info| info.body_of(*subprogram)).unwrap_or_default()
            }
            Extent::Listed(range) | Extent::Stub(range) | Extent::Nameless(range) => {
                let in_go = self.go_function(range.start).map(|function| function.body());
                in_go
                    .or_else(|| Some(debug_info?.body_in(range.clone())))
                    .unwrap_or_else(|| Body::bare(range.clone()))
            }
        };
        let ranges = body.instances.first().map(|root| root.ranges.as_slice()).unwrap_or_default();
        let mut description = Description {
            pieces: ranges.iter().map(|range| self.piece(range, &body)).collect(),
            instances: body.instances.iter().map(|instance| (instance.origin, instance.inlined_at)).collect(),
            files: body.files.clone(),
            ..Description::default()
        };
        description.references = self.references(&description.pieces);
        match (extent, ranges.first()) {
            (Extent::Stub(stub), _) => {
                description.linkage_name = plt::slot(&self.elf, stub)
                    .and_then(|slot| self.target_in(slot))
                    .map(|target| target.name + names::PLT_SUFFIX);
            }
            (Extent::Subprogram(_) | Extent::Listed(_), Some(entry)) => {
                let mut symbols =
                    self.symbols().starting_at(entry.start).into_iter().map(|(_, symbol)| symbol);
                if let Some(best) = symbols.next() {
                    description.linkage_name = Some(best.name().to_owned());
                    description.aliases = symbols
                        .filter(|alias| alias.kind == best.kind)
                        .map(|alias| alias.name().to_owned())
                        .filter(|name| name != best.name())
                        .collect::<std::collections::BTreeSet<_>>()
                        .into_iter()
                        .collect();
                    description.local_to =
                        matches!(extent, Extent::Listed(_)).then(|| self.home_of(best)).flatten();
                }
            }
            _ => {}
        }
        description
    }

    /// The `.cold` part of a global function is local, and still the same function.
    fn home_of(&self, symbol: &ElfSymbol) -> Option<String> {
        let whole = names::without_clone_suffix(symbol.name());
        let is_part_of_global = || whole != symbol.name() && self.symbols().has_global(whole);
        symbol.local_to.as_deref().filter(|_| !is_part_of_global()).map(str::to_owned)
    }

    fn piece(&self, range: &Range<u64>, body: &Body) -> Piece {
        Piece { address: range.start, code: self.elf.code(range).to_vec(), spans: spans(range, body) }
    }

    pub fn declarations(&self, origins: &[Origin]) -> Vec<Declaration> {
        let declaration = |origin: &Origin| match *origin {
            Origin::Dwarf(entry) => self.debug_info().map(|info| info.declaration(entry)),
            Origin::Go(origin) => self.go().map(|table| table.declaration(origin)),
        };
        origins.par_iter().map(|origin| declaration(origin).unwrap_or_default()).collect()
    }
}

/// Cuts a piece wherever its line or its innermost instance changes.
fn spans(piece: &Range<u64>, body: &Body) -> Vec<Span> {
    let instance_ranges = || {
        let each = body.instances.iter().enumerate();
        each.flat_map(|(id, instance)| instance.ranges.iter().map(move |range| (InstanceId::from(id), range)))
    };
    let mut cuts: Vec<u64> = instance_ranges()
        .map(|(_, range)| range)
        .chain(body.lines.iter().map(|row| &row.range))
        .flat_map(|range| [range.start, range.end])
        .filter(|address| piece.contains(address))
        .chain([piece.start, piece.end])
        .collect();
    cuts.dedup();
    // The lines are in order already, which this sort makes use of.
    cuts.sort();
    cuts.dedup();

    let blank = |cut: &[u64]| Span {
        bytes: cut[1] - cut[0],
        instance: InstanceId(0),
        at: SourceLine::default(),
        discriminator: 0,
    };
    let mut spans: Vec<Span> = cuts.windows(2).map(blank).collect();
    let starts = &cuts[..spans.len()];
    let within = |range: &Range<u64>| {
        let first = starts.partition_point(|start| *start < range.start);
        first..first + starts[first..].iter().take_while(|start| **start < range.end).count()
    };
    // An instance comes after the one that it is inlined into, so the innermost is painted last.
    for (id, range) in instance_ranges() {
        spans[within(range)].iter_mut().for_each(|span| span.instance = id);
    }
    for row in &body.lines {
        spans[within(&row.range)]
            .iter_mut()
            .for_each(|span| (span.at, span.discriminator) = (row.at, row.discriminator));
    }
    spans.dedup_by(|next, kept| {
        let same = Span { bytes: kept.bytes, ..*next } == *kept;
        kept.bytes += if same { next.bytes } else { 0 };
        same
    });
    spans.shrink_to_fit();
    spans
}
