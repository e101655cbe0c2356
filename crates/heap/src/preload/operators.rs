//! C++'s `operator new` and `operator delete`, under their mangled names.
//!
//! An allocator such as jemalloc defines these too, and its own do not call `malloc`. So the operators here call the next
//! `malloc` and `free` directly. If the program has replaced any operator, they only pass each call on, and the calls
//! of `malloc` that follow are what is counted.

use super::arch::Caller;
use super::malloc::{allocate, deallocate};
use super::next::{self, Function};
use super::sys::{self, RTLD_DEFAULT, RTLD_NEXT, dlsym, object_at};
use core::ffi::CStr;
use core::sync::atomic::{AtomicBool, Ordering::Relaxed};

/// The result of a call, unless `pass_to` is the address of a function that is to get the call instead.
#[repr(C)]
pub struct Outcome {
    pub result: usize,
    pub pass_to: usize,
}

static ARE_REPLACED: AtomicBool = AtomicBool::new(false);

/// These are the bits of an index in `NEW`. The lowest bit tells `new[]` from `new`.
const NOTHROW: usize = 2;
const ALIGNED: usize = 4;

const fn c_name(name: &'static str) -> &'static CStr {
    let Ok(name) = CStr::from_bytes_with_nul(name.as_bytes()) else { panic!() };
    name
}

macro_rules! operators {
    (new: $($new_index:literal $new:ident)*; delete: $($delete_index:literal $delete:ident)*) => {
        static NEW: [Function; 8] = [$(Function::new(c_name(concat!(stringify!($new), "\0")))),*];
        static DELETE: [Function; 12] = [$(Function::new(c_name(concat!(stringify!($delete), "\0")))),*];
        $(export_with_fallback!($new, $new_index => operator_new);)*
        $(
            #[unsafe(no_mangle)]
            extern "C" fn $delete(address: usize, second: usize, third: usize) {
                operator_delete(&DELETE[$delete_index], [address, second, third]);
            }
        )*
    };
}

operators! {
    new:
        0 _Znwm 1 _Znam
        2 _ZnwmRKSt9nothrow_t 3 _ZnamRKSt9nothrow_t
        4 _ZnwmSt11align_val_t 5 _ZnamSt11align_val_t
        6 _ZnwmSt11align_val_tRKSt9nothrow_t 7 _ZnamSt11align_val_tRKSt9nothrow_t;
    delete:
        0 _ZdlPv 1 _ZdaPv
        2 _ZdlPvm 3 _ZdaPvm
        4 _ZdlPvRKSt9nothrow_t 5 _ZdaPvRKSt9nothrow_t
        6 _ZdlPvSt11align_val_t 7 _ZdaPvSt11align_val_t
        8 _ZdlPvmSt11align_val_t 9 _ZdaPvmSt11align_val_t
        10 _ZdlPvSt11align_val_tRKSt9nothrow_t 11 _ZdaPvSt11align_val_tRKSt9nothrow_t
}

/// Looks up the next operators, and finds out whether any is neither the allocator's nor the C++ runtime's.
pub fn resolve_all() {
    // SAFETY: The names end with a NUL.
    let object_of = |handle, name: &CStr| object_at(unsafe { dlsym(handle, name.as_ptr()) }).base;
    let own = object_at(&raw const ARE_REPLACED as usize).base;
    let standard = [0, object_of(RTLD_NEXT, c"malloc"), object_of(RTLD_NEXT, c"_ZSt15get_new_handlerv")];
    for operator in NEW.iter().chain(&DELETE) {
        operator.resolve();
    }
    let is_replaced = NEW.iter().chain(&DELETE).any(|operator| {
        object_of(RTLD_DEFAULT, operator.name()) != own
            || !standard.contains(&object_at(operator.address()).base)
    });
    ARE_REPLACED.store(is_replaced, Relaxed);
}

#[inline(always)]
fn is_passed_on(operator: &Function) -> bool {
    ARE_REPLACED.load(Relaxed) && operator.address() != 0
}

extern "C" fn operator_new(caller: Caller, size: usize, alignment: usize, index: usize) -> Outcome {
    let operator = &NEW[index % NEW.len()];
    super::process::load();
    if is_passed_on(operator) {
        return Outcome { result: 0, pass_to: operator.address() };
    }
    let function = if operator.address() != 0 { operator } else { &next::MALLOC };
    // SAFETY: `posix_memalign` gets a place for its result, and an alignment that it accepts.
    let address = allocate(caller, function, size, || unsafe {
        if index & ALIGNED == 0 {
            return next::MALLOC.call([size, 0, 0]);
        }
        let mut address = 0;
        next::POSIX_MEMALIGN.call([&raw mut address as usize, alignment.max(size_of::<usize>()), size]);
        address
    });
    Outcome { result: address, pass_to: if address == 0 { real_operator(caller, index) } else { 0 } }
}

/// The operator that deals with a lack of memory, by calling the `new_handler` or by throwing `bad_alloc`.
#[cold]
fn real_operator(caller: Caller, index: usize) -> usize {
    const RTLD_LAZY_NOLOAD: usize = 0x1 | 0x4;
    let mut address = NEW[index].address();
    if address == 0 {
        // A C program has loaded a C++ library with `dlopen`. Only that library's dependencies have the operator.
        // SAFETY: Both strings end with a NUL, and a library that is already loaded runs no code.
        unsafe {
            let library = next::DLOPEN.call([object_at(caller.return_address()).path, RTLD_LAZY_NOLOAD, 0]);
            if library != 0 {
                address = dlsym(library as _, NEW[index].name().as_ptr());
            }
        }
    }
    if address == 0 && index & NOTHROW == 0 {
        sys::abort();
    }
    address
}

#[inline(always)]
fn operator_delete(operator: &Function, arguments: [usize; 3]) {
    super::process::load();
    if is_passed_on(operator) {
        // SAFETY: These are the program's own arguments.
        unsafe { operator.call(arguments) };
    } else {
        deallocate(arguments[0]);
    }
}
