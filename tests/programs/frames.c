/* Frames that are hard to leave. The argument picks one. */
#define _GNU_SOURCE
#include "spin.h"
#include <alloca.h>
#include <setjmp.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/time.h>
#include <ucontext.h>

NOINLINE void burn(void) { spin(150); sink++; }

/* The call is the last instruction of its function, and the next byte belongs to `bystander`. */
NOINLINE __attribute__((noreturn)) void burn_and_exit(void) { burn(); exit(0); }
NOINLINE void never_returns(void) { sink++; burn_and_exit(); }  // @line:last-call
NOINLINE void bystander(void) { sink--; }

NOINLINE void realigned(int bytes) {
    volatile char aligned[64] __attribute__((aligned(64))) = {0};
    volatile char *room = alloca(bytes);
    room[0] = aligned[1];
    burn();
    sink += room[0] + aligned[2];
}

/* Spends much of its time in prologues, epilogues and a PLT stub. */
NOINLINE unsigned long tiny(const char *text) { return strlen(text) + sink + strlen(text + 1); }
NOINLINE void short_calls(const char *text) {
    for (double end = cpu_milliseconds() + 600; cpu_milliseconds() < end;)
        for (int i = 0; i < 100000; i++) sink = tiny(text);
}

/* Its one instruction is its first, so one byte back is another function. */
static void on_timer(int number) { burn(); exit(number != SIGVTALRM); }
void wait_here(void);
__asm__(".text\n.type before,@function\nbefore: .cfi_startproc\nret\n.cfi_endproc\n.size before,.-before\n"
        ".type wait_here,@function\nwait_here: .cfi_startproc\njmp wait_here\n.cfi_endproc\n.size wait_here,.-wait_here");

/* Where a timer lands depends on the processor, so this stub is made to jump to itself until the time is up. */
NOINLINE void stuck_in_stub(void) {
    unsigned char *stub, *jump;
    __asm__("lea getppid@PLT(%%rip),%0" : "=r"(stub));
    for (jump = stub; jump[0] != 0xff || jump[1] != 0x25;) jump++;
    unsigned char *slot = jump + 6 + *(int *)(jump + 2);
    mprotect(slot - (unsigned long)slot % 4096, 4096, PROT_READ | PROT_WRITE);
    memcpy(slot, &stub, sizeof stub);
    signal(SIGVTALRM, on_timer);
    setitimer(ITIMER_VIRTUAL, &(struct itimerval){.it_value = {0, 100000}}, NULL);
    sink = ((int (*)(void))stub)();
}

/* All of these leave the address of `bystander` where a careless unwinder would look for the caller. The last two also hide
   their control flow, so that their instructions do not show where the caller is either. */
void without_table(void), with_wrong_table(void), hidden_without_table(void), hidden_with_wrong_table(void);
#define DECOY(jump) "lea bystander+1(%rip),%rax\npush %rax\n" jump "call burn\n" jump "pop %rax\nret\n"
#define INDIRECT "lea 1f(%rip),%rax\njmp *%rax\nud2\n1:\n"
#define FUNCTION(name, body) __asm__(".text\n.type " name ",@function\n" name ":\n" body ".size " name ",.-" name)
FUNCTION("without_table", DECOY(""));
FUNCTION("with_wrong_table", ".cfi_startproc\n" DECOY("") ".cfi_endproc\n");
FUNCTION("hidden_without_table", DECOY(INDIRECT));
FUNCTION("hidden_with_wrong_table", ".cfi_startproc\n" DECOY(INDIRECT) ".cfi_endproc\n");

NOINLINE void large_frame(int bytes, int touched) {
    volatile char *room = alloca(bytes);
    for (int i = 0; i < touched; i += 1024) room[i] = 1;
    burn();
    sink += room[0];
}

static ucontext_t home, coroutine;
static void in_coroutine(void) { burn(); sink++; }

/* One keeps the frame pointer below the stack pointer, and has the next in its place. The other remembers many states. */
void in_red_zone(long), many_states(long);
#define LEAF(name, before, after) __asm__(".text\n.type " name ",@function\n" name ": .cfi_startproc\n" before \
    "1: dec %rdi\njnz 1b\n" after "ret\n.cfi_endproc\n.size " name ",.-" name)
LEAF("in_red_zone", "mov %rbp,-8(%rsp)\n.cfi_offset rbp,-16\nmov (%rbp),%rbp\n", "mov -8(%rsp),%rbp\n.cfi_restore rbp\n");
LEAF("many_states", ".rept 6\n.cfi_remember_state\nnop\n.endr\n", "");
NOINLINE void calls_leaves(void) { in_red_zone(200000000), many_states(200000000), sink++; }
NOINLINE void above_leaves(void) { calls_leaves(), sink++; }

static jmp_buf landing;
NOINLINE void jumps(void) {
    for (double end = cpu_milliseconds() + 400; cpu_milliseconds() < end;)
        for (volatile int i = 0; i < 100000; i++)
            if (!_setjmp(landing)) _longjmp(landing, 1);
}

int main(int argc, char **argv) {
    const char *which = argv[argc - 1];
    if (!strcmp(which, "never_returns")) never_returns();
    if (!strcmp(which, "leaves")) above_leaves();
    if (!strcmp(which, "jumps")) jumps();
    if (!strcmp(which, "realigned")) realigned(argc * 100);
    if (!strcmp(which, "short_calls")) short_calls(which);
    if (!strcmp(which, "stuck_in_stub")) stuck_in_stub();
    if (!strcmp(which, "without_table")) without_table();
    if (!strcmp(which, "with_wrong_table")) with_wrong_table();
    if (!strcmp(which, "hidden_without_table")) hidden_without_table();
    if (!strcmp(which, "hidden_with_wrong_table")) hidden_with_wrong_table();
    if (!strcmp(which, "too_deep")) large_frame(100000, 100000);
    if (!strcmp(which, "untouched")) large_frame(400000, 1);
    if (!strcmp(which, "interrupted")) {
        signal(SIGVTALRM, on_timer);
        setitimer(ITIMER_VIRTUAL, &(struct itimerval){.it_value = {0, 20000}}, NULL);
        wait_here();
    }
    if (!strcmp(which, "coroutine")) {
        getcontext(&coroutine);
        coroutine.uc_stack = (stack_t){.ss_sp = calloc(1, 1 << 16), .ss_size = 1 << 16};
        coroutine.uc_link = &home;
        makecontext(&coroutine, in_coroutine, 0);
        swapcontext(&home, &coroutine);
    }
    return 0;
}
