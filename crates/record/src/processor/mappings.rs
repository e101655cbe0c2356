//! The code that one process has mapped at one moment.

use super::modules::ImageId;
use callsite_profile::address::{FileOffset, ProcessAddress};
use std::ops::Range;

#[derive(Clone, Debug)]
struct Region {
    range: Range<ProcessAddress>,
    offset: FileOffset,
    image: ImageId,
}

impl Region {
    fn offset_of(&self, address: ProcessAddress) -> FileOffset {
        FileOffset(self.offset.0.wrapping_add(address.0 - self.range.start.0))
    }
}

/// The regions are sorted by address, and do not overlap.
#[derive(Clone, Debug, Default)]
pub struct Mappings(Vec<Region>);

impl Mappings {
    /// The kernel does not report unmapping. A new mapping replaces whatever it covers.
    pub fn map(&mut self, range: Range<ProcessAddress>, offset: FileOffset, image: ImageId) {
        if range.is_empty() {
            return;
        }
        let first = self.0.partition_point(|region| region.range.end <= range.start);
        let after = self.0.partition_point(|region| region.range.start < range.end);
        let covered = &self.0[first..after];
        let head = covered.first().filter(|old| old.range.start < range.start);
        let head = head.map(|old| Region { range: old.range.start..range.start, ..*old });
        let tail = covered.last().filter(|old| range.end < old.range.end);
        let tail = tail.map(|old| Region {
            range: range.end..old.range.end,
            offset: old.offset_of(range.end),
            ..*old
        });
        self.0
            .splice(first..after, [head, Some(Region { range, offset, image }), tail].into_iter().flatten());
    }

    pub fn images(&self) -> impl Iterator<Item = ImageId> {
        self.0.iter().map(|region| region.image)
    }

    pub fn replace_images(&mut self, mut replacement: impl FnMut(ImageId) -> ImageId) {
        for region in &mut self.0 {
            region.image = replacement(region.image);
        }
    }

    pub fn find(&self, address: ProcessAddress) -> Option<(ImageId, FileOffset)> {
        let region = self.0.get(self.0.partition_point(|region| region.range.end <= address))?;
        region.range.contains(&address).then(|| (region.image, region.offset_of(address)))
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
