//! The table that Go's runtime unwinds and names its own stacks with, as Go 1.20 and later write it.
//! It has lines and inlined calls, survives `-s -w`, and alone tells which functions switch stacks.

use super::body::{Body, BodyInstance, Declaration, FileName, LineRange, Origin};
use crate::elf::Elf;
use crate::module::references::Relocated;
use crate::unwind_tables::rule::Rule;
use callsite_profile::names::Name;
use callsite_profile::{CallSite, FileId, InstanceId, SourceLine, StackEnd, Truncation};
use gimli::{EndianSlice, LittleEndian, Reader};
use rustc_hash::FxHashMap;
use std::collections::BTreeMap;
use std::ffi::CStr;
use std::{borrow::Cow, num::NonZeroU32, ops::Range, sync::Arc};

/// The format, padding, the size of the smallest instruction and that of a pointer.
const MAGIC: &[u8] = b"\xf1\xff\xff\xff\0\0\x01\x08";
const WRITES_STACK_POINTER: u32 = 2 << 8;
const SETS_FRAME_POINTER: &[u8] = b"\x48\x89\xe5";

/// The 32-bit fields of a function's record, by position.
mod field {
    pub const NAME: u64 = 1;
    pub const FRAME_SIZES: u64 = 4;
    pub const FILES: u64 = 5;
    pub const LINES: u64 = 6;
    pub const TABLES: u64 = 7;
    pub const UNIT: u64 = 8;
    pub const START_LINE: u64 = 9;
    /// Its kind, its flags, padding, and the number of data that follow its tables.
    pub const BYTES: u64 = 10;
    pub const FIRST_TABLE: u64 = 11;
}
const INSTANCE_TABLE: u64 = 2;
const INSTANCE_DATA: u64 = 3;

/// The addresses of its parts.
pub struct GoTable {
    elf: Arc<Elf>,
    text: u64,
    names: u64,
    units: u64,
    files: u64,
    values: u64,
    functions: u64,
    data: u64,
    count: usize,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct GoOrigin {
    name: u32,
    file: Option<u32>,
    line: u32,
}

pub struct GoFunction<'t> {
    table: &'t GoTable,
    record: u64,
    /// With the padding after it.
    room: Range<u64>,
}

fn words(bytes: &[u8]) -> impl Iterator<Item = u64> {
    bytes.as_chunks().0.iter().copied().map(u64::from_le_bytes)
}

