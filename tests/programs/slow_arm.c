/* Branches whose rare arm is their slow one, so that most timer ticks fall in the arm that seldom runs.

   Each `@NAME` marks a condition, and `@NAME_arm` its rare arm. The argument is the number of rounds. */
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define NOINLINE __attribute__((noinline))

enum { NODES = 1 << 22, BLOCK = 100000 };

static volatile unsigned long sink = 3;
static unsigned long seed = 1;
static unsigned *chain, position;
static char *block;

static inline unsigned next(void) { return (seed = seed * 6364136223846793005 + 1442695040888963407) >> 33; }

NOINLINE void divide(void) {
    double value = sink;
    for (int i = 0; i < 24; i++) value = 1e9 / (value + 3);
    sink = value;
}
NOINLINE void chase(void) { position = chain[chain[chain[position]]]; }
NOINLINE void enter_kernel(void) { sink += getppid(); }
NOINLINE void fill(void) { memset(block, sink, BLOCK); }

NOINLINE void with_divisions(long count) {
    for (long i = 0; i < count; i++) {
        if (next() % 10 == 0) // @divisions
            divide();         // @divisions_arm
        sink++;
    }
}

NOINLINE void with_cache_misses(long count) {
    for (long i = 0; i < count; i++) {
        if (i % 7 == 0) // @misses
            chase();    // @misses_arm
        sink++;
    }
}

NOINLINE void with_system_calls(long count) {
    for (long i = 0; i < count; i++) {
        if (i % 5 == 0)     // @calls
            enter_kernel(); // @calls_arm
        sink++;
    }
}

NOINLINE void with_block_fills(long count) {
    for (long i = 0; i < count; i++) {
        if (next() % 20 == 0) // @fills
            fill();           // @fills_arm
        sink++;
    }
}

NOINLINE void common(void) { divide(); sink++; }
NOINLINE void seldom(void) { divide(); divide(); divide(); divide(); divide(); sink++; }
static void (*volatile handlers[2])(void) = {common, seldom};

NOINLINE void through_pointer(long count) {
    for (long i = 0; i < count; i++)
        handlers[next() % 20 == 0](); // @pointer
}

NOINLINE void short_loop(int count) {
    for (int i = 0; i < count; i++) // @trips
        sink += i;
}

int main(int argc, char **argv) {
    chain = malloc(NODES * sizeof *chain), block = malloc(BLOCK);
    for (unsigned i = 0; i < NODES; i++) chain[i] = (i * 1664525 + 1013904223) % NODES;
    for (int round = 0; round < atoi(argv[argc - 1]); round++) {
        with_divisions(1000000);
        with_cache_misses(200000);
        with_system_calls(1000000);
        with_block_fills(200000);
        through_pointer(100000);
        for (int i = 0; i < 400000; i++) short_loop(10 + next() % 21);
    }
}
