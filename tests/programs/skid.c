/* Simulates precise events, for machines that have no counters. It single-steps a child, and writes a perf.data
   stream whose samples have the address of one instruction and the stack of SKID instructions later.

       skid SKID interrupt|pebs chain|nochain > perf.data

   The other registers are those of the interrupt or, as in newer kernels, those just after the sampled instruction.
   Every run samples the same instructions, so a run with a skid of 0 is the right answer. */
#include "perf_stream.h"

#define FUNCTION __attribute__((noipa)) static long
enum { SAMPLES = 500, STEPS_BETWEEN = 23 };

FUNCTION leaf(long x) { return x * 3 + 1; }
FUNCTION sibling(long x) { return x ^ (x >> 3); }
FUNCTION middle(long x) { return leaf(x) + sibling(x + 1) * leaf(x + 2); }
FUNCTION behind_pointer(long x) { return x * x; }
static long (*volatile pointer)(long) = behind_pointer;
FUNCTION top(long x) { return (pointer(x) + x / 3 + x / 5 + x / 9) ^ middle(x) ^ (x % 7 ? sibling(x) : middle(x + 1)); }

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
    write_start(&event, task);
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
