/* Usage: paths PAGES BURST. Touches that many pages, each under a stack of its own, and sleeps for a millisecond
   after each burst of pages. */
#include <stdlib.h>
#include <sys/mman.h>
#include <unistd.h>

#define DEPTH 16

static volatile int sink;

static __attribute__((noinline)) void touch(volatile char *page) { *page = 1; }

/* The two calls have different return addresses, so the bits of `path` choose the stack. */
static __attribute__((noinline)) void descend(char *page, int path, int depth) {
    if (depth == 0) {
        touch(page);
        sink += 1;
    } else if (path & 1) {
        descend(page, path >> 1, depth - 1);
        sink += 2;
    } else {
        descend(page, path >> 1, depth - 1);
        sink *= 3;
    }
}

int main(int argc, char **argv) {
    if (argc != 3) return 2;
    int pages = atoi(argv[1]), burst = atoi(argv[2]);
    for (int i = 0; i < pages; i++) {
        char *page = mmap(NULL, 1, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
        descend(page, i, DEPTH);
        munmap(page, 1);
        if (i % burst == 0) usleep(1000);
    }
}
