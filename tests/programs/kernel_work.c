/* Work that the kernel does: 20,000 page faults on one line, then system calls. */
#include "spin.h"
#include <fcntl.h>
#include <sys/mman.h>
#include <unistd.h>

enum { PAGES = 20000, PAGE = 4096 };

int main(void) {
    char *memory = mmap(NULL, PAGES * PAGE, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    madvise(memory, PAGES * PAGE, MADV_NOHUGEPAGE);
    for (long page = 0; page < PAGES; page++) ((volatile char *)memory)[page * PAGE] = 1;  // @line:fault
    int zero = open("/dev/zero", O_RDONLY);
    for (double end = cpu_milliseconds() + 400; cpu_milliseconds() < end;) sink += read(zero, memory, 4 << 20);
    spin(100);
}
