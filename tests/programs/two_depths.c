/* One recursion under two callers that take turns, for the same time each. Only the stacks under `shallow` fit in a copy.
   The argument is the number of threads, which share the work. */
#include "spin.h"
#include <pthread.h>
#include <stdlib.h>
#include <string.h>

NOINLINE void leaf(void) { for (int i = 0; i < 500000; i++) __asm__ volatile(""); }

NOINLINE void walk(int depth) {
    char frame[2000];
    memset(frame, depth, sizeof frame);
    __asm__ volatile("" ::"r"(frame) : "memory");
    if (depth) walk(depth - 1);
    else leaf();
    __asm__ volatile("");
}

NOINLINE void shallow(void) { walk(20), sink++; }
NOINLINE void deep(void) { walk(40), sink--; }

static void *take_turns(void *threads) {
    for (long turn = 0; cpu_milliseconds() < 1200 / (long)threads; turn++) {
        deep(), shallow();
        sink += turn;
    }
    return NULL;
}

int main(int argc, char **argv) {
    long count = atol(argv[argc - 1]);
    pthread_t threads[count];
    for (long i = 0; i < count; i++) pthread_create(&threads[i], NULL, take_turns, (void *)count);
    for (long i = 0; i < count; i++) pthread_join(threads[i], NULL);
}
