/* Takes what to do and how many rounds of it. Its counts depend on nothing else. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

static volatile unsigned long sink;

static unsigned long step(unsigned long state) {
    if (state % 16 == 3) sink = state / 7;
    return state * 6364136223846793005 + 1;
}

__attribute__((noinline)) static void encode(long rounds) {
    unsigned long state = 1;
    for (long round = 0; round < rounds; round++) {
        state = step(state);
#ifdef CHANGED
        if (state % 1000 == 1) puts("rare");
#endif
    }
}

__attribute__((noinline)) void decode(long rounds) {
    for (long round = 0; round < rounds; round++) {
        if (round % 5 == 0) sink = round;
        sink += 3;
    }
}

#ifdef CHANGED
__attribute__((noinline)) void added(long rounds) {
    while (rounds--) sink++;
}
#endif

int main(int argc, char **argv) {
    for (int at = 1; at + 1 < argc; at += 2) {
        long rounds = atol(argv[at + 1]);
        if (!strcmp(argv[at], "encode")) encode(rounds);
        if (!strcmp(argv[at], "decode")) decode(rounds);
        if (!strcmp(argv[at], "leave")) _exit(0);
    }
    return 0;
}
