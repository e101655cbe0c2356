/* Runs many kinds of instruction, with results that decide its branches. It stops itself before each kind. */
#include <math.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

static __thread unsigned long seed = 88172645463325252;
static volatile long sink;
static char text[5000], copy[5000];

static unsigned long next(void) {
    seed ^= seed << 13, seed ^= seed >> 7, seed ^= seed << 17;
    return seed;
}

static int compare(const void *a, const void *b) { return *(const short *)a - *(const short *)b; }

static void integers(void) {
    short numbers[20];
    for (int i = 0; i < 20; i++) numbers[i] = (short)(next() % (i + 7)) - (signed char)next() / 3;
    qsort(numbers, 20, sizeof *numbers, compare);
    sink += (unsigned __int128)next() * next() >> 70 ^ __builtin_ctzl(next()) ^ __builtin_bswap32(numbers[3]);
    __atomic_fetch_add(&sink, 1, __ATOMIC_SEQ_CST);
    unsigned long bits[8] = {0};
#ifdef __x86_64__
    __asm__("btsq %1, 32%0" : "+m"(bits) : "r"((long)(next() % 512) - 256) : "cc");
#endif
    for (int i = 0; i < 8; i++) sink += bits[i] * i;
}

static void strings(void) {
    size_t length = next() % 4000 + 1;
    memset(text, 'a' + length % 9, length);
    text[length] = 0;
    text[next() % length] = 'z';
    memmove(copy, text, length + 1);
    sink += strchr(copy, 'z') - copy + strlen(copy + length / 2) + strcspn(copy, "xyz") + memcmp(text, copy + 1, 40);
    const char *left = text, *right = text + 1;
    size_t count = 50;
    char *to = copy;
#ifdef __x86_64__
    __asm__("repe cmpsb" : "+S"(left), "+D"(right), "+c"(count) : : "cc", "memory");
    __asm__("rep movsq" : "+S"(left), "+D"(to), "+c"(count) : : "memory");
#else
    memset(to + 100, 0, 900 + count + *right);
#endif
    sink += left - text + copy[7];
}

static void floats(void) {
    float values[64];
    for (int i = 0; i < 64; i++) values[i] = (int)(seed >> i % 32 & 0xff) * 0.37f;
    double sum = 0;
    for (int i = 0; i < 64; i++) sum += values[i] > 40 ? values[i] : 0;
    sink += pow(sin(sum), 2) * 1000 + (long)(sqrtl(next()) / 3.0L) + snprintf(text, 60, "%.5g", sum);
}

int main(void) {
    void (*const kinds[])(void) = {integers, strings, floats};
    for (int kind = 0; kind < 3; kind++) {
        kinds[kind]();
        raise(SIGSTOP);
        for (int i = 0; i < 1000; i++) kinds[kind]();
    }
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC_COARSE, &now);
    raise(SIGSTOP);
    clock_gettime(CLOCK_MONOTONIC_COARSE, &now);
    raise(SIGSTOP);
    sink = 0;
#ifdef __aarch64__
    /* A division by zero is no fault here. */
    sink = *(long *)sink;
#endif
    return 1000 / sink;
}
