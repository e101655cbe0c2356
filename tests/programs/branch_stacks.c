/* Simulates a CPU's branch records, for machines that have none. It single-steps a child, and writes a perf.data stream as
   `perf record -b` would. With an argument, it only does the child's work, that many times. */
#include "perf_stream.h"

#define FUNCTION __attribute__((noinline)) static void
enum { SAMPLES = 400, ENTRIES = 17 };

static volatile long sink;

FUNCTION often(void) { sink++; }
FUNCTION seldom(void) { sink--; }
static void (*volatile handlers[2])(void) = {often, seldom};

FUNCTION work(long count) {
    for (long i = 0; i < count; i++) {
        if (i % 5 == 0) // @condition
            seldom();
        handlers[i % 3 == 0](); // @pointer
    }
}

/* Whether the instruction at `from` has branched, if `to` ran next. This knows only the branches that `work` has. */
static int is_taken(const unsigned char *from, const unsigned char *to) {
    if ((from[0] & 0xf0) == 0x70) return to != from + 2;
    if (from[0] == 0x0f && (from[1] & 0xf0) == 0x80) return to != from + 6;
    return memchr("\xe8\xe9\xeb\xc3", from[0], 4) || (from[0] == 0xff && (from[1] & 0x38) == 0x10);
}

int main(int argc, char **argv) {
    pid_t child = argc > 1 ? 0 : fork();
    if (child == 0) {
        if (argc == 1) ptrace(PTRACE_TRACEME, 0, 0, 0), raise(SIGSTOP);
        work(argc > 1 ? atol(argv[1]) : 1L << 60);
        return 0;
    }
    struct perf_event_attr event = {
        .size = sizeof event, .sample_period = 1000, .sample_type = PERF_SAMPLE_IP | PERF_SAMPLE_TID | PERF_SAMPLE_BRANCH_STACK,
        .branch_sample_type = PERF_SAMPLE_BRANCH_ANY | PERF_SAMPLE_BRANCH_USER};
    uint64_t task = (uint64_t)child << 32 | child;
    write_start(&event, task);
    waitpid(child, NULL, 0);
    uint64_t address = step(child, 200).rip;
    for (int i = 0; i < SAMPLES; i++) {
        struct perf_branch_entry entries[ENTRIES] = {0};
        for (int left = ENTRIES; left > 0;) {
            uint64_t from = address;
            address = step(child, 1).rip;
            if (is_taken((void *)from, (void *)address)) entries[--left] = (struct perf_branch_entry){from, address};
        }
        start(), add(address), add(task), add(ENTRIES), add_bytes(entries, sizeof entries), finish(PERF_RECORD_SAMPLE);
    }
    return kill(child, SIGKILL);
}
