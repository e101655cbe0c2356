//! The table of the files and regions that processes have mapped.

use callsite_binary::{Binary, Elf, JitDump, SearchContext, SymbolList};
use callsite_profile::{Module, ModuleId};
use rustc_hash::FxHashMap;
use std::ops::{Index, IndexMut};
use std::sync::Arc;

/// An ID is never used again, even after its image has been closed.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct ImageId(pub usize);

/// A mapped file or region. Most images are never sampled, and those get no row in the recording.
#[derive(Default)]
pub struct Image {
    pub module: Module,
    pub elf: Option<Arc<Elf>>,
    /// The indexes of `elf`, once it has been on a stack. All intervals of a recording share them.
    pub binary: Option<Arc<Binary>>,
    /// The size of `elf` if it is a copy in memory, and otherwise 0.
    pub copied_bytes: usize,
    pub search_context: SearchContext,
    pub list: Option<SymbolList>,
    pub jitdump: Option<Arc<JitDump>>,
    /// The image's row in the recording, once it has been on a stack.
    pub id: Option<ModuleId>,
    /// Whether a process has mapped it during the present interval.
    pub is_recent: bool,
}

#[derive(Default)]
pub struct Images {
    by_id: FxHashMap<ImageId, Image>,
    added: usize,
}

impl Images {
    pub fn add(&mut self, image: Image) -> ImageId {
        let id = ImageId(self.added);
        self.added += 1;
        self.by_id.insert(id, image);
        id
    }

    pub fn contains(&self, id: ImageId) -> bool {
        self.by_id.contains_key(&id)
    }

    pub fn retain(&mut self, mut is_kept: impl FnMut(ImageId, &mut Image) -> bool) {
        self.by_id.retain(|id, image| is_kept(*id, image));
    }
}

impl Index<ImageId> for Images {
    type Output = Image;

    fn index(&self, id: ImageId) -> &Image {
        &self.by_id[&id]
    }
}

impl IndexMut<ImageId> for Images {
    fn index_mut(&mut self, id: ImageId) -> &mut Image {
        self.by_id.get_mut(&id).expect("only images that nothing refers to are closed")
    }
}
