// Writes a heap profile, the same as text, and one after the memory is freed.
package main

import (
	"os"
	"runtime"
	"runtime/pprof"
)

var kept [64][]byte
var sink []byte

func keep(i int) { kept[i] = make([]byte, 4<<20) }
func churn()     { sink = make([]byte, 12<<20) } // @churn
func later()     { sink = make([]byte, 12<<20) }
func write(name string, debug int) {
	sink = nil
	runtime.GC()
	runtime.GC()
	f, _ := os.Create(name)
	pprof.Lookup("heap").WriteTo(f, debug)
	f.Close()
}
func main() {
	for i := range kept {
		keep(i)
		churn()
	}
	runtime.MemProfileRate = 512 << 10
	write("heap.pprof", 0)
	write("heap.txt", 1)
	for i := range kept {
		kept[i] = nil
		later()
	}
	write("freed.pprof", 0)
}
