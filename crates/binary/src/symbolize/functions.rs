//! Interning files, functions and instantiations. This decides what counts as one function.

use callsite_profile::names::{AsyncPart, Name};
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
    /// The function of each part of an `async fn`, by the file that it is declared in.
    async_parts: FxHashMap<(AsyncPart, Option<FileId>), FunctionId>,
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
                Identity::Declared(name.at_its_place().into(), home.declared)
            }
            SourceLine { file: Some(_), line: None } => {
                Identity::Declared(name.anywhere().into(), home.declared)
            }
            SourceLine { file: None, .. } => {
                Identity::Named(name.anywhere().into(), home.module, home.local_to)
            }
        };
        let part = name.async_part.filter(|_| home.declared.line.is_some());
        let other_part = part.map(|part| (AsyncPart { is_body: !part.is_body, ..part }, home.declared.file));
        let function = self.functions.entry(identity).or_insert_with(|| {
            match other_part.and_then(|key| self.async_parts.get(&key)) {
                Some(&function) => {
                    let declared = &mut tables.functions[function].declared;
                    *declared = home.declared.min(*declared);
                    function
                }
                None => {
                    tables.functions.push_and_get_key(Function { name: name.short, declared: home.declared })
                }
            }
        });
        self.async_parts.extend(part.map(|part| ((part, home.declared.file), *function)));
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
