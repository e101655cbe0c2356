//! Split DWARF. The binary keeps a skeleton of each unit, with its lines and addresses, and the rest
//! is in a `.dwo` file or in a package of them.

use super::{Reader, Sections};
use crate::debug_files::lookup::SearchContext;
use elsa::sync::FrozenMap;
use gimli::{Dwarf, DwarfPackage, LittleEndian, Unit};
use std::path::{Path, PathBuf};
use std::sync::{Arc, OnceLock};

pub struct SplitFiles {
    around: SearchContext,
    /// The binary and its debug file.
    neighbours: [PathBuf; 2],
    opened: FrozenMap<PathBuf, Box<Option<Sections>>>,
    /// The first that had a unit.
    pub used: OnceLock<PathBuf>,
}

impl SplitFiles {
    pub fn new(around: SearchContext, neighbours: [PathBuf; 2]) -> Self {
        Self { around, neighbours, opened: FrozenMap::new(), used: OnceLock::new() }
    }

    fn open(&self, path: &Path) -> Option<&Sections> {
        let read = || {
            let file = self.around.open_each([path.to_owned()]).find_map(|(_, file)| file.ok())?;
            Sections::read_split(&Arc::new(file)).ok()
        };
        self.opened
            .get(path)
            .unwrap_or_else(|| self.opened.insert(path.to_owned(), Box::new(read())))
            .as_ref()
    }

    /// The rest of a skeleton, from whichever file has its ID. The error is the name of its `.dwo` file.
    pub fn find<'a>(
        &'a self,
        parent: &Dwarf<Reader<'a>>,
        skeleton: &Unit<Reader<'a>>,
    ) -> Result<(Dwarf<Reader<'a>>, Unit<Reader<'a>>), String> {
        let name =
            skeleton.dwo_name().ok().flatten().and_then(|name| parent.attr_string(skeleton, name).ok());
        let text = |text: Option<Reader>| {
            PathBuf::from(&*text.map(|text| text.to_string_lossy()).unwrap_or_default())
        };
        let (name, folder) = (text(name), text(skeleton.comp_dir));
        let packages =
            self.neighbours.each_ref().map(|path| PathBuf::from(format!("{}.dwp", path.display())));
        let beside = self.neighbours.iter().filter_map(|path| path.parent());
        let beside =
            beside.flat_map(|folder| [folder.join(&name), folder.join(name.file_name().unwrap_or_default())]);
        let lookup = &self.around.lookup;
        let mut paths = (packages.iter().cloned().chain([folder.join(&name)]).chain(beside))
            .chain(packages.iter().chain([&name]).flat_map(|like| lookup.loose(None, like)));
        let found = paths.find_map(|path| {
            let sections = self.open(&path)?;
            let dwarf = if sections.get(gimli::SectionId::DebugCuIndex).is_empty() {
                let mut dwarf = sections.dwarf().ok()?;
                dwarf.make_dwo(parent);
                dwarf
            } else {
                let package = DwarfPackage::load(
                    |id| gimli::Result::Ok(sections.get(id)),
                    Reader::new(&[], LittleEndian),
                );
                package.ok()?.find_cu(skeleton.dwo_id?, parent).ok()??
            };
            let mut headers = dwarf.units();
            let mut units =
                std::iter::from_fn(|| headers.next().ok()?).filter_map(|header| dwarf.unit(header).ok());
            let mut unit = units.find(|unit| unit.dwo_id == skeleton.dwo_id)?;
            unit.copy_relocated_attributes(skeleton);
            self.used.get_or_init(|| path);
            Some((dwarf, unit))
        });
        found.ok_or_else(|| name.display().to_string())
    }
}
