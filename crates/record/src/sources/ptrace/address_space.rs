//! The memory and the mappings of a traced process, and unwinding a stack in them.
//!
//! ptrace does not report new mappings, so they are read again whenever a stack suggests that they have changed.

use super::{proc_files, user_regs};
use crate::events::{Backing, Event, HeldStack, Mapping, StoppedThread, Task, Unwinder};
use crate::process::memory::BlockReader;
use crate::process::process_tree;
use callsite_binary::arch::Registers;
use callsite_profile::address::ProcessAddress;
use callsite_profile::logging::LogError;
use callsite_profile::{StackEnd, Wait};
use rustc_hash::FxHashMap;
use std::fs::File;
use std::io::ErrorKind;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::FileExt;
use std::path::PathBuf;
use std::time::Instant;
use syscalls::Sysno;

const WORD_SIZE: usize = size_of::<u64>();
/// Reading the mappings may take one part in this many of the time, except when they are known to have changed.
const MAPS_TIME_DIVISOR: u32 = 50;

const NOT_DUMPABLE: &str = "A program has no samples because it made itself non-dumpable, which hides its stack from \
                            ptrace. Run callsite as root to sample it.";

#[derive(Default)]
pub struct AddressSpace {
    /// `/proc/PID/mem`, which is opened when it is first needed.
    mem_file: Option<File>,
    /// The executable mappings, with the main program's first. This is empty until the first stack is unwound.
    mappings: Vec<Mapping>,
    /// Until then, the mappings are too recent to be read again on a mere suspicion.
    maps_paused_until: Option<Instant>,
    /// Whether the latest reading found a new file. Libraries are often loaded in quick succession, so more may follow.
    has_new_files: bool,
    /// Whether `/proc/PID/map_files` agreed with the mappings just after they were read. A link that differs then proves
    /// a change, and is no mere suspicion.
    are_links_reliable: bool,
}

/// The state of a thread from which its stack is unwound.
pub struct UnwindStart {
    pub task: Task,
    pub instruction_pointer: u64,
    pub registers: Option<Registers>,
    /// The system call that the thread is in, whether or not it is blocked there.
    pub syscall: Option<Sysno>,
    /// What the thread is waiting for, which becomes the innermost frame.
    pub wait: Option<Wait>,
    /// The address of the futex, if the wait is for one.
    pub futex: Option<u64>,
    /// See `StoppedThread::is_beside_perf`.
    pub is_beside_perf: bool,
}

impl AddressSpace {
    /// Reads consecutive words of the process's memory.
    pub fn read_words<const N: usize>(&mut self, task: Task, address: u64) -> Option<[u64; N]> {
        let mut bytes = [[0; WORD_SIZE]; N];
        self.mem_file(task)?
            .read_exact_at(bytes.as_flattened_mut(), address)
            .ok_or_log(format_args!("read the memory of process {} at {address:#x}", task.pid))?;
        Some(bytes.map(u64::from_ne_bytes))
    }

    fn mem_file(&mut self, Task { pid, tid }: Task) -> Option<&File> {
        if self.mem_file.is_none() {
            let path = format!("/proc/{pid}/task/{tid}/mem");
            self.mem_file = File::open(&path).ok_or_log(format_args!("open {path}"));
        }
        self.mem_file.as_ref()
    }

    /// Frees the file descriptor until it is next needed.
    pub fn close_mem_file(&mut self) {
        self.mem_file = None;
    }

    /// Adds a warning to the profile if the process has used `PR_SET_DUMPABLE` to hide its memory.
    pub fn warn_if_not_dumpable(&mut self, task: Task, unwinder: &dyn Unwinder) {
        if self.mem_file(task).is_some() {
            return;
        }
        let is_denied = File::open(format!("/proc/{}/mem", task.tid))
            .is_err_and(|error| error.kind() == ErrorKind::PermissionDenied);
        // Access is also denied when a thread is exiting, but that thread has no memory left.
        if is_denied && proc_files::has_memory(task.tid) {
            unwinder.take(vec![Event::Note(NOT_DUMPABLE.to_owned())]);
        }
    }

    /// Reads the mappings again, and sends those that are new to the unwinder.
    fn read_mappings(&mut self, task: Task, unwinder: &dyn Unwinder) {
        let started = Instant::now();
        let Some(mut current) = process_tree::mappings(task) else { return };
        // Mappings must compare equal whichever thread they were read through.
        for mapping in &mut current {
            mapping.task.tid = task.pid;
        }
        self.maps_paused_until = Some(Instant::now() + started.elapsed() * MAPS_TIME_DIVISOR);

        let mut events = Vec::new();
        if self.mappings.is_empty() {
            events.push(Event::Exec { pid: task.pid, name: String::new() });
        }
        let known: FxHashMap<_, _> =
            self.mappings.iter().map(|mapping| (mapping.range.start.0, mapping)).collect();
        for mapping in &current {
            if known.get(&mapping.range.start.0) != Some(&mapping) {
                events.push(Event::Map(Mapping { task, ..mapping.clone() }));
            }
        }
        self.has_new_files = events
            .iter()
            .any(|event| matches!(event, Event::Map(Mapping { backing: Backing::File { .. }, .. })));
        unwinder.take(events);
        self.mappings = current;
    }

