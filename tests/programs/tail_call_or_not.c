/* `both` could jump to `leaf`, but really calls it. `leaf` keeps no frame pointer, so a chain of them skips `both`. */
#include "spin.h"

static volatile int no;

long leaf(long rounds);
__asm__(".text; .globl leaf; .type leaf, @function; leaf:" START "1: dec %rdi; jnz 1b; ret;" END ".size leaf, .-leaf");

__attribute__((noipa)) long both(long rounds) {
    if (no) return leaf(rounds);
    return leaf(rounds + 1) + sink;
}

int main(void) {
    for (double end = cpu_milliseconds() + 200; cpu_milliseconds() < end;) sink += both(1000000);
}
