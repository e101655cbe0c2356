/* Three parts of the time in `major` and one in `minor`. The argument is the unit, in milliseconds. */
#include "spin.h"
#include <stdlib.h>

static NOINLINE void major(double unit) { spin(3 * unit); sink++; }
static NOINLINE void minor(double unit) { spin(unit); sink++; }

int main(int argc, char **argv) {
    double unit = argc > 1 ? atof(argv[1]) : 50;
    major(unit);  // @line:major
    minor(unit);
    return 0;
}
