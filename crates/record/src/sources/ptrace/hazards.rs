//! Finding out whether a process could behave differently if callsite traced it without being asked to.

use super::descriptors;
use super::proc_files::{self, ProcFiles};
use crate::events::{Backing, Identity, Task, TracedParts};
use crate::process::process_tree;
use callsite_binary::Elf;
use callsite_binary::arch::system_call_of;
use callsite_profile::Wait;
use callsite_profile::logging::LogError;
use procfs::process::Process;
use rustc_hash::FxHashMap;
use std::os::unix::fs::FileTypeExt;
use std::path::{Path, PathBuf};
use std::sync::LazyLock;
use syscalls::Sysno;

/// The sanitizers that look for leaks attach to every thread of their program with ptrace, and abort if they cannot.
/// A stripped program keeps only the last name, which is a hook that the user may define.
const LEAK_SANITIZER_SYMBOLS: [&str; 5] =
    ["__lsan_init", "__lsan_do_leak_check", "__asan_init", "__hwasan_init", "__lsan_is_turned_off"];

/// A reason not to trace a process. If there are several, the first one counts.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Hazard {
    LeakSanitizer,
    /// A thread can have only one tracer, so its own use of ptrace could fail.
    UsesPtrace,
    /// Restarting an interrupted call can take another system call, for which the filter may kill the process.
    SeccompFilter,
    /// The `SIGCHLD` of a child could interrupt a thread that is not traced.
    MisdirectedSigchld,
    /// A stop ends the wait of `io_uring_enter` early, and nothing tells that from a wait that was meant to end.
    IoUring,
    /// The executable is unreadable or not a 64-bit ELF file. callsite restarts interrupted calls only in 64-bit programs.
    UnknownExecutable,
    NotDumpable,
    Exiting,
}

impl Hazard {
    /// The warning that these parts of `program` are missing because `culprit` has this hazard. The two are usually the
    /// same. A process that is exiting is not worth a warning.
    pub fn warning(self, parts: TracedParts, program: &str, culprit: &str) -> Option<String> {
        let reason = match self {
            Self::LeakSanitizer => "has LeakSanitizer, which does not work in a traced program",
            Self::UsesPtrace => "can use ptrace itself, and a program can have only one tracer",
            Self::SeccompFilter => {
                "has a seccomp filter, which could kill it when an interrupted system call restarts"
            }
            Self::MisdirectedSigchld => {
                "has both threads and child processes, so tracing it could interrupt a system call when a child exits"
            }
            Self::IoUring => "uses io_uring, whose waits tracing would cut short",
            Self::UnknownExecutable => "is not a 64-bit program that callsite can read",
            Self::NotDumpable => "has made itself non-dumpable, which forbids tracing",
            Self::Exiting => return None,
        };
        let loss = match (parts.system_time, parts.uncopied_stacks) {
            _ if parts.branches => format!("The branches of {program} were not recorded"),
            (false, _) if parts.script_frames => format!("The Python frames of {program} were not read"),
            (true, _) if parts.script_frames => {
                format!("The Python frames and the system time of {program} were not sampled")
            }
            (_, false) => format!("The system time of {program} was not sampled"),
            (false, true) => format!("The truncated stacks of {program} were not completed with ptrace"),
            (true, true) => {
                format!("The system time and the truncated stacks of {program} were not sampled with ptrace")
            }
        };
        let can_be_forced = parts.script_frames && matches!(self, Self::MisdirectedSigchld | Self::IoUring);
        let advice = if can_be_forced { " `--sampler ptrace` reads them all the same." } else { "" };
        Some(format!("{loss}, because {culprit} {reason}.{advice}"))
    }
}

/// Inspects processes, and reads each of their files only once.
#[derive(Default)]
pub struct Inspector {
    files: FxHashMap<(PathBuf, Identity), Option<Hazard>>,
}

