// Two Go functions with frames of the same size call the same C function, and `first` takes three quarters of the time.
// With the argument "phases" each runs once. With "mixed" they take turns every 100 microseconds or so. With "callback",
// C calls back into Go. With "library", Go calls the C library.
package main

/*
#include <string.h>
long spin(long rounds);
long call_back(long rounds);
*/
import "C"
import (
	"os"
	"strings"
)

var sink C.long

//go:noinline
func first(rounds C.long) { sink += C.spin(3 * rounds) } // @first

//go:noinline
func second(rounds C.long) { sink += C.spin(rounds) } // @second

//export calledBack
func calledBack(rounds C.long) C.long {
	sum := C.long(0)
	for i := C.long(0); i < rounds; i++ {
		sum = sum*sum%1009 + i
	}
	return sum + C.spin(rounds)
}

func main() {
	switch os.Args[1] {
	case "phases":
		first(100_000_000)
		second(100_000_000)
	case "mixed":
		for i := 0; i < 10_000; i++ {
			first(10_000)
			second(10_000)
		}
	case "library":
		text := C.CString(strings.Repeat("x", 1<<20))
		for i := 0; i < 20_000; i++ {
			sink += C.long(C.strlen(text)) // @library
		}
	case "callback":
		sink += C.call_back(100_000_000)
	}
}
