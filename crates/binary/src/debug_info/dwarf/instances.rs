//! A unit's functions by address, and the tree of instances inlined into each.

use super::lines::source_line;
use super::units::Unit;
use super::{DieRef, Reader};
use crate::debug_info::body::{Body, BodyInstance, Origin};
use crate::debug_info::ranges::RangeIndex;
use callsite_profile::{CallSite, InstanceId};
use gimli::{AttributeValue, DebuggingInformationEntry, UnitOffset};
use std::ops::Range;

type Entry<'a> = DebuggingInformationEntry<Reader<'a>>;

pub fn file_number(value: AttributeValue<Reader>) -> Option<u64> {
    if let AttributeValue::FileIndex(number) = value { Some(number) } else { None }
}

impl<'u, 'a> Unit<'u, 'a> {
    fn ranges_of(&self, entry: &Entry<'a>) -> gimli::Result<Vec<Range<u64>>> {
        // The size of a discarded function overflows when it is added to the -1 that marks it.
        let low =
            entry.attr_value(gimli::DW_AT_low_pc).map(|low| self.entries.attr_address(low)).transpose()?;
        if low.flatten().is_some_and(|low| low >= u64::MAX - 1) {
            return Ok(Vec::new());
        }
        self.entries
            .die_ranges(entry)?
            .filter_map(|range| range.map(|range| self.all.live(range)).transpose())
            .collect()
    }

    pub fn subprograms(&self) -> &'u RangeIndex<UnitOffset> {
        self.parsed.subprograms.get_or_init(|| {
            let mut found = Vec::new();
            self.all.check(self.scan_subprograms(&mut found));
            found.into_iter().collect()
        })
    }

    fn scan_subprograms(&self, found: &mut Vec<(Range<u64>, UnitOffset)>) -> gimli::Result<()> {
        let mut raw = self.entries.entries_raw(None)?;
        let mut entry = Entry::null();
        while !raw.is_empty() {
            let offset = raw.next_offset();
            let Some(abbreviation) = raw.read_abbreviation()? else { continue };
            let specs = abbreviation.attributes();
            let has_code =
                || specs.iter().any(|spec| matches!(spec.name(), gimli::DW_AT_low_pc | gimli::DW_AT_ranges));
            if abbreviation.tag() == gimli::DW_TAG_subprogram && has_code() {
                raw.read_attributes(specs, &mut entry.attrs)?;
                found.extend(self.ranges_of(&entry)?.into_iter().map(|range| (range, offset)));
            } else {
                raw.skip_attributes(specs)?;
            }
        }
        Ok(())
    }

    /// Several can claim an address: gold leaves discarded functions at small addresses, and linkers fold identical
    /// ones. `symbol` gives the code that really is there.
    pub fn subprogram_at(&self, address: u64, symbol: impl FnOnce() -> Option<Range<u64>>) -> Option<DieRef> {
        let claims = || self.subprograms().holding(address);
        let (_, offset) = match claims().nth(1) {
            None => claims().next(),
            Some(_) => {
                let symbol = symbol();
                // Of equals this takes the last, which is the first in the unit.
                claims().max_by_key(|(range, offset)| {
                    (
                        Some(range) == symbol.as_ref(),
                        range.start,
                        self.line_declared_above(*offset, range.start),
                    )
                })
            }
        }?;
        Some(self.reference_to(*offset))
    }

    /// The line that declares a function, if the lines of the code at `entry` could be its own.
    fn line_declared_above(&self, function: UnitOffset, entry: u64) -> Option<u64> {
        let opening = self.line_table().opening(entry)?;
        let file = self.file_names().get(usize::from(opening.file?))?.as_ref()?;
        let (path, line) = self.all.place_of(self.reference_to(function))?;
        (path == file.path && line <= opening.line?.get().into()).then_some(line)
    }

    pub fn body_of(&self, subprogram: UnitOffset) -> Body {
        let mut body = Body::default();
        self.all.check(self.read_instances(subprogram, &mut body.instances));
        self.with_lines(body)
    }

    pub fn with_lines(&self, body: Body) -> Body {
        let pieces = body.instances.iter().take(1).flat_map(|root| &root.ranges);
        let lines = pieces.flat_map(|piece| self.line_table().rows_in(piece.clone())).collect();
        Body { lines, files: self.file_names().clone(), ..body }
    }

    /// Keeps a stack of its own, since inlining has no limit on its depth.
    fn read_instances(&self, subprogram: UnitOffset, instances: &mut Vec<BodyInstance>) -> gimli::Result<()> {
        let mut raw = self.entries.entries_raw(Some(subprogram))?;
        let mut entry = Entry::null();
        raw.read_entry(&mut entry)?;
        let origin = Some(Origin::Dwarf(self.reference_to(subprogram)));
        instances.push(BodyInstance { origin, inlined_at: None, ranges: self.ranges_of(&entry)? });

        // The instances around the next entry, with their depths. A nested function is a symbol of
        // its own, and stands here as `None`.
        let mut open = vec![(0, Some(InstanceId(0)))];
        while raw.next_depth() > 0 && !raw.is_empty() {
            let depth = raw.next_depth();
            let Some(abbreviation) = raw.read_abbreviation()? else { continue };
            open.truncate(open.partition_point(|(opened_at, _)| *opened_at < depth));
            match (abbreviation.tag(), open.last()) {
                (gimli::DW_TAG_inlined_subroutine, Some(&(_, Some(caller)))) => {
                    raw.read_attributes(abbreviation.attributes(), &mut entry.attrs)?;
                    open.push((depth, Some(InstanceId::from(instances.len()))));
                    instances.push(self.inlined_instance(&entry, caller)?);
                }
                (tag, _) => {
                    open.extend((tag == gimli::DW_TAG_subprogram).then_some((depth, None)));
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
                .and_then(|origin| self.follow(origin))
                .map(Origin::Dwarf),
            inlined_at: Some(CallSite {
                caller,
                at: source_line(file, number(gimli::DW_AT_call_line)),
                discriminator: number(gimli::DW_AT_GNU_discriminator).unwrap_or(0) as u32,
            }),
            ranges: self.ranges_of(entry)?,
        })
    }
}
