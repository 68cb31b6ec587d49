//go:build bench

package main

import (
	"errors"
	"runtime"
	"sync/atomic"
	"time"

	"golang.org/x/sys/unix"
)

// secondCore runs one half of a round on a thread that has a CPU to itself.
type secondCore struct {
	work    chan func()
	started atomic.Int32 // counts both threads, so that they begin together
	done    atomic.Bool
}

var errOneCPU = errors.New("this machine has no second CPU")

// startSecondCore takes a CPU that make bench has kept the rest of the process off, or
// else the last one.
func startSecondCore() (*secondCore, error) {
	runtime.GOMAXPROCS(max(2, runtime.GOMAXPROCS(0)))
	c, pinned := &secondCore{work: make(chan func())}, make(chan error)
	go func() {
		runtime.LockOSThread() // the thread ends with the goroutine
		pinned <- pinToLastCPU()
		for half := range c.work {
			c.begin()
			half()
			c.done.Store(true)
		}
	}()
	return c, <-pinned
}

func pinToLastCPU() error {
	for cpu := 1023; cpu > 0; cpu-- {
		var set unix.CPUSet
		set.Set(cpu)
		if unix.SchedSetaffinity(0, &set) == nil {
			return nil
		}
	}
	return errOneCPU
}

func (c *secondCore) begin() {
	for c.started.Add(1); c.started.Load() < 2; { //nolint:revive // It spins until the other core has started.
	}
}

// overlap posts here while it reaps there, and returns the sum of both times.
func (c *secondCore) overlap(l loop) (time.Duration, error) {
	var reaping time.Duration
	var reapErr error
	c.started.Store(0)
	c.done.Store(false)
	c.work <- func() { reaping, reapErr = l.reap() }
	for c.started.Load() == 0 {
		runtime.Gosched()
	}
	c.begin()
	posting, err := l.post()
	for !c.done.Load() {
		runtime.Gosched()
	}
	return posting + reaping, errors.Join(err, reapErr)
}

func (c *secondCore) stop() {
	close(c.work)
	runtime.SetDefaultGOMAXPROCS()
}
