//! Instantiations that are one function, and methods of one name or from one macro that are not.

use std::fmt;
use std::hint::black_box;
use std::pin::pin;
use std::task::{Context, Waker};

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

trait Weigh {
    fn weigh<T: Copy + Into<u64>>(&self, seed: T) -> u64;
}

macro_rules! weighed {
    ($($name:ident),*) => {$(
        struct $name;
        impl Weigh for $name {
            fn weigh<T: Copy + Into<u64>>(&self, seed: T) -> u64 {
                black_box(churn(seed))
            }
        }
    )*};
}
weighed!(Light, Heavy);

trait Stir: Copy {
    fn stir(self) -> u64;
}

impl<T: Copy + Into<u64>> Stir for T {
    fn stir(self) -> u64 {
        black_box(churn(self))
    }
}

async fn fetch() -> u64 {
    black_box(churn(black_box(2_u8)))
}

fn main() {
    black_box([Light.weigh(1_u8), Heavy.weigh(1_u8), Heavy.weigh(1_u32), 1_u8.stir(), 1_u32.stir()]);
    assert!(pin!(fetch()).poll(&mut Context::from_waker(Waker::noop())).is_ready());
    println!("{Point} {Point:?}");
}
