/* Work that the kernel does: 20,000 page faults on one line, then system calls. An argument makes the rest last
   that many times as long. */
#include "spin.h"
#include <fcntl.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <unistd.h>

enum { PAGES = 20000, PAGE = 4096 };

int main(int argc, char **argv) {
    int scale = argc > 1 ? atoi(argv[1]) : 1;
    char *memory = mmap(NULL, PAGES * PAGE, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    madvise(memory, PAGES * PAGE, MADV_NOHUGEPAGE);
    for (long page = 0; page < PAGES; page++) ((volatile char *)memory)[page * PAGE] = 1;  // @line:fault
    int zero = open("/dev/zero", O_RDONLY);
    for (double end = cpu_milliseconds() + 400 * scale; cpu_milliseconds() < end;) sink += read(zero, memory, 4 << 20);
    spin(100 * scale);
}
