//! Building a profile from stacks that are only text, as folded stacks and the output of `perf script` are.

use callsite_profile::names::Name;
use callsite_profile::*;
use rustc_hash::FxHashMap;
use std::num::NonZeroU32;

/// One frame, as the text gives it.
#[derive(Clone, Copy)]
pub struct NamedFrame<'t> {
    /// It may be mangled.
    pub name: &'t str,
    pub module: ModuleId,
    pub file: Option<&'t str>,
    pub line: Option<NonZeroU32>,
    /// Whether it is inlined into its caller.
    pub is_inlined: bool,
}

#[derive(Default)]
pub struct NamedStacks {
    pub built: Builder,
    /// For each module and file, by the name as it was written.
    instantiations: FxHashMap<(ModuleId, Option<FileId>), FxHashMap<String, InstantiationId>>,
    /// By the name that tells overloads apart and joins the instantiations of a template.
    functions: FxHashMap<(ModuleId, Option<FileId>, String), FunctionId>,
}

/// A module whose names all come from the text.
pub fn named_module(built: &mut Builder, path: &str) -> ModuleId {
    let module = Module::from_path(path);
    built.module(module, DebugInfoStatus { is_named_by_profile: true, ..DebugInfoStatus::default() })
}

/// `perf` and older Rust tools demangle a legacy Rust name, and leave its hash at the end.
fn without_rust_hash(name: &str) -> &str {
    match name.rsplit_once("::h") {
        Some((path, hash)) if hash.len() == 16 && hash.bytes().all(|byte| byte.is_ascii_hexdigit()) => path,
        _ => name,
    }
}

impl NamedStacks {
    /// `frames` go from the root down. Returns `None` if there are none.
    pub fn stack(&mut self, end: StackEnd, frames: &[NamedFrame]) -> Option<StackId> {
        let mut stack = None;
        for chain in frames.chunk_by(|_, next| next.is_inlined) {
            let steps = Vec::from_iter(chain.iter().map(|frame| self.step(frame, chain[0].module)));
            let place = self.built.place(chain[0].module, steps[0], &steps[1..]);
            let location =
                self.built.location(Location { module: chain[0].module, address: Address::None }, place);
            stack = Some(self.built.stack(location, stack.map_or(Caller::None(end), Caller::Stack)));
        }
        stack
    }

    fn step(&mut self, frame: &NamedFrame, module: ModuleId) -> (InstantiationId, SourceLine) {
        let file = frame.file.map(|path| self.built.file(path, Source::NotOpened));
        let at = SourceLine { file, line: frame.line };
        let known = self.instantiations.entry((module, file)).or_default();
        if let Some(instantiation) = known.get(frame.name) {
            return (*instantiation, at);
        }
        let is_mangled = callsite_profile::names::is_mangled(frame.name);
        let name =
            if is_mangled { Name::of_symbol(frame.name) } else { Name::plain(without_rust_hash(frame.name)) };
        let function =
            *self.functions.entry((module, file, name.global_key().to_owned())).or_insert_with(|| {
                let function = Function { name: name.short, declared: SourceLine { file, line: None } };
                self.built.profile.tables.functions.push_and_get_key(function)
            });
        let linkage_name = is_mangled.then(|| frame.name.to_owned());
        let instantiation =
            self.built.instantiation(Instantiation { function, linkage_name, ..Instantiation::default() });
        known.insert(frame.name.to_owned(), instantiation);
        (instantiation, at)
    }
}

/// The lines of a text with their numbers. Where files were joined, a byte-order mark starts a new line.
pub fn numbered_lines(text: &str) -> impl Iterator<Item = (usize, &str)> {
    let lines = (1..).zip(text.lines().flat_map(|line| line.split('\r')));
    lines.flat_map(|(number, line)| line.split('\u{feff}').map(move |part| (number, part)))
}
