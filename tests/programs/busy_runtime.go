// Keeps Go's runtime busy on its own stacks: allocating, collecting, growing stacks, scheduling and
// reading the clock.
package main

import (
	"sync"
	"syscall"
	"time"
)

type node struct {
	next *node
	room []byte
}

func mix(state int) int {
	return state*state%1009 + state>>3 // @line:mix
}

//go:noinline
func compute(state int) int {
	for i := 0; i < 100000; i++ {
		state = mix(state + i) // @line:compute
	}
	return state
}

//go:noinline
func allocate() (list *node) {
	for i := 0; i < 2000; i++ {
		list = &node{list, make([]byte, 16+i%7*800)}
	}
	return list
}

//go:noinline
func descend(depth int) int {
	var room [40]int
	if room[depth%40] = depth; depth == 0 {
		return 0
	}
	return descend(depth-1) + room[depth%7]
}

//go:noinline
func readClock() (sum int) {
	for i := 0; i < 5000; i++ {
		sum += time.Now().Nanosecond()
	}
	return sum
}

//go:noinline
func converse() {
	words := make(chan int)
	var all sync.WaitGroup
	for i := 0; i < 20; i++ {
		all.Add(1)
		go func() { words <- descend(100); all.Done() }()
	}
	for i := 0; i < 20; i++ {
		<-words
	}
	all.Wait()
}

func main() {
	for usage := (syscall.Rusage{}); usage.Utime.Nano() < 2e9; syscall.Getrusage(syscall.RUSAGE_SELF, &usage) {
		compute(readClock())
		allocate()
		converse()
	}
}
