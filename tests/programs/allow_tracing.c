/* Usage: allow_tracing PROGRAM ARGUMENTS... Prints its process ID once any process of the same user may attach to it
   with ptrace, and then runs the program. Under Yama's ptrace_scope 1, only an ancestor could attach otherwise. */
#include <errno.h>
#include <stdio.h>
#include <sys/prctl.h>
#include <unistd.h>

int main(int argc, char **argv) {
    if (argc < 2) return 2;
    /* The permission outlasts execv. EINVAL means that the kernel has no Yama. */
    if (prctl(PR_SET_PTRACER, PR_SET_PTRACER_ANY, 0, 0, 0) != 0 && errno != EINVAL) return 1;
    printf("%d\n", getpid());
    fflush(stdout);
    execv(argv[1], argv + 1);
    return 127;
}
