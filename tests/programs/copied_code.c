/* Usage: copied_code STEP... Replaces the code of copied_work.c in the ways that servers do. That code is in this program
   or in a library. The steps run in order, and a number is the milliseconds to spend in `outer`. */
#define _GNU_SOURCE
#include "spin.h"
#include <dlfcn.h>
#include <fcntl.h>
#include <link.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

enum { PAGE = 4096, RW = PROT_READ | PROT_WRITE, RX = PROT_READ | PROT_EXEC, ANONYMOUS = MAP_PRIVATE | MAP_ANONYMOUS };

static void (*outer)(double), (*countdown)(long);
/* The pages to replace. */
static char *start, *end;

static int find_segment(struct dl_phdr_info *file, size_t size, void *unused) {
    for (const ElfW(Phdr) *header = file->dlpi_phdr; header < file->dlpi_phdr + file->dlpi_phnum; header++) {
        size_t from = file->dlpi_addr + header->p_vaddr, to = from + header->p_memsz;
        if (header->p_type == PT_LOAD && from <= (size_t)outer && (size_t)outer < to)
            start = (char *)(from & -PAGE), end = (char *)((to + PAGE - 1) & -PAGE);
    }
    return 0;
}

static void find_work(void *library) {
    outer = dlsym(library, "outer"), countdown = dlsym(library, "countdown");
    dl_iterate_phdr(find_segment, NULL);
}

static char *duplicate(int protection) {
    return memcpy(mmap(NULL, end - start, protection, ANONYMOUS, -1, 0), start, end - start);
}

/* Maps anonymous memory over the code, fills it, and gives it the protection `last` unless it has that already. */
void refill(char *at, size_t size, const char *bytes, long first, long last);
extern const char refill_end[];
__asm__(".text; refill: push %r8; push %rcx; push %rdx;"
        "mov %rcx, %rdx; mov $0x32, %r10d; mov $-1, %r8; xor %r9d, %r9d; mov $9, %eax; syscall;" /* mmap */
        "mov %rsi, %r9; mov %rsi, %rcx; pop %rsi; rep movsb; pop %rcx; pop %rdx; cmp %rcx, %rdx; je 1f;"
        "mov %rax, %rdi; mov %r9, %rsi; mov $10, %eax; syscall;" /* mprotect */
        "1: ret; refill_end:");

/* As in ClickHouse, the code that does this runs from a scratch page. */
static void copy_in_place(const char *bytes, int first, int last) {
    char *scratch = mmap(NULL, PAGE, RW | PROT_EXEC, ANONYMOUS, -1, 0);
    memcpy(scratch, refill, refill_end - (char *)refill);
    ((typeof(refill) *)scratch)(start, end - start, bytes, first, last);
}

/* Turns `dec rdi` into `sub rdi, 1`. */
static void patch(char *code) {
    memcpy(code + ((char *)countdown - start), "\x48\x83\xef\x01\x75\xfa\xc3", 7);
}

static void map_from_memfd(const char *bytes) {
    int file = memfd_create("text", 0);
    if (write(file, bytes, end - start) < 0 || mmap(start, end - start, RX, MAP_SHARED | MAP_FIXED, file, 0) != start) abort();
}

#define ON(name) else if (strcmp(*step, name) == 0)
#define UNTIL_DONE while (access("done", F_OK) != 0)

int main(int argc, char **argv) {
    void *library = dlopen("./libwork.so", RTLD_NOW);
    find_work(library ? library : RTLD_DEFAULT);
    for (char **step = argv + 1; *step; step++) {
        if (atof(*step) > 0) outer(atof(*step));
        ON("part") start = (char *)outer - PAGE, end = (char *)outer;
        ON("rounded") end += PAGE;
        ON("mprotect") copy_in_place(duplicate(RW), RW, RX);
        ON("rwx") copy_in_place(duplicate(RW), RW | RX, RW | RX);
        ON("mremap") mremap(duplicate(RW | RX), end - start, end - start, MREMAP_MAYMOVE | MREMAP_FIXED, start);
        ON("memfd") map_from_memfd(start);
        ON("patch") patch(start);
        ON("patched") {
            char *bytes = duplicate(RW);
            patch(bytes);
            copy_in_place(bytes, RW, RX);
        }
        ON("unload") {
            /* The same bytes at the same address, but the library is gone. */
            char *bytes = duplicate(RW);
            dlclose(library);
            copy_in_place(bytes, RW, RX);
        }
        ON("outer") UNTIL_DONE outer(5);
        ON("countdown") UNTIL_DONE countdown(10000000);
        ON("both") UNTIL_DONE outer(5), countdown(10000000);
        ON("hide") prctl(PR_SET_DUMPABLE, 0);
        ON("ready") close(creat("ready", 0666));
        ON("fork") {
            if (fork() > 0) return wait(NULL) < 0;
        }
        else return 2;
    }
}
