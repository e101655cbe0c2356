//! Calls into the crate in tail_calls.rs.

use std::hint::black_box;

#[inline(never)]
fn case_once() {
    black_box(tail_calls::forward(black_box(200_000_000)));
}

#[inline(never)]
fn case_loop() {
    for _ in 0..black_box(200) {
        black_box(tail_calls::forward(black_box(1_000_000)));
    }
}

fn main() {
    case_once();
    case_loop();
}
