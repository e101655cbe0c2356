//! The list of compilation units, and finding the one for an address or a reference.

use super::declaration::Scope;
use super::lines::LineTable;
use super::{DieRef, Part, Reader, SplitFiles};
use crate::debug_info::body::FileNames;
use crate::debug_info::ranges::RangeIndex;
use gimli::{AttributeValue, Dwarf, UnitHeader, UnitOffset, UnitRef, UnitType};
use rayon::prelude::*;
use std::{borrow::Cow, ops::Range, sync::OnceLock};

/// A linker puts an executable's own objects first, after those of the C runtime.
const UNITS_BEFORE_OWN_CRATE: usize = 16;

pub struct Units<'a> {
    dwarf: Dwarf<Reader<'a>>,
    own: Vec<Slot<'a>>,
    supplement: Vec<Slot<'a>>,
    split_files: &'a SplitFiles,
    by_aranges: RangeIndex<usize>,
    /// For the units that `.debug_aranges` leaves out, which from clang is all of them.
    by_root_entry: OnceLock<RangeIndex<usize>>,
    /// Ranges below this are of discarded code, which the linker moved to 0 or just above.
    first_code: u64,
    /// The first fault that was met.
    pub problem: OnceLock<String>,
    pub has_async_names: OnceLock<bool>,
}

struct Slot<'a> {
    header: UnitHeader<Reader<'a>>,
    parsed: OnceLock<Option<Box<Parsed<'a>>>>,
    /// The rest of it, if it is a skeleton.
    split: OnceLock<Option<Box<Split<'a>>>>,
}

type Split<'a> = (Dwarf<Reader<'a>>, Parsed<'a>);

/// A unit, with its indexes as far as they have been needed.
pub struct Parsed<'a> {
    unit: gimli::Unit<Reader<'a>>,
    pub language: Option<gimli::DwLang>,
    pub files: OnceLock<FileNames>,
    pub lines: OnceLock<LineTable>,
    pub subprograms: OnceLock<RangeIndex<UnitOffset>>,
    pub scopes: OnceLock<Vec<Scope>>,
}

#[derive(Clone, Copy)]
pub struct Unit<'u, 'a> {
    pub all: &'u Units<'a>,
    pub entries: UnitRef<'u, Reader<'a>>,
    pub parsed: &'u Parsed<'a>,
    part: Part,
}

impl<'a> Units<'a> {
    pub fn new(dwarf: Dwarf<Reader<'a>>, split_files: &'a SplitFiles, first_code: u64) -> Self {
        let (by_root_entry, problem, has_async_names) = Default::default();
        let by_aranges = RangeIndex::from_iter([]);
        let mut units = Self {
            dwarf,
            own: vec![],
            supplement: vec![],
            split_files,
            by_aranges,
            by_root_entry,
            first_code,
            problem,
            has_async_names,
        };
        units.own = units.list(&units.dwarf);
        units.supplement = units.dwarf.sup().map(|supplement| units.list(supplement)).unwrap_or_default();
        units.by_aranges = units.read_aranges().unwrap_or_default().into_iter().collect();
        units
    }

    pub fn note(&self, problem: String) {
        self.problem.get_or_init(|| problem);
    }

    /// The value, or nothing and a note that the debug information is damaged.
    pub fn check<T>(&self, result: gimli::Result<T>) -> Option<T> {
        result.map_err(|error| self.note(format!("its debug information is damaged ({error})"))).ok()
    }

    pub fn live(&self, range: gimli::Range) -> Option<Range<u64>> {
        (self.first_code <= range.begin && range.begin < range.end).then_some(range.begin..range.end)
    }

