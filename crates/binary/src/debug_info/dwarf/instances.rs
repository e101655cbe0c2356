//! Finding a unit's functions by address, and reading the tree of instances that are inlined into each.

use super::lines::source_line;
use super::units::Unit;
use super::{DieRef, Reader};
use crate::debug_info::body::{Body, BodyInstance, Origin};
use crate::debug_info::ranges::RangeIndex;
use callsite_profile::{CallSite, InstanceId};
use gimli::{Abbreviation, AttributeValue, DebuggingInformationEntry, UnitOffset};
use std::num::NonZeroU32;
use std::ops::Range;

/// Linkers mark discarded code with the tombstone addresses -1 and -2.
const MIN_TOMBSTONE: u64 = u64::MAX - 1;

type Entry<'a> = DebuggingInformationEntry<Reader<'a>>;

/// The value of an attribute such as `DW_AT_decl_file`.
pub fn file_number(value: AttributeValue<Reader>) -> Option<u64> {
    if let AttributeValue::FileIndex(number) = value { Some(number) } else { None }
}

impl<'u, 'a> Unit<'u, 'a> {
    /// The addresses of a DIE's code, without those that the linker discarded.
    fn ranges_of(&self, entry: &Entry<'a>) -> gimli::Result<Vec<Range<u64>>> {
        // gimli would report an overflow when it adds the size of a discarded function to its tombstone.
        let low = entry.attr_value(gimli::DW_AT_low_pc).map(|low| self.dies.attr_address(low)).transpose()?;
        if low.flatten().is_some_and(|low| low >= MIN_TOMBSTONE) {
            return Ok(Vec::new());
        }
        self.dies
            .die_ranges(entry)?
            .filter_map(|range| range.map(|range| self.units.live_range(range)).transpose())
            .collect()
    }

    /// The unit's `DW_TAG_subprogram`s by address.
    pub fn subprograms(&self) -> &'u RangeIndex<UnitOffset> {
        self.parsed.subprograms.get_or_init(|| {
            let mut found = Vec::new();
            self.units.ok_or_note(self.scan_subprograms(&mut found));
            found.into_iter().collect()
        })
    }

    fn scan_subprograms(&self, found: &mut Vec<(Range<u64>, UnitOffset)>) -> gimli::Result<()> {
        let is_function_with_code = |abbreviation: &Abbreviation| {
            let mut names = abbreviation.attributes().iter().map(|spec| spec.name());
            abbreviation.tag() == gimli::DW_TAG_subprogram
                && names.any(|name| matches!(name, gimli::DW_AT_low_pc | gimli::DW_AT_ranges))
        };
        let mut entry = Entry::null();
        self.scan(is_function_with_code, |die| {
            if die.wanted.is_some() {
                self.dies.entries_raw(Some(die.offset))?.read_entry(&mut entry)?;
                found.extend(self.ranges_of(&entry)?.into_iter().map(|range| (range, die.offset)));
            }
            Ok(())
        })
    }

    /// Finds the function that contains `address`. Several can claim it, because gold leaves discarded functions at
    /// small addresses and linkers fold identical functions. `symbol` then gives the addresses of the ELF symbol there.
    pub fn subprogram_at(&self, address: u64, symbol: impl FnOnce() -> Option<Range<u64>>) -> Option<DieRef> {
        let candidates = || self.subprograms().containing(address);
        let is_ambiguous = candidates().nth(1).is_some();
        let (_, offset) = if is_ambiguous {
            let symbol = symbol();
            // The candidates come backwards and `max_by_key` returns the last of equals, which is the unit's first.
            candidates().max_by_key(|(range, offset)| {
                (Some(range) == symbol.as_ref(), range.start, self.line_declared_above(*offset, range.start))
            })?
        } else {
            candidates().next()?
        };
        Some(self.die_ref(*offset))
    }

    /// The line that declares `function`, if the code at `entry` starts in the same file at or below that line. Among
    /// folded functions, the one with the greatest such line is the one that the line table describes.
    fn line_declared_above(&self, function: UnitOffset, entry: u64) -> Option<u64> {
        let first_line = self.line_table().first_line_at(entry)?;
        let file = self.file_names().get(usize::from(first_line.file?))?.as_ref()?;
        let (path, line) = self.units.declared_at(self.die_ref(function))?;
        (path == file.path && line <= first_line.line?.get().into()).then_some(line)
    }

    /// Reads the inlined instances and the lines of a function.
    pub fn body_of(&self, subprogram: UnitOffset) -> Body {
        let mut body = Body::default();
        self.units.ok_or_note(self.read_instances(subprogram, &mut body.instances));
        self.with_lines(body)
    }

    /// Adds to `body` the lines of its code, and the unit's file names.
    pub fn with_lines(&self, body: Body) -> Body {
        let pieces = body.instances.iter().take(1).flat_map(|root| &root.ranges);
        let lines = pieces.flat_map(|piece| self.line_table().rows_in(piece.clone())).collect();
        Body { lines, files: self.file_names().clone(), ..body }
    }

    /// Appends the function and the instances that are inlined into it. This uses an explicit stack and no recursion,
    /// because inlining can be arbitrarily deep.
    fn read_instances(&self, subprogram: UnitOffset, instances: &mut Vec<BodyInstance>) -> gimli::Result<()> {
        let mut raw = self.dies.entries_raw(Some(subprogram))?;
        let mut entry = Entry::null();
        raw.read_entry(&mut entry)?;
        let origin = Some(Origin::Dwarf(self.die_ref(subprogram)));
        instances.push(BodyInstance { origin, inlined_at: None, ranges: self.ranges_of(&entry)? });

        // The instances that enclose the next DIE, with their depths. A nested function is a symbol of its own, so it
        // is `None` here, and what is inlined into it is skipped.
        let mut enclosing = vec![(0, Some(InstanceId(0)))];
        while raw.next_depth() > 0 && !raw.is_empty() {
            let depth = raw.next_depth();
            let Some(abbreviation) = raw.read_abbreviation()? else { continue };
            enclosing.truncate(enclosing.partition_point(|(outer_depth, _)| *outer_depth < depth));
            match (abbreviation.tag(), enclosing.last()) {
                (gimli::DW_TAG_inlined_subroutine, Some(&(_, Some(caller)))) => {
                    raw.read_attributes(abbreviation.attributes(), &mut entry.attrs)?;
                    enclosing.push((depth, Some(InstanceId::from(instances.len()))));
                    instances.push(self.inlined_instance(&entry, caller)?);
                }
                (tag, _) => {
                    if tag == gimli::DW_TAG_subprogram {
                        enclosing.push((depth, None));
                    }
                    raw.skip_attributes(abbreviation.attributes())?;
                }
            }
        }
        Ok(())
    }

    fn inlined_instance(&self, entry: &Entry<'a>, caller: InstanceId) -> gimli::Result<BodyInstance> {
        let number = |name| entry.attr(name).and_then(|attribute| attribute.udata_value());
        let file = entry.attr_value(gimli::DW_AT_call_file).and_then(file_number);
        Ok(BodyInstance {
            origin: entry
                .attr_value(gimli::DW_AT_abstract_origin)
                .and_then(|origin| self.attr_reference(origin))
                .map(Origin::Dwarf),
            inlined_at: Some(CallSite {
                caller,
                at: source_line(file, number(gimli::DW_AT_call_line)),
                discriminator: number(gimli::DW_AT_GNU_discriminator).unwrap_or(0) as u32,
                column: number(gimli::DW_AT_call_column).and_then(|column| NonZeroU32::new(column as u32)),
            }),
            ranges: self.ranges_of(entry)?,
        })
    }
}
