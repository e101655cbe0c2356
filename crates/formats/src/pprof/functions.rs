//! Deciding which entries in a pprof file's table of functions are the same function.

use callsite_profile::names::{Name, go_generic, is_mangled};
use callsite_profile::{Builder, Function, FunctionId, Instantiation, InstantiationId, ModuleId, SourceLine};
use rustc_hash::FxHashMap;

/// A function as the file gives it.
#[derive(Clone, Default)]
pub struct RawFunction {
    pub name: String,
    /// pprof's term for the linkage name.
    pub system_name: String,
    pub declared: SourceLine,
}

/// What tells one function from another.
#[derive(PartialEq, Eq, Hash)]
enum Identity {
    /// The name of a Go function is unique in its program, even if different builds start it on different lines.
    Go {
        name: String,
    },
    Declared {
        name: String,
        declared: SourceLine,
    },
    /// Without a start line, the parameters in the linkage name tell overloads apart. Without a file, the module
    /// tells apart functions with the same name.
    Undeclared {
        name: String,
        signature: String,
        declared: SourceLine,
        module: Option<ModuleId>,
    },
}

pub struct Functions {
    known: FxHashMap<Identity, FunctionId>,
    /// The declaration for each name and system name, or `None` if the entries that have a start line disagree.
    declarations: FxHashMap<(String, String), Option<SourceLine>>,
}

impl Functions {
    pub fn new<'a>(all: impl Iterator<Item = &'a RawFunction>) -> Self {
        let mut declarations = FxHashMap::default();
        for RawFunction { name, system_name, declared } in all.filter(|raw| raw.declared.line.is_some()) {
            let agreed = declarations.entry((name.clone(), system_name.clone())).or_insert(Some(*declared));
            if *agreed != Some(*declared) {
                *agreed = None;
            }
        }
        Self { declarations, known: FxHashMap::default() }
    }

    /// Returns where a function is declared. An entry has only one file, so text that a function includes from another
    /// file makes a second entry with no start line. That entry takes the declaration of the first.
    fn declaration(&self, raw: &RawFunction) -> SourceLine {
        if raw.declared.file.is_some()
            && raw.declared.line.is_none()
            && let Some(Some(declared)) = self.declarations.get(&(raw.name.clone(), raw.system_name.clone()))
        {
            return *declared;
        }
        raw.declared
    }

    /// Adds the instantiation that an entry stands for, and its function if that is new.
    pub fn instantiation(
        &mut self,
        builder: &mut Builder,
        raw: &RawFunction,
        module: ModuleId,
    ) -> InstantiationId {
        let RawFunction { name, system_name, .. } = raw;
        let declared = self.declaration(raw);
        let is_go = builder.profile.tables.path(declared.file).is_some_and(|path| path.ends_with(".go"));
        let symbol =
            if is_mangled(system_name) { Name::of_symbol(system_name) } else { Name::plain(system_name) };
        let generic_name = go_generic(name).filter(|_| is_go);
        let linkage_name = if system_name.is_empty() {
            generic_name.is_some().then(|| name.clone())
        } else {
            Some(system_name.clone())
        };
        let name = match generic_name {
            Some(generic_name) => generic_name,
            None if name.is_empty() || name == system_name => symbol.short.clone(),
            None => name.clone(),
        };
        let identity = if is_go {
            Identity::Go { name: name.clone() }
        } else if declared.line.is_some() {
            Identity::Declared { name: name.clone(), declared }
        } else {
            let module = declared.file.is_none().then_some(module);
            Identity::Undeclared {
                name: name.clone(),
                signature: symbol.global_key().to_owned(),
                declared,
                module,
            }
        };
        let functions = &mut builder.profile.tables.functions;
        let function = *self
            .known
            .entry(identity)
            .or_insert_with(|| functions.push_and_get_key(Function { name, declared }));
        let moved_to = declared.line.filter(|line| Some(*line) != functions[function].declared.line);
        builder.instantiation(Instantiation { function, linkage_name, arguments: String::new(), moved_to })
    }
}
