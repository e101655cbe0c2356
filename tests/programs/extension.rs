//! A library that an interpreter loads.

include!("spin.rs");

#[unsafe(no_mangle)]
pub extern "C" fn work() {
    spin!(500); // @line:work
}
