/* Makes two loops at run time, lists them as a JIT compiler does, and runs the first three times as often. */
#include "spin.h"
#include <stdio.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

int main(int argc, char **argv) {
    static const unsigned char loop[] = {0x48, 0xff, 0xcf, 0x75, 0xfb, 0xc3}; /* dec rdi; jnz; ret */
    char path[64], *code = mmap(NULL, 4096, PROT_READ | PROT_WRITE | PROT_EXEC, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    for (int i = 0; i < 2; i++) {
        memcpy(code + 64 * i, loop, sizeof loop);
        for (double end = cpu_milliseconds() + (i ? 100 : 300); cpu_milliseconds() < end;)
            ((void (*)(long))(code + 64 * i))(1000000);
    }
    if (argc > 1) return 0;
    sprintf(path, "/tmp/perf-%d.map", getpid());
    FILE *map = fopen(path, "w");
    fprintf(map, "%lx 6 JS:*hot loop app.js:3\n0x%lx 0x6 cool\n", (long)code, (long)code + 64);
    puts(path);
    return fclose(map);
}
