/* Prints the state that it was started with. */
#include <fcntl.h>
#include <stdio.h>
#include <string.h>

int main(void) {
    puts(fcntl(0, F_GETFD) < 0 ? "stdin closed" : "stdin open");
    for (int descriptor = 3; descriptor < 200; descriptor++)
        if (fcntl(descriptor, F_GETFD) >= 0) printf("descriptor %d\n", descriptor);
    char line[256];
    for (FILE *status = fopen("/proc/self/status", "r"); fgets(line, sizeof line, status);)
        if (!strncmp(line, "SigIgn", 6) || !strncmp(line, "SigBlk", 6) || !strncmp(line, "Umask", 5)) fputs(line, stdout);
    for (FILE *limits = fopen("/proc/self/limits", "r"); fgets(line, sizeof line, limits);) fputs(line, stdout);
}
