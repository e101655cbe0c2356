// Allocations whose sizes and lifetimes are known. `known_heap.cpp` and `known_heap.rs` make the same ones.
#include <stdlib.h>
#include <unistd.h>

void *volatile sink, *volatile small[20000], *volatile large[10];

__attribute__((noinline)) void *leak(void) {
  return malloc(200); // @leak
}

int main(void) {
  for (int i = 0; i < 300000; i++) {
    sink = malloc(64); // @churn
    free(sink);
  }
  for (int i = 0; i < 5000; i++) sink = leak();
  sink = NULL;
  for (int i = 0; i < 20; i++) sink = realloc(sink, 16 << i); // @grow
  free(sink);
  for (int i = 0; i < 20000; i++) small[i] = malloc(1000); // @small
  for (int i = 0; i < 10; i++) large[i] = calloc(1024, 1024); // @large
  usleep(100000);
  for (int i = 0; i < 20000; i++) free(small[i]);
  usleep(200000);
  for (int i = 0; i < 10; i++) free(large[i]);
}
