/* Starts many short processes, and prints the CPU time that they measured for each function, in milliseconds.

   short_lived fork|exec|thread COUNT EARLY LATE [LONG [DEPTH]]

   Each child spends EARLY microseconds in `early`, and then LATE in `late`. Beside them, one process spends LONG
   milliseconds in `steady`, under DEPTH kilobytes of stack. */
#define _GNU_SOURCE
#include "spin.h"
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>

enum { EARLY, LATE, STEADY, PHASES, TOTALS_DESCRIPTOR = 9 };
static long *totals;

/* Reading the clock is a system call, so each round aims at half of the time that is left. */
static inline __attribute__((always_inline)) void work(int phase, double milliseconds) {
    double start = cpu_milliseconds(), used = 0;
    for (long done = 0, round = 20000; used < milliseconds;) {
        for (long i = 0; i < round; i++) __asm__ volatile("");
        done += round;
        used = cpu_milliseconds() - start;
        round = 20000 + done * (milliseconds - used) / (used + 0.001) / 2;
    }
    __atomic_fetch_add(&totals[phase], (long)(used * 1e6), __ATOMIC_RELAXED);
}

NOINLINE void early(double milliseconds) { work(EARLY, milliseconds); }
NOINLINE void late(double milliseconds) { work(LATE, milliseconds); }
NOINLINE void steady(double milliseconds) { work(STEADY, milliseconds); }

NOINLINE void descend(int kilobytes, double milliseconds) {
    volatile char frame[1024 * kilobytes + 1];
    for (size_t i = 0; i < sizeof frame; i += 512) frame[i] = 0;
    steady(milliseconds);
    frame[0] = 0;
}

static void *child(void *arguments) {
    char **argv = arguments;
    early(atof(argv[3]) / 1000);
    late(atof(argv[4]) / 1000);
    return NULL;
}

int main(int argc, char **argv) {
    int is_child = !strcmp(argv[1], "child");
    if (!is_child && ftruncate(dup2(memfd_create("totals", 0), TOTALS_DESCRIPTOR), PHASES * sizeof *totals)) return 1;
    totals = mmap(NULL, PHASES * sizeof *totals, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_POPULATE, TOTALS_DESCRIPTOR, 0);
    if (is_child) return child(argv) != NULL;
    if (argc > 5 && !fork()) {
        descend(argc > 6 ? atoi(argv[6]) : 0, atof(argv[5]));
        _exit(0);
    }
    for (int i = 0; i < atoi(argv[2]); i++) {
        if (!strcmp(argv[1], "thread")) {
            pthread_t thread;
            pthread_create(&thread, NULL, child, argv);
            pthread_join(thread, NULL);
            continue;
        }
        pid_t pid = fork();
        if (!pid && !strcmp(argv[1], "exec")) execl(argv[0], argv[0], "child", "0", argv[3], argv[4], NULL);
        if (!pid) _exit(child(argv) != NULL);
        waitpid(pid, NULL, 0);
    }
    while (wait(NULL) > 0) {}
    struct rusage children;
    getrusage(RUSAGE_CHILDREN, &children);
    struct timespec own;
    clock_gettime(CLOCK_PROCESS_CPUTIME_ID, &own);
    double all = (children.ru_utime.tv_sec + children.ru_stime.tv_sec + own.tv_sec) * 1e3 +
                 (children.ru_utime.tv_usec + children.ru_stime.tv_usec) / 1e3 + own.tv_nsec / 1e6;
    printf("{\"early\": %f, \"late\": %f, \"steady\": %f, \"all\": %f}\n", totals[EARLY] / 1e6, totals[LATE] / 1e6,
           totals[STEADY] / 1e6, all);
}
