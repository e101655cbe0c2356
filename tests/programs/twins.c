/* Two functions with the same code, which a linker can fold into one. */
#include "spin.h"

NOINLINE void castor(void) { spin(100); }
NOINLINE void pollux(void) { spin(100); }

int main(void) { castor(); pollux(); return 0; }
