/* Loops of many shapes. Each function has one that is marked with its name. */
#include "spin.h"
#include <stdlib.h>
#include <string.h>

enum { COUNT = 4099 };
float xs[COUNT], ys[COUNT];
double weights[COUNT];
unsigned char program[COUNT];

NOINLINE void vector(int count, float by) {
    for (int i = 0; i < count; i++)  // @loop:vector
        ys[i] += xs[i] * by;
}

NOINLINE double scalar(int count) {
    double sum = 0;
    for (int i = 0; i < count; i++)  // @loop:scalar
        sum = __builtin_fabs(sum * 0.5 - weights[i]);
    return sum;
}

NOINLINE void unswitched(int count, int flag) {
    for (int i = 0; i < count; i++) {  // @loop:unswitched
        if (flag) xs[i] += 1;
        else ys[i] *= 3;
    }
}

NOINLINE unsigned long endless(unsigned long state) {
    int steps = 0;
    while (1) {  // @loop:endless
        state = state * 5 + (state >> 3);
        steps += 1 + (state & 1);
        if (steps > COUNT) break;
    }
    return state;
}

NOINLINE unsigned long switched(const unsigned char *next, unsigned long state) {
    for (;;) {  // @loop:switched
        switch (*next++) {
        case 0: return state;
        case 1: state += 7; break;
        case 2: state ^= state >> 3; break;
        case 3: state *= 11; break;
        case 4: state = ~state; break;
        case 5: sink = state; break;
        case 6:
            for (int i = 0; i < *next; i++)  // @loop:in-case
                state = state * 3 + sink;
            break;
        }
    }
}

NOINLINE unsigned long threaded(const unsigned char *next, unsigned long state) {
    static void *const handlers[] = {&&stop, &&add, &&shift, &&add, &&shift, &&add, &&shift};
    goto *handlers[*next++];
add:
    state += 7;
    goto *handlers[*next++];
shift:
    state ^= state >> 3;
    goto *handlers[*next++];
stop:
    return state;
}

NOINLINE unsigned long helper(unsigned long state) { return state * 7 + sink; }

NOINLINE unsigned long calling(int count, const char *text) {
    unsigned long state = 0;
    for (int i = 0; i < count; i++) {  // @loop:calling
        state = helper(state) + strlen(text + (state & 1));  // @line:calls
        if (state == 1234567) abort();
    }
    return state;
}

/* Has a byte that is no instruction, and jumps over it. */
NOINLINE void undecodable(int count) {
    for (int i = 0; i < count; i++) {  // @loop:undecodable
        __asm__ volatile("jmp 1f\n.byte 0x06\n1:");
        sink++;
    }
}

NOINLINE unsigned long at_least_once(unsigned long state) {
    do {  // @loop:at_least_once
        state = state & 1 ? 3 * state + 1 : state / 2;
        sink++;
    } while (state != 1);
    return state;
}

NOINLINE void one_line(int count) {
    for (int i = 0; i < count; i++) for (int j = 0; j < count; j++) sink += i ^ j;  // @loop:one_line
}

NOINLINE double ordered(int count) {
    double sum = 0;
    for (int i = 0; i < count; i++)
        sum += weights[i];
    return sum;
}

NOINLINE unsigned long passing_on(unsigned long state) { return endless(state + 1); }

int main(int argc, char **argv) {
    int count = COUNT - argc;
    for (int i = 0; i < count; i++) program[i] = 1 + i % 6;
    for (double end = cpu_milliseconds() + 900; cpu_milliseconds() < end;) {
        for (int i = 0; i < 8; i++) vector(count, argc), unswitched(count, argc), unswitched(count, argc - 1);
        sink += scalar(count) + endless(sink) + switched(program, sink) + threaded(program, sink) + calling(count, argv[0]);
        undecodable(count);
        one_line(count / 64);
        sink += ordered(count) + passing_on(sink);  // @line:tail
        for (int i = 0; i < 16; i++) at_least_once(count + i);
    }
}
