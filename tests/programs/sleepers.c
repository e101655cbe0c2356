/* Many threads that each work in short bursts between sleeps. It prints their CPU time in seconds. */
#include "spin.h"
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

static void *work(void *unused) {
    for (int round = 0; round < 10; round++) {
        usleep(100000 + rand() % 50000);
        spin(1.5);
    }
    return unused;
}

int main(void) {
    pthread_t threads[100];
    for (int i = 0; i < 100; i++) pthread_create(threads + i, 0, work, 0);
    for (int i = 0; i < 100; i++) pthread_join(threads[i], 0);
    printf("%f\n", (double)clock() / CLOCKS_PER_SEC);
}
