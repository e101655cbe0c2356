//! Split DWARF. The binary keeps a skeleton of each unit, with its lines and addresses. The rest of the unit is in a
//! `.dwo` file, or in a `.dwp` package of such files.

use super::{Reader, Sections};
use crate::debug_files::search_paths::SearchContext;
use callsite_profile::logging::LogError;
use elsa::sync::FrozenMap;
use gimli::{Dwarf, DwarfPackage, LittleEndian, Unit};
use std::path::{Path, PathBuf};
use std::sync::{Arc, OnceLock};

/// A split unit, with the sections of the file that it is in.
type SplitUnit<'a> = (Dwarf<Reader<'a>>, Unit<Reader<'a>>);

/// Finds the `.dwo` and `.dwp` files of one binary, and keeps them open.
pub struct SplitFiles {
    context: SearchContext,
    /// The paths of the binary and of its debug file, beside which split files are looked for.
    binary_paths: [PathBuf; 2],
    /// Every path that has been tried. It has `None` if there is no readable file.
    opened: FrozenMap<PathBuf, Box<Option<Sections>>>,
    /// The first file in which a unit was found.
    pub first_used: OnceLock<PathBuf>,
}

impl SplitFiles {
    pub fn new(context: SearchContext, binary_paths: [PathBuf; 2]) -> Self {
        Self { context, binary_paths, opened: FrozenMap::new(), first_used: OnceLock::new() }
    }

    fn open(&self, path: &Path) -> Option<&Sections> {
        let read = || {
            let mut files = self.context.open_each([path.to_owned()]);
            let file = files.find_map(|(_, file)| file.ok_or_log(format_args!("open {}", path.display())))?;
            Sections::read_split(&Arc::new(file)).ok_or_log(format_args!("read {}", path.display()))
        };
        self.opened
            .get(path)
            .unwrap_or_else(|| self.opened.insert(path.to_owned(), Box::new(read())))
            .as_ref()
    }

    /// Finds the split unit for `skeleton`, in the first file that has its ID. The error is its `.dwo` file's name.
    pub fn find<'a>(
        &'a self,
        parent: &Dwarf<Reader<'a>>,
        skeleton: &Unit<Reader<'a>>,
    ) -> Result<SplitUnit<'a>, String> {
        let to_path = |text: Option<Reader>| {
            PathBuf::from(&*text.map(|text| text.to_string_lossy()).unwrap_or_default())
        };
        let dwo_name = skeleton
            .dwo_name()
            .and_then(|name| name.map(|name| parent.attr_string(skeleton, name)).transpose());
        let dwo_name = to_path(dwo_name.ok_or_log("read DW_AT_dwo_name").flatten());

        let packages =
            self.binary_paths.each_ref().map(|path| PathBuf::from(format!("{}.dwp", path.display())));
        let as_compiled = to_path(skeleton.comp_dir).join(&dwo_name);
        let binary_dirs = self.binary_paths.iter().filter_map(|path| path.parent());
        let beside_binary = binary_dirs
            .flat_map(|dir| [dir.join(&dwo_name), dir.join(dwo_name.file_name().unwrap_or_default())]);
        let in_debug_dirs =
            packages.iter().chain([&dwo_name]).flat_map(|name| self.context.lookup.scanned_files(None, name));
        for path in packages.iter().cloned().chain([as_compiled]).chain(beside_binary).chain(in_debug_dirs) {
            let Some(sections) = self.open(&path) else { continue };
            let found =
                find_in_file(sections, parent, skeleton).ok_or_log(format_args!("parse {}", path.display()));
            if let Some(split_unit) = found.flatten() {
                self.first_used.get_or_init(|| path);
                return Ok(split_unit);
            }
        }
        Err(dwo_name.display().to_string())
    }
}

/// Looks for the split unit of `skeleton` in one `.dwo` file or package.
fn find_in_file<'a>(
    sections: &'a Sections,
    parent: &Dwarf<Reader<'a>>,
    skeleton: &Unit<Reader<'a>>,
) -> gimli::Result<Option<SplitUnit<'a>>> {
    let Some(dwo_id) = skeleton.dwo_id else { return Ok(None) };
    let is_package = !sections.get(gimli::SectionId::DebugCuIndex).is_empty();
    let dwarf = if is_package {
        let package =
            DwarfPackage::load(|id| gimli::Result::Ok(sections.get(id)), Reader::new(&[], LittleEndian))?;
        let Some(dwarf) = package.find_cu(dwo_id, parent)? else { return Ok(None) };
        dwarf
    } else {
        let mut dwarf = sections.dwarf()?;
        dwarf.make_dwo(parent);
        dwarf
    };
    let mut headers = dwarf.units();
    while let Some(header) = headers.next()? {
        if let Some(mut unit) = dwarf.unit(header).ok_or_log("parse a split unit")
            && unit.dwo_id == Some(dwo_id)
        {
            unit.copy_relocated_attributes(skeleton);
            return Ok(Some((dwarf, unit)));
        }
    }
    Ok(None)
}
