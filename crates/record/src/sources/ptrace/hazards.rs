//! Finding out whether a process could behave differently if callsite traced it without being asked to.

use super::proc_files;
use crate::events::{Backing, Identity, Task};
use crate::process::process_tree;
use callsite_binary::Elf;
use callsite_profile::logging::LogError;
use rustc_hash::FxHashMap;
use std::path::{Path, PathBuf};

/// The sanitizers that look for leaks attach to every thread of their program with ptrace, and abort if they cannot.
const LEAK_SANITIZER_SYMBOLS: [&str; 4] =
    ["__lsan_init", "__lsan_do_leak_check", "__asan_init", "__hwasan_init"];

/// A reason not to trace a process. If there are several, the first one counts.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Hazard {
    LeakSanitizer,
    /// A thread can have only one tracer, so its own use of ptrace could fail.
    UsesPtrace,
    /// Restarting an interrupted call can take another system call, for which the filter may kill the process.
    SeccompFilter,
    /// The interrupted calls of other programs are not restarted.
    UnknownExecutable,
    NotDumpable,
    Exiting,
}

impl Hazard {
    /// Words that follow the name of the program. A process that is exiting is not worth a warning.
    pub fn explanation(self) -> Option<&'static str> {
        match self {
            Self::LeakSanitizer => Some("has LeakSanitizer, which does not work in a traced program"),
            Self::UsesPtrace => Some("can use ptrace itself, and a program can have only one tracer"),
            Self::SeccompFilter => Some("has a seccomp filter, which could mistake tracing for an attack"),
            Self::UnknownExecutable => Some("is not a 64-bit program that callsite can read"),
            Self::NotDumpable => Some("has made itself non-dumpable, which forbids tracing"),
            Self::Exiting => None,
        }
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
            let has_memory = proc_files::status(task.tid).is_some_and(|status| status.vmsize.is_some());
            return Some(if has_memory { Hazard::NotDumpable } else { Hazard::Exiting });
        };
        let mut hazards = Vec::new();
        for (index, mapping) in mappings.into_iter().enumerate() {
            let Backing::File { path, identity } = mapping.backing else { continue };
            let is_executable = index == 0;
            hazards.extend(*self.files.entry((path, identity)).or_insert_with_key(|(path, _)| {
                let within = if is_executable { "exe".to_owned() } else { format!("root{}", path.display()) };
                let access_path = format!("/proc/{}/{within}", task.tid);
                match Elf::open(Path::new(&access_path), path).ok_or_log(format_args!("open {access_path}")) {
                    Some(elf) => hazard_in(&elf),
                    None => is_executable.then_some(Hazard::UnknownExecutable),
                }
            }));
        }
        // A container's filter holds for callsite too, and allows what ordinary programs do.
        if seccomp_settings(task.tid) != seccomp_settings(std::process::id()) {
            hazards.push(Hazard::SeccompFilter);
        }
        hazards.into_iter().min()
    }
}

fn hazard_in(elf: &Elf) -> Option<Hazard> {
    if elf.has_any_symbol(&LEAK_SANITIZER_SYMBOLS) {
        Some(Hazard::LeakSanitizer)
    } else {
        // The C library has `ptrace` only to offer it to others.
        (elf.has_any_symbol(&["ptrace"]) && !elf.exports("ptrace")).then_some(Hazard::UsesPtrace)
    }
}

/// The lines of a thread's `status` file that give its seccomp mode and the number of its filters.
fn seccomp_settings(tid: u32) -> Vec<String> {
    let status = std::fs::read(format!("/proc/{tid}/status")).unwrap_or_default();
    let status = String::from_utf8_lossy(&status);
    status.lines().filter(|line| line.starts_with("Seccomp")).map(str::to_owned).collect()
}
