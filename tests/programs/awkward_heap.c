// Allocations in awkward circumstances. The argument names one. A check that fails aborts the program.
#define _GNU_SOURCE
#include <assert.h>
#include <dlfcn.h>
#include <errno.h>
#include <malloc.h>
#include <pthread.h>
#include <signal.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <ucontext.h>
#include <unistd.h>

void *volatile sink;
volatile size_t too_much = SIZE_MAX / 2;
volatile long count = 100;

static void before_libc(void) {
  sink = malloc(1111); // @preinit
}
__attribute__((section(".preinit_array"), used)) static void (*preinit)(void) = before_libc;

__attribute__((destructor)) static void after_main(void) {
  sink = malloc(2222); // @destructor
}

static void functions(void) {
  void *block;
  errno = EDOM;
  sink = aligned_alloc(256, 512); // @aligned_alloc
  assert((uintptr_t)sink % 256 == 0 && errno == EDOM);
  sink = memalign(64, 100); // @memalign
  sink = valloc(10);        // @valloc
  int error = posix_memalign(&block, 4096, 126); // @posix_memalign
  assert(!error && (uintptr_t)block % 4096 == 0 && posix_memalign(&block, 3, 8) == EINVAL);
  sink = reallocarray(NULL, 25, 5); // @reallocarray
  assert(!reallocarray(sink, too_much, 4) && errno == ENOMEM && !malloc(too_much) && !calloc(too_much, 4));
  sink = strdup("four"); // @strdup
  sink = malloc(0);      // @empty
  sink = malloc(77);     // @shrunk_away
  sink = realloc(sink, 0);
  assert(!dlerror());
}

static pthread_key_t key;

static void at_thread_exit(void *block) {
  free(block);
  sink = malloc(30); // @thread_exit
}

static void *worker(void *given) {
  free(given);
  for (int i = 0; i < 1000; i++) {
    void *volatile block = malloc(48); // @worker
    free(block);
  }
  pthread_setspecific(key, malloc(500)); // @specific
  return NULL;
}

static void threads(void) {
  pthread_t all[20];
  pthread_key_create(&key, at_thread_exit);
  for (int round = 0; round < 5; round++) {
    for (int i = 0; i < 20; i++) pthread_create(&all[i], NULL, worker, malloc(700)); // @handed_over
    for (int i = 0; i < 20; i++) pthread_join(all[i], NULL);
  }
}

static void *forever(void *unused) {
  for (;;) {
    void *volatile block = malloc(40);
    free(block);
  }
  return unused;
}

// The children run one after another, so the peak has only one of them. Other threads allocate during each fork.
static void children(char *program) {
  pthread_t thread;
  void *volatile inherited = malloc(1 << 20); // @parent
  pthread_create(&thread, NULL, forever, NULL);
  for (int i = 0; i < 4; i++) {
    if (fork() == 0) {
      free(inherited);
      sink = malloc(10 << 20); // @child
      if (i % 2) execl(program, program, "functions", NULL);
      _exit(0);
    }
    int status;
    assert(wait(&status) > 0 && status == 0);
  }
}

static void killed(int signal) {
  for (long i = 0; i < 2000 * count; i++) sink = malloc(100); // @until_killed
  raise(signal);
}

static void in_coroutine(void) {
  sink = malloc(333); // @coroutine
}

// The stack ends just below a page that cannot be read.
static void coroutine(void) {
  ucontext_t outer, inner;
  char *stack = mmap(NULL, 9 << 12, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  mprotect(stack + (8 << 12), 1 << 12, PROT_NONE);
  getcontext(&inner);
  inner.uc_stack = (stack_t){.ss_sp = stack, .ss_size = 8 << 12};
  inner.uc_link = &outer;
  makecontext(&inner, in_coroutine, 0);
  swapcontext(&outer, &inner);
}

// Each library is loaded at the address of the one before.
static void plugins(char **paths) {
  for (; *paths; paths++) {
    void *library = dlopen(*paths, RTLD_NOW);
    ((void (*)(void))dlsym(library, "run"))();
    dlclose(library);
  }
}

static void crash_in_plugin(char *path) {
  ((void (*)(void))dlsym(dlopen(path, RTLD_NOW), "run"))();
  raise(SIGKILL);
}

// The blocks are freed past the library, as they are by a plugin that is opened with RTLD_DEEPBIND.
static void unseen_frees(void) {
  void (*real_free)(void *) = dlsym(dlopen("libc.so.6", RTLD_NOW), "free");
  void (*sdallocx)(void *, size_t, int) = dlsym(RTLD_DEFAULT, "sdallocx");
  for (long i = 0; i < 1000 * count; i++) {
    size_t size = 1 + i * 7919 % 20000;
    if (getenv("MALLOC_CONF")) sdallocx(malloc(size), size, 0);
    else real_free(malloc(size));
  }
}

// Four processes hold 1 MB each at the same time. After so many allocations, few of these blocks are sampled.
static void workers(void) {
  int ready[2], done[2];
  char byte;
  assert(!pipe(ready) && !pipe(done));
  for (int worker = 0; worker < 4; worker++) {
    if (fork()) continue;
    close(done[1]);
    for (long i = 0; i < 20000 * count; i++) {
      sink = malloc(100);
      if (i < 19900 * count) free(sink);
    }
    assert(write(ready[1], "", 1) == 1 && read(done[0], &byte, 1) == 0);
    _exit(0);
  }
  for (int worker = 0; worker < 4; worker++) assert(read(ready[0], &byte, 1) == 1);
  while (access("go", F_OK)) usleep(1000);
  close(done[1]);
  while (wait(NULL) > 0) continue;
}

// It tells when it has started, and makes its allocations once the file `go` exists.
static void on_request(void) {
  fclose(fopen("started", "w"));
  while (access("go", F_OK)) usleep(1000);
  for (long i = 0; i < 2000 * count; i++) {
    sink = malloc(100); // @on_request
    free(sink);
  }
  assert(system("echo done > finished") == 0);
}

static void mapped(void) {
  size_t size = 100 << 20;
  memset(mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0), 1, size);
}

int main(int argc, char **argv) {
  assert(argc > 1);
  if (!strcmp(argv[1], "functions")) functions();
  if (!strcmp(argv[1], "threads")) threads();
  if (!strcmp(argv[1], "children")) children(argv[0]);
  if (!strcmp(argv[1], "killed")) killed(atoi(argv[2]));
  if (!strcmp(argv[1], "coroutine")) coroutine();
  if (!strcmp(argv[1], "plugins")) plugins(argv + 2);
  if (!strcmp(argv[1], "crash_in_plugin")) crash_in_plugin(argv[2]);
  if (!strcmp(argv[1], "unseen_frees")) unseen_frees();
  if (!strcmp(argv[1], "workers")) workers();
  if (!strcmp(argv[1], "on_request")) on_request();
  if (!strcmp(argv[1], "mapped")) mapped();
}
