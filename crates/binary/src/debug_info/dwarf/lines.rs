//! A unit's line table and its file names.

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

const USUAL_PATH: usize = 200;

pub struct LineTable {
    /// Each holds up to the next. The last of a sequence marks its end.
    rows: Vec<Row>,
    sequences: RangeIndex<Sequence>,
}

struct Sequence {
    rows: Range<usize>,
    /// Of its very first row, which a later one for the same address may have replaced.
    opening: SourceLine,
}

struct Row {
    /// From the start of its sequence.
    offset: u32,
    file: u32,
    line: u32,
    discriminator: u32,
}

impl Row {
    fn place(&self) -> (SourceLine, u32) {
        (source_line(Some(self.file.into()), Some(self.line.into())), self.discriminator)
    }
}

pub fn source_line(file: Option<u64>, line: Option<u64>) -> SourceLine {
    let small = |number: Option<u64>| u32::try_from(number?).ok();
    SourceLine { file: small(file).map(FileId), line: small(line).and_then(NonZeroU32::new) }
}

impl<'u, 'a> Unit<'u, 'a> {
    pub fn file_names(&self) -> &'u FileNames {
        let unit = self.with_line_program();
        unit.parsed.files.get_or_init(|| {
            let Some(header) = unit.entries.line_program.as_ref().map(|program| program.header()) else {
                return FileNames::default();
            };
            // Before version 5, files count from 1 and 0 means none.
            let numbered = (0..=header.file_names().len() as u64).map(|number| (number, header.file(number)));
            numbered
                .map(|(number, file)| {
                    let file = file.filter(|_| number > 0 || header.version() >= 5)?;
                    Some(FileName {
                        path: unit.path(header, file)?,
                        md5: Some(*file.md5()).filter(|md5| *md5 != [0; 16]),
                    })
                })
                .collect()
        })
    }

    fn path(&self, header: &LineProgramHeader<Reader<'a>>, file: &FileEntry<Reader<'a>>) -> Option<Arc<str>> {
        // Folder 0 is the one that the unit was compiled in, and the others may be relative to it.
        let base = self.entries.comp_dir.filter(|_| file.directory_index() != 0);
        let folder = file.directory(header).and_then(|folder| self.bytes(folder));
        let parts =
            base.map(|base| base.slice()).into_iter().chain(folder).chain([self.bytes(file.path_name())?]);
        let mut path = PathBuf::with_capacity(USUAL_PATH);
        // A `..` stays: after a symbolic link, it does not undo the name before it.
        path.extend(
            parts
                .flat_map(|part| Path::new(OsStr::from_bytes(part)).components())
                .filter(|part| *part != Component::CurDir),
        );
        Some(path.to_string_lossy().into())
    }

    pub fn line_table(&self) -> &'u LineTable {
        let unit = self.with_line_program();
        unit.parsed.lines.get_or_init(|| {
            let (mut rows, mut sequences, mut open) = (Vec::<Row>::new(), Vec::new(), None);
            let mut program = unit.entries.line_program.clone().map(|program| program.rows());
            while let Some((_, row)) =
                program.as_mut().and_then(|program| self.all.check(program.next_row())?)
            {
                let mut new = Row {
                    offset: 0,
                    file: row.file_index() as u32,
                    line: row.line().map_or(0, |line| line.get() as u32),
                    discriminator: row.discriminator() as u32,
                };
                let (begin, first, opening) =
                    *open.get_or_insert_with(|| (row.address(), rows.len(), new.place().0));
                new.offset = u32::try_from(row.address().wrapping_sub(begin)).unwrap_or(u32::MAX);
                // Of several rows for one address, the last describes the instruction.
                if rows[first..].last().is_some_and(|last| last.offset == new.offset) {
                    rows.pop();
                }
                // Many differ only in their column.
                if row.end_sequence() || rows[first..].last().is_none_or(|last| last.place() != new.place()) {
                    rows.push(new);
                }
                if row.end_sequence() {
                    match self.all.live(gimli::Range { begin, end: row.address() }) {
                        Some(range) => sequences.push((range, Sequence { rows: first..rows.len(), opening })),
                        None => rows.truncate(first),
                    }
                    open = None;
                }
            }
            rows.shrink_to_fit();
            LineTable { rows, sequences: sequences.into_iter().collect() }
        })
    }
}

impl LineTable {
    /// The rows that overlap `range`. Folded functions leave several sequences for the same code,
    /// and the rows of the first come last.
    pub fn rows_in(&self, range: Range<u64>) -> impl Iterator<Item = LineRange> {
        self.sequences.overlapping(range.clone()).flat_map(move |(addresses, sequence)| {
            let rows = &self.rows[sequence.rows.clone()];
            let address = |row: &Row| addresses.start.saturating_add(row.offset.into());
            let first = rows.partition_point(|row| address(row) <= range.start).saturating_sub(1);
            rows[first..].windows(2).take_while(move |pair| address(&pair[0]) < range.end).map(move |pair| {
                let (start, (at, discriminator)) = (address(&pair[0]), pair[0].place());
                LineRange { range: start..address(&pair[1]).max(start), at, discriminator }
            })
        })
    }

    /// The first line of the sequence that holds for a function with this entry, if it has one to itself.
    pub fn opening(&self, entry: u64) -> Option<SourceLine> {
        self.sequences
            .find(entry)
            .filter(|(range, _)| range.start == entry)
            .map(|(_, sequence)| sequence.opening)
    }
}
