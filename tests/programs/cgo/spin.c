#include "_cgo_export.h"

long spin(long rounds) {
    long sum = 0;
    for (long i = 0; i < rounds; i++) sum = sum * sum % 1009 + i;
    return sum;
}

long call_back(long rounds) { return calledBack(rounds) + 1; }
