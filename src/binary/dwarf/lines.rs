//! A unit's line table and its file names.

use super::Reader;
use super::units::Unit;
use crate::binary::body::{FileName, FileNames, LineRange};
use crate::binary::ranges::RangeIndex;
use crate::profile::{FileId, SourceLine};
use gimli::{FileEntry, LineProgramHeader};
use std::num::NonZeroU32;
use std::ops::Range;
use std::path::{Component, PathBuf};

pub struct LineTable {
    /// Each holds up to the next. The last of a sequence marks its end.
    rows: Vec<Row>,
    sequences: RangeIndex<Range<usize>>,
}

struct Row {
    address: u64,
    file: u32,
    line: u32,
    discriminator: u32,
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

    fn path(&self, header: &LineProgramHeader<Reader<'a>>, file: &FileEntry<Reader<'a>>) -> Option<String> {
        let mut path = PathBuf::new();
        // Folder 0 is the one that the unit was compiled in, and the others may be relative to it.
        if let Some(folder) = self.entries.comp_dir.filter(|_| file.directory_index() != 0) {
            path.push(&*folder.to_string_lossy());
        }
        path.extend(file.directory(header).and_then(|folder| self.text(folder)));
        path.push(self.text(file.path_name())?);
        // A `..` stays: after a symbolic link, it does not undo the name before it.
        Some(
            path.components()
                .filter(|part| *part != Component::CurDir)
                .collect::<PathBuf>()
                .display()
                .to_string(),
        )
    }

    pub fn line_table(&self) -> &'u LineTable {
        let unit = self.with_line_program();
        unit.parsed.lines.get_or_init(|| {
            let (mut rows, mut sequences, mut first) = (Vec::<Row>::new(), Vec::new(), 0);
            let mut program = unit.entries.line_program.clone().map(|program| program.rows());
            while let Some((_, row)) =
                program.as_mut().and_then(|program| self.all.check(program.next_row())?)
            {
                // Of several rows for one address, the last describes the instruction.
                if rows.len() > first && rows.last().is_some_and(|last| last.address == row.address()) {
                    rows.pop();
                }
                rows.push(Row {
                    address: row.address(),
                    file: row.file_index() as u32,
                    line: row.line().map_or(0, |line| line.get() as u32),
                    discriminator: row.discriminator() as u32,
                });
                if row.end_sequence() {
                    match self.all.live(gimli::Range { begin: rows[first].address, end: row.address() }) {
                        Some(range) => sequences.push((range, first..rows.len())),
                        None => rows.truncate(first),
                    }
                    first = rows.len();
                }
            }
            LineTable { rows, sequences: sequences.into_iter().collect() }
        })
    }
}

impl LineTable {
    /// The rows that overlap `range`. Folded functions leave several sequences for the same code,
    /// and the rows of the first come last.
    pub fn rows_in(&self, range: Range<u64>) -> impl Iterator<Item = LineRange> {
        self.sequences.overlapping(range.clone()).flat_map(move |(_, sequence)| {
            let rows = &self.rows[sequence.clone()];
            let first = rows.partition_point(|row| row.address <= range.start).saturating_sub(1);
            rows[first..].windows(2).take_while(move |pair| pair[0].address < range.end).map(|pair| {
                LineRange {
                    range: pair[0].address..pair[1].address.max(pair[0].address),
                    at: source_line(Some(pair[0].file.into()), Some(pair[0].line.into())),
                    discriminator: pair[0].discriminator,
                }
            })
        })
    }
}
