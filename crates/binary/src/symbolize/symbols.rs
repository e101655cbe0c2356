//! Turning a binary's description of a symbol into rows of the profile's symbol tables.

use super::Symbolizer;
use super::functions::Definition;
use crate::debug_info::body::Declaration;
use crate::module::describe::{Description, Extent};
use callsite_profile::names::Name;
use callsite_profile::{
    Address, FileId, Instance, InstanceId, InstantiationId, Module, ModuleId, ModuleKind, ResolvedLocation,
    SourceLine, Symbol, SymbolId,
};
use rustc_hash::FxHashMap;
use std::path::Path;
use std::sync::Arc;

impl Symbolizer {
    pub(super) fn intern_file(&mut self, module: ModuleId, path: &Arc<str>) -> FileId {
        self.interner.file(&mut self.tables, module, Path::new(&self.modules[module].module.path), path)
    }

    /// Adds a symbol with its instances. `new_declarations` gives the declaration of each origin that the module has
    /// not seen before, in the order of the instances.
    pub(super) fn add_symbol(
        &mut self,
        module: ModuleId,
        extent: &Extent,
        mut symbol: Description,
        new_declarations: &mut impl Iterator<Item = Declaration>,
    ) -> SymbolId {
        self.renumber_files(module, &mut symbol);
        if symbol.instances.is_empty() {
            symbol.instances.push((None, None));
        }
        let first_files = first_files(&symbol);
        let mut instances = Vec::with_capacity(symbol.instances.len());
        for (&(origin, inlined_at), first_file) in symbol.instances.iter().zip(first_files) {
            let known = origin.and_then(|origin| self.modules[module].origins.get(&origin).copied());
            let instantiation = known.unwrap_or_else(|| {
                let mut declaration = origin.and_then(|_| new_declarations.next()).unwrap_or_default();
                let local_to = match inlined_at {
                    None => self.complete_from_symbol_table(module, extent, &symbol, &mut declaration),
                    Some(_) => None,
                };
                let instantiation = self.add_declaration(module, declaration, first_file, local_to);
                if let Some(origin) = origin {
                    self.modules[module].origins.insert(origin, instantiation);
                }
                instantiation
            });
            instances.push(Instance { instantiation, inlined_at });
        }
        let Description { linkage_name, aliases, pieces, references, .. } = symbol;
        self.tables.symbols.push_and_get_key(Symbol {
            module,
            kind: self.modules[module].module.kind.frame_kind(),
            linkage_name,
            aliases,
            pieces,
            references,
            instances: instances.into(),
        })
    }

    /// Replaces the file numbers of a compilation unit with the profile's `FileId`s.
    fn renumber_files(&mut self, module: ModuleId, symbol: &mut Description) {
        let mut numbers = FxHashMap::<FileId, Option<FileId>>::default();
        let spans = symbol.pieces.iter_mut().flat_map(|piece| &mut piece.spans).map(|span| &mut span.at);
        let calls =
            symbol.instances.iter_mut().filter_map(|(_, site)| site.as_mut()).map(|site| &mut site.at);
        for at in spans.chain(calls) {
            let mut intern = |number: FileId| {
                let name = symbol.files.get(usize::from(number))?.as_ref()?;
                let file = self.intern_file(module, &name.path);
                let compiled = &mut self.tables.files[file].compiled;
                compiled.md5 = compiled.md5.or(name.md5);
                Some(file)
            };
            at.file = at.file.and_then(|number| *numbers.entry(number).or_insert_with(|| intern(number)));
            if at.file.is_none() {
                at.line = None;
            }
        }
    }

    /// Fills in from the symbol table what the debug information omits about a symbol's own function. A function that
    /// has no name in either is named after its module and address. Returns the source file of a static function.
    fn complete_from_symbol_table(
        &self,
        module: ModuleId,
        extent: &Extent,
        symbol: &Description,
        declaration: &mut Declaration,
    ) -> Option<String> {
        let is_undeclared = declaration.name.short.is_empty();
        let Some(linkage_name) = &symbol.linkage_name else {
            if is_undeclared {
                let module = self.modules[module].module.bare_name();
                let offset = if let Extent::Nameless(range) = extent { range.start } else { 0 };
                let entry = symbol.pieces.first().map_or(offset, |piece| piece.address);
                let is_stub = matches!(extent, Extent::Stub(_));
                declaration.name = Name::plain(if is_stub {
                    format!("[{module} plt]")
                } else {
                    format!("[{module}+{entry:#x}]")
                });
            }
            return None;
        };
        let is_mangled = callsite_profile::names::is_mangled(linkage_name);
        if callsite_profile::names::is_jit_module(&self.modules[module].module.path) && !is_mangled {
            declaration.name = Name::plain(linkage_name);
        } else if is_undeclared || is_mangled && declaration.line.is_none() {
            declaration.name = Name::of_symbol(linkage_name);
        }
        if declaration.linkage_name.is_none() && (is_undeclared || is_mangled) {
            declaration.linkage_name = Some(linkage_name.clone());
            declaration.name.arguments.clear();
        }
        symbol.local_to.clone().filter(|_| Name::can_be_static(linkage_name))
    }

