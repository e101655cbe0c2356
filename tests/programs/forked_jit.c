/* A JIT compiler that forks. Parent and child then put different functions at one address, and each lists its own.
   The child runs its new function three times as long as the one that it inherited. */
#include "spin.h"
#include <stdio.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

static void (*compile(char *at, const char *name))(long) {
    static const unsigned char loop[] = {0x48, 0xff, 0xcf, 0x75, 0xfb, 0xc3}; /* dec rdi; jnz; ret */
    char path[64];
    sprintf(path, "/tmp/perf-%d.map", getpid());
    FILE *map = fopen(path, "a");
    fprintf(map, "%lx 6 %s\n", (long)at, name);
    fclose(map);
    dprintf(1, "%s\n", path);
    return (void (*)(long))memcpy(at, loop, sizeof loop);
}

static void run(void (*function)(long), double milliseconds) {
    for (double end = cpu_milliseconds() + milliseconds; cpu_milliseconds() < end;) function(1000000);
}

int main(void) {
    char *code = mmap(NULL, 4096, PROT_READ | PROT_WRITE | PROT_EXEC, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    void (*inherited)(long) = compile(code, "inherited");
    if (fork() == 0) {
        run(inherited, 100);
        run(compile(code + 64, "of_child"), 300);
    } else {
        compile(code + 64, "of_parent");
        wait(NULL);
    }
}
