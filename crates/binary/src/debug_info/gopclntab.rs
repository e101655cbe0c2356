//! Go's `pclntab`, the table with which its runtime unwinds and symbolizes its own stacks, in the format of Go 1.20
//! and later. It has lines and inlined calls, and survives `-ldflags="-s -w"`. It is also the only source that tells
//! which functions switch stacks.
//!
//! The names here are those of Go's own source files.

use super::body::{Body, BodyInstance, Declaration, FileName, LineRange, Origin};
use crate::elf::Elf;
use crate::elf::relocations::{Relocation, Relocations};
use crate::unwind_tables::rule::Rule;
use callsite_profile::names::Name;
use callsite_profile::{CallSite, FileId, InstanceId, SourceLine, StackEnd, Truncation};
use gimli::{EndianSlice, LittleEndian, Reader};
use std::collections::BTreeMap;
use std::ffi::CStr;
use std::{borrow::Cow, num::NonZeroU32, ops::Range, sync::Arc};

const POINTER_SIZE: usize = 8;

/// `pcHeader` in `runtime/symtab.go`.
mod pc_header {
    /// The field `magic` for Go 1.20 and later, then `pad1` and `pad2`. `minLC` and `ptrSize` follow.
    pub const MAGIC_AND_PADDING: &[u8] = b"\xf1\xff\xff\xff\0\0";
    /// `funcnametab` follows the header, and so starts less than this many bytes after it.
    pub const MAX_SIZE: u64 = 256;
}

/// The fields of `moduledata` in `runtime/symtab.go`, as indexes of 64-bit words. A slice takes three words: its
/// pointer, its length and its capacity.
mod moduledata {
    pub const PC_HEADER: usize = 0;
    pub const FUNCNAMETAB: usize = 1;
    pub const CUTAB: usize = 4;
    pub const FILETAB: usize = 7;
    pub const PCTAB: usize = 10;
    pub const PCLNTABLE: usize = 13;
    pub const FTAB_LENGTH: usize = 17;
    pub const TEXT: usize = 22;
    pub const RODATA: usize = 39;
    pub const GOFUNC: usize = 40;
    /// How many words are read. The surplus leaves room for `gofunc` to move in later versions.
    pub const WORDS_READ: usize = 48;
}

/// The fields of `_func` in `runtime/runtime2.go`, as indexes of 32-bit words.
mod func {
    pub const NAME_OFF: u64 = 1;
    pub const PCSP: u64 = 4;
    pub const PCFILE: u64 = 5;
    pub const PCLN: u64 = 6;
    pub const NPCDATA: u64 = 7;
    pub const CU_OFFSET: u64 = 8;
    pub const START_LINE: u64 = 9;
    /// This word holds four bytes: `funcID`, `flag`, padding and `nfuncdata`.
    pub const FLAG_AND_NFUNCDATA: u64 = 10;
    /// `npcdata` offsets of PC-value tables start here, and `nfuncdata` offsets from `gofunc` follow them.
    pub const PCDATA: u64 = 11;
}

/// The fields of `inlinedCall` in `runtime/symtabinl.go`, as indexes of 32-bit words.
mod inlined_call {
    pub const NAME_OFF: u64 = 1;
    pub const PARENT_PC: u64 = 2;
    pub const START_LINE: u64 = 3;
    pub const WORDS: u64 = 4;
}

// These three are defined in `internal/abi/symtab.go`.
const FUNC_FLAG_SP_WRITE: u8 = 2;
const PCDATA_INL_TREE_INDEX: u64 = 2;
const FUNCDATA_INL_TREE: u64 = 3;

/// `functab` in `runtime/symtab.go`: the 32-bit fields `entryoff` and `funcoff`.
type Functab = [u8; 8];

/// The addresses of the table's parts, as `moduledata` gives them.
pub struct GoTable {
    elf: Arc<Elf>,
    /// The start of Go's code, which `entryoff` is relative to.
    text: u64,
    /// The names of the functions.
    funcnametab: u64,
    /// The offsets into `filetab` of each compilation unit's files.
    cutab: u64,
    /// The paths of the source files.
    filetab: u64,
    /// The PC-value tables.
    pctab: u64,
    /// The `functab` rows, followed by the `_func` records.
    pclntable: u64,
    /// The address that the offsets of `funcdata` are relative to.
    gofunc: u64,
    ftab_length: usize,
}

/// Identifies the declaration of a Go function.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct GoOrigin {
    name_offset: u32,
    file_offset: Option<u32>,
    start_line: u32,
}

pub struct GoFunction<'t> {
    table: &'t GoTable,
    /// The address of its `_func` record.
    record: u64,
    /// From its entry point to that of the next function, and so including the padding after it.
    padded_range: Range<u64>,
}

