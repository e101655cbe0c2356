//! What a function is called and where it is declared. The parts can be spread over a concrete
//! entry, its abstract origin and a declaration in a class, each in a unit of its own.

use super::DieRef;
use super::instances::file_number;
use super::units::{Unit, Units};
use crate::debug_info::body::Declaration;
use callsite_profile::names;
use callsite_profile::names::Name;
use gimli::UnitOffset;
use std::borrow::Cow;
use std::num::NonZeroU32;
use std::sync::Arc;

/// Real chains of references and of scopes are far shorter. A damaged file may have a loop.
const MAX_REFERENCES: usize = 16;

#[derive(Default)]
struct Attributes<'a> {
    name: Option<Cow<'a, str>>,
    linkage_name: Option<Cow<'a, str>>,
    file: Option<Arc<str>>,
    line: Option<u64>,
    column: Option<u64>,
    /// The last entry of the chain, which is the one inside the function's namespaces and classes.
    home: Option<DieRef>,
}

/// An entry that can have functions inside it.
pub struct Scope {
    entries: std::ops::Range<usize>,
    tag: gimli::DwTag,
    parent: Option<usize>,
}

impl<'a> Units<'a> {
    pub fn declaration(&self, origin: DieRef) -> Declaration {
        let mut found = self.attributes(origin);
        let around = |found: &Attributes| Some(self.attributes(self.scopes_around(found.home?).next()?.0));
        // gcc moves an OpenMP region into a function of its own, which it declares nowhere.
        if found.name.as_ref().is_some_and(|name| name.contains("._omp_fn.")) {
            found = around(&found).unwrap_or(found);
        }
        let mut name = self.name(&found, MAX_REFERENCES);
        // And it gives the place of a lambda only to its type.
        if found.line.is_none()
            && found.name.as_ref().is_some_and(|name| name.starts_with("operator()"))
            && let Some(closure) = around(&found)
        {
            (found.file, found.line, found.column) = (closure.file, closure.line, closure.column);
        }
        if name.short.contains("{lambda}") {
            name.local_key = Some(format!("{}:{}", name.local_key(), found.column.unwrap_or(0)));
        }
        Declaration {
            name,
            line: found.line.and_then(|line| NonZeroU32::new(line as u32)),
            linkage_name: found.linkage_name.map(Cow::into_owned),
            file: found.file,
        }
    }

    /// Its file and line.
    pub fn place_of(&self, function: DieRef) -> Option<(Arc<str>, u64)> {
        let found = self.attributes(function);
        found.file.zip(found.line)
    }

