//! Naming what a thread waits for. System call numbers are those of the machine that records.

use callsite_profile::Wait;
use syscalls::Sysno;

/// The system call that a thread is blocked in, if it is in a known one.
pub fn system_call_of(wait: Wait) -> Option<Sysno> {
    if let Wait::Call(number) = wait { Sysno::new(number as usize) } else { None }
}

/// The name of the synthetic frame on top of a waiting thread's stack.
pub fn wait_name(wait: Wait) -> String {
    match (wait, system_call_of(wait)) {
        (_, Some(call)) => format!("[{}]", call.name()),
        (Wait::Call(number), None) => format!("[system call {number}]"),
        (Wait::PageFault, None) => "[page fault]".to_owned(),
        (Wait::Stopped, None) => "[stopped]".to_owned(),
        (Wait::Runnable, None) => "[runnable]".to_owned(),
        (Wait::Gil, None) => "[GIL]".to_owned(),
    }
}
