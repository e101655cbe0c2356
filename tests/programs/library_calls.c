/* Spends its time in the C library, on the main thread and on another. */
#include "spin.h"
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static char from[1 << 16], to[1 << 16];
static int numbers[4000];

static int compare(const void *left, const void *right) { return *(const int *)left - *(const int *)right; }

#define FOR_200_MS for (double end = cpu_milliseconds() + 200; cpu_milliseconds() < end;)

NOINLINE void copy(void) {
    FOR_200_MS for (int i = 0; i < 500; i++) memcpy(to, from, sizeof from - sink % 2), sink += to[i]; // @memcpy
}

NOINLINE void format(void) {
    FOR_200_MS for (int i = 0; i < 2000; i++) sink += snprintf(to, 99, "%d %s %g", i, "text", i / 7.0); // @snprintf
}

NOINLINE void *sort(void *unused) {
    FOR_200_MS {
        for (int i = 0; i < 4000; i++) numbers[i] = i * 7919 % 4001;
        qsort(numbers, 4000, sizeof *numbers, compare); // @qsort
    }
    return unused;
}

/* musl's snprintf leaves most of a large buffer untouched. Depending on where the stack begins, the kernel's first copies of
   the stack would end in that buffer. frames.c is the test of such pages. */
NOINLINE void touch_stack(void) {
    volatile char area[1 << 15];
    for (size_t i = 0; i < sizeof area; i += 1024) area[i] = 0;
}

int main(void) {
    pthread_t thread;
    touch_stack();
    copy();
    format();
    pthread_create(&thread, NULL, sort, NULL);
    pthread_join(thread, NULL);
}
