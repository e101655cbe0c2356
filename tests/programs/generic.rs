//! One generic function with two instantiations, and two methods of one name.

use std::fmt;
use std::hint::black_box;

#[inline(never)]
fn churn<T: Copy + Into<u64>>(seed: T) -> u64 {
    (0..60_000_000_u64).fold(seed.into(), |state, step| black_box(state.rotate_left(5) ^ step))
}

struct Point;

impl fmt::Display for Point {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        write!(out, "{}", churn(black_box(1_u8)))
    }
}

impl fmt::Debug for Point {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        write!(out, "{}", churn(black_box(1_u32)))
    }
}

fn main() {
    println!("{Point} {Point:?}");
}
