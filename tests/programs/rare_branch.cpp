// A hot function with a branch that is taken once in a million times.
#include <cstdio>
#include <cstdlib>
struct S {
  long hot(long n);
  long v;
};

__attribute__((noinline)) long S::hot(long n) {
  long s = v;
  for (long i = 0; i < n; i++) {
    if (s % 1000003 == 7)
      s += rand(); // @rare
    else
      s = s * 31 % 1000000007 + i; // @usual
  }
  return s;
}
int main() { S s{1}; long t = 0; for (int i = 0; i < 200000; i++) { s.v = i; t += s.hot(500); } printf("%ld\n", t); }
