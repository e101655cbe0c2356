/* Code whose addresses, tables and frames the tests of arm64 look at. */
#include <alloca.h>
#include <stdio.h>
#include <stdlib.h>
#define KEEP __attribute__((noinline, used))

int global;
static double table[64];
static __thread long per_thread[3];
#ifdef MOVED
/* These give every variable and function another address. */
char more_data[70001] = {1};
__thread long more_per_thread[40] = {1};
KEEP int more_code(int x) { return printf("%d %d", x, more_data[x] + (int)more_per_thread[x]); }
#endif

KEEP int step(int x) { return x * global + (int)++per_thread[1] + (int)(table[x & 63] += 0.123); }

/* Each `switch` has one table, which leads to nine cases. */
#define CASES(x, y) \
    case 0: y += step(y); break; case 1: y -= step(3); break; case 2: y ^= step(y + 2); break; \
    case 3: y *= step(4); break; case 4: y |= step(5); break; case 5: y &= step(6); break; \
    case 6: y /= step(7); break; case 7: y %= step(8); break; case 8: y <<= step(9); break;

KEEP int checked(const int *codes, int y) {
    for (; *codes >= 0; codes++) switch (*codes) { CASES(*codes, y) default: y++; }
    return y;
}

KEEP int unchecked(const int *codes, int y) {
    for (; *codes >= 0; codes++) switch (*codes) { CASES(*codes, y) default: __builtin_unreachable(); }
    return y;
}

/* Its table of three labels holds whole addresses. */
KEEP int threaded(const unsigned char *codes) {
    static void *const labels[] = {&&add, &&scale, &&end};
    int result = 0;
    goto *labels[*codes++];
add: result += step(1); goto *labels[*codes++];
scale: result *= step(2); goto *labels[*codes++];
end: return result;
}

KEEP int large_frame(int x) {
    volatile char room[100000];
    room[x] = 1;
    return step(room[x / 2]) + 1;
}

KEEP int varying_frame(int x) {
    volatile char *room = alloca(x);
    room[0] = 1;
    return step(room[x / 2]) + 1;
}

int main(int count, char **words) { return checked((int *)words, count) + puts(words[0]) + (int)strtol(words[0], 0, 10); }
