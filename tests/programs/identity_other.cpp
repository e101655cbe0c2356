#include "spin.h"

static NOINLINE void helper() { spin(60); sink += 7; }
void other_unit() { helper(); sink++; }
