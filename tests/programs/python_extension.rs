//! A library that `shares.py` and `callbacks.py` load with ctypes.

#[inline(always)]
fn mix(value: u64) -> u64 {
    std::hint::black_box(value % 1_000_003 % 9973 * 2_654_435_761 + value) // @line:mix
}

#[unsafe(no_mangle)]
pub extern "C" fn checksum(count: u64) -> u64 {
    (0..count).fold(1, |value, _| mix(value) >> 1)
}

#[unsafe(no_mangle)]
pub extern "C" fn call_back(callback: extern "C" fn() -> u64) -> u64 {
    callback() + 1
}