/// A row of a function's inline tree.
struct InlinedCall {
    name_offset: u32,
    /// The offset from the function's entry of an instruction whose line is the call site.
    parent_pc: u32,
    start_line: u32,
}

/// Searches the data sections for the runtime's `moduledata`, and returns its first words. It is recognised by its
/// first field, which points at a `pcHeader`.
///
/// In a position-independent binary, lld leaves the pointers zero and puts their values in the relocations' addends.
fn find_moduledata(elf: &Elf, relocations: &Relocations) -> Option<Vec<u64>> {
    let header =
        [pc_header::MAGIC_AND_PADDING, &[elf.arch().min_instruction_size(), POINTER_SIZE as u8]].concat();
    let is_moduledata = |words: &[u64]| {
        let (pc_header, funcnametab) = (words[moduledata::PC_HEADER], words[moduledata::FUNCNAMETAB]);
        (1..pc_header::MAX_SIZE).contains(&funcnametab.wrapping_sub(pc_header))
            && elf.bytes_from(pc_header).starts_with(&header)
    };
    for section in [".go.module", ".noptrdata", ".data"].into_iter().filter_map(|name| elf.section(name)) {
        let stored = elf.bytes_in(&section.addresses).as_chunks::<POINTER_SIZE>().0;
        let addresses = section.addresses.clone().step_by(POINTER_SIZE);
        let words =
            Vec::from_iter(addresses.zip(stored).map(|(address, word)| match relocations.get(&address) {
                Some(Relocation::Relative(target)) => *target,
                _ => u64::from_le_bytes(*word),
            }));
        if let Some(start) = words.windows(moduledata::FUNCNAMETAB + 1).position(is_moduledata) {
            return Some(words.into_iter().skip(start).take(moduledata::WORDS_READ).collect());
        }
    }
    None
}

impl GoTable {
    /// Returns `None` if the binary has no table in the supported format.
    pub fn read(elf: &Arc<Elf>, relocations: &Relocations) -> Option<Self> {
        let words = find_moduledata(elf, relocations)?;
        let field = |index: usize| words.get(index).copied();
        // Since Go 1.26 `gofunc` points into `.gopclntab`, which identifies the field even if it has moved.
        let is_in_gopclntab = |address: &u64| {
            elf.section(".gopclntab").is_some_and(|section| section.addresses.contains(address))
        };
        let moved_gofunc = words.iter().skip(moduledata::RODATA).copied().find(is_in_gopclntab);
        let table = Self {
            elf: elf.clone(),
            text: field(moduledata::TEXT)?,
            funcnametab: field(moduledata::FUNCNAMETAB)?,
            cutab: field(moduledata::CUTAB)?,
            filetab: field(moduledata::FILETAB)?,
            pctab: field(moduledata::PCTAB)?,
            pclntable: field(moduledata::PCLNTABLE)?,
            gofunc: moved_gofunc.or(field(moduledata::GOFUNC))?,
            ftab_length: usize::try_from(field(moduledata::FTAB_LENGTH)?).ok()?,
        };
        let fits_in_file = table.ftab_length <= elf.bytes_from(table.pclntable).len() / size_of::<Functab>();
        fits_in_file.then_some(table)
    }

    /// Reads an element of the array of 32-bit words at the address `array`.
    fn u32_at(&self, array: u64, index: u64) -> Option<u32> {
        let address = array.checked_add(index.checked_mul(size_of::<u32>() as u64)?)?;
        Some(u32::from_le_bytes(*self.elf.bytes_from(address).first_chunk()?))
    }

    /// Reads a NUL-terminated string from the string table at the address `strings`.
    fn string_at(&self, strings: u64, offset: u32) -> Option<Cow<'_, str>> {
        let bytes = self.elf.bytes_from(strings.checked_add(offset.into())?);
        CStr::from_bytes_until_nul(bytes).ok().map(CStr::to_string_lossy)
    }

    /// One row for each function in order of address, and a last row that marks the end of the last function.
    fn ftab(&self) -> &[Functab] {
        &self.elf.bytes_from(self.pclntable).as_chunks().0[..self.ftab_length]
    }

    fn entry_point(&self, row: &Functab) -> u64 {
        let entryoff = u64::from_le_bytes(*row) as u32;
        self.text.saturating_add(entryoff.into())
    }

    fn function(&self, index: usize) -> Option<GoFunction<'_>> {
        let [row, next] = self.ftab().get(index..)?.first_chunk()?;
        let funcoff = u64::from_le_bytes(*row) >> u32::BITS;
        let function = GoFunction {
            table: self,
            record: self.pclntable.checked_add(funcoff)?,
            padded_range: self.entry_point(row)..self.entry_point(next),
        };
        // C code that Go's internal linker has linked in has a record without any PC-value table.
        (function.field(func::PCSP)? != 0).then_some(function)
    }

    pub fn functions(&self) -> impl Iterator<Item = GoFunction<'_>> {
        (0..self.ftab_length).filter_map(|index| self.function(index))
    }

    pub fn function_at(&self, address: u64) -> Option<GoFunction<'_>> {
        let index = self.ftab().partition_point(|row| self.entry_point(row) <= address).checked_sub(1)?;
        self.function(index).filter(|function| function.range().contains(&address))
    }

    pub fn declaration(&self, origin: GoOrigin) -> Declaration {
        let name = self.string_at(self.funcnametab, origin.name_offset).unwrap_or_default();
        Declaration {
            name: Name::of_go(&name),
            linkage_name: Some(name.into_owned()),
            file: origin.file_offset.and_then(|offset| self.string_at(self.filetab, offset)).map(Into::into),
            line: NonZeroU32::new(origin.start_line),
        }
    }
}