impl GoTable {
    /// The runtime's `moduledata` leads to all parts. It starts with the address of the table's header.
    ///
    /// In a position-independent binary, lld leaves its pointers zero and puts them in the addends of `relocations`.
    pub fn read<'r>(elf: &Arc<Elf>, relocations: impl Fn() -> &'r FxHashMap<u64, Relocated>) -> Option<Self> {
        let sections = [".go.module", ".noptrdata", ".data"].into_iter().filter(|_| elf.is_go());
        let module = sections.filter_map(|name| elf.section(name)).find_map(|section| {
            let stored = section.addresses.clone().step_by(8).zip(words(elf.code(&section.addresses)));
            let words = Vec::from_iter(stored.map(|(address, word)| match relocations().get(&address) {
                Some(Relocated::Address(target)) => *target,
                _ => word,
            }));
            let is_start = |pair: &[u64]| {
                (1..256).contains(&pair[1].wrapping_sub(pair[0])) && elf.code_from(pair[0]).starts_with(MAGIC)
            };
            let start = words.windows(2).position(is_start)?;
            Some(Vec::from_iter(words.into_iter().skip(start).take(48)))
        })?;
        let word = |index: usize| module.get(index).copied();
        // Since 1.26 the functions' data is in the table's own section, and its field may move.
        let is_inside =
            |address: &u64| elf.section(".gopclntab").is_some_and(|own| own.addresses.contains(address));
        let data = module.iter().skip(39).copied().find(is_inside).or(word(40))?;
        let (functions, count) = (word(13)?, usize::try_from(word(17)?).ok()?);
        let table = Self {
            elf: elf.clone(),
            text: word(22)?,
            names: word(1)?,
            units: word(4)?,
            files: word(7)?,
            values: word(10)?,
            functions,
            data,
            count,
        };
        (count <= elf.code_from(functions).len() / 8).then_some(table)
    }

    fn number(&self, array: u64, index: u64) -> Option<u32> {
        self.elf
            .code_from(array.checked_add(index.checked_mul(4)?)?)
            .first_chunk()
            .copied()
            .map(u32::from_le_bytes)
    }

    fn text(&self, strings: u64, offset: u32) -> Option<Cow<'_, str>> {
        let bytes = self.elf.code_from(strings.checked_add(offset.into())?);
        CStr::from_bytes_until_nul(bytes).ok().map(CStr::to_string_lossy)
    }

    /// For each function where it starts and where its record is, and then where the last one ends.
    fn index(&self) -> &[[u8; 8]] {
        &self.elf.code_from(self.functions).as_chunks().0[..self.count]
    }

    fn entry(&self, row: &[u8; 8]) -> u64 {
        self.text.saturating_add(u64::from_le_bytes(*row) & 0xffff_ffff)
    }

    fn function(&self, index: usize) -> Option<GoFunction<'_>> {
        let [row, next] = self.index().get(index..)?.first_chunk()?;
        let record = self.functions.checked_add(u64::from_le_bytes(*row) >> 32)?;
        let function = GoFunction { table: self, record, room: self.entry(row)..self.entry(next) };
        // C that Go's own linker took in has a record with no tables.
        (function.field(field::FRAME_SIZES)? != 0).then_some(function)
    }

    pub fn functions(&self) -> impl Iterator<Item = GoFunction<'_>> {
        (0..self.count).filter_map(|index| self.function(index))
    }

    pub fn function_at(&self, address: u64) -> Option<GoFunction<'_>> {
        let index = self.index().partition_point(|row| self.entry(row) <= address).checked_sub(1)?;
        self.function(index).filter(|function| function.range().contains(&address))
    }

    pub fn declaration(&self, origin: GoOrigin) -> Declaration {
        let name = self.text(self.names, origin.name).unwrap_or_default();
        Declaration {
            name: Name::of_go(&name),
            linkage_name: Some(name.into_owned()),
            file: origin.file.and_then(|file| self.text(self.files, file)).map(Into::into),
            line: NonZeroU32::new(origin.line),
        }
    }
}

fn value_at(runs: &[(Range<u64>, i32)], address: u64) -> Option<i32> {
    runs.get(runs.partition_point(|(range, _)| range.end <= address)).map(|(_, value)| *value)
}

