/* Writing a perf.data stream to standard output, about a child that is single-stepped. */
#define _GNU_SOURCE
#include <linux/perf_event.h>
#include <signal.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/ptrace.h>
#include <sys/uio.h>
#include <sys/user.h>
#include <sys/wait.h>
#include <unistd.h>

enum { STACK = 4096, ATTRIBUTES_RECORD = 64 };

static uint64_t record[STACK / 8 + 64], *next;

static void add(uint64_t word) { *next++ = word; }
static void add_bytes(const void *bytes, size_t size) { next = (uint64_t *)memcpy(next, bytes, size) + (size + 7) / 8; }
static void start(void) { next = (uint64_t *)memset(record, 0, sizeof record) + 1; }
static void finish(uint64_t type) {
    record[0] = type | (uint64_t)PERF_RECORD_MISC_USER << 32 | (uint64_t)(next - record) * 8 << 48;
    fwrite(record, 8, next - record, stdout);
}

static void write_mappings(uint64_t task) {
    char line[600], flags[8], path[512];
    unsigned long from, to, offset, inode;
    for (FILE *maps = fopen("/proc/self/maps", "r"); fgets(line, sizeof line, maps);) {
        if (sscanf(line, "%lx-%lx %s %lx %*s %lu %s", &from, &to, flags, &offset, &inode, path) < 6 || flags[2] != 'x') continue;
        start(), add(task), add(from), add(to - from), add(offset), add(0), add(inode), add(0), add(0);
        add_bytes(path, strlen(path) + 1), finish(PERF_RECORD_MMAP2);
    }
}

static struct user_regs_struct step(pid_t child, int steps) {
    struct user_regs_struct registers;
    while (steps-- > 0) ptrace(PTRACE_SINGLESTEP, child, 0, 0), waitpid(child, NULL, 0);
    ptrace(PTRACE_GETREGS, child, 0, &registers);
    return registers;
}

/* Writes all that comes before the samples. */
static void write_start(const struct perf_event_attr *event, uint64_t task) {
    fwrite("PERFILE2\x10\0\0\0\0\0\0", 16, 1, stdout);
    start(), add_bytes(event, sizeof *event), finish(ATTRIBUTES_RECORD);
    write_mappings(task);
}