    /// `first_file` is used if the declaration names no file.
    fn add_declaration(
        &mut self,
        module: ModuleId,
        declaration: Declaration,
        first_file: Option<FileId>,
        local_to: Option<String>,
    ) -> InstantiationId {
        let Declaration { mut name, linkage_name, file, line } = declaration;
        if name.short.is_empty() {
            name = Name::plain("[unnamed]");
        }
        let declared = match file {
            Some(path) => SourceLine { file: Some(self.intern_file(module, &path)), line },
            None => SourceLine { file: first_file, line: None },
        };
        self.interner.instantiation(
            &mut self.tables,
            name,
            linkage_name,
            Definition { module, declared, local_to },
        )
    }

    /// Finds the instance and the line at `address` in a symbol that has been added. If `extent` is `None`, the address
    /// is outside every symbol.
    pub(super) fn locate_in_symbol(
        &mut self,
        module: ModuleId,
        extent: Option<Extent>,
        address: Address,
    ) -> ResolvedLocation {
        let symbol = match self.modules[module].symbols.get(&extent) {
            Some(symbol) => *symbol,
            None => self.add_stand_in(module),
        };
        self.locate_in(symbol, address)
    }

    pub(super) fn locate_in(&mut self, symbol: SymbolId, address: Address) -> ResolvedLocation {
        let is_tail_call = address.is_tail_call();
        let without_line =
            ResolvedLocation { symbol, instance: InstanceId(0), at: SourceLine::default(), is_tail_call };
        let Some(address) = address.in_pieces() else { return without_line };
        let pieces = &self.tables.symbols[symbol].pieces;
        let ends = self.span_ends.entry(symbol).or_insert_with(|| {
            pieces.iter().map(|piece| piece.ranges().map(|(range, _)| range.end).collect()).collect()
        });
        let mut candidates = pieces.iter().zip(ends).filter(|(piece, _)| piece.address <= address);
        match candidates
            .find_map(|(piece, ends)| piece.spans.get(ends.partition_point(|end| *end <= address)))
        {
            Some(span) => ResolvedLocation { instance: span.instance, at: span.at, ..without_line },
            None => without_line,
        }
    }

    /// Adds a symbol that has no inlined functions, and as yet no machine code.
    pub(super) fn add_plain_symbol(&mut self, module: ModuleId, declaration: Declaration) -> SymbolId {
        let linkage_name = declaration.linkage_name.clone();
        let instantiation = self.add_declaration(module, declaration, None, None);
        self.tables.symbols.push_and_get_key(Symbol {
            module,
            kind: self.modules[module].module.kind.frame_kind(),
            linkage_name,
            instances: vec![Instance { instantiation, inlined_at: None }].into(),
            ..Symbol::default()
        })
    }

    /// Adds the symbol that stands for all of a module's code outside its symbols.
    fn add_stand_in(&mut self, module: ModuleId) -> SymbolId {
        let name = match &self.modules[module].module {
            Module { kind: ModuleKind::Interpreted, runtime: Some(runtime), .. } => {
                format!("[{runtime} frames that were changing]")
            }
            module => format!("[{}]", module.bare_name()),
        };
        let symbol =
            self.add_plain_symbol(module, Declaration { name: Name::plain(name), ..Declaration::default() });
        self.modules[module].symbols.insert(None, symbol);
        symbol
    }
}

/// For each instance, the file of its first line. In a build with line tables only, nothing else says where a function
/// was declared.
fn first_files(symbol: &Description) -> Vec<Option<FileId>> {
    let spans = symbol.pieces.iter().flat_map(|piece| &piece.spans).map(|span| (span.instance, span.at));
    let calls = symbol.instances.iter().filter_map(|(_, site)| site.map(|site| (site.caller, site.at)));
    let mut files = vec![None; symbol.instances.len()];
    for (instance, at) in spans.chain(calls).filter(|(_, at)| at.line.is_some()) {
        let file = &mut files[usize::from(instance)];
        *file = file.or(at.file);
    }
    files
}
