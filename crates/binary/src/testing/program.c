/* The program that this crate's unit tests read. It is never run. */
#include <stdio.h>
#include <stdlib.h>

volatile int sink;

static inline __attribute__((always_inline)) void store_square(int n) {
    sink = n * n;
}

__attribute__((noinline)) void squares(int count) {
    for (int i = 0; i < count; i++)
        store_square(i);
}

__attribute__((noinline)) void dispatch(int kind) {
    switch (kind) {
    case 0: sink += 3; break;
    case 1: sink *= 5; break;
    case 2: sink ^= 7; break;
    case 3: sink <<= 2; break;
    case 4: sink /= 11; break;
    case 5: sink |= 13; break;
    }
}

int main(int argc, char **argv) {
    squares(argc);
    dispatch(argc);
    puts(argv[0]);
    exit(sink);
}
