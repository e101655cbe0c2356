/* 200 threads each run for 50 ms under 56 KB of stack, and keep changing every page of it. */
#include <pthread.h>
#include <time.h>

enum { THREADS = 200, NANOSECONDS = 50000000, BYTES = 56000 };

static void *change_stack(void *unused) {
    volatile unsigned room[BYTES / sizeof(unsigned)];
    struct timespec used = {0};
    for (unsigned round = 1; used.tv_sec == 0 && used.tv_nsec < NANOSECONDS; round++) {
        for (unsigned i = 0; i < sizeof room / sizeof *room; i++) room[i] = round;
        if (round % 64 == 0) clock_gettime(CLOCK_THREAD_CPUTIME_ID, &used);
    }
    return unused;
}

int main(void) {
    pthread_t threads[THREADS];
    for (int i = 0; i < THREADS; i++) pthread_create(&threads[i], NULL, change_stack, NULL);
    for (int i = 0; i < THREADS; i++) pthread_join(threads[i], NULL);
}
