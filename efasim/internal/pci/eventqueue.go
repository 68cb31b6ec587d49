//go:build linux

package pci

import (
	"math/bits"
	"slices"
	"syscall"

	"github.com/efa-go/verbs/efasim/internal/vfiouser"
)

const (
	eventSize = 16
	// maxEventDepth leaves room for an event from every CQ of any named profile. A CQ
	// sends no other until the program has read that one.
	maxEventDepth = 4096
)

// eventQueue tells the driver which CQs have completions.
type eventQueue struct {
	entries    []byte
	interrupts *vfiouser.Interrupts
	vector     vfiouser.Vector
	written    uint32
	armed      bool
	unsignaled bool // it has entries that are newer than its last interrupt
}

func (f *Function) eventQueue(num uint16) *eventQueue {
	if int(num) >= len(f.eventQueues) {
		return nil
	}
	return f.eventQueues[num]
}

func (f *Function) createEQ(c createEQCommand) (uint16, error) {
	entries, ok := f.ring(c.Addr, uint64(c.Depth)*eventSize)
	if !ok || bits.OnesCount16(c.Depth) != 1 || c.Depth > maxEventDepth ||
		c.EntryWords != eventSize/registerSize || c.Vector >= vectors || c.Events != completionEvents {
		return 0, syscall.EINVAL
	}
	num := slices.Index(f.eventQueues[:], nil)
	if num < 0 {
		return 0, syscall.ENOMEM
	}
	f.eventQueues[num] = &eventQueue{entries: entries, interrupts: &f.guest.Interrupts, vector: vfiouser.Vector(c.Vector)}
	return uint16(num), nil
}

func (f *Function) destroyEQ(c numberCommand) (none, error) {
	q := f.eventQueue(c.Num)
	if q == nil {
		return none{}, syscall.EINVAL
	}
	q.entries = nil
	f.eventQueues[c.Num] = nil // a CQ may still hold it
	return none{}, nil
}

func (q *eventQueue) post(cq uint16) {
	depth := uint32(len(q.entries) / eventSize)
	if depth == 0 {
		return
	}
	var entry [eventSize]byte
	if q.written&depth == 0 {
		entry[0] = 1 // the phase
	}
	le.PutUint16(entry[8:], cq)
	publish(q.entries[q.written%depth*eventSize:], entry[:])
	q.written++
	q.unsignaled = true
	q.signal()
}

func (q *eventQueue) arm() {
	q.armed = true
	q.signal()
}

func (q *eventQueue) signal() {
	if q.armed && q.unsignaled {
		q.armed = false
		q.unsignaled = false
		q.interrupts.Interrupt(q.vector)
	}
}
