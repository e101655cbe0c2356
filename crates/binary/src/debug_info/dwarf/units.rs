//! The list of compilation units, and finding the unit for an address or a reference.

use super::declaration::Scope;
use super::lines::LineTable;
use super::{DieRef, DwarfFile, Reader, SplitFiles};
use crate::debug_info::body::FileNames;
use crate::debug_info::ranges::RangeIndex;
use callsite_profile::logging::LogError;
use gimli::{AttributeValue, Dwarf, UnitHeader, UnitOffset, UnitRef, UnitType};
use rayon::prelude::*;
use rustc_hash::FxHashSet;
use std::{borrow::Cow, ops::Range, sync::OnceLock};

/// How many units are searched for the executable's own crate. A linker puts it first, after the C runtime.
const MAX_UNITS_BEFORE_OWN_CRATE: usize = 16;

pub struct Units<'a> {
    dwarf: Dwarf<Reader<'a>>,
    /// The units of the main file, sorted by offset.
    main: Vec<LazyUnit<'a>>,
    /// The units of the supplementary file, sorted by offset.
    supplement: Vec<LazyUnit<'a>>,
    split_files: &'a SplitFiles,
    /// Indexes into `main` by address, according to `.debug_aranges`.
    by_aranges: RangeIndex<usize>,
    /// The same for the units that `.debug_aranges` omits, according to their root DIEs. clang omits all of them.
    by_root_die: OnceLock<RangeIndex<usize>>,
    /// The lowest address of real code. Ranges below it are of discarded code, which the linker moved to about 0.
    code_start: u64,
    /// See `bolt::strong_functions`.
    pub strong_functions: Option<FxHashSet<u64>>,
    /// The first damage or missing file that was met.
    pub problem: OnceLock<String>,
    /// Whether any name may be that of a Rust async body.
    pub may_have_async_names: OnceLock<bool>,
}

/// A unit that is parsed when it is first needed.
struct LazyUnit<'a> {
    header: UnitHeader<Reader<'a>>,
    parsed: OnceLock<Option<Box<ParsedUnit<'a>>>>,
    /// If it is a skeleton unit, the split unit that completes it.
    split: OnceLock<Option<Box<SplitUnit<'a>>>>,
}

type SplitUnit<'a> = (Dwarf<Reader<'a>>, ParsedUnit<'a>);

/// A unit with its indexes, each of which is built when it is first needed.
pub struct ParsedUnit<'a> {
    unit: gimli::Unit<Reader<'a>>,
    pub language: Option<gimli::DwLang>,
    pub files: OnceLock<FileNames>,
    pub lines: OnceLock<LineTable>,
    pub subprograms: OnceLock<RangeIndex<UnitOffset>>,
    pub scopes: OnceLock<Vec<Scope>>,
}

/// A handle to a parsed unit, with everything that is needed to read its DIEs.
#[derive(Clone, Copy)]
pub struct Unit<'u, 'a> {
    pub units: &'u Units<'a>,
    pub dies: UnitRef<'u, Reader<'a>>,
    pub parsed: &'u ParsedUnit<'a>,
    file: DwarfFile,
}

impl<'a> Units<'a> {
    pub fn new(dwarf: Dwarf<Reader<'a>>, split_files: &'a SplitFiles, code_start: u64) -> Self {
        let mut units = Self {
            dwarf,
            main: Vec::new(),
            supplement: Vec::new(),
            split_files,
            by_aranges: RangeIndex::from_iter([]),
            by_root_die: OnceLock::new(),
            code_start,
            strong_functions: None,
            problem: OnceLock::new(),
            may_have_async_names: OnceLock::new(),
        };
        units.main = units.read_headers(&units.dwarf);
        units.supplement =
            units.dwarf.sup().map(|supplement| units.read_headers(supplement)).unwrap_or_default();
        // If `.debug_aranges` is damaged, the root DIEs give the same information.
        units.by_aranges =
            units.read_aranges().ok_or_log("read .debug_aranges").into_iter().flatten().collect();
        units
    }

    /// Records a problem for the user, unless an earlier one has been recorded.
    pub fn note_problem(&self, problem: String) {
        self.problem.get_or_init(|| problem);
    }

    /// Returns the value, or records that the debug information is damaged.
    pub fn ok_or_note<T>(&self, result: gimli::Result<T>) -> Option<T> {
        if let Err(error) = &result {
            self.note_problem(format!("its debug information is damaged ({error})"));
        }
        result.ok()
    }

