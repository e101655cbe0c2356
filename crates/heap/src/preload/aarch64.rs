//! Everything in the preloaded library that is particular to arm64.

use super::thread::Local;
use core::arch::asm;

/// The numbers of system calls.
pub mod number {
    pub const OPENAT: usize = 56;
    pub const CLOSE: usize = 57;
    pub const LSEEK: usize = 62;
    pub const READLINKAT: usize = 78;
    pub const FUTEX: usize = 98;
    pub const SCHED_YIELD: usize = 124;
    pub const PRCTL: usize = 167;
    pub const GETPID: usize = 172;
    pub const GETTID: usize = 178;
    pub const MUNMAP: usize = 215;
    pub const MMAP: usize = 222;
    pub const MADVISE: usize = 233;
    pub const PROCESS_VM_READV: usize = 270;
}

/// Returns the result of a system call, which is minus the `errno` if it fails.
///
/// # Safety
/// The arguments must be valid for that call.
pub unsafe fn syscall(number: usize, [a, b, c, d, e, f]: [usize; 6]) -> isize {
    let result;
    // SAFETY: This is the kernel's calling convention, and the caller vouches for the arguments.
    unsafe {
        asm!(
            "svc #0", in("x8") number, inlateout("x0") a => result,
            in("x1") b, in("x2") c, in("x3") d, in("x4") e, in("x5") f, options(nostack),
        );
    }
    result
}

/// The address of the thread's control block. In any thread but the first, it lies just above the stack.
#[inline(always)]
pub fn thread_pointer() -> usize {
    let address;
    // SAFETY: This only reads a register.
    unsafe { asm!("mrs {}, tpidr_el0", out(reg) address, options(nostack, pure, nomem, preserves_flags)) };
    address
}

#[inline(always)]
pub fn local() -> *mut Local {
    let offset: usize;
    // SAFETY: This only reads the entry that the dynamic linker has made for the variable.
    unsafe {
        asm!(
            "adrp {0}, :gottprel:callsite_thread_local",
            "ldr {0}, [{0}, :gottprel_lo12:callsite_thread_local]",
            out(reg) offset, options(nostack, pure, nomem, preserves_flags),
        );
    }
    thread_pointer().wrapping_add(offset) as *mut Local
}

/// The registers at the first instruction of an exported function. They are all that unwinding needs. The function has
/// pushed `x29` and the link register, and this points at them.
#[repr(transparent)]
#[derive(Clone, Copy)]
pub struct Caller(*const [usize; 2]);

impl Caller {
    #[inline(always)]
    pub fn stack_pointer(self) -> usize {
        self.0.wrapping_add(1) as usize
    }

    #[inline(always)]
    pub fn frame_pointer(self) -> usize {
        // SAFETY: The exported function has not returned yet.
        unsafe { (*self.0)[0] }
    }

    #[inline(always)]
    pub fn return_address(self) -> usize {
        // SAFETY: The exported function has not returned yet.
        unsafe { (*self.0)[1] }
    }
}

/// Exports a function with up to three arguments. It calls `$target`, which gets the `Caller` before those arguments.
macro_rules! export_with_caller {
    ($name:ident => $target:path) => {
        #[unsafe(naked)]
        #[unsafe(no_mangle)]
        extern "C" fn $name() {
            core::arch::naked_asm!(
                ".cfi_startproc",
                "stp x29, x30, [sp, #-16]!", ".cfi_def_cfa_offset 16", ".cfi_offset x29, -16", ".cfi_offset x30, -8",
                "mov x29, sp", "mov x3, x2", "mov x2, x1", "mov x1, x0", "mov x0, sp",
                "bl {target}",
                "ldp x29, x30, [sp], #16", ".cfi_def_cfa_offset 0", ".cfi_restore x29", ".cfi_restore x30",
                "ret",
                ".cfi_endproc",
                target = sym $target,
            )
        }
    };
}

/// Exports a function with up to three arguments. `$target` gets the `Caller`, the first two of them and `$index`, and
/// returns an `Outcome`. The call is passed on with a jump, so no frame of Rust is in the way if it throws an exception.
macro_rules! export_with_fallback {
    ($name:ident, $index:expr => $target:path) => {
        #[unsafe(naked)]
        #[unsafe(no_mangle)]
        extern "C" fn $name() {
            core::arch::naked_asm!(
                ".cfi_startproc",
                "sub sp, sp, #48", ".cfi_def_cfa_offset 48",
                "stp x29, x30, [sp, #32]", ".cfi_offset x29, -16", ".cfi_offset x30, -8",
                "add x29, sp, #32", "stp x0, x1, [sp]", "str x2, [sp, #16]",
                "mov w3, #{index}", "mov x2, x1", "mov x1, x0", "mov x0, x29",
                "bl {target}",
                "mov x16, x1", "cbz x16, 2f",
                "ldp x0, x1, [sp]", "ldr x2, [sp, #16]",
                "2: ldp x29, x30, [sp, #32]", ".cfi_restore x29", ".cfi_restore x30",
                "add sp, sp, #48", ".cfi_def_cfa_offset 0",
                "cbnz x16, 3f", "ret",
                "3: br x16",
                ".cfi_endproc",
                index = const $index,
                target = sym $target,
            )
        }
    };
}
