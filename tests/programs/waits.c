/* Sleeps, waits for a mutex and computes, and prints the seconds of each. The argument is a number of idle threads. */
#include "spin.h"
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static pthread_barrier_t held;

static double now(void) {
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return time.tv_sec + time.tv_nsec / 1e9;
}

static void *idle(void *unused) {
    pause();
    return unused;
}

static void *holder(void *unused) {
    pthread_mutex_lock(&lock);
    pthread_barrier_wait(&held);
    usleep(900000);
    pthread_mutex_unlock(&lock);
    return unused;
}

NOINLINE void nap(void) { usleep(600000); sink++; }
NOINLINE void queue(void) { pthread_mutex_lock(&lock); sink++; }  // @line:lock
NOINLINE void compute(void) { spin(400); }

#define TIMED(part) do { double start = now(); part(); printf("truth " #part " %f\n", now() - start); } while (0)

int main(int argc, char **argv) {
    pthread_t thread;
    pthread_attr_t small;
    pthread_attr_init(&small);
    pthread_attr_setstacksize(&small, 1 << 16);
    for (int i = argc > 1 ? atoi(argv[1]) : 0; i > 0; i--) pthread_create(&thread, &small, idle, NULL);
    TIMED(nap);
    pthread_barrier_init(&held, NULL, 2);
    pthread_create(&thread, NULL, holder, NULL);
    pthread_barrier_wait(&held);
    TIMED(queue);
    TIMED(compute);
    printf("process %d\n", getpid());
}
