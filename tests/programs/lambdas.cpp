// Lambdas that must stay apart, and an OpenMP region that belongs to its function.
#include "spin.h"

template <class F> static NOINLINE void run(F work) { work(); sink++; }

NOINLINE void blur() {
#pragma omp parallel num_threads(1)
    spin(60);  // @line:parallel
}

int main() {
    run([] { spin(60); });
    run([] { spin(61); }); run([] { spin(62); });
    blur();
}
