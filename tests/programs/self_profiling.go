// Writes Go's own CPU profile, with labels, and its heap profile.
package main

import (
	"context"
	"os"
	"runtime"
	"runtime/pprof"
	"syscall"
)

var kept [][]byte

func step(state int) int { return state*state%1009 + 1 }

//go:noinline
func work(until int64) {
	for usage := (syscall.Rusage{}); usage.Utime.Nano() < until; syscall.Getrusage(syscall.RUSAGE_SELF, &usage) {
		state := len(kept)
		for i := 0; i < 1000000; i++ {
			state = step(state + i)
		}
		kept = append(kept, make([]byte, 100000+state))
	}
}

func main() {
	runtime.MemProfileRate = 4096
	cpu, _ := os.Create("cpu.pprof")
	pprof.StartCPUProfile(cpu)
	pprof.Do(context.Background(), pprof.Labels("job", "small"), func(context.Context) { work(2e8) })
	pprof.Do(context.Background(), pprof.Labels("job", "large", "tenant", "a b"), func(context.Context) { work(8e8) })
	pprof.StopCPUProfile()
	runtime.GC()
	heap, _ := os.Create("heap.pprof")
	pprof.WriteHeapProfile(heap)
}
