//! The code that runs inside the recorded program.
//!
//! It can be entered before `main`, while a thread exits, and from within the C library. So it takes none of the C
//! library's locks after its start, leaves `errno` alone, and makes its system calls itself. It imports only functions
//! that both glibc and musl have.

#[macro_use]
mod x86_64;

mod malloc;
mod next;
mod operators;
mod process;
mod rings;
mod shadow;
mod stack;
mod sys;
mod thread;

use x86_64 as arch;

#[panic_handler]
fn panic(_: &core::panic::PanicInfo) -> ! {
    sys::abort()
}
