// libstdc++'s `operator delete` is only a jump to libc's `free`, and the sized form jumps to that.
#include "spin.h"

NOINLINE void release(long *number) { delete number; }

NOINLINE void case_delete() {
    for (double end = cpu_milliseconds() + 400; cpu_milliseconds() < end;) {
        for (int i = 0; i < 10000; i++) {
            long *volatile number = new long;
            release(number);
        }
    }
}

int main() { case_delete(); }
