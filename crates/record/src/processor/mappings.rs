//! The code that one process has mapped at one moment.

use super::copied_code::CopiedCode;
use super::modules::{ImageId, Modules};
use crate::events::Task;
use callsite_profile::address::{FileOffset, ProcessAddress};
use std::ops::Range;
use std::sync::Arc;

#[derive(Clone)]
struct Region {
    range: Range<ProcessAddress>,
    offset: FileOffset,
    image: ImageId,
    /// This is set if the region has replaced the code of a file.
    copy: Option<Arc<CopiedCode>>,
}

impl Region {
    fn offset_of(&self, address: ProcessAddress) -> FileOffset {
        FileOffset(self.offset.0.wrapping_add(address.0 - self.range.start.0))
    }

    fn part(&self, range: Range<ProcessAddress>) -> Self {
        Self { offset: self.offset_of(range.start), range, ..self.clone() }
    }
}

#[derive(Clone, Default)]
pub struct Mappings {
    /// These are sorted by address, and do not overlap.
    regions: Vec<Region>,
    /// Whether any region has ever had a `copy`.
    has_copies: bool,
}

impl Mappings {
    /// The bits that an address of code can have. Their number depends on the kernel's configuration, and shows in the
    /// highest mapping, because the dynamic linker and the vDSO lie near the top of the address space.
    #[inline]
    pub fn address_mask(&self) -> u64 {
        /// No configuration has fewer bits than this.
        const MIN_MASK: u64 = (1 << 36) - 1;
        let highest = self.regions.last().map_or(0, |last| last.range.end.0.saturating_sub(1));
        u64::MAX >> (highest | MIN_MASK).leading_zeros()
    }

    /// The kernel does not report unmapping. A new mapping replaces whatever it covers.
    pub fn map(&mut self, range: Range<ProcessAddress>, offset: FileOffset, image: ImageId) {
        self.insert(Region { range, offset, image, copy: None });
    }

    /// Like [`Self::map`], for memory that may be a copy of the code that it replaces. `running` is a thread through
    /// which it can be read.
    pub fn map_possible_copy(
        &mut self,
        range: Range<ProcessAddress>,
        offset: FileOffset,
        image: ImageId,
        running: Option<Task>,
        modules: &Modules,
    ) {
        let mut copies = Vec::new();
        for old in self.regions.get(self.overlapping(&range)).unwrap_or_default() {
            let original = match &old.copy {
                Some(copy) => copy.original().cloned(),
                None => modules.original(old.image, old.range.start.0.wrapping_sub(old.offset.0)),
            };
            let Some(original) = original else { continue };
            let overlap = range.start.max(old.range.start)..range.end.min(old.range.end);
            copies.extend(CopiedCode::find(&overlap, &original, running));
        }
        let whole = Region { range, offset, image, copy: None };
        self.insert(whole.clone());
        for copy in copies {
            let part = whole.part(copy.range.clone());
            self.insert(Region { copy: Some(Arc::new(copy)), ..part });
            self.has_copies = true;
        }
    }

    /// The indexes of the regions that overlap `range`.
    fn overlapping(&self, range: &Range<ProcessAddress>) -> Range<usize> {
        self.regions.partition_point(|region| region.range.end <= range.start)
            ..self.regions.partition_point(|region| region.range.start < range.end)
    }

    fn insert(&mut self, new: Region) {
        if new.range.is_empty() {
            return;
        }
        let (Range { start, end }, indexes) = (new.range.clone(), self.overlapping(&new.range));
        let covered = &self.regions[indexes.clone()];
        let head =
            covered.first().filter(|old| old.range.start < start).map(|old| old.part(old.range.start..start));
        let tail = covered.last().filter(|old| end < old.range.end).map(|old| old.part(end..old.range.end));
        self.regions.splice(indexes, [head, Some(new), tail].into_iter().flatten());
    }

    /// Prepares the copied code for a sample of `task` at `address`. Returns a warning if it could not be compared.
    pub fn refresh_copies(&self, task: Task, address: ProcessAddress) -> Option<String> {
        if !self.has_copies {
            return None;
        }
        let refresh = |region: &Region| {
            region
                .copy
                .as_ref()?
                .refresh(task, Some(address).filter(|address| region.range.contains(address)))
        };
        self.regions.iter().map(refresh).fold(None, Option::or)
    }

    pub fn images(&self) -> impl Iterator<Item = ImageId> {
        self.regions.iter().map(|region| region.image)
    }

    /// The images of the regions, and those of the files whose code has been copied into them.
    pub fn images_and_originals(&self) -> impl Iterator<Item = ImageId> {
        let originals =
            self.regions.iter().filter_map(|region| Some(region.copy.as_ref()?.original()?.image));
        self.images().chain(originals)
    }

    pub fn replace_images(&mut self, mut replacement: impl FnMut(ImageId) -> ImageId) {
        for region in &mut self.regions {
            region.image = replacement(region.image);
        }
    }

    /// Code that was copied in place is found in its original file.
    pub fn find(&self, address: ProcessAddress) -> Option<(ImageId, FileOffset)> {
        let region = self.regions.get(self.regions.partition_point(|region| region.range.end <= address))?;
        region.range.contains(&address).then(|| {
            let original = region.copy.as_ref().and_then(|copy| copy.resolve(address));
            original.unwrap_or((region.image, region.offset_of(address)))
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use proptest::prelude::*;

    proptest! {
        #![proptest_config(callsite_profile::testing::seeded())]
        #[test]
        fn each_address_belongs_to_the_last_mapping_over_it(maps in prop::collection::vec((0..40_u64, 0..12_u64), 0..12)) {
            let mut mappings = Mappings::default();
            let mut expected = [None; 52];
            for (image, (start, length)) in maps.into_iter().enumerate() {
                mappings.map(ProcessAddress(start)..ProcessAddress(start + length), FileOffset(100), ImageId(image));
                for byte in 0..length {
                    expected[(start + byte) as usize] = Some((ImageId(image), FileOffset(100 + byte)));
                }
            }
            for (address, expected) in expected.into_iter().enumerate() {
                prop_assert_eq!(mappings.find(ProcessAddress(address as u64)), expected);
            }
        }
    }
}
