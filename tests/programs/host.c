/* Stands for an interpreter: it loads the library that it is given, and calls its `work`. */
#include <dlfcn.h>

int main(int argc, char **argv) {
    ((void (*)(void))dlsym(dlopen(argv[argc - 1], RTLD_NOW), "work"))();
    return 0;
}
