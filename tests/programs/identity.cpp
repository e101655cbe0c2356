// Functions that must stay apart, and copies that must come together. Each copy runs for 60 ms.
#include "spin.h"

namespace shapes {
NOINLINE void area(int) { spin(60); sink += 1; }
NOINLINE void area(double) { spin(60); sink += 2; }
template <class T> NOINLINE void scale(T) { spin(60); sink += sizeof(T) + 4; }
namespace {
struct Hidden {
    inline __attribute__((always_inline)) void work() { spin(60); }
};
}  // namespace
}  // namespace shapes

static NOINLINE void helper() { spin(60); sink += 3; }
void other_unit();

NOINLINE __attribute__((cold)) void rarely() { sink++; }
NOINLINE void split(int argc) {
    spin(60);
    if (__builtin_expect(argc == 1, 0)) {
        rarely();
        spin(60);
        rarely();
    }
    sink++;
}

int main(int argc, char **) {
    shapes::area(argc);
    shapes::area(1.0 * argc);
    shapes::scale(argc);
    shapes::scale(1.0 * argc);
    shapes::Hidden().work();
    helper();
    other_unit();
    split(argc);
}
