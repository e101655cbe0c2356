//! Which of a pprof file's functions are one function.

use callsite_profile::names::{Name, go_generic};
use callsite_profile::{Builder, Function, FunctionId, Instantiation, InstantiationId, ModuleId, SourceLine};
use rustc_hash::FxHashMap;

/// As the file has it.
#[derive(Clone, Default)]
pub struct Written {
    pub name: String,
    pub system_name: String,
    pub declared: SourceLine,
}

#[derive(PartialEq, Eq, Hash)]
enum Identity {
    /// Its name holds for all of a program, wherever a build puts it.
    Go(String),
    Declared(String, SourceLine),
    /// With the parameters, if a linkage name gives them.
    Named(String, String, SourceLine, Option<ModuleId>),
}

#[derive(Default)]
pub struct Functions {
    known: FxHashMap<Identity, FunctionId>,
    /// By both names, where all that have a start line agree on it.
    declarations: FxHashMap<(String, String), Option<SourceLine>>,
}

impl Functions {
    /// A function has one file in this format, so text that it includes makes a second with no start line.
    pub fn new<'a>(all: impl Iterator<Item = &'a Written>) -> Self {
        let mut declarations = FxHashMap::default();
        for Written { name, system_name, declared } in all.filter(|written| written.declared.line.is_some()) {
            declarations
                .entry((name.clone(), system_name.clone()))
                .or_insert(Some(*declared))
                .take_if(|known| known != declared);
        }
        Self { declarations, known: FxHashMap::default() }
    }

    pub fn instantiation(
        &mut self,
        built: &mut Builder,
        written: &Written,
        module: ModuleId,
    ) -> InstantiationId {
        let Written { name, system_name, mut declared } = written.clone();
        if declared.file.is_some() && declared.line.is_none() {
            declared = self
                .declarations
                .get(&(name.clone(), system_name.clone()))
                .copied()
                .flatten()
                .unwrap_or(declared);
        }
        let is_mangled = callsite_profile::names::is_mangled(&system_name);
        let is_go = built.profile.tables.path(declared.file).is_some_and(|path| path.ends_with(".go"));
        let symbol = if is_mangled { Name::of_symbol(&system_name) } else { Name::plain(&system_name) };
        let generic = go_generic(&name).filter(|_| is_go);
        let linkage_name = Some(system_name.clone())
            .filter(|name| !name.is_empty())
            .or(generic.as_ref().map(|_| name.clone()));
        let name = generic.unwrap_or(if name.is_empty() || name == system_name {
            symbol.short.clone()
        } else {
            name
        });
        let identity = match declared {
            _ if is_go => Identity::Go(name.clone()),
            SourceLine { line: Some(_), .. } => Identity::Declared(name.clone(), declared),
            SourceLine { file, .. } => Identity::Named(
                name.clone(),
                symbol.global_key().to_owned(),
                declared,
                file.is_none().then_some(module),
            ),
        };
        let functions = &mut built.profile.tables.functions;
        let function = *self
            .known
            .entry(identity)
            .or_insert_with(|| functions.push_and_get_key(Function { name, declared }));
        let moved_to = declared.line.filter(|line| Some(*line) != functions[function].declared.line);
        built.instantiation(Instantiation { function, linkage_name, arguments: String::new(), moved_to })
    }
}
