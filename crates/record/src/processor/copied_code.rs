//! Recognising code that a program has copied in place, as servers do to get it onto huge pages.
//!
//! Memory that replaces a file's code keeps the file's names wherever it has the file's bytes. A page is compared when it
//! is first on a stack, and again whenever it is sampled, because the kernel reports no write to it.

use super::modules::ImageId;
use crate::events::Task;
use crate::process::{maps, memory};
use callsite_binary::Elf;
use callsite_profile::address::{FileOffset, ProcessAddress};
use rustc_hash::FxHashMap;
use std::ops::Range;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

const PAGE_SIZE: usize = 4096;
/// A patch, such as a breakpoint, takes the names from the aligned blocks of this size that it touches.
const BLOCK_SIZE: usize = PAGE_SIZE / u128::BITS as usize;
/// This many evenly spaced pages are compared as soon as the memory is mapped, because the process may be gone by the time
/// that its samples are processed.
const MAX_PROBED_PAGES: u64 = 16;

/// The file whose code was at some addresses before.
#[derive(Clone)]
pub struct Original {
    pub image: ImageId,
    pub elf: Arc<Elf>,
    pub is_program: bool,
    /// The process address at which the file would start if all of it were mapped like this code.
    pub base: u64,
}

/// Memory that has replaced part of one executable segment, and may be a copy of it. Forked processes share this.
pub struct CopiedCode {
    pub range: Range<ProcessAddress>,
    original: Original,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    /// The thread whose memory is read. There is none for a perf.data file.
    task: Option<Task>,
    /// Whether the file was still loaded when its replacement was first read.
    is_in_place: Option<bool>,
    /// For each page that has been compared, by its number, one bit for each block that differs from the file.
    differences: FxHashMap<u64, u128>,
}

impl CopiedCode {
    /// Returns the parts of `range` that held code of the original file.
    pub fn find(range: &Range<ProcessAddress>, original: &Original, task: Option<Task>) -> Vec<Self> {
        let parts = original.elf.code_segments().filter_map(|segment| {
            let start = original.base.wrapping_add(segment.offset);
            let end = start.checked_add(segment.size)?;
            let range = range.start.max(ProcessAddress(start))..range.end.min(ProcessAddress(end));
            let state = Mutex::new(State { task, ..State::default() });
            (!range.is_empty()).then(|| Self { range, original: original.clone(), state })
        });
        parts.inspect(Self::probe).collect()
    }

    fn probe(&self) {
        let pages = page_of(self.range.start)..self.range.end.0.div_ceil(PAGE_SIZE as u64);
        let step = (pages.end - pages.start).div_ceil(MAX_PROBED_PAGES);
        for page in pages.step_by(step as usize) {
            self.compare(&mut self.state(), page);
        }
    }

    fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// The file whose code this memory may hold, unless it is known to have been unloaded.
    pub fn original(&self) -> Option<&Original> {
        (self.state().is_in_place != Some(false)).then_some(&self.original)
    }

    /// Prepares for a sample of `task`. `sampled` is its instruction, if that is in this memory. A warning is then returned
    /// if nothing could be compared.
    pub fn refresh(&self, task: Task, sampled: Option<ProcessAddress>) -> Option<String> {
        let mut state = self.state();
        state.task = state.task.and(Some(task));
        self.compare(&mut state, page_of(sampled?));
        let cause = match state.task {
            Some(_) => "the process had exited, or callsite may not read its memory",
            None => "a perf.data file does not hold the code",
        };
        state.is_in_place.is_none().then(|| {
            format!(
                "Some samples have no names because they are in memory that replaced the code of {}. callsite could not \
                 check that it is a copy, because {cause}.",
                self.original.elf.path().display()
            )
        })
    }

    /// The place in the original file, if the code at `address` is the same as there.
    pub fn resolve(&self, address: ProcessAddress) -> Option<(ImageId, FileOffset)> {
        let (mut state, page) = (self.state(), page_of(address));
        let block = 1 << (address.0 as usize % PAGE_SIZE / BLOCK_SIZE);
        let is_same = |state: &State| state.differences.get(&page).is_some_and(|blocks| blocks & block == 0);
        // A page that differed may have been read while the program was filling it.
        if !is_same(&state) {
            self.compare(&mut state, page);
        }
        if state.is_in_place != Some(true) {
            return None;
        }
        // A page that cannot be read counts as copied if every other one that was compared is an exact copy.
        if !state.differences.contains_key(&page) && state.differences.values().all(|blocks| *blocks == 0) {
            state.differences.insert(page, 0);
        }
        is_same(&state).then(|| (self.original.image, self.offset_of(address.0)))
    }

    fn offset_of(&self, address: u64) -> FileOffset {
        FileOffset(address.wrapping_sub(self.original.base))
    }

