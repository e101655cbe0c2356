/* Calls the assembly in no_unwind_table.s, for the same time on each marked line. */
#include "spin.h"

void bare_leaf(long), framed(long), realigned(long), opaque(long);

int main(void) {
    while (cpu_milliseconds() < 300) bare_leaf(500000);  // @leaf
    while (cpu_milliseconds() < 600) framed(500000);     // @framed
    while (cpu_milliseconds() < 900) realigned(500000);  // @realigned
    while (cpu_milliseconds() < 1200) opaque(500000);    // @opaque
}
