//! Shadow memory, which says of each live block how large it is and whether it was sampled.
//!
//! Exact totals need the size at every `free`. Keeping it outside the block leaves the program's heap as it would be
//! without callsite. There is a word of 16 bits for every 16 bytes of address space, and a block uses only the words that
//! stand for its own addresses, so no lock is needed.

use super::sys;
use core::sync::atomic::{AtomicUsize, Ordering::Relaxed};

const ADDRESS_BITS: u32 = 48;
/// Each leaf of the table covers 128 MB of address space.
const LEAF_BITS: u32 = 27;
pub const GRANULE: usize = 16;
/// Some allocators align their smallest blocks to 8 bytes. A leaf has a second half for the blocks that start in the
/// middle of a granule. Each half has room for a long entry at its end.
const HALF_LEAF_SIZE: usize = (1 << LEAF_BITS) / GRANULE * size_of::<u16>() + 4096;

/// The first word of an entry has this bit, and the two flags below. Its other bits hold the size, or its lowest part.
const FIRST: u16 = 1 << 15;
const SAMPLED: u16 = 1 << 14;
/// Three more words follow, each with its position in the place of the flags. If a block is freed behind the library's back,
/// its entry stays until others overwrite it in part. The positions keep such remains from being read as a size.
const LONG: u16 = 1 << 13;
const SIZE_BITS: usize = 13;
const SIZE_MASK: usize = (1 << SIZE_BITS) - 1;
const LONG_WORDS: usize = 4;

/// The addresses of the leaves, which are mapped when they are first needed.
#[repr(C)]
pub struct Shadow([AtomicUsize; 1 << (ADDRESS_BITS - LEAF_BITS)]);

#[derive(Clone, Copy)]
pub struct Block {
    pub size: usize,
    pub is_sampled: bool,
}

/// The place of one block's entry.
#[derive(Clone, Copy)]
pub struct Entry(*mut u16);

impl Shadow {
    pub const fn new() -> Self {
        Self([const { AtomicUsize::new(0) }; _])
    }

    #[inline(always)]
    fn leaf_of(&self, address: usize) -> &AtomicUsize {
        &self.0[(address >> LEAF_BITS) % self.0.len()]
    }

    #[inline(always)]
    pub fn find(&self, address: usize) -> Option<Entry> {
        let leaf = self.leaf_of(address).load(Relaxed);
        let half = address / (GRANULE / 2) % 2;
        let offset = half * HALF_LEAF_SIZE + address % (1 << LEAF_BITS) / GRANULE * size_of::<u16>();
        (leaf != 0).then_some(Entry((leaf + offset) as *mut u16))
    }

    /// Maps the leaf for an address. This fails if the process may map no more memory.
    #[cold]
    #[inline(never)]
    pub fn create(&self, address: usize) -> Option<Entry> {
        const SIZE: usize = 2 * HALF_LEAF_SIZE;
        let leaf = sys::map_zeros(SIZE)?;
        // SAFETY: The mapping is new, and no other thread knows it unless the exchange succeeds.
        unsafe {
            sys::advise(leaf, SIZE, sys::MADV_WIPEONFORK);
            sys::advise(leaf, SIZE, sys::MADV_DONTDUMP);
            if self.leaf_of(address).compare_exchange(0, leaf, Relaxed, Relaxed).is_err() {
                sys::unmap(leaf, SIZE);
            }
        }
        self.find(address)
    }
}

impl Entry {
    #[inline(always)]
    pub fn is_set(self) -> bool {
        // SAFETY: The word is within the leaf, and belongs to a block that only this thread is using.
        unsafe { self.0.read() & FIRST != 0 }
    }

    #[inline(always)]
    pub fn set(self, Block { size, is_sampled }: Block) {
        let mut first = FIRST | if is_sampled { SAMPLED } else { 0 } | (size & SIZE_MASK) as u16;
        // SAFETY: The words are within the leaf, and belong to a block that only this thread knows.
        unsafe {
            if size > SIZE_MASK {
                first |= LONG;
                for position in 1..LONG_WORDS {
                    let part = size >> (position * SIZE_BITS) & SIZE_MASK;
                    self.0.add(position).write((position << SIZE_BITS | part) as u16);
                }
            }
            self.0.write(first);
        }
    }

    /// Clears the entry. The result is `None` for a block that this process did not see allocated, as after `fork`.
    #[inline(always)]
    pub fn take(self) -> Option<Block> {
        if !self.is_set() {
            return None;
        }
        // SAFETY: The words are within the leaf, and only the first is written.
        unsafe {
            let first = self.0.replace(0);
            let mut size = usize::from(first) & SIZE_MASK;
            for position in (1..LONG_WORDS).filter(|_| first & LONG != 0) {
                let word = usize::from(self.0.add(position).read());
                if word >> SIZE_BITS != position {
                    return None;
                }
                size |= (word & SIZE_MASK) << (position * SIZE_BITS);
            }
            Some(Block { size, is_sampled: first & SAMPLED != 0 })
        }
    }
}
