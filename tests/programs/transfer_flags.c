/* Makes large preadv2 and pwritev2 calls with flags, and names the first that behaves otherwise than it would alone. */
#define _GNU_SOURCE
#include <errno.h>
#include <fcntl.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/uio.h>
#include <sys/wait.h>
#include <unistd.h>

#ifndef RWF_NOSIGNAL
#define RWF_NOSIGNAL 0x100
#endif
#define CHECK(what) do { if (!(what)) { printf("%s, flags %#x (%s)\n", #what, flags, strerror(errno)); exit(1); } } while (0)
/* Older kernels refuse some of the flags on some kinds of file. */
#define UNSUPPORTED(result) ((result) == -1 && errno == EOPNOTSUPP)

enum { SIZE = 8 << 20, ROUNDS = 3 };
static unsigned char bytes[SIZE];
static const struct iovec parts[] = {{bytes, 1000}, {bytes + 1000, SIZE / 2}, {bytes + 1000 + SIZE / 2, SIZE / 2 - 1000}};

/* Starts a child that keeps sending a signal which this process ignores. Under ptrace, each one interrupts a call. */
static pid_t send_ignored_signals(void) {
    pid_t parent = getpid(), child = fork();
    for (int i = 0; child == 0; i++) {
        if (i == 20000 || kill(parent, SIGWINCH)) _exit(0);
        usleep(1000);
    }
    return child;
}

static void read_device(const char *path, int flags) {
    int device = open(path, O_RDONLY);
    for (int i = 0; i < ROUNDS; i++) {
        memset(bytes, 1, SIZE);
        long length = preadv2(device, parts, 3, i % 2 ? 7 : -1, flags);
        if (UNSUPPORTED(length)) break;
        CHECK(length == SIZE);
        CHECK(!memmem(bytes, SIZE, "\1\1\1\1\1\1\1\1", 8));
    }
    close(device);
}

/* A child checks that every byte arrives once, and in order. */
static void write_stream(int is_socket, int flags) {
    int ends[2], status;
    for (int i = 0; i < SIZE; i++) bytes[i] = i % 251;
    CHECK((is_socket ? socketpair(AF_UNIX, SOCK_STREAM, 0, ends) : pipe(ends)) == 0);
    pid_t reader = fork();
    if (reader == 0) {
        unsigned char piece[50000];
        long at = 0, length;
        close(ends[1]);
        while ((length = read(ends[0], piece, sizeof piece)) > 0)
            for (long i = 0; i < length; i++) CHECK(piece[i] == at++ % SIZE % 251);
        _exit(at % SIZE != 0);
    }
    close(ends[0]);
    for (int i = 0; i < ROUNDS; i++) {
        long length = pwritev2(ends[1], parts, 3, -1, flags);
        if (UNSUPPORTED(length)) break;
        CHECK(length == SIZE);
    }
    close(ends[1]);
    CHECK(waitpid(reader, &status, 0) == reader && status == 0);
}

/* Nobody reads these sockets, so a write that callsite wrongly continued would never return. */
static void write_without_waiting(void) {
    int flags = RWF_NOWAIT, ends[2];
    for (int i = 0; i < 2000; i++) {
        CHECK(socketpair(AF_UNIX, SOCK_STREAM, 0, ends) == 0);
        long length = pwritev2(ends[1], parts, 3, -1, flags);
        CHECK(UNSUPPORTED(length) || (length > 0 && length < SIZE));
        close(ends[0]);
        close(ends[1]);
    }
}

/* A socket with a timeout fails with EINTR when it is interrupted, where others restart the call. */
static void time_out(void) {
    int flags = RWF_HIPRI, ends[2];
    struct timeval timeout = {0, 50000};
    CHECK(socketpair(AF_UNIX, SOCK_STREAM, 0, ends) == 0);
    setsockopt(ends[0], SOL_SOCKET, SO_RCVTIMEO, &timeout, sizeof timeout);
    setsockopt(ends[0], SOL_SOCKET, SO_SNDTIMEO, &timeout, sizeof timeout);
    CHECK(preadv2(ends[0], parts, 3, -1, flags) == -1 && errno == EAGAIN);
    CHECK(pwritev2(ends[0], parts, 3, -1, flags) > 0);
    CHECK(pwritev2(ends[0], parts, 3, -1, flags) == -1 && errno == EAGAIN);
}

int main(void) {
    pid_t sender = send_ignored_signals();
    read_device("/dev/zero", RWF_HIPRI);
    read_device("/dev/urandom", RWF_HIPRI);
    read_device("/dev/urandom", RWF_NOWAIT);
    write_stream(0, RWF_DSYNC);
    write_stream(0, RWF_APPEND | RWF_HIPRI);
    write_stream(1, RWF_SYNC);
    write_stream(1, RWF_NOSIGNAL);
    write_without_waiting();
    time_out();
    kill(sender, SIGKILL);
    puts("undisturbed");
}
