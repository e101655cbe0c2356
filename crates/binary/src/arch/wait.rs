//! Naming what a thread waits for.

use callsite_profile::{Architecture, Wait};
use syscalls::Sysno;

/// The system call that a thread of this machine is blocked in, if it is in a known one.
pub fn system_call_of(wait: Wait) -> Option<Sysno> {
    if let Wait::Call(number) = wait { Sysno::new(number as usize) } else { None }
}

/// The name of the synthetic frame on top of a waiting thread's stack. Each architecture numbers its system calls
/// differently. A profile that does not state the architecture was recorded on x86-64.
pub fn wait_name(wait: Wait, architecture: Option<Architecture>) -> String {
    match wait {
        Wait::Call(number) => {
            match super::of(architecture.unwrap_or(Architecture::X86_64)).system_call_name(number) {
                Some(name) => format!("[{name}]"),
                None => format!("[system call {number}]"),
            }
        }
        Wait::PageFault => "[page fault]".to_owned(),
        Wait::Stopped => "[stopped]".to_owned(),
        Wait::Runnable => "[runnable]".to_owned(),
        Wait::Gil => "[GIL]".to_owned(),
    }
}
