/* Does what a tracer is likely to disturb, and checks every result. It prints "unnoticed" after the given number of
   milliseconds of CPU time, or else says what went wrong. */
#define _GNU_SOURCE
#include "spin.h"
#include <pthread.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/epoll.h>
#include <sys/rseq.h>
#include <sys/time.h>
#include <unistd.h>

enum { THREADS = 3, CPUS = 4096, BLOCK = 1 << 16 };

static long per_cpu[CPUS], increments;
static volatile sig_atomic_t alarms, traps;
static double milliseconds;

static void check(int holds, const char *claim) {
    if (!holds) printf("it is not true that %s\n", claim), exit(1);
}

/* Adds 1 to this CPU's counter in a restartable sequence, and returns whether that was aborted. */
static int try_to_increment(void) {
    struct rseq *area = (struct rseq *)((char *)__builtin_thread_pointer() + __rseq_offset);
    __asm__ goto(".pushsection .data; .balign 32; 9: .long 0, 0; .quad 1f, 2f - 1f, 4f; .popsection\n"
                 "lea 9b(%%rip), %%rax; mov %%rax, 8(%0)\n"
                 "1: mov 4(%0), %%eax; mov (%1, %%rax, 8), %%rdx; inc %%rdx; mov %%rdx, (%1, %%rax, 8)\n"
                 "2: jmp 5f; .long 0x53053053\n"
                 "4: jmp %l[aborted]\n"
                 "5:"
                 : : "r"(area), "r"(per_cpu) : "rax", "rdx", "memory", "cc" : aborted);
    return 0;
aborted:
    return 1;
}

static void *work(void *unused) {
    static __thread char from[BLOCK], to[BLOCK];
    int waits = epoll_create1(0);
    sigset_t alarm;
    sigemptyset(&alarm), sigaddset(&alarm, SIGALRM), pthread_sigmask(SIG_BLOCK, &alarm, NULL);
    for (int round = 0; cpu_milliseconds() < milliseconds / THREADS; round++) {
        for (int i = 0; __rseq_size && i < 300; i++)
            while (try_to_increment()) {}
        __atomic_fetch_add(&increments, __rseq_size ? 300 : 0, __ATOMIC_RELAXED);
        void *source = memset(from, round, BLOCK), *destination = to;
        size_t count = BLOCK;
        __asm__ volatile("rep movsb" : "+S"(source), "+D"(destination), "+c"(count) : : "memory");
        check(to[BLOCK - 1] == (char)round, "rep movsb copies all");
        check((__builtin_ia32_readeflags_u64() & 0x100) == 0, "the trap flag is clear");
        check(epoll_wait(waits, &(struct epoll_event){0}, 1, round % 500 == 0) == 0, "a wait times out");
    }
    return NULL;
}

static void count_signal(int signal) { signal == SIGALRM ? alarms++ : traps++; }

int main(int argc, char **argv) {
    milliseconds = atof(argv[1]);
    signal(SIGALRM, count_signal), signal(SIGTRAP, count_signal);
    setitimer(ITIMER_REAL, &(struct itimerval){{0, 2000}, {0, 2000}}, NULL);
    pthread_t threads[THREADS];
    for (int i = 0; i < THREADS; i++) pthread_create(&threads[i], NULL, work, NULL);
    int own_traps = 0;
    for (; cpu_milliseconds() < milliseconds / THREADS; own_traps++) {
        for (int i = 0; i < 5000; i++) sink++;
        __asm__ volatile("int3");
    }
    for (int i = 0; i < THREADS; i++) pthread_join(threads[i], NULL);
    for (int cpu = 0; cpu < CPUS; cpu++) increments -= per_cpu[cpu];
    check(increments == 0, "each restartable sequence commits once");
    check(alarms > 0 && traps == own_traps, "the program gets its own signals and no others");
    puts("unnoticed");
}
