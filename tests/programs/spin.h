/* Burning CPU time. The amount is a time and not a count, so that a test gets the same number of
   samples on any machine. */
#pragma once
#include <time.h>

#define NOINLINE __attribute__((noinline))

static volatile unsigned long sink;

static inline __attribute__((always_inline)) double cpu_milliseconds(void) {
    struct timespec now;
    clock_gettime(CLOCK_THREAD_CPUTIME_ID, &now);
    return now.tv_sec * 1e3 + now.tv_nsec / 1e6;
}

static inline __attribute__((always_inline)) void spin(double milliseconds) {
    double end = cpu_milliseconds() + milliseconds;
    do {
        for (int i = 0; i < 300000; i++) sink += i;  // @line:spin
    } while (cpu_milliseconds() < end);
}
