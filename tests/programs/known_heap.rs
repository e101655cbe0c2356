//! The allocations of `known_heap.c`, through Rust's standard library.

use std::hint::black_box;

fn main() {
    for _ in 0..300_000 {
        black_box(Box::new([0_u8; 64])); // @churn
    }
    for _ in 0..5000 {
        black_box(String::with_capacity(200).leak()); // @leak
    }
    let mut buffer = Vec::<u8>::new();
    for power in 0..20 {
        black_box(&mut buffer).reserve_exact(16 << power); // @grow
    }
    drop(buffer);
    let mut held = Vec::with_capacity(20_010);
    for _ in 0..20_000 {
        held.push(vec![1_u8; 1000]); // @small
    }
    for _ in 0..10 {
        held.push(vec![0_u8; 1 << 20]); // @large
    }
    black_box(held);
}
