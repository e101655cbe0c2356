/* A Lua interpreter that runs one script. The crate lua-src has only the library. */
#include "lauxlib.h"
#include "lualib.h"
#include <stdio.h>

int main(int argc, char **argv) {
    lua_State *state = luaL_newstate();
    luaL_openlibs(state);
    int failed = argc < 2 || luaL_loadfile(state, argv[1]);
    for (int at = 2; at < argc && !failed; at++) lua_pushstring(state, argv[at]);
    failed = failed || lua_pcall(state, argc - 2, 0, 0);
    if (failed) fprintf(stderr, "%s\n", argc < 2 ? "name a script" : lua_tostring(state, -1));
    lua_close(state);
    return failed;
}
