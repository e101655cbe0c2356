/* Preloaded into a server: it listens on a free port of 127.0.0.1, and writes its number to `port`. */
#define _GNU_SOURCE
#include <netinet/in.h>
#include <stdio.h>
#include <sys/syscall.h>
#include <unistd.h>

int bind(int socket, __CONST_SOCKADDR_ARG asked, socklen_t length) {
    struct sockaddr_in v4 = {AF_INET, 0, {htonl(INADDR_LOOPBACK)}};
    struct sockaddr_in6 v6 = {AF_INET6, 0, 0, {{{[10] = 255, 255, 127, 0, 0, 1}}}};
    void *address = asked.__sockaddr__->sa_family == AF_INET ? (void *)&v4 : (void *)&v6;
    if (syscall(SYS_bind, socket, address, length) || getsockname(socket, address, &length)) return -1;
    FILE *port = fopen("port", "w");
    fprintf(port, "%d\n", ntohs(v4.sin_port | v6.sin6_port));
    return fclose(port);
}
