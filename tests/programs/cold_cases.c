/* A `switch` with a case that never runs, so that BOLT moves it to the cold part of its function. */
#include <stdio.h>
#include <stdlib.h>

static volatile long sink;

__attribute__((noinline)) void dispatch(long kind) {
    switch (kind) {
    case 0: sink *= 3; break;
    case 1: puts("never"); break;
    case 2: sink += 5; break;
    case 3: sink ^= 9; break;
    case 4: sink -= 7; break;
    case 5: sink >>= 1; break;
    case 6: sink |= 64; break;
    }
    for (int i = 0; i < 8; i++) sink++; // @hot
}

int main(int argc, char **argv) {
    static const long kinds[] = {6, 5, 6, 4, 6, 3, 2, 0};
    for (long i = atol(argv[1]); i > 0; i--) dispatch(kinds[i % 8]);
    printf("%ld\n", sink);
}
