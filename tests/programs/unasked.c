/* Work in the kernel, together with things that tracing could disturb. The first argument chooses one. */
#define _GNU_SOURCE
#include "spin.h"
#include <fcntl.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/ptrace.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>

static void work_in_kernel(double milliseconds) {
    static char buffer[1 << 20];
    int random = open("/dev/urandom", O_RDONLY);
    for (double end = cpu_milliseconds() + milliseconds; cpu_milliseconds() < end;)
        sink += read(random, buffer, sizeof buffer);
    close(random);
}

/* Each stop by a tracer counts as a voluntary context switch. */
static long stops(void) {
    struct rusage usage;
    getrusage(RUSAGE_SELF, &usage);
    return usage.ru_nvcsw;
}

/* Returns how many of the children ran the program with its privileges. Long arguments make `execv` slow enough for
   many samples to fall on it. */
static int run_privileged(char *program) {
    static char word[100000], *arguments[16];
    memset(word, 'x', sizeof word - 1);
    for (int i = 0; i < 15; i++) arguments[i] = i == 0 ? program : i == 1 ? "privileged" : word;
    int successes = 0, status;
    for (int i = 0; i < 30; i++) {
        if (fork() == 0) {
            work_in_kernel(70);
            execv(program, arguments);
            _exit(99);
        }
        successes += wait(&status) > 0 && status == 0;
    }
    return successes;
}

#ifdef DEBUGGER
/* Returns how often attaching to a busy child succeeded. */
static int debug_child(void) {
    pid_t child = fork();
    while (child == 0) work_in_kernel(1000);
    int successes = 0;
    for (int i = 0; i < 500; i++) {
        usleep(2000);
        if (ptrace(PTRACE_SEIZE, child, 0, 0)) continue;
        ptrace(PTRACE_INTERRUPT, child, 0, 0);
        waitpid(child, 0, 0);
        successes += ptrace(PTRACE_DETACH, child, 0, 0) == 0;
    }
    kill(child, SIGKILL);
    waitpid(child, 0, 0);
    return successes;
}
#endif

int main(int argc, char **argv) {
    long earlier_stops = stops();
    if (!strcmp(argv[1], "compute")) {
        for (unsigned long i = 0; i < 1500000000; i++) __asm__ volatile("");
    } else if (!strcmp(argv[1], "read")) {
        work_in_kernel(600);
    } else if (!strcmp(argv[1], "leak")) {
        work_in_kernel(600);
        for (int i = 0; i < 10; i++) sink = (unsigned long)malloc(100);
    } else if (!strcmp(argv[1], "privileged")) {
        return !(geteuid() == 0 && argc == 15 && strlen(argv[14]) == 99999 && getenv("CALLSITE"));
    } else if (!strcmp(argv[1], "exec")) {
        return printf("%d\n", run_privileged(argv[2])) < 0;
#ifdef DEBUGGER
    } else if (!strcmp(argv[1], "debug")) {
        return printf("%d\n", debug_child()) < 0;
#endif
    }
    printf("%ld\n", stops() - earlier_stops);
    fflush(stdout);
}
