//! The definitions that the program would use without this library. They may be the C library's, or those of an
//! allocator that the user has linked or preloaded.

use super::sys::{RTLD_NEXT, dlsym};
use core::ffi::CStr;
use core::sync::atomic::{AtomicUsize, Ordering::Relaxed};

pub struct Function {
    name: &'static CStr,
    address: AtomicUsize,
}

pub static MALLOC: Function = Function::new(c"malloc");
pub static CALLOC: Function = Function::new(c"calloc");
pub static REALLOC: Function = Function::new(c"realloc");
pub static FREE: Function = Function::new(c"free");
pub static POSIX_MEMALIGN: Function = Function::new(c"posix_memalign");
pub static ALIGNED_ALLOC: Function = Function::new(c"aligned_alloc");
pub static MEMALIGN: Function = Function::new(c"memalign");
pub static VALLOC: Function = Function::new(c"valloc");
pub static PVALLOC: Function = Function::new(c"pvalloc");
pub static SDALLOCX: Function = Function::new(c"sdallocx");
pub static DALLOCX: Function = Function::new(c"dallocx");
pub static DLOPEN: Function = Function::new(c"dlopen");
pub static DLCLOSE: Function = Function::new(c"dlclose");

/// Looks up all of the functions above. `free` is first, so that whatever `dlsym` allocates can also be freed.
pub fn resolve_all() {
    for function in [&FREE, &MALLOC, &CALLOC, &REALLOC, &DLOPEN, &DLCLOSE] {
        function.resolve();
    }
    for function in [&POSIX_MEMALIGN, &ALIGNED_ALLOC, &MEMALIGN, &VALLOC, &PVALLOC, &SDALLOCX, &DALLOCX] {
        function.resolve();
    }
}

impl Function {
    pub const fn new(name: &'static CStr) -> Self {
        Self { name, address: AtomicUsize::new(0) }
    }

    pub fn name(&self) -> &'static CStr {
        self.name
    }

    pub fn resolve(&self) {
        // SAFETY: The name ends with a NUL.
        self.address.store(unsafe { dlsym(RTLD_NEXT, self.name.as_ptr()) }, Relaxed);
    }

    /// This is 0 if there is no such function.
    #[inline(always)]
    pub fn address(&self) -> usize {
        self.address.load(Relaxed)
    }

    /// Calls the function, which may ignore some of the arguments. The result is 0 if it has not been found yet. Before
    /// glibc 2.34, `dlsym` itself calls `calloc`, and copes with that failure.
    ///
    /// # Safety
    /// The arguments must be valid for the function.
    #[inline(always)]
    pub unsafe fn call(&self, [first, second, third]: [usize; 3]) -> usize {
        type Pointer = Option<unsafe extern "C" fn(usize, usize, usize) -> usize>;
        // SAFETY: All of these functions take and return only integers and pointers, in registers.
        unsafe {
            core::mem::transmute::<usize, Pointer>(self.address())
                .map_or(0, |call| call(first, second, third))
        }
    }
}
