//! Building a profile from stacks that have only names, as folded stacks and the text of `perf script` do.

use super::symbols::parse_symbol;
use callsite_profile::*;
use rustc_hash::FxHashMap;
use std::num::NonZeroU32;

/// One frame, as the text gives it.
#[derive(Clone, Copy)]
pub struct NamedFrame<'t> {
    /// The function's name, which may be mangled.
    pub name: &'t str,
    pub module: ModuleId,
    pub file: Option<&'t str>,
    pub line: Option<NonZeroU32>,
    pub file_role: FileRole,
    /// Whether the function is inlined into its caller.
    pub is_inlined: bool,
}

/// What the file of a frame says about its function.
#[derive(Clone, Copy)]
pub enum FileRole {
    /// The function is declared in the file, so a function of the same name in another file is a different one.
    Declaration,
    /// The line table gives the file for this address. One function has lines in many files if code is inlined into it.
    LineTable { address: u64 },
}

impl<'t> NamedFrame<'t> {
    /// Makes a frame that has no source line and is not inlined.
    pub fn new(name: &'t str, module: ModuleId) -> Self {
        Self { name, module, file: None, line: None, file_role: FileRole::Declaration, is_inlined: false }
    }
}

/// A module, and the file of the declaration if that is known. Within a scope, a name means one function.
type Scope = (ModuleId, Option<FileId>);

/// Adds stacks of `NamedFrame`s to a profile.
#[derive(Default)]
pub struct StackBuilder {
    pub builder: Builder,
    modules: FxHashMap<String, ModuleId>,
    /// The instantiations of each scope, by their names as the text spells them.
    instantiations: FxHashMap<Scope, FxHashMap<String, InstantiationId>>,
    /// The functions, by a name that tells overloads apart and is the same for all instantiations of a template.
    functions: FxHashMap<(Scope, String), FunctionId>,
    /// The lowest address of each function that a line table has given a file for.
    lowest_addresses: FxHashMap<FunctionId, u64>,
}

impl StackBuilder {
    /// Returns the module with this path. All of its names come from the text.
    pub fn module(&mut self, path: &str) -> ModuleId {
        if let Some(known) = self.modules.get(path) {
            return *known;
        }
        let module = Module::from_path(path);
        let status = DebugInfoStatus { is_named_by_profile: true, ..DebugInfoStatus::default() };
        let id = self.builder.module(module, status);
        self.modules.insert(path.to_owned(), id);
        id
    }

    /// Adds a stack whose `frames` go from the root down. Returns `None` if there are no frames.
    pub fn stack(&mut self, end: StackEnd, frames: &[NamedFrame]) -> Option<StackId> {
        let mut stack = None;
        for chain in frames.chunk_by(|_, next| next.is_inlined) {
            let module = chain[0].module;
            let steps = Vec::from_iter(chain.iter().map(|frame| self.resolve(frame, module)));
            let resolved = self.builder.resolved_location(module, steps[0], &steps[1..]);
            let location = self.builder.location(Location { module, address: Address::None }, resolved);
            stack = Some(self.builder.stack(location, stack.map_or(Caller::None(end), Caller::Stack)));
        }
        stack
    }

    fn resolve(&mut self, frame: &NamedFrame, module: ModuleId) -> (InstantiationId, SourceLine) {
        let file = frame.file.map(|path| self.builder.file(path, Source::NotOpened));
        let instantiation = match frame.file_role {
            FileRole::Declaration => self.instantiation(frame.name, (module, file)),
            FileRole::LineTable { address } => {
                let instantiation = self.instantiation(frame.name, (module, None));
                if let Some(file) = file {
                    self.estimate_declaration(instantiation, address, file);
                }
                instantiation
            }
        };
        (instantiation, SourceLine { file, line: frame.line })
    }

    fn instantiation(&mut self, symbol: &str, scope: Scope) -> InstantiationId {
        let known = self.instantiations.entry(scope).or_default();
        if let Some(instantiation) = known.get(symbol) {
            return *instantiation;
        }
        let (name, linkage_name) = parse_symbol(symbol);
        let function = *self.functions.entry((scope, name.global_key().to_owned())).or_insert_with(|| {
            let (_, file) = scope;
            let function = Function { name: name.short, declared: SourceLine { file, line: None } };
            self.builder.profile.tables.functions.push_and_get_key(function)
        });
        let instantiation =
            self.builder.instantiation(Instantiation { function, linkage_name, ..Instantiation::default() });
        known.insert(symbol.to_owned(), instantiation);
        instantiation
    }

    /// Takes a function to be declared in the file of its lowest address, which is the nearest to its prologue.
    fn estimate_declaration(&mut self, instantiation: InstantiationId, address: u64, file: FileId) {
        let tables = &mut self.builder.profile.tables;
        let function = tables.instantiations[instantiation].function;
        if self.lowest_addresses.get(&function).is_none_or(|lowest| address < *lowest) {
            self.lowest_addresses.insert(function, address);
            tables.functions[function].declared.file = Some(file);
        }
    }
}
