/* Has a thread and a child before it says "ready", and starts another thread once `go` exists. */
#define _GNU_SOURCE
#include "spin.h"
#include <pthread.h>
#include <stdio.h>
#include <unistd.h>

static NOINLINE void *early_thread(void *name) { pthread_setname_np(pthread_self(), name); spin(1e6); return NULL; }
static NOINLINE void *late_thread(void *name) { pthread_setname_np(pthread_self(), name); spin(2e6); return NULL; }
static NOINLINE void early_child(void) { spin(3e6); sink++; }

int main(void) {
    pthread_t thread;
    if (fork() == 0) { early_child(); return 0; }
    pthread_create(&thread, NULL, early_thread, "early");
    fclose(fopen("ready", "w"));
    while (access("go", F_OK) != 0) usleep(10000);
    pthread_create(&thread, NULL, late_thread, "late");
    pthread_exit(NULL);
}
