//! Everything in the preloaded library that is particular to x86-64.

use super::thread::Local;
use core::arch::asm;

/// The numbers of system calls.
pub mod number {
    pub const CLOSE: usize = 3;
    pub const LSEEK: usize = 8;
    pub const MMAP: usize = 9;
    pub const MUNMAP: usize = 11;
    pub const SCHED_YIELD: usize = 24;
    pub const MADVISE: usize = 28;
    pub const GETPID: usize = 39;
    pub const PRCTL: usize = 157;
    pub const GETTID: usize = 186;
    pub const FUTEX: usize = 202;
    pub const OPENAT: usize = 257;
    pub const READLINKAT: usize = 267;
    pub const PROCESS_VM_READV: usize = 310;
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
            "syscall", inlateout("rax") number => result,
            in("rdi") a, in("rsi") b, in("rdx") c, in("r10") d, in("r8") e, in("r9") f,
            lateout("rcx") _, lateout("r11") _, options(nostack),
        );
    }
    result
}

/// The address of the thread's control block. In any thread but the first, it lies just above the stack.
#[inline(always)]
pub fn thread_pointer() -> usize {
    let address;
    // SAFETY: The ABI puts the block's own address into its first word.
    unsafe { asm!("mov {}, fs:[0]", out(reg) address, options(nostack, pure, nomem, preserves_flags)) };
    address
}

#[inline(always)]
pub fn local() -> *mut Local {
    let offset: usize;
    // SAFETY: This only reads the entry that the dynamic linker has made for the variable.
    unsafe {
        asm!(
            "mov {}, [rip + callsite_thread_local@gottpoff]",
            out(reg) offset, options(nostack, pure, nomem, preserves_flags),
        );
    }
    thread_pointer().wrapping_add(offset) as *mut Local
}

/// The registers at the first instruction of an exported function. They are all that unwinding needs.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct Caller {
    stack_pointer: usize,
    frame_pointer: usize,
}

impl Caller {
    #[inline(always)]
    pub fn stack_pointer(self) -> usize {
        self.stack_pointer
    }

    #[inline(always)]
    pub fn frame_pointer(self) -> usize {
        self.frame_pointer
    }

    #[inline(always)]
    pub fn return_address(self) -> usize {
        // SAFETY: The call has pushed it there.
        unsafe { *(self.stack_pointer as *const usize) }
    }
}

/// Exports a function with up to three arguments. It jumps to `$target`, which gets the `Caller` before those arguments.
macro_rules! export_with_caller {
    ($name:ident => $target:path) => {
        #[unsafe(naked)]
        #[unsafe(no_mangle)]
        extern "C" fn $name() {
            core::arch::naked_asm!(
                ".cfi_startproc",
                "mov r8, rdx", "mov rcx, rsi", "mov rdx, rdi", "mov rdi, rsp", "mov rsi, rbp",
                "jmp {target}",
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
                "sub rsp, 24", ".cfi_adjust_cfa_offset 24",
                "mov [rsp], rdi", "mov [rsp + 8], rsi", "mov [rsp + 16], rdx",
                "mov r8d, {index}", "mov rcx, rsi", "mov rdx, rdi", "lea rdi, [rsp + 24]", "mov rsi, rbp",
                "call {target}",
                "mov r11, rdx", "mov rdi, [rsp]", "mov rsi, [rsp + 8]", "mov rdx, [rsp + 16]",
                "add rsp, 24", ".cfi_adjust_cfa_offset -24",
                "test r11, r11", "jnz 2f", "ret",
                "2: jmp r11",
                ".cfi_endproc",
                index = const $index,
                target = sym $target,
            )
        }
    };
}
