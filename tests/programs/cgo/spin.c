#include "_cgo_export.h"

/* Optimised C uses the frame pointer's register for data, so the kernel's call chain ends here. */
long spin(long rounds) {
#ifdef __x86_64__
    register long sum __asm__("rbp") = 0;
#else
    long sum = 0;
#endif
    for (long i = 0; i < rounds; i++) {
        sum = sum * sum % 1009 + i;
        __asm__("" : "+r"(sum));
    }
    return sum;
}

long call_back(long rounds) { return calledBack(rounds) + 1; }
