//! Following CPython's lists of threads and frames.

use super::layout::{Gil, Layout, Linkage};
use super::objects::Objects;
use crate::interpreter::word_at;
use crate::{Interpreter, Invocation, Memory, ThreadState};

/// A longer list is taken to be a cycle, which a list that is being changed can have.
const MAX_LIST_LENGTH: usize = 1 << 17;
/// This divides the size of a page, so an aligned block is mapped if any part of it is.
const BLOCK_SIZE: usize = 4096;
const MAX_THREAD_STATE_SIZE: u64 = 512;
/// The size of `_gil_runtime_state`, which holds the GIL's mutexes and condition variables.
const GIL_SIZE: u64 = 216;
/// The lowest `owner` of an entry frame. That is `FRAME_OWNED_BY_CSTACK` up to 3.13, and `FRAME_OWNED_BY_INTERPRETER` in 3.14.
const ENTRY_FRAME_OWNER: u8 = 3;

/// A frame's address and its bytes.
type RawFrame = (u64, Vec<u8>);

/// The addresses of the items of a linked list. `next` is the offset of the link in each.
fn list<'a>(memory: &'a Memory, first: Option<u64>, next: usize) -> impl Iterator<Item = u64> + 'a {
    let items = std::iter::successors(first, move |item| memory.field(*item, next));
    items.take_while(|item| *item != 0).take(MAX_LIST_LENGTH)
}

/// The `CFrame`s that are on the C stack, innermost first, and the root that ends their list. The root is part of the
/// thread state, and 3.10 leaves its own link uninitialised.
fn cframes(memory: &Memory, thread: ThreadState, first: usize, previous: usize) -> Option<(Vec<u64>, u64)> {
    let mut cframes = Vec::new();
    for cframe in list(memory, memory.field(thread.0, first), previous) {
        if cframe.wrapping_sub(thread.0) < MAX_THREAD_STATE_SIZE {
            return Some((cframes, cframe));
        }
        cframes.push(cframe);
    }
    None
}

impl Layout {
    fn interpreters<'a>(&self, memory: &'a Memory) -> impl Iterator<Item = u64> + use<'a> {
        let head = memory.field(self.runtime.wrapping_add(memory.load_bias), self.interpreters_head);
        list(memory, head, self.interpreter_next)
    }

    /// The frames from `first` outwards.
    fn frames_from<'a>(&'a self, memory: &'a Memory, first: u64) -> impl Iterator<Item = RawFrame> + 'a {
        let frame = &self.frame;
        let fields = [frame.previous, frame.code, frame.instruction].into_iter();
        let size = fields.chain(frame.owner).chain(frame.tlbc_index).max().unwrap_or(0) + size_of::<u64>();
        let (mut next, mut block_start, mut block) = (Some(first), 0, Vec::new());
        let read_next = move || {
            let address = next.filter(|address| *address != 0)?;
            let mut offset = address.wrapping_sub(block_start) as usize;
            if block.len().saturating_sub(offset) < size {
                // A frame's callers usually lie just below it, so the start of its block is read with it.
                offset = address as usize % BLOCK_SIZE;
                block_start = address - offset as u64;
                block = memory.bytes(block_start, offset + size);
            }
            let bytes = block.get(offset..offset + size).unwrap_or_default().to_vec();
            next = word_at(&bytes, frame.previous);
            Some((address, bytes))
        };
        std::iter::from_fn(read_next).take(MAX_LIST_LENGTH)
    }

    /// The frames from `first` up to, but without, `end`. Returns `None` if the list does not lead there.
    fn frames_between(&self, memory: &Memory, first: u64, end: u64) -> Option<Vec<RawFrame>> {
        let frames =
            Vec::from_iter(self.frames_from(memory, first).take_while(|(address, _)| *address != end));
        let reached = frames.last().map_or(Some(first), |(_, bytes)| word_at(bytes, self.frame.previous));
        (reached == Some(end)).then_some(frames)
    }

    fn is_entry_frame(&self, (_, bytes): &RawFrame) -> bool {
        self.frame.owner.and_then(|owner| bytes.get(owner)).is_some_and(|owner| *owner >= ENTRY_FRAME_OWNER)
    }

    /// The frames of each call of the eval function, with an address on the C stack of that call.
    fn frames_by_call(&self, memory: &Memory, thread: ThreadState) -> Option<Vec<(u64, Vec<RawFrame>)>> {
        match self.linkage {
            Linkage::CFramePerFrame { thread_cframe, cframe_previous, thread_frame } => {
                let (cframes, _) = cframes(memory, thread, thread_cframe, cframe_previous)?;
                let frames = self.frames_between(memory, memory.field(thread.0, thread_frame)?, 0)?;
                // As a call starts or ends, one of the lists is ahead of the other.
                let length = cframes.len().min(frames.len());
                let (extra_cframes, extra_frames) = (cframes.len() - length, frames.len() - length);
                let frames = frames.into_iter().skip(extra_frames).map(|frame| vec![frame]);
                (extra_cframes + extra_frames <= 1)
                    .then(|| cframes.into_iter().skip(extra_cframes).zip(frames).collect())
            }
            Linkage::CFrames { thread_cframe, cframe_previous, cframe_current_frame } => {
                let (cframes, root) = cframes(memory, thread, thread_cframe, cframe_previous)?;
                let innermost =
                    cframes.iter().chain([&root]).map(|at| memory.field(*at, cframe_current_frame));
                let innermost: Vec<u64> = innermost.collect::<Option<_>>()?;
                let call = |(cframe, pair): (u64, &[u64])| {
                    Some((cframe, self.frames_between(memory, pair[0], pair[1])?))
                };
                cframes.into_iter().zip(innermost.windows(2)).map(call).collect()
            }
            Linkage::EntryFrames { thread_current_frame } => {
                let frames = self.frames_between(memory, memory.field(thread.0, thread_current_frame)?, 0)?;
                let call = |frames: &[RawFrame]| {
                    let (entry, _) = frames.last().filter(|last| self.is_entry_frame(last))?;
                    Some((*entry, frames.to_vec()))
                };
                frames.split_inclusive(|frame| self.is_entry_frame(frame)).map(call).collect()
            }
        }
    }
}