    /// Returns the range unless it is empty or belongs to code that the linker discarded.
    pub fn live_range(&self, range: gimli::Range) -> Option<Range<u64>> {
        (self.code_start <= range.begin && range.begin < range.end).then_some(range.begin..range.end)
    }

    fn read_headers(&self, dwarf: &Dwarf<Reader<'a>>) -> Vec<LazyUnit<'a>> {
        let (mut headers, mut units) = (dwarf.units(), Vec::new());
        while let Some(header) = self.ok_or_note(headers.next()).flatten() {
            units.push(LazyUnit { header, parsed: OnceLock::new(), split: OnceLock::new() });
        }
        units
    }

    fn read_aranges(&self) -> gimli::Result<Vec<(Range<u64>, usize)>> {
        let mut ranges = Vec::new();
        let mut sets = self.dwarf.debug_aranges.headers();
        while let Some(set) = sets.next()? {
            let index =
                self.main.binary_search_by_key(&set.debug_info_offset().0, |unit| unit.header.offset().0);
            let mut entries = set.entries();
            while let Some(entry) = entries.next()? {
                if let (Some(range), Ok(index)) = (self.live_range(entry.range()), index) {
                    ranges.push((range, index));
                }
            }
        }
        Ok(ranges)
    }

    fn read_root_die_ranges(&self) -> RangeIndex<usize> {
        let mut is_in_aranges = vec![false; self.main.len()];
        for index in self.by_aranges.values() {
            is_in_aranges[*index] = true;
        }
        let mut found = Vec::new();
        for (index, lazy) in self.main.iter().enumerate() {
            let has_code = matches!(lazy.header.type_(), UnitType::Compilation | UnitType::Skeleton(_));
            if !is_in_aranges[index]
                && has_code
                && let Some(unit) = self.open(DwarfFile::Main, index)
                && let Some(ranges) = self.ok_or_note(unit.dies.unit_ranges())
            {
                let ranges = ranges.map_while(|range| self.ok_or_note(range));
                found.extend(ranges.filter_map(|range| Some((self.live_range(range)?, index))));
            }
        }
        found.into_iter().collect()
    }

    fn parse(&self, unit: gimli::Unit<Reader<'a>>) -> Option<ParsedUnit<'a>> {
        let language =
            match self.ok_or_note(unit.entry(unit.root_offset()))?.attr_value(gimli::DW_AT_language) {
                Some(AttributeValue::Language(language)) => Some(language),
                _ => None,
            };
        let (files, lines, subprograms, scopes) = Default::default();
        Some(ParsedUnit { unit, language, files, lines, subprograms, scopes })
    }

    /// Opens a unit of the main or the supplementary file. A skeleton unit is returned as it is.
    fn open(&self, file: DwarfFile, index: usize) -> Option<Unit<'_, 'a>> {
        let (dwarf, units) = match file {
            DwarfFile::Supplement => (self.dwarf.sup()?, &self.supplement),
            _ => (&self.dwarf, &self.main),
        };
        let lazy = units.get(index)?;
        let parse = || self.parse(self.ok_or_note(dwarf.unit(lazy.header))?).map(Box::new);
        let parsed = lazy.parsed.get_or_init(parse).as_deref()?;
        Some(Unit { units: self, dies: parsed.unit.unit_ref(dwarf), parsed, file })
    }

    /// Opens a unit of the main file. For a skeleton unit, this returns its split unit if that can be found.
    fn open_following_skeleton(&self, index: usize) -> Option<Unit<'_, 'a>> {
        let unit = self.open(DwarfFile::Main, index)?;
        if unit.dies.dwo_id.is_none() {
            return Some(unit);
        }
        let find_split = || match self.split_files.find(&self.dwarf, &unit.parsed.unit) {
            Ok((dwarf, split)) => Some(Box::new((dwarf, self.parse(split)?))),
            Err(name) => {
                self.note_problem(format!(
                    "its inlined calls are in {name}, which was not found or is of another build"
                ));
                None
            }
        };
        Some(match self.main[index].split.get_or_init(find_split).as_deref() {
            Some((dwarf, parsed)) => {
                Unit { units: self, dies: parsed.unit.unit_ref(dwarf), parsed, file: DwarfFile::Split(index) }
            }
            None => unit,
        })
    }

    fn index_at(&self, address: u64) -> Option<usize> {
        let by_root_die = || self.by_root_die.get_or_init(|| self.read_root_die_ranges()).find(address);
        self.by_aranges.find(address).or_else(by_root_die).map(|(_, index)| *index)
    }

    /// The unit whose code contains `address`.
    pub fn unit_at(&self, address: u64) -> Option<Unit<'_, 'a>> {
        self.open_following_skeleton(self.index_at(address)?)
    }

    /// The unit that contains a DIE, and the DIE's offset in that unit.
    pub fn locate(&self, die: DieRef) -> Option<(Unit<'_, 'a>, UnitOffset)> {
        let index_among = |units: &[LazyUnit]| {
            units.partition_point(|unit| unit.header.offset().0 <= die.offset).checked_sub(1)
        };
        let unit = match die.file {
            DwarfFile::Main => self.open(die.file, index_among(&self.main)?),
            DwarfFile::Supplement => self.open(die.file, index_among(&self.supplement)?),
            DwarfFile::Split(index) => self.open_following_skeleton(index),
        }?;
        Some((unit, gimli::DebugInfoOffset(die.offset).to_unit_offset(&unit.dies.header)?))
    }

    /// Builds the indexes of functions and lines for the units that contain these addresses, in parallel.
    pub fn prepare(&self, addresses: impl Iterator<Item = u64>) {
        let mut indexes: Vec<usize> = addresses.filter_map(|address| self.index_at(address)).collect();
        indexes.sort_unstable();
        indexes.dedup();
        indexes.into_par_iter().filter_map(|index| self.open_following_skeleton(index)).for_each(|unit| {
            rayon::join(|| unit.subprograms(), || unit.line_table());
        });
    }

    /// The `DW_AT_comp_dir` of the first Rust unit.
    pub fn crate_root(&self) -> Option<String> {
        let mut first_units =
            (0..MAX_UNITS_BEFORE_OWN_CRATE).filter_map(|index| self.open_following_skeleton(index));
        let unit = first_units.find(|unit| unit.parsed.language == Some(gimli::DW_LANG_Rust))?;
        Some(unit.line_program_owner().dies.comp_dir?.to_string_lossy().into_owned())
    }
}

impl<'a> Unit<'_, 'a> {
    /// The unit that has this unit's lines and file names. For a split unit, that is its skeleton.
    pub fn line_program_owner(self) -> Self {
        match self.file {
            DwarfFile::Split(index) => self.units.open(DwarfFile::Main, index).unwrap_or(self),
            _ => self,
        }
    }

    pub fn die_ref(&self, offset: UnitOffset) -> DieRef {
        DieRef { file: self.file, offset: self.dies.header.offset().0.saturating_add(offset.0) }
    }

    /// The DIE that an attribute refers to. After LTO it may be in another unit, and after `dwz` in another file.
    pub fn attr_reference(&self, value: AttributeValue<Reader<'a>>) -> Option<DieRef> {
        match value {
            AttributeValue::UnitRef(offset) => Some(self.die_ref(offset)),
            AttributeValue::DebugInfoRef(offset) => Some(DieRef { file: self.file, offset: offset.0 }),
            AttributeValue::DebugInfoRefSup(offset) => {
                Some(DieRef { file: DwarfFile::Supplement, offset: offset.0 })
            }
            _ => None,
        }
    }

    /// The bytes of a string attribute.
    pub fn attr_bytes(&self, value: AttributeValue<Reader<'a>>) -> Option<&'a [u8]> {
        // Most names are in `.debug_str`. They can be very long, and gimli would look for the end byte by byte.
        if let AttributeValue::DebugStrRef(offset) = value
            && let Some(rest) = gimli::Section::reader(&self.dies.dwarf.debug_str).slice().get(offset.0..)
            && let Some(length) = memchr::memchr(0, rest)
        {
            return Some(&rest[..length]);
        }
        self.units.ok_or_note(self.dies.attr_string(value)).map(|text| text.slice())
    }

    /// The text of a string attribute, with invalid UTF-8 replaced.
    pub fn attr_text(&self, value: AttributeValue<Reader<'a>>) -> Option<Cow<'a, str>> {
        self.attr_bytes(value).map(|bytes| encoding_rs::UTF_8.decode_without_bom_handling(bytes).0)
    }
}
