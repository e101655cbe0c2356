/* Each `case_` function makes a real call, which reaches `work` by tail calls. Link with tail_call_library.c. */
#include "spin.h"
#include <stdlib.h>
#include <string.h>

#ifdef __clang__
#define OPAQUE __attribute__((noinline))
#else
#define OPAQUE __attribute__((noipa))
#endif
#define INLINE static inline __attribute__((always_inline))
#define CASE(name, call) \
    OPAQUE void case_##name(int ms) { sink += call; }

static volatile int yes = 1, no, three = 3;

OPAQUE int work(int ms) {
    spin(ms);
    return (int)sink;
}
OPAQUE int other_work(int ms) { return ms + yes; }
int (*volatile pointer)(int);

OPAQUE int single(int ms) {
    sink++;
    return work(ms);  // @line:single
}
CASE(single, single(ms))

OPAQUE int second(int ms) {
    sink += other_work(ms);
    return single(ms);  // @line:second
}
OPAQUE int first(int ms) {
    if (no) return other_work(ms);
    sink++;
    return second(ms);  // @line:first
}
CASE(chain, first(ms))

INLINE int helper(int ms) {
    sink += 3;
    return work(ms);  // @line:helper
}
OPAQUE int inlining(int ms) {
    sink += 2;
    return helper(ms);  // @line:inlining
}
CASE(inlined, inlining(ms))

/* clang makes this a conditional jump at -Os. */
OPAQUE int conditional(int ms) { return ms > 0 ? work(ms) : ms; }
CASE(conditional, conditional(ms))

OPAQUE int switching(int ms) {
    switch (three) {
    case 0: sink += 7; return 1;
    case 1: return other_work(ms);
    case 2: sink *= 3; return 5;
    case 3: return work(ms);
    case 4: sink ^= 9; return 6;
    case 5: sink -= 2; return 8;
    default: return 0;
    }
}
CASE(switch, switching(ms))

/* gcc moves the unlikely branches to `.cold` parts. */
OPAQUE __attribute__((cold)) void rare(void) { sink++; }
OPAQUE int jumps_from_cold(int ms) {
    if (yes) {
        rare();
        return work(ms);
    }
    return 0;
}
CASE(from_cold, jumps_from_cold(ms))

OPAQUE int calls_from_cold(int ms) {
    if (yes) {
        rare();
        sink += work(ms);
    }
    return no;
}
CASE(in_cold, calls_from_cold(ms))

OPAQUE int to_cold(int ms) { return calls_from_cold(ms); }
CASE(to_cold, to_cold(ms))

/* A compiler would merge the two jumps, so they are written by hand. Only the function is certain. */
OPAQUE __attribute__((naked)) int twice(int ms) {
    __asm__("test %edi, %edi; jz 1f");
    __asm__("jmp work");
    __asm__("1: jmp work");
}
CASE(twice, twice(ms))

/* Nothing is certain in the next four cases. Each could have jumped straight to `work`, and does not. */
OPAQUE int two_paths(int ms) {
    if (no) return work(ms + 1);
    return single(ms);
}
CASE(two_paths, two_paths(ms))

OPAQUE int also_indirect(int ms) {
    if (no) return work(ms + 1);
    return pointer(ms);
}
CASE(also_indirect, also_indirect(ms))

int library_apply(int (*function)(int), int ms);
OPAQUE int also_callback(int ms) {
    if (no) return work(ms + 1);
    return library_apply(single, ms);
}
CASE(also_callback, also_callback(ms))

OPAQUE int odd(int ms, int depth);
OPAQUE int even(int ms, int depth) { return depth ? odd(ms, depth - 1) : work(ms); }
OPAQUE int odd(int ms, int depth) { return even(ms, depth - no - 1); }
CASE(cycle, even(ms, 4 * yes))

CASE(indirect, pointer(ms))

int library_entry(int ms);
CASE(library, library_entry(ms))

OPAQUE int to_library(int ms) { return library_entry(ms); }
CASE(to_library, to_library(ms))

/* libc chooses its `memcpy` and `strlen` with IFUNCs. */
static char from[1 << 20], to[1 << 20];
static volatile size_t size = sizeof from;
OPAQUE void *copy(void) { return memcpy(to, from, size); }
OPAQUE size_t length(void) { return strlen(from); }
OPAQUE void case_memcpy(int ms) {
    for (double end = cpu_milliseconds() + ms; cpu_milliseconds() < end;) sink += copy() != 0;
}
OPAQUE void case_strlen(int ms) {
    for (double end = cpu_milliseconds() + ms; cpu_milliseconds() < end;) sink += length();
}

int main(int count, char **arguments) {
    static void (*volatile cases[])(int) = {
        case_single,        case_chain,         case_inlined, case_conditional, case_switch,
        case_from_cold,     case_in_cold,       case_to_cold, case_twice,       case_two_paths,
        case_also_indirect, case_also_callback, case_cycle,   case_indirect,    case_library,
        case_to_library,    case_memcpy,        case_strlen,
    };
    pointer = single;
    memset(from, 'x', size - 1);
    for (size_t i = 0; i < sizeof cases / sizeof *cases; i++) cases[i](atoi(arguments[1]));
}
