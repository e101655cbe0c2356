/* Two threads count with atomic operations. Built for the first version of Armv8, each is a loop around an exclusive load
   and store, which fails whenever the thread is stopped in between. The total is printed if it is right. */
#include "spin.h"
#include <pthread.h>
#include <stdio.h>

static unsigned long total;

NOINLINE void rare(void) { sink++; }

static void *count(void *result) {
    unsigned long rounds = 0;
    for (double end = cpu_milliseconds() + 4000; cpu_milliseconds() < end;)
        for (int i = 0; i < 100000; i++, rounds++) {
            __atomic_fetch_add(&total, 1, __ATOMIC_SEQ_CST);
            if (rounds % 10 == 0) rare();  // @line:tenth
        }
    *(unsigned long *)result = rounds;
    return NULL;
}

int main(void) {
    unsigned long rounds[2];
    pthread_t other;
    pthread_create(&other, NULL, count, &rounds[0]);
    count(&rounds[1]);
    pthread_join(other, NULL);
    puts(total == rounds[0] + rounds[1] ? "right" : "wrong");
}