    fn are_maps_paused(&self) -> bool {
        self.maps_paused_until.is_some_and(|until| Instant::now() < until)
    }

    fn mapping_at(&self, address: ProcessAddress) -> Option<&Mapping> {
        self.mappings.iter().find(|mapping| mapping.range.contains(&address))
    }

    /// Whether the known mappings can be trusted at `address`. A library may have been unloaded, and another loaded in
    /// its place. Even the main program's code may have been replaced by a copy.
    fn is_mapping_current(&self, task: Task, address: ProcessAddress) -> bool {
        let Some(mapping) = self.mapping_at(address) else { return false };
        let Mapping { range, backing: backing @ Backing::File { identity, .. }, .. } = mapping else {
            return true;
        };
        let link = format!("/proc/{}/map_files/{:x}-{:x}", task.tid, range.start.0, range.end.0);
        let is_same =
            |target: PathBuf| Backing::named(target.as_os_str().as_bytes(), identity.clone()) == *backing;
        std::fs::read_link(link).is_ok_and(is_same)
    }

    /// Makes sure that the unwinder knows the present mappings at these addresses.
    pub fn refresh_at(
        &mut self,
        task: Task,
        mut addresses: impl Iterator<Item = ProcessAddress>,
        unwinder: &dyn Unwinder,
    ) {
        let mut checked = Vec::<&Mapping>::new();
        let doubtful = addresses.find(|address| {
            if checked.iter().any(|mapping| mapping.range.contains(address)) {
                return false;
            }
            checked.extend(self.mapping_at(*address));
            !self.may_trust_mapping(task, *address)
        });
        if let Some(address) = doubtful {
            self.read_mappings_for(task, address, unwinder);
        }
    }

    /// Reads the mappings again, because the one at `address` is in doubt.
    fn read_mappings_for(&mut self, task: Task, address: ProcessAddress, unwinder: &dyn Unwinder) {
        self.read_mappings(task, unwinder);
        self.are_links_reliable = self.is_mapping_current(task, address);
    }

    fn may_trust_mapping(&self, task: Task, address: ProcessAddress) -> bool {
        self.is_mapping_current(task, address)
            || !self.are_links_reliable && self.are_maps_paused() && self.mapping_at(address).is_some()
    }

    /// Unwinds a stack. Returns `None` if the process cannot be read.
    ///
    /// `accept` is called with the end of the stack, before the stack is stored. It may refuse that end, or a thread
    /// that has run meanwhile. The result is then `Err` with the end.
    pub fn unwind(
        &mut self,
        start: &UnwindStart,
        unwinder: &dyn Unwinder,
        accept: &dyn Fn(StackEnd) -> bool,
    ) -> Option<Result<HeldStack, StackEnd>> {
        let address = ProcessAddress(match start.syscall {
            Some(syscall) => user_regs::syscall_lookup_address(syscall, start.instruction_pointer),
            None => start.instruction_pointer,
        });
        let was_current = self.may_trust_mapping(start.task, address);
        if !was_current {
            self.read_mappings_for(start.task, address, unwinder);
        }
        self.warn_if_not_dumpable(start.task, unwinder);
        if was_current && (self.has_new_files || !self.are_maps_paused()) {
            // A broken stack may have a caller in a mapping that is not known yet, so it gets a second attempt.
            let is_broken = |end| matches!(end, StackEnd::Broken(_));
            match self.unwind_once(start, address, unwinder, &|end| !is_broken(end) && accept(end))? {
                Err(end) if is_broken(end) => self.read_mappings(start.task, unwinder),
                result => return Some(result),
            }
        }
        self.unwind_once(start, address, unwinder, accept)
    }

    fn unwind_once(
        &mut self,
        start: &UnwindStart,
        address: ProcessAddress,
        unwinder: &dyn Unwinder,
        accept: &dyn Fn(StackEnd) -> bool,
    ) -> Option<Result<HeldStack, StackEnd>> {
        if self.mappings.is_empty() {
            return None;
        }
        let UnwindStart { task, registers, wait, futex, is_beside_perf, .. } = *start;
        let mem_file = self.mem_file(task)?;
        let reader =
            BlockReader::new(|address, bytes: &mut [u8]| mem_file.read_exact_at(bytes, address).is_ok());
        let memory = |address| reader.word(address);
        let bytes = |address, buffer: &mut [u8]| mem_file.read_at(buffer, address).unwrap_or(0);
        Some(unwinder.unwind(
            &StoppedThread {
                task,
                address,
                registers,
                wait,
                futex,
                is_beside_perf,
                memory: &memory,
                bytes: &bytes,
            },
            accept,
        ))
    }
}