    fn attributes(&self, origin: DieRef) -> Attributes<'a> {
        let mut found = Attributes::default();
        let mut next = Some(origin);
        for _ in 0..MAX_REFERENCES {
            let Some((unit, offset)) = next.and_then(|reference| self.holding(reference)) else { break };
            let Some(entry) = self.check(unit.entries.entry(offset)) else { break };
            let either = |first, second| entry.attr_value(first).or_else(|| entry.attr_value(second));
            found.name = found.name.or_else(|| unit.text(entry.attr_value(gimli::DW_AT_name)?));
            found.linkage_name = found
                .linkage_name
                .or_else(|| unit.text(either(gimli::DW_AT_linkage_name, gimli::DW_AT_MIPS_linkage_name)?));
            found.file = found.file.or_else(|| {
                let number = entry.attr_value(gimli::DW_AT_decl_file).and_then(file_number)?;
                Some(unit.file_names().get(number as usize)?.as_ref()?.path.clone())
            });
            found.line = found.line.or_else(|| entry.attr(gimli::DW_AT_decl_line)?.udata_value());
            found.column = found.column.or_else(|| entry.attr(gimli::DW_AT_decl_column)?.udata_value());
            found.home = next;
            next = either(gimli::DW_AT_abstract_origin, gimli::DW_AT_specification)
                .and_then(|value| unit.follow(value));
        }
        found
    }

    fn name(&self, found: &Attributes, budget: usize) -> Name {
        let is_call = found.name.as_ref().is_some_and(|name| name.starts_with("operator()"));
        let unnamed = if is_call { "{lambda}" } else { "{unnamed}" };
        let scopes = || match found.home.and_then(|home| Some((home, self.holding(home)?.0))) {
            Some((home, unit)) if unit.parsed.language != Some(gimli::DW_LANG_Rust) => {
                self.scope_names(home, unnamed, budget)
            }
            // A Rust name has its scopes. They are looked up only to tell async bodies from closures.
            Some((home, unit)) if found.linkage_name.is_some() && unit.may_have_async_bodies() => {
                self.scope_names(home, unnamed, budget)
            }
            _ => Vec::new(),
        };
        let has_place = found.file.is_some() && found.line.is_some_and(|line| line as u32 > 0);
        Name::of_declaration(found.name.as_deref(), found.linkage_name.as_deref(), has_place, scopes)
    }

    /// Innermost first.
    fn scopes_around(&self, entry: DieRef) -> impl Iterator<Item = (DieRef, gimli::DwTag)> {
        self.holding(entry).into_iter().flat_map(|(unit, offset)| {
            let scopes = unit.scopes();
            let last_before = scopes.partition_point(|scope| scope.entries.start < offset.0).checked_sub(1);
            std::iter::successors(last_before, |index| scopes[*index].parent)
                .map(|index| &scopes[index])
                .filter(move |scope| scope.entries.contains(&offset.0))
                .map(move |scope| (unit.reference_to(UnitOffset(scope.entries.start)), scope.tag))
        })
    }

    /// Outermost first. gcc gives no linkage name to a C++ function that is private to its unit.
    fn scope_names(&self, function: DieRef, unnamed: &str, budget: usize) -> Vec<String> {
        use gimli::{DW_LANG_C, DW_LANG_C11, DW_LANG_C17, DW_LANG_C89, DW_LANG_C99, DW_LANG_Go};
        let mut names = Vec::new();
        let Some((unit, _)) = self.holding(function).filter(|_| budget > 0) else { return names };
        let needs_none = [DW_LANG_C, DW_LANG_C89, DW_LANG_C99, DW_LANG_C11, DW_LANG_C17, DW_LANG_Go];
        if unit.parsed.language.is_some_and(|language| needs_none.contains(&language)) {
            return names;
        }
        for (scope, tag) in self.scopes_around(function) {
            let found = self.attributes(scope);
            match (tag, &found.name) {
                (gimli::DW_TAG_subprogram, _) => {
                    names.push(self.name(&found, budget - 1).short);
                    break;
                }
                (gimli::DW_TAG_namespace, None) => {}
                (_, Some(name)) if !name.starts_with(['<', '.']) => {
                    names.push(names::split_arguments(name).0.to_owned())
                }
                _ => names.push(unnamed.to_owned()),
            }
        }
        names.reverse();
        names
    }
}

impl<'u> Unit<'u, '_> {
    /// Scanning the scopes of a unit is slow, and searching its names is not.
    fn may_have_async_bodies(&self) -> bool {
        *self.all.has_async_names.get_or_init(|| {
            let names = gimli::Section::reader(&self.entries.dwarf.debug_str).slice();
            self.entries.dwarf.file_type == gimli::DwarfFileType::Dwo
                || self.entries.dwarf.sup().is_some()
                || memchr::memmem::find(names, b"{async_").is_some()
        })
    }

    fn scopes(&self) -> &'u [Scope] {
        self.parsed.scopes.get_or_init(|| {
            let mut scopes = Vec::new();
            self.all.check(self.scan_scopes(&mut scopes));
            scopes
        })
    }

    fn scan_scopes(&self, scopes: &mut Vec<Scope>) -> gimli::Result<()> {
        use gimli::{
            DW_TAG_class_type, DW_TAG_namespace, DW_TAG_structure_type, DW_TAG_subprogram, DW_TAG_union_type,
        };
        let tags = [
            DW_TAG_namespace,
            DW_TAG_class_type,
            DW_TAG_structure_type,
            DW_TAG_union_type,
            DW_TAG_subprogram,
        ];
        let mut raw = self.entries.entries_raw(None)?;
        let mut open: Vec<(isize, usize)> = Vec::new();
        while !raw.is_empty() {
            let (offset, depth) = (raw.next_offset().0, raw.next_depth());
            while let Some((_, closed)) = open.pop_if(|(opened_at, _)| *opened_at >= depth) {
                scopes[closed].entries.end = offset;
            }
            let Some(abbreviation) = raw.read_abbreviation()? else { continue };
            raw.skip_attributes(abbreviation.attributes())?;
            if abbreviation.has_children() && tags.contains(&abbreviation.tag()) {
                let parent = open.last().map(|(_, index)| *index);
                open.push((depth, scopes.len()));
                scopes.push(Scope { entries: offset..usize::MAX, tag: abbreviation.tag(), parent });
            }
        }
        Ok(())
    }
}
