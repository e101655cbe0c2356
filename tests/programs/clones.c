/* One function with a copy for each kind of processor. */
#include "spin.h"

__attribute__((target_clones("avx2", "sse4.2", "default"))) void cloned(double milliseconds) { spin(milliseconds); }

int main(void) { cloned(100); }
