//! DWARF debug information. A compilation unit is read only if it contains a sampled address, or a declaration that
//! such an address needs.

mod bolt;
mod declaration;
mod instances;
mod lines;
mod scan;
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

/// Identifies a debugging information entry (DIE) by its file and its offset in that file's `.debug_info`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct DieRef {
    file: DwarfFile,
    offset: usize,
}

/// One of the files that a binary's DWARF is spread over.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
enum DwarfFile {
    /// The binary, or its separate debug file.
    Main,
    /// The supplementary file that `dwz` made.
    Supplement,
    /// The `.dwo` file or the package that completes the skeleton unit with this index.
    Split(usize),
}

/// The sections that are read. The location lists of variables, which are often the largest, are not needed.
const NEEDED_SECTIONS: [SectionId; 10] = {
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

/// gimli can use the index of a `.dwp` package only if these sections are loaded too.
const PACKAGE_SECTIONS: [SectionId; 5] = {
    use SectionId::*;
    [DebugCuIndex, DebugLoc, DebugLocLists, DebugMacinfo, DebugMacro]
};

/// The contents of one file's sections, in the order of `NEEDED_SECTIONS` and then `PACKAGE_SECTIONS`.
struct Sections(Vec<Contents>);

impl Sections {
    /// Decompresses `.debug_info` in parallel with the other sections. This uses a plain thread because it runs inside
    /// a `OnceLock`, where a waiting rayon worker could steal a job that needs the same lock.
    fn read(file: &Arc<Elf>) -> Result<Self> {
        let read =
            |ids: &[SectionId]| ids.iter().map(|id| file.contents(id.name())).collect::<Result<Vec<_>>>();
        if rayon::current_num_threads() == 1 {
            return read(&NEEDED_SECTIONS).map(Self);
        }
        let (debug_info, rest) = NEEDED_SECTIONS.split_at(1);
        std::thread::scope(|scope| {
            let rest = scope.spawn(|| read(rest));
            let mut sections = read(debug_info)?;
            sections.extend(rest.join().expect("a thread panicked")?);
            Ok(Self(sections))
        })
    }

    /// Reads the sections of a `.dwo` file or a `.dwp` package.
    fn read_split(file: &Arc<Elf>) -> Result<Self> {
        let ids = NEEDED_SECTIONS.iter().chain(&PACKAGE_SECTIONS);
        ids.map(|id| file.contents(id.dwo_name().unwrap_or_default())).collect::<Result<_>>().map(Self)
    }

    fn get(&self, id: SectionId) -> Reader<'_> {
        let found =
            NEEDED_SECTIONS.iter().chain(&PACKAGE_SECTIONS).zip(&self.0).find(|(needed, _)| **needed == id);
        Reader::new(found.map_or(&[], |(_, contents)| contents), LittleEndian)
    }

    fn dwarf(&self) -> gimli::Result<gimli::Dwarf<Reader<'_>>> {
        gimli::Dwarf::load(|id| Ok(self.get(id)))
    }
}

/// The bytes that `Units` borrows from.
pub struct Files {
    main: Sections,
    /// The path and the sections of the supplementary file.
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
    /// The error in `supplement` is the name of a supplementary file that was not found.
    pub fn read(
        file: &Arc<Elf>,
        supplement: Result<Option<Arc<Elf>>, String>,
        split: SplitFiles,
    ) -> Result<Self> {
        let read = |file: &Arc<Elf>| anyhow::Ok((file.path().display().to_string(), Sections::read(file)?));
        let supplement_sections = match &supplement {
            Ok(Some(file)) => Some(read(file)?),
            _ => None,
        };
        let code_start = file.code_start();
        Self::try_new(
            Files { main: Sections::read(file)?, supplement: supplement_sections, split },
            |files| {
                let mut dwarf = files.main.dwarf()?;
                // After LTO, all units may share one abbreviation table.
                dwarf.populate_abbreviations_cache(gimli::AbbreviationsCacheStrategy::Duplicates);
                dwarf.sup = files
                    .supplement
                    .as_ref()
                    .map(|(_, sections)| sections.dwarf())
                    .transpose()?
                    .map(Arc::new);
                let mut units = Units::new(dwarf, &files.split, code_start.unwrap_or(0).max(1));
                units.strong_functions = bolt::strong_functions(file);
                if let Err(name) = &supplement {
                    units.note_problem(format!(
                        "part of its debug information is in {name}, which was not found"
                    ));
                }
                Ok(units)
            },
        )
    }

    /// Indexes the units that contain these addresses, in parallel.
    pub fn prepare(&self, addresses: impl Iterator<Item = u64>) {
        self.with_dependent(|_, units| units.prepare(addresses));
    }

    /// Finds the function that contains `address`. If several claim it, `symbol` is asked for the addresses of the ELF
    /// symbol there.
    pub fn subprogram_at(&self, address: u64, symbol: impl FnOnce() -> Option<Range<u64>>) -> Option<DieRef> {
        self.with_dependent(|_, units| units.unit_at(address)?.subprogram_at(address, symbol))
    }

    pub fn body_of(&self, subprogram: DieRef) -> Body {
        self.with_dependent(|_, units| units.locate(subprogram).map(|(unit, offset)| unit.body_of(offset)))
            .unwrap_or_default()
    }

    /// The body of code that has lines but no DIE, such as assembly or a function built with line tables only.
    pub fn body_in(&self, range: Range<u64>) -> Body {
        self.with_dependent(|_, units| match units.unit_at(range.start) {
            Some(unit) => unit.with_lines(Body::without_lines(range)),
            None => Body::without_lines(range),
        })
    }

    pub fn declaration(&self, origin: DieRef) -> Declaration {
        self.with_dependent(|_, units| units.declaration(origin))
    }

    /// For a Rust executable, the directory that its own crate was compiled in.
    pub fn crate_root(&self) -> Option<String> {
        self.with_dependent(|_, units| units.crate_root())
    }

    /// The supplementary file and the first split file that have been read.
    pub fn other_files(&self) -> Vec<String> {
        let Files { supplement, split, .. } = self.borrow_owner();
        supplement
            .iter()
            .map(|(path, _)| path.clone())
            .chain(split.first_used.get().map(|path| path.display().to_string()))
            .collect()
    }

    /// The first damage or missing file that has been met so far.
    pub fn problem(&self) -> Option<String> {
        self.with_dependent(|_, units| units.problem.get().cloned())
    }
}
