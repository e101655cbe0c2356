//! Turning what a binary says of a symbol into rows of the program's tables.

use super::Symbolizer;
use super::functions::Home;
use crate::debug_info::body::Declaration;
use crate::module::describe::{Description, Extent};
use callsite_profile::address::ElfAddress;
use callsite_profile::names::Name;
use callsite_profile::{
    Address, FileId, Instance, InstanceId, InstantiationId, ModuleId, ResolvedLocation, SourceLine, Symbol,
    SymbolId,
};
use rustc_hash::FxHashMap;
use std::path::Path;
use std::sync::Arc;

impl Symbolizer {
    fn file(&mut self, module: ModuleId, path: &Arc<str>) -> FileId {
        self.functions.file(&mut self.tables, module, Path::new(&self.modules[module].module.path), path)
    }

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
        let own_files = own_files(&symbol);
        let mut instances = Vec::with_capacity(symbol.instances.len());
        for (&(origin, inlined_at), own_file) in symbol.instances.iter().zip(own_files) {
            let known = origin.and_then(|origin| self.modules[module].origins.get(&origin).copied());
            let instantiation = known.unwrap_or_else(|| {
                let mut declaration = origin.and_then(|_| new_declarations.next()).unwrap_or_default();
                let mut local_to = None;
                if inlined_at.is_none() {
                    local_to = self.name_by_symbol(module, extent, &symbol, &mut declaration);
                }
                let instantiation = self.add_declaration(module, declaration, own_file, local_to);
                self.modules[module].origins.extend(origin.zip(Some(instantiation)));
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

    /// From the numbers of one unit to those of the profile.
    fn renumber_files(&mut self, module: ModuleId, symbol: &mut Description) {
        let mut numbers = FxHashMap::<FileId, Option<FileId>>::default();
        let spans = symbol.pieces.iter_mut().flat_map(|piece| &mut piece.spans).map(|span| &mut span.at);
        let calls =
            symbol.instances.iter_mut().filter_map(|(_, site)| site.as_mut()).map(|site| &mut site.at);
        for at in spans.chain(calls) {
            let mut intern = |number: FileId| {
                let name = symbol.files.get(usize::from(number))?.as_ref()?;
                let file = self.file(module, &name.path);
                let compiled = &mut self.tables.files[file].compiled;
                compiled.md5 = compiled.md5.or(name.md5);
                Some(file)
            };
            at.file = at.file.and_then(|number| *numbers.entry(number).or_insert_with(|| intern(number)));
            at.line = at.line.filter(|_| at.file.is_some());
        }
    }

    /// Fills in from the symbol table what the debug information leaves out about a symbol's own
    /// function. Returns the file that it is private to.
    fn name_by_symbol(
        &self,
        module: ModuleId,
        extent: &Extent,
        symbol: &Description,
        declaration: &mut Declaration,
    ) -> Option<String> {
        let is_undeclared = declaration.name.short.is_empty();
        let Some(listed) = &symbol.linkage_name else {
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
        let is_mangled = callsite_profile::names::is_mangled(listed);
        let callsite_profile::Module { kind, path, .. } = &self.modules[module].module;
        let is_jit =
            *kind == callsite_profile::ModuleKind::Jit || callsite_profile::names::is_jit_module(path);
        if is_jit && !is_mangled {
            declaration.name = Name::plain(listed);
        } else if is_undeclared || is_mangled && declaration.line.is_none() {
            declaration.name = Name::of_symbol(listed);
        }
        if declaration.linkage_name.is_none() && (is_undeclared || is_mangled) {
            declaration.linkage_name = Some(listed.clone());
            declaration.name.arguments.clear();
        }
        symbol.local_to.clone().filter(|_| Name::can_be_static(listed))
    }

    fn add_declaration(
        &mut self,
        module: ModuleId,
        declaration: Declaration,
        own_file: Option<FileId>,
        local_to: Option<String>,
    ) -> InstantiationId {
        let Declaration { mut name, linkage_name, file, line } = declaration;
        if name.short.is_empty() {
            name = Name::plain("[unnamed]");
        }
        let declared = match file {
            Some(path) => SourceLine { file: Some(self.file(module, &path)), line },
            None => SourceLine { file: own_file, line: None },
        };
        self.functions.instantiation(
            &mut self.tables,
            name,
            linkage_name,
            Home { module, declared, local_to },
        )
    }

    pub(super) fn place(
        &mut self,
        module: ModuleId,
        extent: Option<Extent>,
        address: Address,
    ) -> ResolvedLocation {
        let symbol = match self.modules[module].symbols.get(&extent) {
            Some(symbol) => *symbol,
            None => self.add_stand_in(module),
        };
        let without_line = ResolvedLocation { symbol, instance: InstanceId(0), at: SourceLine::default() };
        let Some(ElfAddress(address)) = address.elf() else { return without_line };
        let pieces = &self.tables.symbols[symbol].pieces;
        let ends = self.span_ends.entry(symbol).or_insert_with(|| {
            pieces.iter().map(|piece| piece.ranges().map(|(range, _)| range.end).collect()).collect()
        });
        let mut candidates = pieces.iter().zip(ends).filter(|(piece, _)| piece.address <= address);
        match candidates
            .find_map(|(piece, ends)| piece.spans.get(ends.partition_point(|end| *end <= address)))
        {
            Some(span) => ResolvedLocation { symbol, instance: span.instance, at: span.at },
            None => without_line,
        }
    }

    fn add_stand_in(&mut self, module: ModuleId) -> SymbolId {
        let name = format!("[{}]", self.modules[module].module.bare_name());
        let declaration = Declaration { name: Name::plain(name), ..Declaration::default() };
        let instances = vec![Instance {
            instantiation: self.add_declaration(module, declaration, None, None),
            inlined_at: None,
        }];
        let symbol = Symbol {
            module,
            kind: self.modules[module].module.kind.frame_kind(),
            linkage_name: None,
            aliases: Vec::new(),
            pieces: Vec::new(),
            references: Default::default(),
            instances: instances.into(),
        };
        let symbol = self.tables.symbols.push_and_get_key(symbol);
        self.modules[module].symbols.insert(None, symbol);
        symbol
    }
}

/// For each instance, the file of its first line. With line tables alone, that is all there is to
/// say where a function was declared.
fn own_files(symbol: &Description) -> Vec<Option<FileId>> {
    let spans = symbol.pieces.iter().flat_map(|piece| &piece.spans).map(|span| (span.instance, span.at));
    let calls = symbol.instances.iter().filter_map(|(_, site)| site.map(|site| (site.caller, site.at)));
    let mut files = vec![None; symbol.instances.len()];
    for (instance, at) in spans.chain(calls).filter(|(_, at)| at.line.is_some()) {
        let file = &mut files[usize::from(instance)];
        *file = file.or(at.file);
    }
    files
}
