//! Reading what a function is called and where it is declared. These attributes can be spread over a concrete DIE, its
//! abstract origin and a declaration in a class, and each of those can be in a different unit.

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

/// The limit on a chain of references or of enclosing functions. Real chains are far shorter, but a damaged file may
/// contain a cycle.
pub(super) const MAX_REFERENCES: usize = 16;

/// The attributes of a DIE, completed from the chain of DIEs that it refers to.
#[derive(Default)]
struct Attributes<'a> {
    name: Option<Cow<'a, str>>,
    linkage_name: Option<Cow<'a, str>>,
    file: Option<Arc<str>>,
    line: Option<u64>,
    column: Option<u64>,
    /// The last DIE of the chain, which is the one inside the function's namespaces and classes.
    declaring_die: Option<DieRef>,
}

/// A DIE that can contain functions: a namespace, a type or another function.
pub struct Scope {
    /// The offsets in its unit of the DIE and all its descendants.
    offsets: std::ops::Range<usize>,
    tag: gimli::DwTag,
    /// The index of the enclosing scope.
    parent: Option<usize>,
}

impl<'a> Units<'a> {
    pub fn declaration(&self, origin: DieRef) -> Declaration {
        let mut found = self.attributes(origin);
        let parent_of = |found: &Attributes| {
            let (parent, _) = self.scopes_around(found.declaring_die?).next()?;
            Some(self.attributes(parent))
        };
        // gcc moves an OpenMP region into a function of its own, which has no declaration. Its parent stands for it.
        if found.name.as_ref().is_some_and(|name| name.contains("._omp_fn.")) {
            found = parent_of(&found).unwrap_or(found);
        }
        let mut name = self.name(&found, MAX_REFERENCES);
        // gcc gives the file and line of a lambda only on its closure type.
        if found.line.is_none()
            && found.name.as_ref().is_some_and(|name| name.starts_with("operator()"))
            && let Some(closure) = parent_of(&found)
        {
            (found.file, found.line, found.column) = (closure.file, closure.line, closure.column);
        }
        // The column tells apart several lambdas on one line.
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

    /// The file and the line that declare a function.
    pub fn declared_at(&self, function: DieRef) -> Option<(Arc<str>, u64)> {
        let found = self.attributes(function);
        found.file.zip(found.line)
    }

    /// Follows `DW_AT_abstract_origin` and `DW_AT_specification`. The first DIE with an attribute gives its value.
    fn attributes(&self, origin: DieRef) -> Attributes<'a> {
        let mut found = Attributes::default();
        let mut next = Some(origin);
        for _ in 0..MAX_REFERENCES {
            let Some((unit, offset)) = next.and_then(|reference| self.locate(reference)) else { break };
            let Some(entry) = self.ok_or_note(unit.dies.entry(offset)) else { break };
            let either = |first, second| entry.attr_value(first).or_else(|| entry.attr_value(second));
            found.name = found.name.or_else(|| unit.attr_text(entry.attr_value(gimli::DW_AT_name)?));
            found.linkage_name = found.linkage_name.or_else(|| {
                unit.attr_text(either(gimli::DW_AT_linkage_name, gimli::DW_AT_MIPS_linkage_name)?)
            });
            found.file = found.file.or_else(|| {
                let number = entry.attr_value(gimli::DW_AT_decl_file).and_then(file_number)?;
                Some(unit.file_names().get(number as usize)?.as_ref()?.path.clone())
            });
            found.line = found.line.or_else(|| entry.attr(gimli::DW_AT_decl_line)?.udata_value());
            found.column = found.column.or_else(|| entry.attr(gimli::DW_AT_decl_column)?.udata_value());
            found.declaring_die = next;
            next = either(gimli::DW_AT_abstract_origin, gimli::DW_AT_specification)
                .and_then(|value| unit.attr_reference(value));
        }
        found
    }

