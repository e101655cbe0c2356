/* One function called NAME, as a program or a library. The argument is its time in milliseconds. */
#include "spin.h"
#include <stdlib.h>

NOINLINE void NAME(double milliseconds) { spin(milliseconds); sink++; }

int main(int argc, char **argv) {
    NAME(argc > 1 ? atof(argv[1]) : 200);
    return 0;
}