    /// Compares one page with the file, if it can be read.
    fn compare(&self, state: &mut State, page: u64) -> Option<()> {
        let task = state.task.filter(|_| state.is_in_place != Some(false))?;
        let page_start = page * PAGE_SIZE as u64;
        let start = self.range.start.0.max(page_start);
        let end = self.range.end.0.min(page_start.saturating_add(PAGE_SIZE as u64));
        let mut buffer = [0; PAGE_SIZE];
        let copy = buffer.get_mut(..end.checked_sub(start)? as usize)?;
        // A page of zeros has not been filled yet.
        if memory::read(task, start, copy) < copy.len() || copy.iter().all(|byte| *byte == 0) {
            return None;
        }
        let file = self.original.elf.bytes_at(self.offset_of(start), copy.len())?;
        if state.is_in_place.is_none() {
            state.is_in_place = Some(self.is_in_place(task, ProcessAddress(start))?);
        }
        state.differences.insert(page, differing_blocks(copy, file, (start - page_start) as usize));
        Some(())
    }

    /// Equal bytes are not enough. The library may have been unloaded, and one with the same code but other names may be
    /// there now. Or it may have been loaded again since this memory was mapped, so that the file itself was read.
    fn is_in_place(&self, task: Task, address: ProcessAddress) -> Option<bool> {
        let maps = maps::read(task)?;
        let (vmas, inode) = (maps::parse(&maps), self.original.elf.inode()?);
        let is_replaced = vmas.iter().find(|vma| vma.range.contains(&address))?.inode != inode;
        Some(is_replaced && (self.original.is_program || vmas.iter().any(|vma| vma.inode == inode)))
    }
}

fn page_of(address: ProcessAddress) -> u64 {
    address.0 / PAGE_SIZE as u64
}

/// One bit for each block of a page in which the two differ. They start `skipped` bytes into the page.
fn differing_blocks(copy: &[u8], file: &[u8], skipped: usize) -> u128 {
    if copy == file {
        return 0;
    }
    let pairs = (skipped..PAGE_SIZE).zip(copy.iter().zip(file));
    pairs.fold(0, |blocks, (position, (ours, theirs))| {
        blocks | u128::from(ours != theirs) << (position / BLOCK_SIZE)
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Copies the code of the test program to the heap, which stands for the memory that replaced it.
    fn copy_of_own_code() -> (Vec<u8>, Range<ProcessAddress>, Original) {
        let path = std::env::current_exe().unwrap();
        let elf = Arc::new(Elf::open(&path, &path).unwrap());
        let code = elf.code_segment().unwrap();
        let bytes = elf.bytes_at(FileOffset(code.offset), code.size as usize).unwrap().to_vec();
        let start = bytes.as_ptr() as u64;
        let original = Original { image: ImageId(7), elf, is_program: true, base: start - code.offset };
        (bytes, ProcessAddress(start - 9000)..ProcessAddress(start + code.size + 9000), original)
    }

    fn myself() -> Task {
        Task { pid: std::process::id(), tid: std::process::id() }
    }

    const GONE: Task = Task { pid: i32::MAX as u32, tid: i32::MAX as u32 };

    #[test]
    fn a_patch_loses_only_its_block_and_a_large_copy_is_not_read_whole() {
        let (mut bytes, range, original) = copy_of_own_code();
        let copy = CopiedCode::find(&range, &original, Some(myself())).remove(0);
        assert_eq!(copy.range.end.0 - copy.range.start.0, bytes.len() as u64);
        assert!(copy.state().differences.len() as u64 <= MAX_PROBED_PAGES);
        let at = |index: usize| ProcessAddress(copy.range.start.0 + index as u64);
        assert_eq!(copy.resolve(at(5000)), Some((ImageId(7), FileOffset(at(5000).0 - original.base))));

        bytes[5000] ^= 1;
        std::hint::black_box(&bytes);
        assert_eq!(copy.refresh(myself(), Some(at(5000))), None);
        let are_named =
            [5000 - BLOCK_SIZE, 5000, 5000 + BLOCK_SIZE].map(|index| copy.resolve(at(index)).is_some());
        assert_eq!(are_named, [true, false, true]);
    }

    #[test]
    fn after_the_exit_an_unread_page_is_named_only_in_an_exact_copy() {
        for is_patched in [false, true] {
            let (mut bytes, range, original) = copy_of_own_code();
            bytes[0] ^= u8::from(is_patched);
            std::hint::black_box(&bytes);
            let copy = CopiedCode::find(&range, &original, Some(myself())).remove(0);
            let unread = ProcessAddress(copy.range.start.0 + PAGE_SIZE as u64);
            assert_eq!(copy.refresh(GONE, Some(unread)), None);
            assert!(!copy.state().differences.contains_key(&page_of(unread)));
            assert_eq!(copy.resolve(unread).is_some(), !is_patched);
        }
    }

    #[test]
    fn memory_that_was_never_read_has_no_names_and_says_why() {
        let (_bytes, range, original) = copy_of_own_code();
        for (task, cause) in [(Some(GONE), "had exited"), (None, "perf.data")] {
            let copy = CopiedCode::find(&range, &original, task).remove(0);
            let sampled = task.unwrap_or(myself());
            assert!(copy.refresh(sampled, Some(copy.range.start)).unwrap().contains(cause));
            assert_eq!(copy.resolve(copy.range.start), None);
        }
    }
}
