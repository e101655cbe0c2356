/* Works when its caller might think that it has finished: as a daemon, or after an interrupt. */
#include "spin.h"
#include <signal.h>
#include <string.h>
#include <unistd.h>

static volatile sig_atomic_t is_interrupted;
static void on_interrupt(int signal) { is_interrupted = signal; }

NOINLINE void before(void) { spin(300); }
NOINLINE void after(void) { spin(400); }

int main(int argc, char **argv) {
    if (!strcmp(argv[1], "daemon")) {
        if (daemon(1, 0)) return 1;
        // The test removes this file when it wants the work to begin.
        while (!access("hold", F_OK)) usleep(1000);
    } else {
        signal(SIGINT, on_interrupt);
        before();
        while (!is_interrupted) usleep(1000);
    }
    after();
    return 3;
}
