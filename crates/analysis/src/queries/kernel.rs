//! Recognises the kernel's frames, and folds them into the system call, fault or interrupt that entered the kernel.

use callsite_profile::{Frame, ModuleKind, Profile, StackId};
use serde::Serialize;

const SYSTEM_CALL_PREFIXES: [&str; 4] = ["__x64_sys_", "__arm64_sys_", "__do_sys_", "ksys_"];

/// Whether a frame is the kernel's. Unlike the frame's kind, this covers the functions that are inlined in the kernel.
pub fn is_kernel(profile: &Profile, frame: &Frame) -> bool {
    profile.recording.modules[frame.module].kind == ModuleKind::Kernel
}

/// The kernel's frames at the inner end of a stack, which are folded into one of them.
#[derive(Clone, Copy, PartialEq, Eq, Hash, Serialize)]
#[cfg_attr(feature = "testing", derive(ts_rs::TS))]
pub struct KernelFold {
    frames: usize,
    /// The depth of the frame that stays, counted from the innermost frame.
    entry: usize,
}

/// Removes the kernel's frames from `path`, except for the one that names the way in. `path` must have an item for each
/// frame of the stack, the innermost first.
pub fn fold<Item>(profile: &Profile, stack: StackId, path: &mut Vec<Item>) {
    if let Some(KernelFold { frames, entry }) = find_fold(profile, stack) {
        path.drain(entry + 1..frames);
        path.drain(..entry);
    }
}

/// The frame that stays is the function of the system call or, if there is none, the outermost kernel frame, which
/// handles a fault or an interrupt. A stack that has only kernel frames stays whole, or nothing would be left to see.
pub fn find_fold(profile: &Profile, stack: StackId) -> Option<KernelFold> {
    let kernel_frames =
        profile.frames(stack).position(|frame| !is_kernel(profile, &frame)).filter(|frames| *frames > 0)?;
    let system_calls = profile.frames(stack).take(kernel_frames).enumerate().filter(|(_, frame)| {
        let name = &profile.tables.functions[frame.function].name;
        SYSTEM_CALL_PREFIXES.iter().any(|prefix| name.starts_with(prefix))
    });
    let entry = system_calls.last().map_or(kernel_frames - 1, |(depth, _)| depth);
    Some(KernelFold { frames: kernel_frames, entry })
}
