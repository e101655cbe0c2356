/* A library for LD_PRELOAD that holds up each write to profile.callsite until the file "finished" exists.
   It creates "stalled" when it holds up a write, and "gave_up" if it has waited for 30 seconds. */
#define _GNU_SOURCE
#include <fcntl.h>
#include <stdio.h>
#include <string.h>
#include <sys/syscall.h>
#include <unistd.h>

ssize_t write(int descriptor, const void *bytes, size_t length) {
    char link[64], path[4096] = "";
    snprintf(link, sizeof link, "/proc/self/fd/%d", descriptor);
    if (readlink(link, path, sizeof path - 1) > 0 && strcmp(basename(path), "profile.callsite") == 0) {
        for (int waits = 0; access("finished", F_OK) != 0 && access("gave_up", F_OK) != 0; waits++) {
            close(creat(waits < 300 ? "stalled" : "gave_up", 0600));
            usleep(100000);
        }
    }
    return syscall(SYS_write, descriptor, bytes, length);
}
