/* The shared library of tail_calls.c. It reaches even its own exported functions through the PLT. */
#include "spin.h"

NOINLINE int library_work(int ms) {
    spin(ms);
    return (int)sink;
}

int library_entry(int ms) {
    sink++;
    return library_work(ms);
}

int library_apply(int (*function)(int), int ms) { return function(ms); }
