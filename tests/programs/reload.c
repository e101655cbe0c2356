/* Unloads one library and loads another, which the loader puts at the same address. */
#include <dlfcn.h>
#include <stdio.h>

static void *run(const char *path, const char *name) {
    void *library = dlopen(path, RTLD_NOW);
    void (*function)(double) = (void (*)(double))dlsym(library, name);
    function(200);
    dlclose(library);
    return (void *)function;
}

int main(void) {
    void *first = run("./first.so", "alpha");
    puts(run("./second.so", "omega") == first ? "same address" : "moved");
}
