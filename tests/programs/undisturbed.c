/* Makes the calls that a stop or an ignored signal would disturb, and names each that behaved otherwise than alone. */
#define _GNU_SOURCE
#include "spin.h"
#include <errno.h>
#include <fcntl.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/epoll.h>
#include <sys/sendfile.h>
#include <sys/socket.h>
#include <sys/uio.h>
#include <sys/wait.h>
#include <unistd.h>

#define CHECK(what) do { if (!(what)) { printf("%s (%s)\n", #what, strerror(errno)); exit(1); } } while (0)
/* The signals outlast the upper bound, so a timeout that started again with each would pass it. */
#define TAKES_ITS_TIME(what) do { spin(10); double start = now(); CHECK(what); CHECK(now() - start >= 0.195 && now() - start < 10); } while (0)

enum { SIZE = 16 << 20, ROUNDS = 6 };
static unsigned char bytes[SIZE];

static double now(void) {
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return time.tv_sec + time.tv_nsec / 1e9;
}

static void on_alarm(int number) { sink += number; }

static pid_t pester(void) {
    pid_t parent = getpid(), child = fork();
    for (int i = 0; child == 0; i++) {
        if (i == 3000 || kill(parent, SIGWINCH)) _exit(0);
        usleep(7000);
    }
    return child;
}

static void transfers(void) {
    int ends[2], status;
    for (int i = 0; i < SIZE; i++) bytes[i] = i % 251;
    CHECK(pipe(ends) == 0);
    pid_t reader = fork();
    if (reader == 0) {
        unsigned char piece[50000];
        long at = 0, length;
        close(ends[1]);
        while ((length = read(ends[0], piece, sizeof piece)) > 0)
            for (long i = 0; i < length; i++) CHECK(piece[i] == at++ % SIZE % 251);
        _exit(at != 2L * ROUNDS * SIZE);
    }
    struct iovec halves[] = {{bytes, SIZE / 2}, {bytes + SIZE / 2, SIZE / 2}};
    for (int i = 0; i < ROUNDS; i++) {
        CHECK(write(ends[1], bytes, SIZE) == SIZE);
        CHECK(writev(ends[1], halves, 2) == SIZE);
    }
    close(ends[1]);
    CHECK(waitpid(reader, &status, 0) == reader && status == 0);
    CHECK(read(open("/dev/urandom", O_RDONLY), bytes, SIZE) == SIZE);
    for (int i = 0; i < ROUNDS; i++) {
        int device = open(i ? "/dev/zero" : "/dev/urandom", O_RDWR);
        CHECK(readv(device, halves, 2) == SIZE);
        CHECK(preadv(device, halves, 2, 7) == SIZE);
        CHECK(preadv2(device, halves, 2, -1, 0) == SIZE);
        memset(bytes, 1, SIZE);
        CHECK(pread(device, bytes, SIZE, 7) == SIZE);
        CHECK(i == 0 || !memchr(bytes, 1, SIZE));
    }
    int from = fileno(tmpfile()), to = fileno(tmpfile());
    CHECK(write(from, bytes, SIZE) == SIZE);
    CHECK(sendfile(to, from, &(off_t){0}, SIZE) == SIZE && lseek(to, 0, SEEK_CUR) == SIZE);
}

int main(void) {
    int poller = epoll_create1(0), sockets[2];
    struct epoll_event event;
    for (int i = 0; i < 300; i++) {
        CHECK(epoll_wait(poller, &event, 1, 1) == 0);
        for (int j = 0; j < 300; j++) CHECK(epoll_wait(poller, &event, 1, 0) == 0);
    }

    pid_t pesterer = pester();
    sigset_t never;
    sigemptyset(&never);
    sigaddset(&never, SIGUSR2);
    TAKES_ITS_TIME(epoll_wait(poller, &event, 1, 200) == 0);
    TAKES_ITS_TIME(sigtimedwait(&never, NULL, &(struct timespec){0, 200000000}) == -1 && errno == EAGAIN);
    TAKES_ITS_TIME(usleep(200000) == 0);
    socketpair(AF_UNIX, SOCK_STREAM, 0, sockets);
    setsockopt(sockets[0], SOL_SOCKET, SO_RCVTIMEO, &(struct timeval){0, 200000}, sizeof(struct timeval));
    spin(10);
    CHECK(read(sockets[0], bytes, 1) == -1 && errno == EAGAIN);
    setsockopt(sockets[0], SOL_SOCKET, SO_SNDTIMEO, &(struct timeval){0, 200000}, sizeof(struct timeval));
    CHECK(write(sockets[0], bytes, SIZE) > 0);
    transfers();

    /* A signal that the program handles still interrupts. */
    signal(SIGALRM, on_alarm);
    ualarm(100000, 100000);
    CHECK(epoll_wait(poller, &event, 1, -1) == -1 && errno == EINTR);
    CHECK(epoll_wait(poller, &event, 1, 60000) == -1 && errno == EINTR);
    kill(pesterer, SIGKILL);
    puts("undisturbed");
}
