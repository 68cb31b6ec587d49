//go:build linux

// Package model is the EFA card, the network between cards, and a stand-in for
// the kernel driver. It runs on one goroutine at a time, and trusts nothing that
// a client gives it.
//
// A driver makes objects through the methods of [Card]. The stand-in, in the files
// named driver_*.go, does so for a process's ioctls. Package pci does so for the
// admin commands of Linux's real driver.
package model

import (
	"fmt"
	"io"
	"time"

	"github.com/efa-go/verbs/efasim/internal/spec"
)

// Fabric is a set of devices that reach each other.
type Fabric struct {
	cfg     spec.Config
	devices []*device
	trace   io.Writer    // nil for none
	watch   func(fd int) // asks for Hangup when the pipe's reader closes
	pipes   map[int]*eventPipe
	changed []spec.ChangedSource

	suspects  []*cq // CQs that may have overflowed
	overflows []spec.Overflow

	gpuWrites []*gpuWrite // oldest first
	gpuHold   time.Duration

	paused bool
	start  time.Time
	now    time.Duration // since start, as of this step

	// A fetched request is in held, delayed, its QP's ready list or its target's waiters.
	qps         []*qp         // every QP, whose doorbells each step reads
	held        []*request    // just fetched, or kept back by the shuffle
	delayed     []*request    // kept back by their link
	nextDue     time.Duration // no delayed request is due before
	active      []*qp         // with ready requests
	blocked     []*qp         // with waiters
	done        []completion  // not yet in a CQ
	unannounced []*cq         // with a channel, and completions that no event has announced

	reservationsStale bool // a request or a link has changed since bandwidth was reserved

	batch []*request
	spare []*request
	buf   []byte
}

// New returns an idle fabric. It calls watch with each event pipe that it makes.
func New(cfg spec.Config, trace io.Writer, watch func(fd int)) *Fabric {
	f := &Fabric{cfg: cfg, watch: watch, pipes: map[int]*eventPipe{}, start: time.Now(), gpuHold: defaultGPUHold, buf: make([]byte, pieceSize)}
	if cfg.Trace {
		f.trace = trace
	}
	for i, profile := range cfg.Devices {
		f.devices = append(f.devices, newDevice(i, profile))
	}
	return f
}

// Paused reports whether the devices have been told to move no data.
func (f *Fabric) Paused() bool { return f.paused }

// HasQueues reports whether any doorbell exists, or any write is held. Otherwise only a command
// can make work.
func (f *Fabric) HasQueues() bool { return len(f.qps)+len(f.unannounced)+len(f.gpuWrites) > 0 }

// Step does a bounded amount of work. It reports whether there was any, and
// whether some is due within microseconds.
func (f *Fabric) Step() (worked, soon bool) {
	f.tick()
	worked = f.fetchAll()
	f.release(false)
	worked = f.retry(false) || worked || len(f.active) > 0
	f.serve()
	worked = f.publish(false) > 0 || worked
	f.notify()
	return worked, len(f.done) > 0 || f.dueSoon()
}

// Fetch reads new requests and sends the events of armed CQs. It moves no data.
func (f *Fabric) Fetch() {
	f.tick()
	f.fetchAll()
	f.checksumHeld()
	f.notify()
}

// drain does all posted work that can be done, and counts the requests.
func (f *Fabric) drain() int {
	f.tick()
	f.fetchAll()
	f.release(true)
	for f.retry(true) || len(f.active) > 0 {
		f.serve()
	}
	n := f.publish(true)
	f.notify()
	return n
}

func (f *Fabric) tick() {
	f.now = time.Since(f.start)
	f.landOldGPUWrites()
}

func (f *Fabric) tracef(d *device, format string, args ...any) {
	if f.trace != nil {
		fmt.Fprintf(f.trace, "efasim: %s: %s\n", d.name, fmt.Sprintf(format, args...))
	}
}
