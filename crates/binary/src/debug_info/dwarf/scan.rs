//! Passing over all the DIEs of a unit to find a few of them.
//!
//! After LTO, one unit can have millions of DIEs. gimli skips each by looking at every one of its attributes. Most attributes
//! have a fixed size, so this adds those sizes up once for each abbreviation.

use super::Reader;
use super::units::Unit;
use gimli::{Abbreviation, AttributeSpecification, EntriesRaw, Reader as _, UnitOffset};

/// Compilers number abbreviations from 1. The layout of a higher code than this is not kept, so that the table stays small.
const MAX_KEPT_CODE: u64 = 1 << 16;

/// A DIE, or the null entry that ends a list of children.
pub struct ScannedDie<'u> {
    pub offset: UnitOffset,
    /// The unit's root has the depth 0.
    pub depth: isize,
    /// Its abbreviation, if it is one of those that the scan looks for.
    pub wanted: Option<&'u Abbreviation>,
}

/// What is needed to skip the DIEs of one abbreviation.
#[derive(Clone, Copy)]
struct Layout<'u> {
    /// The total size of the attributes before `rest`.
    fixed_size: usize,
    /// The attributes from the first one whose size varies.
    rest: &'u [AttributeSpecification],
    has_children: bool,
    wanted: Option<&'u Abbreviation>,
}

impl<'u, 'a> Unit<'u, 'a> {
    /// Passes every entry to `visit`, in order. `is_wanted` is asked once about each abbreviation.
    pub fn scan(
        &self,
        is_wanted: impl Fn(&Abbreviation) -> bool,
        mut visit: impl FnMut(ScannedDie<'u>) -> gimli::Result<()>,
    ) -> gimli::Result<()> {
        let root = self.dies.root_offset();
        let mut input = self.dies.header.range_from(root..)?;
        let end = root.0 + input.len();
        let (mut layouts, mut depth) = (Vec::<Option<Layout>>::new(), 0);
        while !input.is_empty() {
            let offset = UnitOffset(end - input.len());
            let code = input.read_uleb128()?;
            if code == 0 {
                visit(ScannedDie { offset, depth, wanted: None })?;
                depth -= 1;
                continue;
            }
            let layout = match layouts.get(code as usize) {
                Some(Some(layout)) => *layout,
                _ => self.add_layout(code, &is_wanted, &mut layouts)?,
            };
            input.skip(layout.fixed_size)?;
            if !layout.rest.is_empty() {
                self.skip_attributes(&mut input, layout.rest)?;
            }
            visit(ScannedDie { offset, depth, wanted: layout.wanted })?;
            depth += isize::from(layout.has_children);
        }
        Ok(())
    }

    #[cold]
    fn add_layout(
        &self,
        code: u64,
        is_wanted: &dyn Fn(&Abbreviation) -> bool,
        layouts: &mut Vec<Option<Layout<'u>>>,
    ) -> gimli::Result<Layout<'u>> {
        let unit = self.dies.unit;
        let abbreviation = unit.abbreviations.get(code).ok_or(gimli::Error::InvalidAbbreviationCode(code))?;
        let attributes = abbreviation.attributes();
        let sizes = attributes.iter().map_while(|attribute| attribute.size(&unit.header));
        let layout = Layout {
            fixed_size: sizes.clone().sum(),
            rest: &attributes[sizes.count()..],
            has_children: abbreviation.has_children(),
            wanted: is_wanted(abbreviation).then_some(abbreviation),
        };
        if code <= MAX_KEPT_CODE {
            layouts.resize(layouts.len().max(code as usize + 1), None);
            layouts[code as usize] = Some(layout);
        }
        Ok(layout)
    }

    fn skip_attributes(
        &self,
        input: &mut Reader<'a>,
        attributes: &[AttributeSpecification],
    ) -> gimli::Result<()> {
        let mut raw = EntriesRaw::new(*input, self.dies.encoding(), &self.dies.abbreviations, UnitOffset(0));
        raw.skip_attributes(attributes)?;
        input.skip(raw.next_offset().0)
    }
}

#[test]
fn a_scan_finds_the_same_entries_as_gimli() {
    use crate::testing::Program;
    use std::sync::Arc;
    for compiler in ["cc -O2 -g", "cc -O2 -gdwarf-4 -gdwarf64", "clang-22 -O2 -g"] {
        let program = Program::build_with(compiler);
        let split_files = super::SplitFiles::new(Default::default(), Default::default());
        let debug_info =
            super::DebugInfo::read(&Arc::new(program.open("program").unwrap()), Ok(None), split_files);
        debug_info.unwrap().with_dependent(|_, units| {
            let unit = units.unit_at(program.entry_of("main").0).unwrap();
            let is_wanted = |tag| tag != gimli::DW_TAG_variable;
            let (mut raw, mut entry) =
                (unit.dies.entries_raw(None).unwrap(), gimli::DebuggingInformationEntry::null());
            let (mut expected, mut found) = (Vec::new(), Vec::new());
            while !raw.is_empty() {
                let tag = raw.read_entry(&mut entry).unwrap().then_some(entry.tag);
                expected.push((entry.offset, entry.depth, tag.filter(|tag| is_wanted(*tag))));
            }
            let visit = |die: ScannedDie| {
                found.push((die.offset, die.depth, die.wanted.map(Abbreviation::tag)));
                Ok(())
            };
            unit.scan(|abbreviation| is_wanted(abbreviation.tag()), visit).unwrap();
            assert!(expected.len() > 10);
            assert_eq!(found, expected, "{compiler}");
        });
    }
}
