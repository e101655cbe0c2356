/* One thread starts children, whose SIGCHLD the program ignores. The other counts its waits that fail. */
#include "spin.h"
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/epoll.h>
#include <sys/wait.h>
#include <unistd.h>

static _Atomic int left;

static void *start_children(void *unused) {
    for (; left > 0; left--) {
        if (fork() == 0) _exit(0);
        spin(0.5);
        wait(NULL);
    }
    return unused;
}

int main(int count, char **arguments) {
    left = atoi(arguments[1]);
    pthread_t thread;
    pthread_create(&thread, NULL, start_children, NULL);
    int poller = epoll_create1(0), failed = 0;
    for (struct epoll_event event; left > 0;) failed += epoll_wait(poller, &event, 1, 100) != 0;
    printf("%d\n", failed);
}
