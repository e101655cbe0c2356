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

#[derive(PartialEq, Eq, Hash)]
enum Identity {
    /// The same in every unit and module that it was compiled into.
    Declared(String, SourceLine),
    /// With no declaration to go by, a name holds within its module, or within its file if it is static.
    Named(String, ModuleId, Option<String>),
}

/// Where a function comes from, as far as that is known.
pub struct Home {
    pub module: ModuleId,
    pub declared: SourceLine,
    pub local_to: Option<String>,
}

#[derive(Default)]
pub struct Functions {
    spellings: FxHashMap<(ModuleId, Arc<str>), FileId>,
    files: FxHashMap<PathBuf, FileId>,
    functions: FxHashMap<Identity, FunctionId>,
    /// The function of each part of an async function, by the hash of its path, whether it is the body, and its file.
    async_parts: FxHashMap<(u64, bool, Option<FileId>), (FunctionId, AsyncRole)>,
    /// By the hashes of their rows in the program, which are too many and too long to hold twice.
    instantiations: HashTable<(u64, InstantiationId)>,
}

impl Functions {
    pub fn knowing(tables: &SymbolTables) -> Self {
        let files = tables.files.iter_enumerated().map(|(id, file)| (path_clean::clean(&file.path), id));
        Self { files: files.collect(), ..Self::default() }
    }

    /// `binary` is the path of the module that names the file.
    pub fn file(
        &mut self,
        tables: &mut SymbolTables,
        module: ModuleId,
        binary: &Path,
        path: &Arc<str>,
    ) -> FileId {
        *self.spellings.entry((module, path.clone())).or_insert_with(|| {
            let path = absolute(Path::new(&**path), binary);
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
        home: Home,
    ) -> InstantiationId {
        let identity = match home.declared {
            SourceLine { file: Some(_), line: Some(_) } => {
                Identity::Declared(name.local_key().into(), home.declared)
            }
            SourceLine { file: Some(_), line: None } => {
                Identity::Declared(name.global_key().into(), home.declared)
            }
            SourceLine { file: None, .. } => {
                Identity::Named(name.global_key().into(), home.module, home.local_to)
            }
        };
        let part = name.async_part.filter(|_| home.declared.line.is_some());
        let other_part = part.map(|part| (part.path, !part.is_body(), home.declared.file));
        let function = self.functions.entry(identity).or_insert_with(|| {
            match other_part.and_then(|key| self.async_parts.get(&key)) {
                Some(&(function, other_role)) => {
                    let declared = &mut tables.functions[function].declared;
                    // The async-trait crate declares a method's wrapper at the `#[async_trait]` attribute.
                    if part.is_some_and(|part| part.role == AsyncRole::BlockBody) {
                        *declared = home.declared;
                    } else if other_role != AsyncRole::BlockBody {
                        *declared = home.declared.min(*declared);
                    }
                    function
                }
                None => {
                    tables.functions.push_and_get_key(Function { name: name.short, declared: home.declared })
                }
            }
        });
        if let Some(part) = part {
            self.async_parts.insert((part.path, part.is_body(), home.declared.file), (*function, part.role));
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

/// A build that hides its folder leaves relative paths. They start from a folder above the binary,
/// unless it was built elsewhere.
fn absolute(path: &Path, binary: &Path) -> PathBuf {
    let path = path.strip_prefix("/proc/self/cwd").unwrap_or(path);
    let folders = binary.ancestors().skip(1).filter(|folder| path.is_relative() && folder.parent().is_some());
    folders.map(|folder| folder.join(path)).find(|found| found.is_file()).unwrap_or_else(|| path.to_owned())
}
