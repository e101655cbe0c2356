//! Recognises the kernel's frames, and folds them into the system call, fault or interrupt that entered the kernel.

use callsite_profile::{Frame, ModuleKind, Profile, StackId};

const SYSTEM_CALL_PREFIXES: [&str; 4] = ["__x64_sys_", "__arm64_sys_", "__do_sys_", "ksys_"];

/// Whether a frame is the kernel's. Unlike the frame's kind, this covers the functions that are inlined in the kernel.
pub fn is_kernel(profile: &Profile, frame: &Frame) -> bool {
    profile.recording.modules[frame.module].kind == ModuleKind::Kernel
}

/// Removes the kernel's frames from `path`, except for the one that names the way in. `path` must have an item for each
/// frame of the stack, the innermost first.
///
/// The frame that stays is the function of the system call or, if there is none, the outermost kernel frame, which
/// handles a fault or an interrupt. A stack that has only kernel frames stays whole, or nothing would be left to see.
pub fn fold<Item>(profile: &Profile, stack: StackId, path: &mut Vec<Item>) {
    let Some(kernel_frames @ 1..) = profile.frames(stack).position(|frame| !is_kernel(profile, &frame))
    else {
        return;
    };
    let system_calls = profile.frames(stack).take(kernel_frames).enumerate().filter(|(_, frame)| {
        let name = &profile.tables.functions[frame.function].name;
        SYSTEM_CALL_PREFIXES.iter().any(|prefix| name.starts_with(prefix))
    });
    let entry = system_calls.last().map_or(kernel_frames - 1, |(depth, _)| depth);
    path.drain(entry + 1..kernel_frames);
    path.drain(..entry);
}
