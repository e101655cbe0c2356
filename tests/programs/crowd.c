/* Usage: crowd THREADS MILLISECONDS BYTES. Each thread spins for that long, under that much stack. */
#include "spin.h"
#include <alloca.h>
#include <pthread.h>
#include <stdlib.h>

static char **arguments;

static void *member(void *unused) {
    int bytes = atoi(arguments[3]);
    volatile char *room = alloca(bytes);
    for (int i = 0; i < bytes; i += 1024) room[i] = 1;
    spin(atof(arguments[2]));
    sink += room[0];
    return unused;
}

int main(int argc, char **argv) {
    if (argc != 4) return 2;
    arguments = argv;
    int count = atoi(argv[1]);
    pthread_t *threads = calloc(count, sizeof *threads);
    for (int i = 0; i < count; i++) pthread_create(&threads[i], NULL, member, NULL);
    for (int i = 0; i < count; i++) pthread_join(threads[i], NULL);
}
