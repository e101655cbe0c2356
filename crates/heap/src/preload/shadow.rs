//! Shadow memory, which says of each live block how large it is and whether it was sampled.
//!
//! Exact totals need the size at every `free`. Keeping it outside the block leaves the program's heap as it would be
//! without callsite. There is one byte for every 16 bytes of address space, and a block uses only the bytes that stand for
//! its own addresses, so no lock is needed.

use super::sys;
use core::sync::atomic::{AtomicUsize, Ordering::Relaxed};

const ADDRESS_BITS: u32 = 48;
/// Each leaf of the table covers 256 MB of address space.
const LEAF_BITS: u32 = 28;
const GRANULE: usize = 16;
/// Some allocators align their smallest blocks to 8 bytes. A leaf has a second half for the blocks that start in the
/// middle of a granule. Each half has room for a long entry at its end.
const HALF_LEAF_SIZE: usize = (1 << LEAF_BITS) / GRANULE + 4096;

/// The first byte of an entry is 0 if there is no block. Otherwise its top bit says whether the block was sampled, and
/// the others hold its size plus 1.
const SAMPLED: u8 = 0x80;
/// If they hold this value, the size is in the next seven bytes. A block this large covers eight granules.
const LONG: u8 = 0x7f;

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
pub struct Entry(*mut u8);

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
        let offset = half * HALF_LEAF_SIZE + address % (1 << LEAF_BITS) / GRANULE;
        (leaf != 0).then_some(Entry((leaf + offset) as *mut u8))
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
    pub fn set(self, Block { size, is_sampled }: Block) {
        let flag = if is_sampled { SAMPLED } else { 0 };
        // SAFETY: The bytes are within the leaf, and belong to a block that only this thread knows.
        unsafe {
            if size < usize::from(LONG) - 1 {
                self.0.write(flag | (size as u8 + 1));
            } else {
                self.0.cast::<u64>().write_unaligned(((size as u64) << 8 | u64::from(flag | LONG)).to_le());
            }
        }
    }

    /// Clears the entry. The result is `None` for a block that this process did not see allocated, as after `fork`.
    #[inline(always)]
    pub fn take(self) -> Option<Block> {
        // SAFETY: The bytes are within the leaf, and belong to a block that this thread is freeing.
        unsafe {
            let first = self.0.read();
            let size = match first & !SAMPLED {
                0 => return None,
                LONG => {
                    let size = u64::from_le(self.0.cast::<u64>().read_unaligned()) >> 8;
                    self.0.cast::<u64>().write_unaligned(0);
                    size as usize
                }
                short => {
                    self.0.write(0);
                    usize::from(short - 1)
                }
            };
            Some(Block { size, is_sampled: first & SAMPLED != 0 })
        }
    }
}
