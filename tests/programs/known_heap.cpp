// The allocations of `known_heap.c`, through the C++ library.
#include <array>
#include <cstdlib>
#include <memory>
#include <vector>

void *volatile sink;
struct alignas(64) Aligned {
  char bytes[64];
};
std::vector<char> small[20000];
std::unique_ptr<char[]> large[10];

int main() {
  for (int i = 0; i < 300000; i++) {
    auto temporary = std::make_unique<Aligned>(); // @churn
    sink = temporary.get();
  }
  for (int i = 0; i < 5000; i++) sink = new (std::nothrow) std::array<char, 200>; // @leak
  sink = nullptr;
  for (int i = 0; i < 20; i++) sink = std::realloc(sink, 16 << i); // @grow
  std::free(sink);
  for (auto &each : small) each.resize(1000); // @small
  for (auto &each : large) each = std::make_unique<char[]>(1 << 20); // @large
}
