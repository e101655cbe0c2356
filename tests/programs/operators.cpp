// C++'s operators when memory runs out. With -DREPLACED, the program has its own. It also serves as a plugin.
#include <cassert>
#include <cstdlib>
#include <new>

void *volatile kept;
volatile std::size_t too_much = std::size_t(1) << 62;
static int handler_calls, own_calls;

#ifdef REPLACED
void *operator new(std::size_t size) {
  own_calls++;
  if (void *block = std::malloc(size)) return block; // @own_new
  throw std::bad_alloc();
}
#endif

extern "C" void run() {
  kept = new char[SIZE]; // @array
#ifdef REPLACED
  assert(own_calls == 1);
#else
  handler_calls = 0;
  std::set_new_handler([] { handler_calls++, std::set_new_handler(nullptr); });
#endif
  try {
    kept = new char[too_much];
    assert(false);
  } catch (const std::bad_alloc &) {
    assert(handler_calls == 1 || own_calls == 2);
  }
  kept = new (std::nothrow) char[too_much];
  assert(!kept);
}

int main() { run(); }