impl Inspector {
    /// Inspects the process of this thread.
    pub fn inspect(&mut self, task: Task) -> Option<Hazard> {
        let Some(mappings) = process_tree::mappings(task) else {
            return Some(if proc_files::has_memory(task.tid) {
                Hazard::NotDumpable
            } else {
                Hazard::Exiting
            });
        };
        let mut hazards = Vec::new();
        for (index, mapping) in mappings.into_iter().enumerate() {
            let Backing::File { path, identity } = mapping.as_loaded().backing.clone() else { continue };
            let is_executable = index == 0;
            hazards.extend(*self.files.entry((path, identity)).or_insert_with_key(|(path, _)| {
                let within = if is_executable { "exe".to_owned() } else { format!("root{}", path.display()) };
                let access_path = format!("/proc/{}/{within}", task.tid);
                match Elf::open(Path::new(&access_path), path).ok_or_log(format_args!("open {access_path}")) {
                    Some(elf) => hazard_in(&elf, is_executable),
                    None => is_executable.then_some(Hazard::UnknownExecutable),
                }
            }));
        }
        hazards.extend(has_io_uring(task).then_some(Hazard::IoUring));
        hazards.into_iter().min()
    }
}

fn hazard_in(elf: &Elf, is_executable: bool) -> Option<Hazard> {
    if elf.has_any_symbol(&LEAK_SANITIZER_SYMBOLS) {
        Some(Hazard::LeakSanitizer)
    } else {
        // The C library has `ptrace` only to offer it to others.
        let links_ptrace = elf.has_any_symbol(&["ptrace"]) && !elf.exports("ptrace");
        // A static program that has been stripped has no symbols to go by.
        let has_own_call = is_executable
            && !elf.has(".symtab")
            && elf.arch().makes_system_call(elf.text(), Sysno::ptrace as u32);
        (links_ptrace || has_own_call).then_some(Hazard::UsesPtrace)
    }
}

/// Whether a thread has a seccomp filter that callsite has not. A container's filter holds for both, and allows what
/// ordinary programs do. A thread can install a filter at any moment, so this has to be asked before every stop.
pub fn has_own_seccomp_filter(thread: &mut ProcFiles) -> bool {
    static INHERITED: LazyLock<Option<Vec<u8>>> = LazyLock::new(|| {
        let pid = std::process::id();
        ProcFiles::new(Task { pid, tid: pid }, false).seccomp()
    });
    thread.seccomp().is_some_and(|settings| Some(settings) != *INHERITED)
}

/// Whether another thread of this one's process waits in a call that a discarded signal would cut short. The kernel restarts
/// the calls that are listed here, so that the program notices nothing.
pub fn has_sibling_in_fragile_wait(task: Task) -> bool {
    use Sysno::*;
    let is_fragile = |sibling: Task| {
        let Some(blocked) = ProcFiles::new(sibling, false).blocked_at() else { return false };
        match (blocked.wait, system_call_of(blocked.wait)) {
            (_, Some(futex | ppoll | pselect6 | nanosleep | clock_nanosleep | restart_syscall)) => false,
            #[cfg(target_arch = "x86_64")]
            (_, Some(poll | select)) => false,
            (_, Some(wait4 | waitid)) => false,
            // A socket may have a timeout.
            (_, Some(read)) => descriptors::metadata(sibling, blocked.arguments[0])
                .is_none_or(|file| file.file_type().is_socket()),
            (wait, _) => matches!(wait, Wait::Call(_)),
        }
    };
    let Ok(threads) = Process::new(task.pid as i32).and_then(|process| process.tasks()) else { return true };
    threads
        .flatten()
        .map(|thread| Task { tid: thread.tid as u32, ..task })
        .filter(|sibling| *sibling != task)
        .any(is_fragile)
}

fn has_io_uring(task: Task) -> bool {
    let maps = std::fs::read(format!("/proc/{}/maps", task.tid)).unwrap_or_default();
    maps.split(|byte| *byte == b'\n').any(|line| line.ends_with(b"[io_uring]"))
}
