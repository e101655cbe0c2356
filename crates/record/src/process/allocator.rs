//! Telling from an executable whether a preloaded library can see its allocations.

use callsite_binary::Elf;
use callsite_profile::names::library_paths::{is_language_runtime, is_system_library};
use callsite_profile::{UnseenCause, UnseenHeap};

/// The symbols by which allocators are linked in beside the C library's. `_rjem_` is the prefix of Rust's crates.
const OTHER_ALLOCATORS: [(&str, &str); 7] = [
    ("_rjem_malloc", "jemalloc"),
    ("_rjem_mallocx", "jemalloc"),
    ("je_malloc", "jemalloc"),
    ("mi_malloc", "mimalloc"),
    ("mi_malloc_aligned", "mimalloc"),
    ("tc_malloc", "tcmalloc"),
    ("sn_rust_alloc", "snmalloc"),
];
/// The sanitizers that have their own allocator. AddressSanitizer also refuses to start after another library.
const SANITIZERS: [&str; 4] = ["__asan_init", "__hwasan_init", "__msan_init", "__tsan_init"];

/// Returns the reason why the program's own allocations would be missing, if there is one.
pub fn obstacle(elf: &Elf) -> Option<UnseenHeap> {
    let program = elf.path().display().to_string();
    let names = Vec::from_iter(["malloc"].into_iter().chain(OTHER_ALLOCATORS.map(|(symbol, _)| symbol)));
    let cause = if elf.is_go() {
        UnseenCause::Go
    } else if is_system_library(&program) {
        // The dynamic linker can be run as a program, to load another one.
        return None;
    } else if !elf.has_interpreter() {
        UnseenCause::Static
    } else if elf.has_any_symbol(&SANITIZERS) {
        UnseenCause::Sanitizer
    } else {
        let defined = elf.first_defined(&names)?;
        match OTHER_ALLOCATORS.iter().find(|(symbol, _)| *symbol == defined) {
            None => UnseenCause::OwnMalloc,
            // CPython contains mimalloc, and uses it only on request. Its extensions use `malloc` in any case.
            Some(_) if is_language_runtime(&program) => return None,
            Some((_, allocator)) => UnseenCause::OtherAllocator((*allocator).to_owned()),
        }
    };
    Some(UnseenHeap { cause, program })
}
