//! Getting a CPU quickly, for a thread that the program or the kernel's buffers would otherwise wait for.

/// From Linux 6.12, any thread may ask for a short time slice, and then runs as soon as it wakes.
/// Older kernels ignore the request.
pub fn ask_for_short_slices() {
    const KEEP_POLICY: u64 = 0x08;
    // SAFETY: getpriority takes no memory, and sched_setattr reads a structure that states its size.
    unsafe {
        let attributes = libc::sched_attr {
            size: size_of::<libc::sched_attr>() as u32,
            sched_flags: KEEP_POLICY,
            sched_nice: libc::getpriority(libc::PRIO_PROCESS, 0),
            sched_runtime: 500_000,
            ..std::mem::zeroed()
        };
        libc::syscall(libc::SYS_sched_setattr, 0, &attributes, 0);
    }
}
