//! Asking the scheduler to run a thread promptly. The sampling threads need this, because the program or the kernel's
//! buffers have to wait for them.

use callsite_profile::logging::LogError;
use nix::errno::Errno;
use nix::sched::{CpuSet, sched_setaffinity};
use nix::unistd::Pid;
use std::time::Duration;

const SHORT_TIME_SLICE: Duration = Duration::from_micros(500);

/// Asks for a short time slice for the calling thread. Since Linux 6.12 any thread may do so, and it then runs as soon
/// as it wakes. Older kernels ignore the request.
pub fn ask_for_short_slices() {
    ask_for_slices_of(SHORT_TIME_SLICE);
}

/// Asks for time slices of this length for the calling thread.
pub fn ask_for_slices_of(length: Duration) {
    // SAFETY: getpriority takes no memory, and sched_setattr reads a structure that states its size.
    let result = unsafe {
        let attr = libc::sched_attr {
            size: size_of::<libc::sched_attr>() as u32,
            sched_flags: libc::SCHED_FLAG_KEEP_POLICY as u64,
            sched_nice: libc::getpriority(libc::PRIO_PROCESS, 0),
            sched_runtime: length.as_nanos() as u64,
            ..std::mem::zeroed()
        };
        libc::syscall(libc::SYS_sched_setattr, 0, &attr, 0)
    };
    Errno::result(result).ok_or_log("ask for a short time slice");
}

/// Asks for a higher priority for the calling thread, which usually only root gets. Beside a program with hundreds of runnable
/// threads, an equal share of the CPU is too little to copy large stacks.
pub fn ask_for_high_priority() {
    /// This gives the thread about 30 times the share of others. On Linux, each thread has its own nice value.
    const NICE_INCREMENT: i32 = -15;
    rustix::process::nice(NICE_INCREMENT).ok_or_log("raise the priority of a thread");
}

/// Lets the calling thread run on this CPU alone.
pub fn pin_to(cpu: u32) -> nix::Result<()> {
    let mut cpus = CpuSet::new();
    cpus.set(cpu as usize)?;
    sched_setaffinity(Pid::from_raw(0), &cpus)
}
