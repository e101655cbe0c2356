//! The code that runs inside the recorded program.
//!
//! It can be entered before `main`, while a thread exits, and from within the C library. So it takes none of the C
//! library's locks after its start, leaves `errno` alone, and makes its system calls itself. It imports only functions
//! that both glibc and musl have.

#[macro_use]
#[cfg_attr(target_arch = "aarch64", path = "aarch64.rs")]
#[cfg_attr(target_arch = "x86_64", path = "x86_64.rs")]
mod arch;

mod malloc;
mod next;
mod operators;
mod process;
mod rings;
mod shadow;
mod stack;
mod sys;
mod thread;

#[panic_handler]
fn panic(_: &core::panic::PanicInfo) -> ! {
    sys::abort()
}

// The unwind tables of `core` can name this function, although nothing here ever unwinds. It is hidden so that it does not
// replace that of a Rust program.
core::arch::global_asm!(
    ".globl rust_eh_personality",
    ".hidden rust_eh_personality",
    "rust_eh_personality: ret"
);
