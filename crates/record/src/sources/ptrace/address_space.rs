//! The memory and the mappings of a traced process. Nothing reports a new mapping, so they are read again
//! whenever a stack shows a need.

use callsite_profile::address::ProcessAddress;

use crate::events::{Backing, Event, Mapping, StoppedThread, Task, Unwinder};
use crate::target::process_tree;
use callsite_binary::arch::Registers;
use callsite_profile::Wait;
use callsite_profile::{StackEnd, StackId};
use std::cell::RefCell;
use std::fs::File;
use std::os::unix::fs::FileExt;
use std::time::Instant;
use syscalls::Sysno;

/// No more is read at once, since what lies beyond a stack may be a device's.
const PAGE: u64 = 4096;
/// Unless a thread stands in no known mapping, reading the mappings may take one part in so many of the time.
const SHARE_OF_TIME: u32 = 50;

const UNREADABLE: &str = "A program has made itself non-dumpable, which hides its stack from ptrace, so it has no samples. Record it as root.";

#[derive(Default)]
pub struct Process {
    memory: Option<File>,
    /// The program's own first. Empty until its first stack.
    mappings: Vec<Mapping>,
    rests_until: Option<Instant>,
}

pub struct Place {
    pub task: Task,
    pub address: u64,
    pub registers: Option<Registers>,
    pub call: Option<Sysno>,
    pub wait: Option<Wait>,
}

impl Process {
    fn is_known(&self) -> bool {
        !self.mappings.is_empty()
    }

    pub fn read(&mut self, task: Task, address: u64, bytes: &mut [u8]) -> Option<()> {
        self.memory(task)?.read_exact_at(bytes, address).ok()
    }

    fn memory(&mut self, Task { pid, tid }: Task) -> Option<&File> {
        if self.memory.is_none() {
            self.memory = File::open(format!("/proc/{pid}/task/{tid}/mem")).ok();
        }
        self.memory.as_ref()
    }

    pub fn note_if_hidden(&mut self, task: Task, unwinder: &dyn Unwinder) {
        let is_denied = |error: std::io::Error| error.kind() == std::io::ErrorKind::PermissionDenied;
        // So is that of a thread that is exiting.
        let has_memory = || super::proc_files::status(task.tid).is_some_and(|status| status.vmsize.is_some());
        if self.memory(task).is_none()
            && File::open(format!("/proc/{}/mem", task.tid)).is_err_and(is_denied)
            && has_memory()
        {
            unwinder.take(vec![Event::Note(UNREADABLE.to_owned())]);
        }
    }

    /// Gives up its descriptor until it is next needed.
    pub fn close(&mut self) {
        self.memory = None;
    }

    fn read_mappings(&mut self, task: Task, unwinder: &dyn Unwinder) {
        let started = Instant::now();
        let Some(now) = process_tree::mappings(task) else { return };
        let now = Vec::from_iter(
            now.into_iter().map(|mapping| Mapping { task: Task { tid: task.pid, ..task }, ..mapping }),
        );
        self.rests_until = Some(Instant::now() + started.elapsed() * SHARE_OF_TIME);
        let known: rustc_hash::FxHashMap<_, _> =
            self.mappings.iter().map(|mapping| (mapping.range.start.0, mapping)).collect();
        let new = now.iter().filter(|mapping| known.get(&mapping.range.start.0) != Some(mapping));
        let exec = (!self.is_known()).then(|| Event::Exec { pid: task.pid, name: String::new() });
        unwinder.take(
            exec.into_iter()
                .chain(new.map(|mapping| Event::Map(Mapping { task, ..mapping.clone() })))
                .collect(),
        );
        self.mappings = now;
    }

    /// A library can be unloaded, and another take its place.
    fn is_current_at(&self, task: Task, address: ProcessAddress) -> bool {
        match self.mappings.iter().enumerate().find(|(_, mapping)| mapping.range.contains(&address)) {
            Some((1.., Mapping { range, backing: Backing::File { path, .. }, .. })) => {
                let link = std::fs::read_link(format!(
                    "/proc/{}/map_files/{:x}-{:x}",
                    task.tid, range.start.0, range.end.0
                ));
                link.is_ok_and(|link| link == *path) || self.may_rest()
            }
            found => found.is_some(),
        }
    }

    /// `wanted` may refuse the end of a stack, or a thread that has moved meanwhile.
    pub fn stack(
        &mut self,
        place: &Place,
        unwinder: &dyn Unwinder,
        wanted: &dyn Fn(StackEnd) -> bool,
    ) -> Option<Result<StackId, StackEnd>> {
        let Place { task, registers, wait, .. } = *place;
        let address = ProcessAddress(
            place.call.map_or(place.address, |call| super::user_regs::address_of_call(call, place.address)),
        );
        let is_fresh = !self.is_current_at(task, address);
        if is_fresh {
            self.read_mappings(task, unwinder);
        }
        self.note_if_hidden(task, unwinder);
        let unwind = |process: &mut Self, wanted: &dyn Fn(StackEnd) -> bool| {
            let (file, page) = (
                process.is_known().then_some(()).and(process.memory(task))?,
                RefCell::new((u64::MAX, [0; PAGE as usize])),
            );
            let memory = |address: u64| {
                let ((start, bytes), offset) = (&mut *page.borrow_mut(), address % PAGE);
                if offset > PAGE - 8 {
                    let mut word = [0; 8];
                    return file.read_exact_at(&mut word, address).ok().map(|()| u64::from_ne_bytes(word));
                }
                if *start != address - offset {
                    *start = u64::MAX;
                    file.read_exact_at(bytes, address - offset).ok()?;
                    *start = address - offset;
                }
                bytes[offset as usize..].first_chunk().map(|word| u64::from_ne_bytes(*word))
            };
            Some(unwinder.unwind(&StoppedThread { task, address, registers, wait, memory: &memory }, wanted))
        };
        if !is_fresh && !self.may_rest() {
            let is_in_doubt = |end| matches!(end, StackEnd::Broken(_));
            match unwind(self, &|end| !is_in_doubt(end) && wanted(end))? {
                Err(end) if is_in_doubt(end) => self.read_mappings(task, unwinder),
                stack => return Some(stack),
            }
        }
        unwind(self, wanted)
    }

    fn may_rest(&self) -> bool {
        self.rests_until.is_some_and(|time| Instant::now() < time)
    }
}