impl Interpreter for Layout {
    fn threads(&self, memory: &Memory) -> Vec<ThreadState> {
        let threads_of =
            |interpreter| list(memory, memory.field(interpreter, self.threads_head), self.thread_next);
        self.interpreters(memory).flat_map(threads_of).take(MAX_LIST_LENGTH).map(ThreadState).collect()
    }

    fn stack_address(&self, memory: &Memory, thread: ThreadState) -> Option<u64> {
        match self.linkage {
            Linkage::CFramePerFrame { thread_cframe, .. } | Linkage::CFrames { thread_cframe, .. } => {
                memory.field(thread.0, thread_cframe)
            }
            Linkage::EntryFrames { thread_current_frame } => {
                let mut frames = self.frames_from(memory, memory.field(thread.0, thread_current_frame)?);
                frames.find(|frame| self.is_entry_frame(frame)).map(|(address, _)| address)
            }
        }
    }

    fn invocations(&self, memory: &Memory, thread: ThreadState) -> Option<Vec<Invocation>> {
        let mut objects = Objects::new(self, memory);
        let mut invocations = Vec::new();
        for (stack_address, raw_frames) in self.frames_by_call(memory, thread)? {
            let mut frames = Vec::new();
            for (_, bytes) in raw_frames.iter().filter(|frame| !self.is_entry_frame(frame)) {
                frames.extend(objects.frame(bytes)?);
            }
            invocations.push(Invocation { stack_address, frames });
        }
        Some(invocations)
    }

    fn is_gil(&self, memory: &Memory, address: u64) -> bool {
        let holds_address = |gil: u64| address.wrapping_sub(gil) < GIL_SIZE;
        match self.gil {
            Gil::InRuntime(offset) => {
                holds_address(self.runtime.wrapping_add(memory.load_bias).wrapping_add(offset as u64))
            }
            Gil::OfInterpreter(offset) => {
                self.interpreters(memory).filter_map(|state| memory.field(state, offset)).any(holds_address)
            }
        }
    }
}
