/* Waits in epoll while a timer's signal comes every 3 ms. A wait must fail with EINTR if and only if the handler has
   run, and must never be restarted with another descriptor. The argument `alternate` puts the handler on its own stack. */
#define _GNU_SOURCE
#include "spin.h"
#include <errno.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/epoll.h>
#include <sys/time.h>

static volatile sig_atomic_t has_run;

static void on_alarm(int number) { has_run = 1; }

int main(int argc, char **argv) {
    sigaltstack(&(stack_t){.ss_sp = malloc(1 << 16), .ss_size = 1 << 16}, NULL);
    sigaction(SIGALRM, &(struct sigaction){.sa_handler = on_alarm, .sa_flags = argc > 1 ? SA_ONSTACK : 0}, NULL);
    sigset_t alarm, none;
    sigemptyset(&none), sigemptyset(&alarm), sigaddset(&alarm, SIGALRM);
    sigprocmask(SIG_BLOCK, &alarm, NULL);
    setitimer(ITIMER_REAL, &(struct itimerval){{0, 3000}, {0, 3000}}, NULL);
    int epoll = epoll_create1(0), spurious = 0, failed = 0;
    for (int round = 0; round < 1000; round++) {
        has_run = 0;
        int result = epoll_pwait(epoll, &(struct epoll_event){0}, 1, round % 2 ? -1 : 5000, &none);
        failed += result != -1 || errno != EINTR;
        spurious += !has_run;
    }
    printf("%d failed, %d without a signal\n", failed, spurious);
}
