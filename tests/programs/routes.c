/* Deep stacks that show whether their callers are right. Every stack goes through DEPTH calls of `left` or `right`, whose
   frames are alike, and ends in the function `leaf_N` whose number is a checksum of that route.

   The argument says how the route changes: "tree" walks the routes in order, "random" picks one for each short visit,
   "phases" keeps each of a few for a long time, and "rare" seldom leaves its usual one. */
#include "spin.h"
#include <stdlib.h>
#include <string.h>

enum { DEPTH = 16, FRAME_SIZE = 6000, LEAVES = 13 };

static long rounds;

#define LEAF(n) NOINLINE void leaf_##n(void) { for (long i = 0; i < rounds; i++) sink += i + n; }
LEAF(0) LEAF(1) LEAF(2) LEAF(3) LEAF(4) LEAF(5) LEAF(6) LEAF(7) LEAF(8) LEAF(9) LEAF(10) LEAF(11) LEAF(12)
static void (*const leaves[LEAVES])(void) = {leaf_0, leaf_1, leaf_2, leaf_3, leaf_4, leaf_5, leaf_6,
                                             leaf_7, leaf_8, leaf_9, leaf_10, leaf_11, leaf_12};

void left(int route, int remaining), right(int route, int remaining);

/* The bits of `route` choose the calls, starting with the highest. */
#define STEP(name, mark)                                             \
    NOINLINE void name(int route, int remaining) {                   \
        volatile char frame[FRAME_SIZE];                             \
        frame[0] = frame[FRAME_SIZE / 2] = mark;                     \
        if (!remaining) leaves[route % LEAVES]();                    \
        else if (route >> (remaining - 1) & 1) right(route, remaining - 1); \
        else left(route, remaining - 1);                             \
        sink += frame[0];                                            \
    }
STEP(left, 1)
STEP(right, 2)

int main(int argc, char **argv) {
    const char *mode = argv[argc - 1];
    rounds = 20000;
    double now;
    for (int visit = 0; (now = cpu_milliseconds()) < 1500; visit++) {
        int route = !strcmp(mode, "tree") ? visit
                    : !strcmp(mode, "random") ? rand()
                    : !strcmp(mode, "phases") ? (int)(now / 400) * 0x4567
                    : rand() % 20 ? 0 : 0x8000;
        left(route % (1 << DEPTH), DEPTH);
    }
}
