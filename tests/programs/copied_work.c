/* The code that copied_code.c copies. It spans several pages, so that a part of it can be copied. */
#include "spin.h"

#define OWN_PAGE __attribute__((noinline, aligned(4096)))

/* The loop is written in assembly so that a test can patch it: dec rdi; jnz; ret. */
__asm__(".text; .balign 4096; .globl countdown; .type countdown, @function; countdown: .cfi_startproc;"
        "1: dec %rdi; jnz 1b; ret; .cfi_endproc; .size countdown, . - countdown; .balign 64");
void countdown(long);

OWN_PAGE void inner(double milliseconds) {
    spin(milliseconds);  // @line:inner
}

OWN_PAGE void outer(double milliseconds) {
    inner(milliseconds);
    sink++;
}
