//! Reading a unit's line number program into a table of lines and a list of file names.

use super::Reader;
use super::units::Unit;
use crate::debug_info::body::{FileName, FileNames, LineRange};
use crate::debug_info::ranges::RangeIndex;
use callsite_profile::{FileId, SourceLine};
use gimli::{FileEntry, LineProgramHeader};
use std::ffi::OsStr;
use std::num::NonZeroU32;
use std::ops::Range;
use std::os::unix::ffi::OsStrExt;
use std::path::{Component, Path, PathBuf};
use std::sync::Arc;

/// This many bytes are reserved for a path, which is enough for most.
const TYPICAL_PATH_LENGTH: usize = 200;

pub struct LineTable {
    /// Each row applies up to the address of the next. The last row of a sequence only marks its end.
    rows: Vec<Row>,
    sequences: RangeIndex<Sequence>,
}

/// The rows for a contiguous run of code.
struct Sequence {
    /// Its indexes in `LineTable::rows`.
    rows: Range<usize>,
    /// The line of its very first row, which a later row for the same address may have replaced in `rows`.
    first_line: SourceLine,
}

struct Row {
    /// The distance of its address from the start of its sequence.
    offset: u32,
    file: u32,
    line: u32,
    discriminator: u32,
}

impl Row {
    fn source_line(&self) -> SourceLine {
        source_line(Some(self.file.into()), Some(self.line.into()))
    }

    fn has_same_line(&self, other: &Self) -> bool {
        (self.file, self.line, self.discriminator) == (other.file, other.line, other.discriminator)
    }
}

/// Converts DWARF's numbers for a file and a line. Line 0, and any number that needs over 32 bits, becomes `None`.
pub fn source_line(file: Option<u64>, line: Option<u64>) -> SourceLine {
    let narrow = |number: Option<u64>| u32::try_from(number?).ok();
    SourceLine { file: narrow(file).map(FileId), line: narrow(line).and_then(NonZeroU32::new) }
}

impl<'u, 'a> Unit<'u, 'a> {
    pub fn file_names(&self) -> &'u FileNames {
        let unit = self.line_program_owner();
        unit.parsed.files.get_or_init(|| {
            let Some(header) = unit.dies.line_program.as_ref().map(|program| program.header()) else {
                return FileNames::default();
            };
            let file_name = |number: u64| {
                // Before DWARF 5, files count from 1 and 0 means none.
                if number == 0 && header.version() < 5 {
                    return None;
                }
                let file = header.file(number)?;
                let md5 = Some(*file.md5()).filter(|md5| *md5 != [0; 16]);
                Some(FileName { path: unit.path(header, file)?, md5 })
            };
            let mut files = Vec::from_iter((0..=header.file_names().len() as u64).map(file_name));
            unit.restore_file_dropped_by_bolt(&mut files);
            files.into()
        })
    }

    fn path(&self, header: &LineProgramHeader<Reader<'a>>, file: &FileEntry<Reader<'a>>) -> Option<Arc<str>> {
        // Directory 0 is the one that the unit was compiled in, and the others may be relative to it.
        let base = self.dies.comp_dir.filter(|_| file.directory_index() != 0);
        let directory = file.directory(header).and_then(|directory| self.attr_bytes(directory));
        let parts = base
            .map(|base| base.slice())
            .into_iter()
            .chain(directory)
            .chain([self.attr_bytes(file.path_name())?]);
        let mut path = PathBuf::with_capacity(TYPICAL_PATH_LENGTH);
        // A `..` is kept, because after a symbolic link it does not cancel the name before it.
        path.extend(
            parts
                .flat_map(|part| Path::new(OsStr::from_bytes(part)).components())
                .filter(|part| *part != Component::CurDir),
        );
        Some(path.to_string_lossy().into())
    }

    pub fn line_table(&self) -> &'u LineTable {
        let unit = self.line_program_owner();
        unit.parsed.lines.get_or_init(|| unit.run_line_program())
    }

    fn run_line_program(&self) -> LineTable {
        let Some(program) = self.dies.line_program.clone() else {
            return LineTable { rows: Vec::new(), sequences: RangeIndex::from_iter([]) };
        };
        let mut program = program.rows();
        let (mut rows, mut sequences) = (Vec::<Row>::new(), Vec::new());
        // The start address, the index of the first row and the first line of the sequence that is being read.
        let mut current = None;
        while let Some((_, state)) = self.units.ok_or_note(program.next_row()).flatten() {
            let mut row = Row {
                offset: 0,
                file: state.file_index() as u32,
                line: state.line().map_or(0, |line| line.get() as u32),
                discriminator: state.discriminator() as u32,
            };
            let (begin, first_row, first_line) =
                *current.get_or_insert_with(|| (state.address(), rows.len(), row.source_line()));
            row.offset = u32::try_from(state.address().wrapping_sub(begin)).unwrap_or(u32::MAX);
            // If several rows have one address, the last of them describes the instruction.
            if rows[first_row..].last().is_some_and(|last| last.offset == row.offset) {
                rows.pop();
            }
            // Many rows differ from the one before only in their column, and are dropped.
            if state.end_sequence() || rows[first_row..].last().is_none_or(|last| !last.has_same_line(&row)) {
                rows.push(row);
            }
            if state.end_sequence() {
                match self.units.live_range(gimli::Range { begin, end: state.address() }) {
                    Some(range) => {
                        sequences.push((range, Sequence { rows: first_row..rows.len(), first_line }))
                    }
                    None => rows.truncate(first_row),
                }
                current = None;
            }
        }
        rows.shrink_to_fit();
        LineTable { rows, sequences: sequences.into_iter().collect() }
    }
}

impl LineTable {
    /// The rows that overlap `range`. Folded functions leave several sequences for the same code, and the rows of the
    /// first such sequence are returned last.
    pub fn rows_in(&self, range: Range<u64>) -> impl Iterator<Item = LineRange> {
        self.sequences.overlapping(range.clone()).flat_map(move |(addresses, sequence)| {
            let rows = &self.rows[sequence.rows.clone()];
            let address = |row: &Row| addresses.start.saturating_add(row.offset.into());
            let first = rows.partition_point(|row| address(row) <= range.start).saturating_sub(1);
            rows[first..].windows(2).take_while(move |pair| address(&pair[0]) < range.end).map(move |pair| {
                let (row, start, end) = (&pair[0], address(&pair[0]), address(&pair[1]));
                LineRange {
                    range: start..end.max(start),
                    at: row.source_line(),
                    discriminator: row.discriminator,
                }
            })
        })
    }

    /// The first line of the sequence that starts exactly at `entry`, if there is one.
    pub fn first_line_at(&self, entry: u64) -> Option<SourceLine> {
        let (range, sequence) = self.sequences.find(entry)?;
        (range.start == entry).then_some(sequence.first_line)
    }
}