    fn list(&self, dwarf: &Dwarf<Reader<'a>>) -> Vec<Slot<'a>> {
        let mut headers = dwarf.units();
        std::iter::from_fn(|| self.check(headers.next())?)
            .map(|header| Slot { header, parsed: OnceLock::new(), split: OnceLock::new() })
            .collect()
    }

    fn read_aranges(&self) -> gimli::Result<Vec<(Range<u64>, usize)>> {
        let mut ranges = Vec::new();
        let mut sets = self.dwarf.debug_aranges.headers();
        while let Some(set) = sets.next()? {
            let unit =
                self.own.binary_search_by_key(&set.debug_info_offset().0, |slot| slot.header.offset().0);
            let mut entries = set.entries();
            while let Some(entry) = entries.next()? {
                ranges.extend(self.live(entry.range()).zip(unit.ok()));
            }
        }
        Ok(ranges)
    }

    fn read_root_entries(&self) -> RangeIndex<usize> {
        let mut listed = vec![false; self.own.len()];
        self.by_aranges.values().for_each(|index| listed[*index] = true);
        let mut found = Vec::new();
        for (index, slot) in self.own.iter().enumerate() {
            let has_code = matches!(slot.header.type_(), UnitType::Compilation | UnitType::Skeleton(_));
            if !listed[index]
                && has_code
                && let Some(unit) = self.open(Part::Own, index)
                && let Some(ranges) = self.check(unit.entries.unit_ranges())
            {
                found.extend(
                    ranges
                        .map_while(|range| self.check(range))
                        .filter_map(|range| Some((self.live(range)?, index))),
                );
            }
        }
        found.into_iter().collect()
    }

    fn parsed(&self, unit: gimli::Unit<Reader<'a>>) -> Option<Parsed<'a>> {
        let language = match self.check(unit.entry(unit.root_offset()))?.attr_value(gimli::DW_AT_language) {
            Some(AttributeValue::Language(language)) => Some(language),
            _ => None,
        };
        let (files, lines, subprograms, scopes) = Default::default();
        Some(Parsed { unit, language, files, lines, subprograms, scopes })
    }

    fn open(&self, part: Part, index: usize) -> Option<Unit<'_, 'a>> {
        let (dwarf, slots) = if part == Part::Supplement {
            (self.dwarf.sup()?, &self.supplement)
        } else {
            (&self.dwarf, &self.own)
        };
        let slot = slots.get(index)?;
        let parsed = slot
            .parsed
            .get_or_init(|| self.parsed(self.check(dwarf.unit(slot.header))?).map(Box::new))
            .as_deref()?;
        Some(Unit { all: self, entries: parsed.unit.unit_ref(dwarf), parsed, part })
    }

    /// For a skeleton, the unit that it stands for, if that is found.
    fn open_whole(&self, index: usize) -> Option<Unit<'_, 'a>> {
        let unit = self.open(Part::Own, index)?;
        let find = || {
            unit.entries.dwo_id?;
            let found = self.split_files.find(&self.dwarf, &unit.parsed.unit);
            let missing = |name| {
                self.note(format!(
                    "its inlined calls are in {name}, which was not found or is of another build"
                ))
            };
            let (dwarf, unit) = found.map_err(missing).ok()?;
            Some(Box::new((dwarf, self.parsed(unit)?)))
        };
        Some(self.own[index].split.get_or_init(find).as_deref().map_or(unit, |(dwarf, parsed)| Unit {
            all: self,
            entries: parsed.unit.unit_ref(dwarf),
            parsed,
            part: Part::Split(index),
        }))
    }

    fn index_at(&self, address: u64) -> Option<usize> {
        let by_root_entry = || self.by_root_entry.get_or_init(|| self.read_root_entries()).find(address);
        self.by_aranges.find(address).or_else(by_root_entry).map(|(_, index)| *index)
    }

    pub fn at(&self, address: u64) -> Option<Unit<'_, 'a>> {
        self.open_whole(self.index_at(address)?)
    }

    pub fn holding(&self, entry: DieRef) -> Option<(Unit<'_, 'a>, UnitOffset)> {
        let among = |slots: &[Slot]| {
            self.open(
                entry.part,
                slots.partition_point(|slot| slot.header.offset().0 <= entry.offset).checked_sub(1)?,
            )
        };
        let unit = match entry.part {
            Part::Own => among(&self.own),
            Part::Supplement => among(&self.supplement),
            Part::Split(index) => self.open_whole(index),
        }?;
        Some((unit, gimli::DebugInfoOffset(entry.offset).to_unit_offset(&unit.entries.header)?))
    }

    pub fn prepare(&self, addresses: impl Iterator<Item = u64>) {
        let mut indexes: Vec<usize> = addresses.filter_map(|address| self.index_at(address)).collect();
        indexes.sort_unstable();
        indexes.dedup();
        indexes.into_par_iter().filter_map(|index| self.open_whole(index)).for_each(|unit| {
            rayon::join(|| unit.subprograms(), || unit.line_table());
        });
    }

    pub fn crate_root(&self) -> Option<String> {
        let mut first = (0..UNITS_BEFORE_OWN_CRATE).filter_map(|index| self.open_whole(index));
        let unit = first.find(|unit| unit.parsed.language == Some(gimli::DW_LANG_Rust))?;
        Some(unit.with_line_program().entries.comp_dir?.to_string_lossy().into_owned())
    }
}

impl<'a> Unit<'_, 'a> {
    /// A split unit has the lines and the file names of its skeleton.
    pub fn with_line_program(self) -> Self {
        if let Part::Split(index) = self.part {
            self.all.open(Part::Own, index).unwrap_or(self)
        } else {
            self
        }
    }

    pub fn reference_to(&self, offset: UnitOffset) -> DieRef {
        DieRef { part: self.part, offset: self.entries.header.offset().0.saturating_add(offset.0) }
    }

    /// After LTO a reference may lead into another unit, and after `dwz` into another file.
    pub fn follow(&self, value: AttributeValue<Reader<'a>>) -> Option<DieRef> {
        match value {
            AttributeValue::UnitRef(offset) => Some(self.reference_to(offset)),
            AttributeValue::DebugInfoRef(offset) => Some(DieRef { part: self.part, offset: offset.0 }),
            AttributeValue::DebugInfoRefSup(offset) => {
                Some(DieRef { part: Part::Supplement, offset: offset.0 })
            }
            _ => None,
        }
    }

    pub fn bytes(&self, value: AttributeValue<Reader<'a>>) -> Option<&'a [u8]> {
        self.all.check(self.entries.attr_string(value)).map(|text| text.slice())
    }

    pub fn text(&self, value: AttributeValue<Reader<'a>>) -> Option<Cow<'a, str>> {
        self.bytes(value).map(|bytes| encoding_rs::UTF_8.decode_without_bom_handling(bytes).0)
    }
}
