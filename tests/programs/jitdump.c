// A JIT compiler that logs its code in a jitdump file. It runs two functions at the same address, one after the other, and
// then moves the second. Each loses its stack pointer to a register, so that only its unwind table leads to its caller.
#include <fcntl.h>
#include <stdint.h>
#include <stdio.h>
#include <string.h>
#include <sys/mman.h>
#include <time.h>
#include <unistd.h>

static const unsigned char CODE[] = {
    0x48, 0x89, 0xe2,        // mov rdx, rsp
    0x48, 0x29, 0xf4,        // sub rsp, rsi
    0x48, 0x31, 0xc2,        // xor rdx, rax  (rax is 0)
    0x48, 0xff, 0xcf,        // dec rdi
    0x75, 0xfb,              // jnz -5
    0x48, 0x31, 0xc2,        // xor rdx, rax
    0x48, 0x89, 0xd4,        // mov rsp, rdx
    0xc3,                    // ret
};
enum { LOOP_START = 9, LOOP_END = 14, PADDED_SIZE = 24 };

static FILE *dump;

static uint64_t now(clockid_t clock) {
  struct timespec time;
  clock_gettime(clock, &time);
  return time.tv_sec * 1000000000ULL + time.tv_nsec;
}

static void put(const void *bytes, size_t size) { fwrite(bytes, size, 1, dump); }
static void put64(uint64_t word) { put(&word, 8); }

static void start_record(uint32_t id, uint32_t body_size) {
  put64(id | (uint64_t)(16 + body_size) << 32);
  put64(now(CLOCK_MONOTONIC));
}

static void log_lines(uint64_t address, const char *file, uint32_t line) {
  const uint32_t offsets[] = {0, LOOP_START, LOOP_END};
  start_record(2, 16 + 3 * (16 + strlen(file) + 1));
  put64(address), put64(3);
  for (int index = 0; index < 3; index++) put64(address + offsets[index]), put64(line + index), put(file, strlen(file) + 1);
}

static void log_unwind_table(void) {
  // The CIE has the usual rule for a function's entry, and the FDE makes the CFA rdx + 8 after three bytes.
  unsigned char table[] = {20, 0, 0, 0, 0,  0, 0, 0, 1, 'z', 'R', 0, 1,           0x78, 16, 1, 0x1b, 12,   7,  8, 0x90, 1, 0, 0,
                           16, 0, 0, 0, 28, 0, 0, 0, 0, 0,   0,   0, sizeof CODE, 0,    0,  0, 0,    0x43, 13, 1, 0,    0, 0, 0};
  int32_t to_code = -(PADDED_SIZE + 32);
  memcpy(table + 32, &to_code, 4);
  start_record(4, 24 + sizeof table);
  put64(sizeof table), put64(0), put64(0), put(table, sizeof table);
}

static void load(void *code, const char *name, uint64_t index, const char *file, uint32_t line) {
  memcpy(code, CODE, sizeof CODE);
  log_lines((uint64_t)code, file, line);
  log_unwind_table();
  start_record(0, 40 + strlen(name) + 1 + sizeof CODE);
  put64(getpid()), put64((uint64_t)code), put64((uint64_t)code), put64(sizeof CODE), put64(index);
  put(name, strlen(name) + 1), put(CODE, sizeof CODE);
  fflush(dump);
}

__attribute__((noinline)) static void run(void *code, uint64_t milliseconds) {
  uint64_t end = now(CLOCK_THREAD_CPUTIME_ID) + milliseconds * 1000000;
  // A call with variable arguments sets rax to the number of its vector registers.
  while (now(CLOCK_THREAD_CPUTIME_ID) < end) ((void (*)(long, ...))code)(2000000, 64L);
}

int main(int count, char **arguments) {
  char path[32];
  snprintf(path, sizeof path, "jit-%d.dump", getpid());
  dump = fopen(path, "w+");
  put64(0x14A695444), put64(40 | 62ULL << 32), put64((uint64_t)getpid() << 32), put64(now(CLOCK_MONOTONIC)), put64(0);
  mmap(0, 4096, PROT_READ | PROT_EXEC, MAP_PRIVATE, fileno(dump), 0);
  char *code = mmap(0, 4096, PROT_READ | PROT_WRITE | PROT_EXEC, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);

  load(code, "first", 1, arguments[count - 1], 1);
  run(code, 300);
  load(code, "second", 2, arguments[count - 1], 4);
  run(code, 400);
  memcpy(code + 64, code, sizeof CODE);
  start_record(1, 48);
  put64(getpid()), put64((uint64_t)code + 64), put64((uint64_t)code), put64((uint64_t)code + 64), put64(sizeof CODE), put64(2);
  fflush(dump);
  run(code + 64, 300);
}