    /// The function's qualified name. At most `depth_left` enclosing functions are followed.
    fn name(&self, found: &Attributes, depth_left: usize) -> Name {
        let is_call_operator = found.name.as_ref().is_some_and(|name| name.starts_with("operator()"));
        let unnamed = if is_call_operator { "{lambda}" } else { "{unnamed}" };
        let scopes = || match found.declaring_die.and_then(|die| Some((die, self.locate(die)?.0))) {
            Some((die, unit)) if unit.parsed.language != Some(gimli::DW_LANG_Rust) => {
                self.scope_names(die, unnamed, depth_left)
            }
            // A Rust linkage name already contains its scopes. They are looked up only to tell async bodies from closures.
            Some((die, unit)) if found.linkage_name.is_some() && unit.may_have_async_bodies() => {
                self.scope_names(die, unnamed, depth_left)
            }
            _ => Vec::new(),
        };
        let has_line = found.file.is_some() && found.line.is_some_and(|line| line as u32 > 0);
        Name::of_declaration(found.name.as_deref(), found.linkage_name.as_deref(), has_line, scopes)
    }

    /// The scopes that enclose a DIE, innermost first.
    fn scopes_around(&self, entry: DieRef) -> impl Iterator<Item = (DieRef, gimli::DwTag)> {
        self.locate(entry).into_iter().flat_map(|(unit, offset)| {
            let scopes = unit.scopes();
            let last_before = scopes.partition_point(|scope| scope.offsets.start < offset.0).checked_sub(1);
            std::iter::successors(last_before, |index| scopes[*index].parent)
                .map(|index| &scopes[index])
                .filter(move |scope| scope.offsets.contains(&offset.0))
                .map(move |scope| (unit.die_ref(UnitOffset(scope.offsets.start)), scope.tag))
        })
    }

    /// The names of the scopes that enclose a function, outermost first. They are needed because gcc gives no linkage
    /// name to a C++ function that is private to its unit. A type without a name is called `unnamed`.
    fn scope_names(&self, function: DieRef, unnamed: &str, depth_left: usize) -> Vec<String> {
        use gimli::{DW_LANG_C, DW_LANG_C11, DW_LANG_C17, DW_LANG_C89, DW_LANG_C99, DW_LANG_Go};
        let mut names = Vec::new();
        let Some((unit, _)) = self.locate(function) else { return names };
        let without_scopes = [DW_LANG_C, DW_LANG_C89, DW_LANG_C99, DW_LANG_C11, DW_LANG_C17, DW_LANG_Go];
        if depth_left == 0 || unit.parsed.language.is_some_and(|language| without_scopes.contains(&language))
        {
            return names;
        }
        for (scope, tag) in self.scopes_around(function) {
            let found = self.attributes(scope);
            match (tag, &found.name) {
                (gimli::DW_TAG_subprogram, _) => {
                    names.push(self.name(&found, depth_left - 1).short);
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
    /// Searches `.debug_str` for the name of an async body, which is much faster than scanning each unit's scopes. If
    /// some names are in another file, the answer is always yes.
    fn may_have_async_bodies(&self) -> bool {
        *self.units.may_have_async_names.get_or_init(|| {
            let names = gimli::Section::reader(&self.dies.dwarf.debug_str).slice();
            self.dies.dwarf.file_type == gimli::DwarfFileType::Dwo
                || self.dies.dwarf.sup().is_some()
                || memchr::memmem::find(names, b"{async_").is_some()
        })
    }

    /// The unit's scopes, sorted by offset.
    fn scopes(&self) -> &'u [Scope] {
        self.parsed.scopes.get_or_init(|| {
            let mut scopes = Vec::new();
            self.units.ok_or_note(self.scan_scopes(&mut scopes));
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
        let is_scope = |abbreviation: &gimli::Abbreviation| {
            abbreviation.has_children() && tags.contains(&abbreviation.tag())
        };
        // The depth and the index of each scope that encloses the next DIE.
        let mut open: Vec<(isize, usize)> = Vec::new();
        self.scan(is_scope, |die| {
            while let Some((_, closed)) = open.pop_if(|(opened_at, _)| *opened_at >= die.depth) {
                scopes[closed].offsets.end = die.offset.0;
            }
            if let Some(abbreviation) = die.wanted {
                let parent = open.last().map(|(_, index)| *index);
                open.push((die.depth, scopes.len()));
                scopes.push(Scope { offsets: die.offset.0..usize::MAX, tag: abbreviation.tag(), parent });
            }
            Ok(())
        })
    }
}
