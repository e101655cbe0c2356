//! One process that has loaded the library: whether it is still alive, and whether its heap explains its memory.

use super::history::ProcessHeap;
use super::mappings::KnownMappings;
use crate::events::Task;
use crate::process::maps;
use callsite_profile::logging::LogError;
use callsite_profile::{UnseenCause, UnseenHeap};
use nix::poll::{PollFd, PollFlags, PollTimeout, poll};
use rustix::process::{Pid, PidfdFlags, pidfd_open};
use std::fs::read_link;
use std::os::fd::{AsFd, OwnedFd};

/// A process is reported if its anonymous memory grows by more than twice the peak of its heap, plus this many bytes.
const UNEXPLAINED_BYTES: u64 = 32 << 20;

pub struct Process {
    pub pid: u32,
    pub mappings: KnownMappings,
    pub heap: ProcessHeap,
    pub has_exited: bool,
    /// This is `None` unless `pid` is known to be the process's ID in callsite's own namespace.
    pidfd: Option<OwnedFd>,
    /// The anonymous memory at the start, which a forked process has inherited.
    initial_memory: u64,
    /// The most anonymous memory that has been seen since.
    highest_memory: u64,
}

impl Process {
    /// `mappings` must have been read once. `has_waited` says whether the process is sure to have waited for that.
    pub fn new(pid: u32, mappings: KnownMappings, has_waited: bool) -> Self {
        let open = |pid| pidfd_open(pid, PidfdFlags::empty()).ok_or_log("open a pidfd");
        let is_identified = mappings.executable().is_some();
        let pidfd = Pid::from_raw(pid as i32).filter(|_| is_identified).and_then(open);
        let initial_memory = anonymous_bytes(pid).unwrap_or(u64::MAX);
        let has_exited = !is_identified
            && !has_waited
            && maps::read(Task { pid, tid: pid }).is_none_or(|text| text.is_empty());
        Self {
            pid,
            mappings,
            heap: ProcessHeap::default(),
            has_exited,
            pidfd,
            initial_memory,
            highest_memory: 0,
        }
    }

    pub fn is_identified(&self) -> bool {
        self.mappings.executable().is_some()
    }

    pub fn has_thread_exited(&self, tid: u32) -> bool {
        // SAFETY: Signal 0 is not sent. It only asks whether the thread exists.
        let probe = || unsafe { libc::syscall(libc::SYS_tgkill, self.pid, tid, 0) };
        self.pidfd.is_some() && nix::errno::Errno::result(probe()) == Err(nix::errno::Errno::ESRCH)
    }

    pub fn measure_memory(&mut self) {
        let now = self.pidfd.as_ref().and_then(|_| anonymous_bytes(self.pid)).unwrap_or(0);
        // After `exec`, the memory is another program's.
        let runs_same_file =
            || read_link(format!("/proc/{}/exe", self.pid)).ok().as_deref() == self.mappings.executable();
        if now > self.highest_memory && runs_same_file() {
            self.highest_memory = now;
        }
    }

    pub fn unexplained_memory(&self) -> Option<UnseenHeap> {
        let (at_start, highest) = (self.initial_memory, self.highest_memory);
        let program = self.mappings.executable()?.display().to_string();
        (highest.saturating_sub(at_start).saturating_sub(UNEXPLAINED_BYTES) / 2 > self.heap.peak)
            .then_some(UnseenHeap { cause: UnseenCause::OtherMemory(highest), program })
    }
}

/// Sets `has_exited` for those processes that have.
pub fn poll_exits<'a>(processes: impl Iterator<Item = &'a mut Process>) {
    let (mut descriptors, flags): (Vec<_>, Vec<_>) = processes
        .filter_map(|Process { pidfd, has_exited, .. }| {
            Some((PollFd::new(Option::as_ref(pidfd)?.as_fd(), PollFlags::POLLIN), has_exited))
        })
        .unzip();
    poll(&mut descriptors, PollTimeout::ZERO).ok_or_log("poll the processes");
    for (descriptor, has_exited) in descriptors.iter().zip(flags) {
        *has_exited |= descriptor.any() == Some(true);
    }
}

/// The resident memory that belongs to no file.
fn anonymous_bytes(pid: u32) -> Option<u64> {
    let pages = procfs::process::Process::new(pid as i32).and_then(|process| process.statm()).ok()?;
    Some(pages.resident.saturating_sub(pages.shared) * procfs::page_size())
}
