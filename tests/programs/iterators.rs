//! Loops whose tests are all in the standard library. A marker on a line of its own is for the next.

use std::hint::black_box;

#[inline(never)]
fn mix(values: &mut [u32], rounds: u32) -> u64 {
    let mut state = 1_u64;
    // @loop:rounds
    for round in 0..rounds {
        // @loop:for
        for value in values.iter_mut() {
            *value = value.wrapping_mul(3) ^ round;
        }
        let squares = values.iter().map(|value| u64::from(*value) * 7);
        state ^= squares.sum::<u64>(); // @loop:chain
        let mut index = 0;
        // @loop:bare
        loop {
            state = state.rotate_left(5) ^ u64::from(values[index]);
            index += 1 + (state & 1) as usize;
            if index >= values.len() {
                break;
            }
        }
        state = opaque(state); // @line:call
    }
    state
}

#[inline(never)]
fn opaque(state: u64) -> u64 {
    (0..500).fold(state, |state, step| black_box(state ^ step))
}

fn main() {
    println!("{}", mix(black_box(&mut [1; 4099]), black_box(60_000)));
}
