//! Interning files, functions and instantiations. This decides what counts as one function.

use callsite_profile::names::{AsyncRole, Name};
use callsite_profile::{
    FileId, Function, FunctionId, Instantiation, InstantiationId, ModuleId, Source, SourceFile, SourceLine,
    SymbolTables,
};
use hashbrown::hash_table::{Entry, HashTable};
use rustc_hash::{FxBuildHasher, FxHashMap};
use std::hash::BuildHasher;
use std::path::{Path, PathBuf};
use std::sync::Arc;

/// Two declarations with the same identity are the same function.
#[derive(PartialEq, Eq, Hash)]
enum Identity {
    /// A name and a place in the source, which are the same in every unit and module that it was compiled into.
    Declared(String, SourceLine),
    /// Without a source file, a name is unique within its module or, for a static function, within its object file.
    Named(String, ModuleId, Option<String>),
}

/// Where a function is defined, as far as that is known.
pub struct Definition {
    pub module: ModuleId,
    pub declared: SourceLine,
    /// For a static function, the source file that the symbol table lists it under.
    pub local_to: Option<String>,
}

/// Gives each distinct file, function and instantiation one row in the symbol tables.
#[derive(Default)]
pub struct Interner {
    /// The files by their paths as a module's debug information spells them.
    files_by_spelling: FxHashMap<(ModuleId, Arc<str>), FileId>,
    /// The files by their normalised paths.
    files: FxHashMap<PathBuf, FileId>,
    functions: FxHashMap<Identity, FunctionId>,
    /// The function of each part of an async function, by the hash of its path, whether it is the body, and its file.
    async_parts: FxHashMap<(u64, bool, Option<FileId>), (FunctionId, AsyncRole)>,
    /// The hash and the ID of each instantiation. The rows themselves are too many and too long to store twice.
    instantiations: HashTable<(u64, InstantiationId)>,
}

impl Interner {
    /// Creates an interner that reuses the files that are already in `tables`.
    pub fn with_files_of(tables: &SymbolTables) -> Self {
        let files = tables.files.iter_enumerated().map(|(id, file)| (path_clean::clean(&file.path), id));
        Self { files: files.collect(), ..Self::default() }
    }

    /// Makes room for this many more instantiations.
    pub fn reserve(&mut self, tables: &mut SymbolTables, count: usize) {
        tables.instantiations.reserve(count);
        self.instantiations.reserve(count, |(hash, _)| *hash);
    }

    /// `binary` is the path of the module that names the file.
    pub fn file(
        &mut self,
        tables: &mut SymbolTables,
        module: ModuleId,
        binary: &Path,
        path: &Arc<str>,
    ) -> FileId {
        *self.files_by_spelling.entry((module, path.clone())).or_insert_with(|| {
            let path = resolve_relative(Path::new(&**path), binary);
            // One header can be reached as `src/../include/a.h` and as `include/a.h`.
            *self.files.entry(path_clean::clean(&path)).or_insert_with(|| {
                tables.files.push_and_get_key(SourceFile {
                    path: path.display().to_string(),
                    source: Source::NotSampled,
                    compiled: Default::default(),
                })
            })
        })
    }

    pub fn instantiation(
        &mut self,
        tables: &mut SymbolTables,
        name: Name,
        linkage_name: Option<String>,
        definition: Definition,
    ) -> InstantiationId {
        let identity = match definition.declared {
            SourceLine { file: Some(_), line: Some(_) } => {
                Identity::Declared(name.local_key().into(), definition.declared)
            }
            SourceLine { file: Some(_), line: None } => {
                Identity::Declared(name.global_key().into(), definition.declared)
            }
            SourceLine { file: None, .. } => {
                Identity::Named(name.global_key().into(), definition.module, definition.local_to)
            }
        };
        // An `async fn` is compiled to a wrapper and a body. Both count as one function, declared at the earlier line.
        let part = name.async_part.filter(|_| definition.declared.line.is_some());
        let other_part = part.map(|part| (part.path, !part.is_body(), definition.declared.file));
        let function = self.functions.entry(identity).or_insert_with(|| {
            match other_part.and_then(|key| self.async_parts.get(&key)) {
                Some(&(function, other_role)) => {
                    let declared = &mut tables.functions[function].declared;
                    // The async-trait crate declares a method's wrapper at the `#[async_trait]` attribute.
                    if part.is_some_and(|part| part.role == AsyncRole::BlockBody) {
                        *declared = definition.declared;
                    } else if other_role != AsyncRole::BlockBody {
                        *declared = definition.declared.min(*declared);
                    }
                    function
                }
                None => tables
                    .functions
                    .push_and_get_key(Function { name: name.short, declared: definition.declared }),
            }
        });
        if let Some(part) = part {
            self.async_parts
                .insert((part.path, part.is_body(), definition.declared.file), (*function, part.role));
        }
        let row =
            Instantiation { function: *function, linkage_name, arguments: name.arguments, moved_to: None };
        let (rows, hash) = (&mut tables.instantiations, FxBuildHasher.hash_one(&row));
        match self.instantiations.entry(hash, |(_, id)| rows[*id] == row, |(hash, _)| *hash) {
            Entry::Occupied(known) => known.get().1,
            Entry::Vacant(new) => new.insert((hash, rows.push_and_get_key(row))).get().1,
        }
    }
}

/// A build that hides its directory leaves relative source paths. This looks for such a file in each directory above
/// the binary, and returns the path unchanged if it is not found.
fn resolve_relative(path: &Path, binary: &Path) -> PathBuf {
    let path = path.strip_prefix("/proc/self/cwd").unwrap_or(path);
    if path.is_absolute() {
        return path.to_owned();
    }
    let directories = binary.ancestors().skip(1).filter(|directory| directory.parent().is_some());
    directories
        .map(|directory| directory.join(path))
        .find(|found| found.is_file())
        .unwrap_or_else(|| path.to_owned())
}
