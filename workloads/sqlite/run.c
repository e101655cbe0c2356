/* Runs the statements of one file on a new database in memory, a given number of times, and prints a checksum of the rows. */
#include "sqlite3.h"
#include <stdio.h>
#include <stdlib.h>

static unsigned long checksum;

static int add_row(void *unused, int count, char **values, char **names) {
    for (int column = 0; column < count; column++)
        for (const char *at = values[column]; at && *at; at++) checksum = checksum * 31 + *at;
    return 0;
}

int main(int argc, char **argv) {
    static char statements[1 << 16];
    FILE *file = argc == 3 ? fopen(argv[1], "r") : NULL;
    if (!file || !fread(statements, 1, sizeof statements - 1, file)) return fputs("usage: sqlite FILE ROUNDS\n", stderr), 2;
    for (int round = atoi(argv[2]); round > 0; round--) {
        sqlite3 *database;
        if (sqlite3_open(":memory:", &database) || sqlite3_exec(database, statements, add_row, NULL, NULL))
            return fprintf(stderr, "%s\n", sqlite3_errmsg(database)), 1;
        sqlite3_close(database);
    }
    printf("%lu\n", checksum);
}
