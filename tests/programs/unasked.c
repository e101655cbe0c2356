/* Work in the kernel, together with things that tracing could disturb. The first argument chooses one. */
#define _GNU_SOURCE
#include "spin.h"
#include <fcntl.h>
#include <linux/filter.h>
#include <linux/io_uring.h>
#include <linux/seccomp.h>
#include <pthread.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/ptrace.h>
#include <sys/resource.h>
#include <sys/socket.h>
#include <sys/syscall.h>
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

static int install_seccomp_filter(void) {
    struct sock_filter allow = BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW);
    struct sock_fprog program = {1, &allow};
    return prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) || prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &program);
}

static int map_io_uring(void) {
    struct io_uring_params parameters = {0};
    int ring = syscall(SYS_io_uring_setup, 1, &parameters);
    return mmap(0, 64, PROT_READ, MAP_SHARED, ring, IORING_OFF_SQ_RING) == MAP_FAILED;
}

enum { BATCH = 32, BATCHES = 10000 };

static void *send_datagrams(void *socket) {
    for (int i = 0; i < BATCH * BATCHES; i++) send((long)socket, &i, sizeof i, 0);
    return 0;
}

/* Returns how many batches of datagrams were short or out of order. */
static int receive_batches(void) {
    int ends[2], numbers[BATCH], faults = 0;
    struct iovec buffers[BATCH];
    struct mmsghdr messages[BATCH] = {0};
    for (int i = 0; i < BATCH; i++) {
        buffers[i] = (struct iovec){numbers + i, sizeof *numbers};
        messages[i].msg_hdr = (struct msghdr){.msg_iov = buffers + i, .msg_iovlen = 1};
    }
    socketpair(AF_UNIX, SOCK_DGRAM, 0, ends);
    pthread_t sender;
    pthread_create(&sender, 0, send_datagrams, (void *)(long)ends[1]);
    for (int i = 0; i < BATCHES && !faults; i++)
        faults += recvmmsg(ends[0], messages, BATCH, 0, 0) != BATCH || numbers[BATCH - 1] != (i + 1) * BATCH - 1;
    return faults;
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
    } else if (!strcmp(argv[1], "seccomp")) {
        work_in_kernel(600);
        if (install_seccomp_filter()) return 99;
        earlier_stops = stops();
        work_in_kernel(400);
    } else if (!strcmp(argv[1], "io_uring")) {
        if (map_io_uring()) return 99;
        work_in_kernel(600);
    } else if (!strcmp(argv[1], "batches")) {
        return printf("%d\n", receive_batches()) < 0;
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
