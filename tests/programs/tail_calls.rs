//! `forward` ends in a tail call. It is exported, so rustc calls it through the GOT, and in a loop through a register.

use std::hint::black_box;

#[inline(never)]
#[unsafe(no_mangle)]
pub fn work(rounds: u64) -> u64 {
    (0..rounds).fold(0, |sum, round| black_box(sum ^ round))
}

#[inline(never)]
#[unsafe(no_mangle)]
pub fn forward(rounds: u64) -> u64 {
    work(rounds + 1) // @line:forward
}