/// Looks up an address in a decoded PC-value table.
fn value_at(pc_values: &[(Range<u64>, i32)], address: u64) -> Option<i32> {
    pc_values.get(pc_values.partition_point(|(range, _)| range.end <= address)).map(|(_, value)| *value)
}

impl GoFunction<'_> {
    /// Reads one of the fields in [`func`].
    fn field(&self, index: u64) -> Option<u32> {
        self.table.u32_at(self.record, index)
    }

    fn flag_and_nfuncdata(&self) -> Option<(u8, u8)> {
        let [_func_id, flag, _, nfuncdata] = self.field(func::FLAG_AND_NFUNCDATA)?.to_le_bytes();
        Some((flag, nfuncdata))
    }

    pub fn name(&self) -> Cow<'_, str> {
        let offset = self.field(func::NAME_OFF);
        offset.and_then(|offset| self.table.string_at(self.table.funcnametab, offset)).unwrap_or_default()
    }

    /// Decodes the PC-value table whose offset is in `field`. It gives a value for each run of instructions.
    ///
    /// A run is stored as two varints: the change of the value in zigzag encoding, and the run's length in units of
    /// the shortest instruction. A change of 0 ends the table, except in the first run.
    fn pc_values(&self, field: u64) -> impl Iterator<Item = (Range<u64>, i32)> {
        let GoTable { elf, pctab, .. } = self.table;
        let offset = self.field(field).filter(|offset| *offset != 0);
        let start = offset.and_then(|offset| pctab.checked_add(offset.into()));
        let mut reader = EndianSlice::new(start.map_or(&[], |start| elf.bytes_from(start)), LittleEndian);
        let quantum = u64::from(elf.arch().min_instruction_size());
        let (mut address, mut value) = (self.padded_range.start, -1_i32);
        std::iter::from_fn(move || {
            let zigzag = reader.read_uleb128().ok()?;
            if zigzag == 0 && address != self.padded_range.start {
                return None;
            }
            let zigzag = zigzag as u32;
            value = value.wrapping_add((zigzag >> 1) as i32 ^ -((zigzag & 1) as i32));
            let length = reader.read_uleb128().ok()?.checked_mul(quantum)?;
            let run = address..address.checked_add(length).filter(|end| *end <= self.padded_range.end)?;
            address = run.end;
            Some((run, value))
        })
    }

    /// The addresses of the function's instructions, without the padding after them.
    pub fn range(&self) -> Range<u64> {
        let entry = self.padded_range.start;
        entry..self.pc_values(func::PCSP).last().map_or(entry, |(run, _)| run.end)
    }

    pub fn rule_at(&self, address: u64) -> Option<Rule> {
        let (elf, name) = (&self.table.elf, self.name());
        let frame_sizes = Vec::from_iter(self.pc_values(func::PCSP));
        let frame_size = value_at(&frame_sizes, address)?;
        let (flag, _) = self.flag_and_nfuncdata()?;
        if flag & FUNC_FLAG_SP_WRITE != 0 {
            // These functions never return to the goroutine, so they are the root of the scheduler's stack.
            if name == "runtime.mcall" || frame_sizes.iter().all(|(_, size)| *size == 0) {
                return Some(Rule::End(StackEnd::Complete));
            }
            let instruction = address - address % u64::from(elf.arch().min_instruction_size());
            if name == "runtime.asmcgocall"
                && let Some(rule) = elf.arch().go_rule_above_c(elf.bytes_from(instruction), frame_size.into())
            {
                return Some(rule);
            }
            // After its prologue, the function may have switched to another stack.
            if frame_size > 0 && !elf.arch().sets_frame_pointer(elf.bytes_from(address)) {
                return Some(Rule::End(StackEnd::Truncated(Truncation::OtherStack)));
            }
        }
        // Go's signal handler fakes a call to these functions from the instruction that it interrupted.
        let is_injected = ["runtime.asyncPreempt", "runtime.sigpanic"].contains(&&*name);
        Some(elf.arch().go_rule(frame_size.into(), is_injected))
    }

    fn inlined_call(&self, index: i32) -> Option<InlinedCall> {
        let (_, nfuncdata) = self.flag_and_nfuncdata()?;
        if u64::from(nfuncdata) <= FUNCDATA_INL_TREE {
            return None;
        }
        let funcdata = func::PCDATA + u64::from(self.field(func::NPCDATA)?);
        let inline_tree = self.table.gofunc.checked_add(self.field(funcdata + FUNCDATA_INL_TREE)?.into())?;
        let row = inlined_call::WORDS * u64::try_from(index).ok()?;
        let field = |field| self.table.u32_at(inline_tree, row + field);
        Some(InlinedCall {
            name_offset: field(inlined_call::NAME_OFF)?,
            parent_pc: field(inlined_call::PARENT_PC)?,
            start_line: field(inlined_call::START_LINE)?,
        })
    }

    /// For each run of instructions, the innermost inlined call as an index into the inline tree, or -1 for none.
    fn inline_tree_indexes(&self) -> Vec<(Range<u64>, i32)> {
        match self.field(func::NPCDATA) {
            Some(npcdata) if u64::from(npcdata) > PCDATA_INL_TREE_INDEX => {
                self.pc_values(func::PCDATA + PCDATA_INL_TREE_INDEX).collect()
            }
            _ => Vec::new(),
        }
    }

    /// Reads the function's lines and the calls that are inlined into it.
    pub fn body(&self) -> Body {
        let (table, entry) = (self.table, self.padded_range.start);
        let [files, lines] = [func::PCFILE, func::PCLN].map(|field| Vec::from_iter(self.pc_values(field)));
        let cu_offset = u64::from(self.field(func::CU_OFFSET).unwrap_or(0));
        let file_offset_at =
            |address| table.u32_at(table.cutab, cu_offset + u64::try_from(value_at(&files, address)?).ok()?);
        // The body numbers its files by their positions in this list.
        let mut file_offsets = Vec::from_iter(files.iter().filter_map(|(run, _)| file_offset_at(run.start)));
        file_offsets.sort_unstable();
        file_offsets.dedup();
        let line_at = |address| SourceLine {
            file: file_offset_at(address)
                .and_then(|offset| file_offsets.binary_search(&offset).ok())
                .map(FileId::from),
            line: value_at(&lines, address).and_then(|line| NonZeroU32::new(line.try_into().ok()?)),
        };
        // The table does not say in which file a function is declared, so the file of its first instruction is used.
        let origin = |name_offset, start_line, first_address| {
            Some(Origin::Go(GoOrigin { name_offset, start_line, file_offset: file_offset_at(first_address) }))
        };

        let inline_indexes = self.inline_tree_indexes();
        let first_not_inlined =
            inline_indexes.iter().find(|(_, index)| *index < 0).map_or(entry, |(run, _)| run.start);
        let [name_offset, start_line] =
            [func::NAME_OFF, func::START_LINE].map(|field| self.field(field).unwrap_or(0));
        let mut instances = vec![BodyInstance {
            origin: origin(name_offset, start_line, first_not_inlined),
            inlined_at: None,
            ranges: vec![self.range()],
        }];
        let mut ranges_by_index = BTreeMap::<i32, Vec<_>>::new();
        for (run, index) in &inline_indexes {
            ranges_by_index.entry(*index).or_default().push(run.clone());
        }
        // A caller has a lower index than the calls that are inlined into it, so it already has its ID.
        let mut ids = BTreeMap::new();
        for (index, ranges) in ranges_by_index {
            let Some(call) = self.inlined_call(index) else { continue };
            let call_address = entry.saturating_add(call.parent_pc.into());
            let caller_index = value_at(&inline_indexes, call_address);
            let caller = caller_index.and_then(|index| ids.get(&index).copied()).unwrap_or_default();
            ids.insert(index, InstanceId::from(instances.len()));
            instances.push(BodyInstance {
                origin: origin(call.name_offset, call.start_line, ranges[0].start),
                inlined_at: Some(CallSite {
                    caller,
                    at: line_at(call_address),
                    discriminator: 0,
                    column: None,
                }),
                ranges,
            });
        }

        let mut boundaries =
            Vec::from_iter(files.iter().chain(&lines).flat_map(|(run, _)| [run.start, run.end]));
        boundaries.sort_unstable();
        boundaries.dedup();
        let line_range =
            |pair: &[u64]| LineRange { range: pair[0]..pair[1], at: line_at(pair[0]), discriminator: 0 };
        let file_name = |offset: &u32| {
            Some(FileName { path: table.string_at(table.filetab, *offset)?.into(), md5: None })
        };
        Body {
            instances,
            lines: boundaries.windows(2).map(line_range).collect(),
            files: file_offsets.iter().map(file_name).collect(),
        }
    }
}
