/* Frames of arm64 that are hard to leave. Each `case_*` function must appear between `main` and its samples. Link with
   --section-start=.far=ADDRESS, so that the call of `distant` needs a veneer. */
#include "spin.h"
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <ucontext.h>

#define REPEAT(what) for (double end = cpu_milliseconds() + 500; cpu_milliseconds() < end;) for (int i = 0; i < 200; i++) what
#define FUNCTION(name, body) __asm__(".text\n.balign 4\n.type " name ",%function\n" name ":\n" body ".size " name ",.-" name)
#define COUNT_DOWN "1: subs x0, x0, #1\nb.ne 1b\n"

NOINLINE void burn(void) { spin(500); sink++; }

/* None of these has an unwind table. The last also hides its control flow, so that only its frame pointer leads on. That
   lies at the bottom of its frame, and so does not show where the frame of its caller begins. */
void leaf(long), moves_link(long), hidden(void);
FUNCTION("leaf", COUNT_DOWN "ret\n");
FUNCTION("moves_link", "mov x15, x30\nmov x30, #0\n" COUNT_DOWN "mov x30, x15\nret\n");
#define INDIRECT "adr x9, 1f\neor x9, x9, xzr\nbr x9\nudf #1\n1:\n"
FUNCTION("hidden", "stp x29, x30, [sp, #-96]!\nmov x29, sp\n" INDIRECT "bl burn\n" INDIRECT "ldp x29, x30, [sp], #96\nret\n");

NOINLINE void case_leaf(void) { REPEAT(leaf(10000)); }
NOINLINE void case_moved_link(void) { REPEAT(moves_link(10000)); }
NOINLINE void case_frame_pointer(void) { volatile char room[200] = {0}; hidden(); sink += room[9]; }

/* Much of this time is in prologues, epilogues and a PLT stub. */
NOINLINE unsigned long tiny(const char *text) { return strlen(text) + sink + strlen(text + 1); }
NOINLINE void case_short_calls(const char *text) { REPEAT(for (int n = 0; n < 50; n++) sink = tiny(text)); }

__attribute__((section(".far"))) NOINLINE void distant(void) { sink++; }
NOINLINE void case_veneer(void) { REPEAT(for (int n = 0; n < 50; n++) distant()); }

/* The signal interrupts a leaf function, whose caller is then only in the saved link register. */
static void on_trap(int number, siginfo_t *info, void *context) { burn(); ((ucontext_t *)context)->uc_mcontext.pc += 4; }
NOINLINE void traps(void) { __asm__ volatile("brk #0"); }
NOINLINE void case_signal(void) {
    sigaction(SIGTRAP, &(struct sigaction){.sa_sigaction = on_trap, .sa_flags = SA_SIGINFO}, NULL);
    traps();
    sink++;
}

static void in_coroutine(void) { burn(); sink++; }

int main(int argc, char **argv) {
    case_leaf(), case_moved_link(), case_frame_pointer(), case_short_calls(argv[0]), case_veneer(), case_signal();
    ucontext_t home, coroutine;
    getcontext(&coroutine);
    coroutine.uc_stack = (stack_t){.ss_sp = calloc(1, 1 << 16), .ss_size = 1 << 16};
    coroutine.uc_link = &home;
    makecontext(&coroutine, in_coroutine, 0);
    swapcontext(&home, &coroutine);
}
