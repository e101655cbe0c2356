//! Catching the exception of an instruction that callsite runs for the program, such as a division by zero.

use anyhow::Result;
use nix::sys::signal::{SaFlags, SigAction, SigHandler, SigSet, Signal, raise, sigaction};
use std::cell::Cell;
use std::sync::OnceLock;

const SIGNALS: [Signal; 3] = [Signal::SIGFPE, Signal::SIGILL, Signal::SIGSEGV];

/// The actions that `SIGNALS` had before. Rust's own handler of `SIGSEGV` reports a stack overflow.
static EARLIER_ACTIONS: OnceLock<nix::Result<Vec<SigAction>>> = OnceLock::new();

thread_local! {
    /// The address of the instruction that may fault, and the address at which to go on if it does. The handler takes
    /// both away to tell of the fault.
    static GUARDED: Cell<Option<(usize, usize)>> = const { Cell::new(None) };
}

pub fn install_handlers() -> Result<()> {
    let action = SigAction::new(SigHandler::SigAction(handle), SaFlags::SA_ONSTACK, SigSet::empty());
    // SAFETY: the handler is async-signal-safe.
    let install = || SIGNALS.iter().map(|signal| unsafe { sigaction(*signal, &action) }).collect();
    EARLIER_ACTIONS.get_or_init(install).as_ref().map_err(|error| *error)?;
    // The kernel kills a thread that raises a signal which it has blocked.
    Ok(SigSet::from_iter(SIGNALS).thread_unblock()?)
}

/// Calls `run`. If the code at `instruction` faults, it goes on at `resume`, and the result is `None`.
#[inline]
pub fn catching(instruction: *const u8, resume: *const u8, run: impl FnOnce()) -> Option<()> {
    GUARDED.set(Some((instruction as usize, resume as usize)));
    run();
    GUARDED.take().map(drop)
}

extern "C" fn handle(number: libc::c_int, info: *mut libc::siginfo_t, context: *mut libc::c_void) {
    // SAFETY: the kernel passes a valid `siginfo_t` and `ucontext_t` to a handler with `SA_SIGINFO`.
    let (info, context) = unsafe { (&*info, &mut *context.cast::<libc::ucontext_t>()) };
    #[cfg(target_arch = "aarch64")]
    let instruction_pointer = &mut context.uc_mcontext.pc;
    #[cfg(target_arch = "x86_64")]
    let instruction_pointer = &mut context.uc_mcontext.gregs[libc::REG_RIP as usize];
    if let Some((instruction, resume)) = GUARDED.take()
        && *instruction_pointer as usize == instruction
    {
        *instruction_pointer = resume as _;
        return;
    }
    // The signal is callsite's own. A fault is raised again when its instruction is retried, and meets the earlier action.
    let actions = EARLIER_ACTIONS.get().into_iter().flatten().flatten();
    if let Some((signal, action)) = SIGNALS.iter().zip(actions).find(|(signal, _)| **signal as i32 == number)
    {
        // SAFETY: this restores an action that was installed before.
        let _ = unsafe { sigaction(*signal, action) };
        if info.si_code <= libc::SI_USER {
            let _ = raise(*signal);
        }
    }
}
