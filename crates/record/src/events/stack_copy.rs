//! A sample's copy of the user-space stack, from the stack pointer upwards.

use bytes::Bytes;
use std::sync::Arc;

/// This need not be the machine's page size.
const PAGE_SIZE: usize = 4096;

#[derive(Clone, Debug, PartialEq)]
pub enum StackCopy {
    Contiguous(Bytes),
    Paged(PagedCopy),
}

/// A copy that is split at the page boundaries of the stack, so that other copies can share its pages.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct PagedCopy {
    /// The address of the first byte.
    start: u64,
    length: usize,
    /// The first and the last of these can be shorter than a page.
    pages: Vec<Arc<[u8]>>,
}

impl Default for StackCopy {
    fn default() -> Self {
        Self::Contiguous(Bytes::new())
    }
}

impl StackCopy {
    pub fn len(&self) -> usize {
        match self {
            Self::Contiguous(bytes) => bytes.len(),
            Self::Paged(copy) => copy.len(),
        }
    }

    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }
}

impl PagedCopy {
    /// Copies the `bytes` of a stack that begin at the address `start`. Where `earlier` has an equal page at the same address, that
    /// page is shared.
    pub fn new(start: u64, bytes: &[u8], earlier: &Self) -> Self {
        let (first, rest) = bytes.split_at(bytes.len().min(PAGE_SIZE - start as usize % PAGE_SIZE));
        let first_in_earlier = (start as usize / PAGE_SIZE).wrapping_sub(earlier.start as usize / PAGE_SIZE);
        let pages =
            std::iter::once(first).chain(rest.chunks(PAGE_SIZE)).enumerate().map(
                |(index, page)| match earlier.pages.get(first_in_earlier.wrapping_add(index)) {
                    Some(known) if **known == *page => known.clone(),
                    _ => Arc::from(page),
                },
            );
        Self { start, length: bytes.len(), pages: pages.collect() }
    }

    pub fn len(&self) -> usize {
        self.length
    }

    /// The eight bytes at this distance from the start, if the copy has them all.
    pub fn word(&self, offset: usize) -> Option<[u8; 8]> {
        let position = offset.checked_add(self.start as usize % PAGE_SIZE)?;
        let (index, in_page) = (position / PAGE_SIZE, offset.min(position % PAGE_SIZE));
        let bytes = self.pages.get(index)?.get(in_page..)?;
        bytes.first_chunk().copied().or_else(|| {
            // A word that is not aligned can continue in the next page.
            let rest = self.pages.get(index + 1)?.get(..8 - bytes.len())?;
            [bytes, rest].concat().try_into().ok()
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn stack() -> Vec<u8> {
        let mut random = fastrand::Rng::with_seed(1);
        Vec::from_iter((0..4 * PAGE_SIZE).map(|_| random.u8(..)))
    }

    #[test]
    fn every_word_reads_as_it_does_in_the_original() {
        let stack = stack();
        for (start, length) in
            [(0, 8192), (8, 9000), (4093, 4100), (4095, 3), (100, 0), (u64::MAX - 50, 5000)]
        {
            let copy = PagedCopy::new(
                start,
                &stack[..length],
                &PagedCopy::new(start, &stack[1..], &Default::default()),
            );
            for offset in (0..length + PAGE_SIZE + 9).chain([usize::MAX - 7, usize::MAX]) {
                let expected = stack[..length].get(offset..).and_then(<[u8]>::first_chunk).copied();
                assert_eq!(copy.word(offset), expected, "{start} {length} {offset}");
            }
        }
    }

    #[test]
    fn only_unchanged_pages_are_shared() {
        let mut stack = stack();
        let earlier = PagedCopy::new(0x7000 + 4200, &stack[4200..], &PagedCopy::default());
        stack[2 * PAGE_SIZE + 5] ^= 1;
        let deeper = PagedCopy::new(0x7000 + 16, &stack[16..], &earlier);
        let is_shared = |page| earlier.pages.iter().any(|known| Arc::ptr_eq(known, page));
        assert_eq!(Vec::from_iter(deeper.pages.iter().map(is_shared)), [false, false, false, true]);
        assert_eq!(deeper, PagedCopy::new(0x7000 + 16, &stack[16..], &PagedCopy::default()));
    }
}
