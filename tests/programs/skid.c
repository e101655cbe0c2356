/* Simulates precise events, for machines that have no counters. It single-steps a child, and writes a perf.data
   stream whose samples have the address of one instruction and the stack of SKID instructions later.

       skid SKID interrupt|pebs chain|nochain > perf.data

   The other registers are those of the interrupt or, as in newer kernels, those just after the sampled instruction.
   Every run samples the same instructions, so a run with a skid of 0 is the right answer. */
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

#define FUNCTION __attribute__((noipa)) static long
enum { SAMPLES = 500, STEPS_BETWEEN = 23, STACK = 4096, ATTRIBUTES_RECORD = 64 };

FUNCTION leaf(long x) { return x * 3 + 1; }
FUNCTION sibling(long x) { return x ^ (x >> 3); }
FUNCTION middle(long x) { return leaf(x) + sibling(x + 1) * leaf(x + 2); }
FUNCTION behind_pointer(long x) { return x * x; }
static long (*volatile pointer)(long) = behind_pointer;
FUNCTION top(long x) { return (pointer(x) + x / 3 + x / 5 + x / 9) ^ middle(x) ^ (x % 7 ? sibling(x) : middle(x + 1)); }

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

int main(int argc, char **argv) {
    pid_t child = fork();
    if (child == 0) {
        ptrace(PTRACE_TRACEME, 0, 0, 0);
        raise(SIGSTOP);
        for (volatile long sum = 0, i = 0;; i++) sum += top(i);
    }
    int skid = atoi(argv[1]), is_pebs = !strcmp(argv[2], "pebs"), has_chain = !strcmp(argv[argc - 1], "chain");
    struct perf_event_attr event = {
        .size = sizeof event, .sample_period = 1, .precise_ip = skid ? 2 : 0, .sample_stack_user = STACK,
        .sample_type = PERF_SAMPLE_IP | PERF_SAMPLE_TID | PERF_SAMPLE_CALLCHAIN | PERF_SAMPLE_REGS_USER | PERF_SAMPLE_STACK_USER,
        .sample_regs_user = 7 << 6 /* bp, sp and ip */, .exclude_callchain_user = !has_chain};
    uint64_t task = (uint64_t)child << 32 | child;
    fwrite("PERFILE2\x10\0\0\0\0\0\0", 16, 1, stdout);
    start(), add_bytes(&event, sizeof event), finish(ATTRIBUTES_RECORD);
    write_mappings(task);
    waitpid(child, NULL, 0);
    step(child, 200 + skid);
    for (int i = 0; i < SAMPLES; i++) {
        uint64_t address = step(child, STEPS_BETWEEN - skid).rip;
        struct user_regs_struct after = step(child, skid > 0), interrupt = step(child, skid - 1);
        struct user_regs_struct *reported = is_pebs ? &after : &interrupt;
        start(), add(address), add(task), add(has_chain ? 3 : 0);
        if (has_chain) add(PERF_CONTEXT_USER), add(interrupt.rip), add(ptrace(PTRACE_PEEKDATA, child, interrupt.rbp + 8, 0));
        add(PERF_SAMPLE_REGS_ABI_64), add(reported->rbp), add(reported->rsp), add(address), add(STACK);
        long copied = process_vm_readv(child, &(struct iovec){next, STACK}, 1, &(struct iovec){(void *)reported->rsp, STACK}, 1, 0);
        next += STACK / 8, add(copied), finish(PERF_RECORD_SAMPLE);
    }
    return kill(child, SIGKILL);
}