impl GoFunction<'_> {
    fn field(&self, index: u64) -> Option<u32> {
        self.table.number(self.record, index)
    }

    pub fn name(&self) -> Cow<'_, str> {
        self.field(field::NAME).and_then(|name| self.table.text(self.table.names, name)).unwrap_or_default()
    }

    /// A table of a value for each run of instructions, stored as steps from the run before.
    fn runs(&self, field: u64) -> impl Iterator<Item = (Range<u64>, i32)> {
        let start = self
            .field(field)
            .filter(|offset| *offset != 0)
            .and_then(|offset| self.table.values.checked_add(offset.into()));
        let mut steps =
            EndianSlice::new(start.map_or(&[], |start| self.table.elf.code_from(start)), LittleEndian);
        let (mut address, mut value) = (self.room.start, -1_i32);
        std::iter::from_fn(move || {
            let zigzag =
                steps.read_uleb128().ok().filter(|step| *step != 0 || address == self.room.start)? as u32;
            value = value.wrapping_add((zigzag >> 1) as i32 ^ -((zigzag & 1) as i32));
            let end = address.checked_add(steps.read_uleb128().ok()?).filter(|end| *end <= self.room.end)?;
            Some((std::mem::replace(&mut address, end)..end, value))
        })
    }

    pub fn range(&self) -> Range<u64> {
        self.room.start..self.runs(field::FRAME_SIZES).last().map_or(self.room.start, |(last, _)| last.end)
    }

    pub fn rule_at(&self, address: u64) -> Option<Rule> {
        let sizes = Vec::from_iter(self.runs(field::FRAME_SIZES));
        let (size, name) = (value_at(&sizes, address)?, self.name());
        if self.field(field::BYTES)? & WRITES_STACK_POINTER != 0 {
            // These leave the goroutine for good, and the scheduler's stack starts with them.
            if name == "runtime.mcall" || sizes.iter().all(|(_, size)| *size == 0) {
                return Some(Rule::End(StackEnd::Complete));
            }
            if size > 0 && !self.table.elf.code_from(address).starts_with(SETS_FRAME_POINTER) {
                return Some(Rule::End(StackEnd::Truncated(Truncation::OtherStack)));
            }
        }
        let mut rule = Rule::after_pushing(size.into());
        // A signal handler makes up a call to these, from the instruction that it interrupted.
        if let Rule::Step(step) = &mut rule {
            step.signal = ["runtime.asyncPreempt", "runtime.sigpanic"].contains(&&*name);
        }
        Some(rule)
    }

    /// The name, the address of the call within this function and the first line of an inlined instance.
    fn instance(&self, index: i32) -> Option<[u32; 3]> {
        let tables = u64::from(self.field(field::TABLES)?);
        let has_data = u64::from(self.field(field::BYTES)? >> 24) > INSTANCE_DATA;
        let offset = self.field(field::FIRST_TABLE + tables + INSTANCE_DATA).filter(|_| has_data)?;
        let (rows, row) = (self.table.data.checked_add(offset.into())?, 4 * u64::try_from(index).ok()?);
        let column = |column| self.table.number(rows, row + column);
        Some([column(1)?, column(2)?, column(3)?])
    }

    pub fn body(&self) -> Body {
        let has_instances =
            self.field(field::TABLES).is_some_and(|tables| u64::from(tables) > INSTANCE_TABLE);
        let inlined =
            Vec::from_iter(self.runs(field::FIRST_TABLE + INSTANCE_TABLE).take_while(|_| has_instances));
        let [files, lines] = [field::FILES, field::LINES].map(|field| Vec::from_iter(self.runs(field)));
        let unit = u64::from(self.field(field::UNIT).unwrap_or(0));
        let path_at = |address| {
            self.table.number(self.table.units, unit + u64::try_from(value_at(&files, address)?).ok()?)
        };
        let mut paths = Vec::from_iter(files.iter().filter_map(|(range, _)| path_at(range.start)));
        paths.sort_unstable();
        paths.dedup();
        let line_at = |address| SourceLine {
            file: path_at(address).and_then(|path| paths.binary_search(&path).ok()).map(FileId::from),
            line: value_at(&lines, address).and_then(|line| NonZeroU32::new(line.try_into().ok()?)),
        };
        let origin = |name, line, address| Some(Origin::Go(GoOrigin { name, line, file: path_at(address) }));

        let [name, line] = [field::NAME, field::START_LINE].map(|field| self.field(field).unwrap_or(0));
        let own =
            inlined.iter().find(|(_, index)| *index < 0).map_or(self.room.start, |(range, _)| range.start);
        let mut instances = vec![BodyInstance {
            origin: origin(name, line, own),
            inlined_at: None,
            ranges: vec![self.range()],
        }];
        let mut ranges = BTreeMap::<i32, Vec<_>>::new();
        inlined.iter().for_each(|(range, index)| ranges.entry(*index).or_default().push(range.clone()));
        // A caller has a lower index than what is inlined into it.
        let mut ids = BTreeMap::new();
        for (index, ranges) in ranges {
            let Some([name, call, line]) = self.instance(index) else { continue };
            let call = self.room.start.saturating_add(call.into());
            let caller =
                value_at(&inlined, call).and_then(|index| ids.get(&index).copied()).unwrap_or_default();
            ids.insert(index, InstanceId::from(instances.len()));
            let inlined_at = Some(CallSite { caller, at: line_at(call), discriminator: 0 });
            instances.push(BodyInstance { origin: origin(name, line, ranges[0].start), inlined_at, ranges });
        }

        let mut cuts =
            Vec::from_iter(files.iter().chain(&lines).flat_map(|(range, _)| [range.start, range.end]));
        cuts.sort_unstable();
        cuts.dedup();
        let name =
            |path: &u32| Some(FileName { path: self.table.text(self.table.files, *path)?.into(), md5: None });
        Body {
            instances,
            lines: cuts
                .windows(2)
                .map(|cut| LineRange { range: cut[0]..cut[1], at: line_at(cut[0]), discriminator: 0 })
                .collect(),
            files: paths.iter().map(name).collect(),
        }
    }
}
