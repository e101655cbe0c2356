//! DWARF debug information. Only the units that hold a sampled address, or a name that one needs,
//! are ever read.

mod declaration;
mod instances;
mod lines;
mod split;
mod units;

pub use split::SplitFiles;

use super::body::{Body, Declaration};
use crate::elf::{Contents, Elf};
use anyhow::Result;
use gimli::{LittleEndian, SectionId};
use std::{ops::Range, sync::Arc};
use units::Units;

pub type Reader<'a> = gimli::EndianSlice<'a, LittleEndian>;

/// An entry of the debug information.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct DieRef {
    part: Part,
    offset: usize,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
enum Part {
    Own,
    Supplement,
    /// That of the skeleton unit with this index.
    Split(usize),
}

/// Locations of variables, which are often the largest part, are not among them.
const NEEDED: [SectionId; 10] = {
    use SectionId::*;
    [
        DebugInfo,
        DebugLine,
        DebugStr,
        DebugAbbrev,
        DebugAddr,
        DebugAranges,
        DebugLineStr,
        DebugRanges,
        DebugRngLists,
        DebugStrOffsets,
    ]
};

const ALSO_IN_PACKAGES: [SectionId; 5] = {
    use SectionId::*;
    [DebugCuIndex, DebugLoc, DebugLocLists, DebugMacinfo, DebugMacro]
};

struct Sections(Vec<Contents>);

impl Sections {
    /// This runs inside a `OnceLock`, where a pool that steals work could come back for the same lock.
    fn read(file: &Arc<Elf>) -> Result<Self> {
        let read =
            |ids: &[SectionId]| ids.iter().map(|id| file.contents(id.name())).collect::<Result<Vec<_>>>();
        if rayon::current_num_threads() == 1 {
            return read(&NEEDED).map(Self);
        }
        let (largest, rest) = NEEDED.split_at(1);
        std::thread::scope(|scope| {
            let rest = scope.spawn(|| read(rest));
            let mut sections = read(largest)?;
            sections.extend(rest.join().expect("a thread panicked")?);
            Ok(Self(sections))
        })
    }

    /// A package's index must find each of its sections, needed or not.
    fn read_split(file: &Arc<Elf>) -> Result<Self> {
        let ids = NEEDED.iter().chain(&ALSO_IN_PACKAGES);
        ids.map(|id| file.contents(id.dwo_name().unwrap_or_default())).collect::<Result<_>>().map(Self)
    }

    fn get(&self, id: SectionId) -> Reader<'_> {
        let found = NEEDED.iter().chain(&ALSO_IN_PACKAGES).zip(&self.0).find(|(needed, _)| **needed == id);
        Reader::new(found.map_or(&[], |(_, contents)| contents), LittleEndian)
    }

    fn dwarf(&self) -> gimli::Result<gimli::Dwarf<Reader<'_>>> {
        gimli::Dwarf::load(|id| Ok(self.get(id)))
    }
}

pub struct Files {
    own: Sections,
    supplement: Option<(String, Sections)>,
    split: SplitFiles,
}

self_cell::self_cell!(
    pub struct DebugInfo {
        owner: Files,
        #[not_covariant]
        dependent: Units,
    }
);

impl DebugInfo {
    pub fn read(
        file: &Arc<Elf>,
        supplement: Result<Option<Arc<Elf>>, String>,
        split: SplitFiles,
    ) -> Result<Self> {
        let read = |file: &Arc<Elf>| anyhow::Ok((file.path().display().to_string(), Sections::read(file)?));
        let shared = supplement.iter().flatten().next().map(read).transpose()?;
        // A debug file's code sections have no contents, and so no kind, but they do have addresses.
        let is_code = |section: &&crate::elf::Section| section.is_code || section.name == ".text";
        let first_code = file.sections().iter().filter(is_code).map(|section| section.addresses.start).min();
        Self::try_new(Files { own: Sections::read(file)?, supplement: shared, split }, |files| {
            let mut dwarf = files.own.dwarf()?;
            // After LTO, all units may share one table.
            dwarf.populate_abbreviations_cache(gimli::AbbreviationsCacheStrategy::Duplicates);
            dwarf.sup =
                files.supplement.as_ref().map(|(_, shared)| shared.dwarf()).transpose()?.map(Arc::new);
            let units = Units::new(dwarf, &files.split, first_code.unwrap_or(0).max(1));
            if let Err(name) = &supplement {
                units.note(format!("part of its debug information is in {name}, which was not found"));
            }
            Ok(units)
        })
    }

    pub fn prepare(&self, addresses: impl Iterator<Item = u64>) {
        self.with_dependent(|_, units| units.prepare(addresses));
    }

    pub fn subprogram_at(&self, address: u64, symbol: impl FnOnce() -> Option<Range<u64>>) -> Option<DieRef> {
        self.with_dependent(|_, units| units.at(address)?.subprogram_at(address, symbol))
    }

    pub fn body_of(&self, subprogram: DieRef) -> Body {
        self.with_dependent(|_, units| units.holding(subprogram).map(|(unit, offset)| unit.body_of(offset)))
            .unwrap_or_default()
    }

    /// For code that has lines and no entry: assembly, or a function built with line tables only.
    pub fn body_in(&self, range: Range<u64>) -> Body {
        self.with_dependent(|_, units| match units.at(range.start) {
            Some(unit) => unit.with_lines(Body::bare(range)),
            None => Body::bare(range),
        })
    }

    pub fn declaration(&self, origin: DieRef) -> Declaration {
        self.with_dependent(|_, units| units.declaration(origin))
    }

    pub fn crate_root(&self) -> Option<String> {
        self.with_dependent(|_, units| units.crate_root())
    }

    /// The other files that it has been read from.
    pub fn parts(&self) -> Vec<String> {
        let Files { supplement, split, .. } = self.borrow_owner();
        supplement
            .iter()
            .map(|(path, _)| path.clone())
            .chain(split.used.get().map(|path| path.display().to_string()))
            .collect()
    }

    pub fn problem(&self) -> Option<String> {
        self.with_dependent(|_, units| units.problem.get().cloned())
    }
}
