//go:build linux

package model

import (
	"encoding/binary"
	"io"
	"math/bits"
	"slices"
	"sync/atomic"
	"syscall"
	"unsafe"

	"github.com/efa-go/verbs"
	"github.com/efa-go/verbs/efasim/internal/ring"
)

// CQConfig describes a CQ.
type CQConfig struct {
	Depth     uint64 // of each sub-CQ
	EntrySize uint64
	SubCQs    int
	SenderGID bool

	// External, if not nil, takes the entries in place of a ring. It sends no events.
	External io.WriterAt
	// OnEvent, if not nil, is called when the CQ is armed and has completions.
	OnEvent func(cq uint16)
	// OnAsyncEvent may be nil too.
	OnAsyncEvent func(verbs.EventType)
}

// Bytes is the size of the CQ's ring.
func (c *CQConfig) Bytes() uint64 { return c.Depth * c.EntrySize * uint64(c.SubCQs) }

type cq struct {
	*Card
	CQConfig
	users
	occupancy
	num uint16

	entries  []byte
	doorbell *atomic.Uint32 // nil if the program cannot ring it
	written  []uint64       // to each sub-CQ
	total    uint16         // as the doorbell counts
	nextSub  uint16

	fired    uint32 // the count of events sent
	listed   bool   // in Fabric.unannounced
	eventDue bool   // an entry came while it was armed, and gets its event even if it is read first
}

// word returns the aligned 32-bit word at an offset in shared memory.
func word(mem []byte, offset uint64) *atomic.Uint32 {
	return (*atomic.Uint32)(unsafe.Pointer(&mem[offset]))
}

// checkCQ is the part of the card's checks that the driver makes too, before it finds memory.
func (d *device) checkCQ(c *CQConfig) error {
	if c.Depth == 0 || c.Depth > uint64(d.MaxCQE) || c.SubCQs != d.SubCQs ||
		c.EntrySize != ring.WideCompletionSize && (c.SenderGID || c.EntrySize != ring.CompletionSize) {
		return syscall.EINVAL
	}
	return nil
}

// CreateCQ returns a new CQ's number. Unless it is external, entries must be aligned
// and hold config.Bytes. A card without notifications does not use the doorbell.
func (c *Card) CreateCQ(config CQConfig, entries []byte, doorbell *atomic.Uint32) (num uint16, err error) {
	d := c.dev
	if d.checkCQ(&config) != nil || bits.OnesCount64(config.Depth) != 1 {
		return 0, syscall.EINVAL
	}
	if config.OnEvent != nil && !d.Notifications {
		return 0, syscall.EOPNOTSUPP
	}
	q := &cq{
		Card: c, CQConfig: config, occupancy: newOccupancy(d.SubCQs),
		entries: entries, doorbell: when(d.Notifications, doorbell), written: make([]uint64, d.SubCQs),
	}
	if q.doorbell != nil {
		q.doorbell.Store(uint32(ring.NeverRung))
	}
	q.num, err = d.cqs.add(q, d.MaxCQ)
	return q.num, err
}

// DestroyCQ destroys a CQ that no QP uses.
func (c *Card) DestroyCQ(num uint16) error {
	q := c.dev.cqs.get(num)
	switch {
	case q == nil:
		return syscall.EINVAL
	case q.users > 0:
		return syscall.EBUSY
	}
	q.free()
	return nil
}

func (q *cq) free() {
	q.confirmOverflow()
	q.suspects = without(q.suspects, q)
	q.dev.cqs[q.num] = nil
	q.unannounced = without(q.unannounced, q)
}

func without[T comparable](list []T, v T) []T {
	return slices.DeleteFunc(list, func(other T) bool { return other == v })
}

// subCQ is where one queue's completions go.
type subCQ struct {
	*cq
	index uint16
	slots uint32 // the most unread completions that the queue can have
}

func (q *cq) attach(slots uint32) subCQ {
	sub := subCQ{q, q.nextSub, slots}
	q.sources[sub.index] += uint64(slots)
	q.nextSub = (q.nextSub + 1) % uint16(len(q.written))
	q.users++
	return sub
}

func (q subCQ) detach() {
	q.sources[q.index] -= uint64(q.slots)
	q.users--
}

// put writes an entry, its phase last. It does not ask whether there is room:
// libefa does not always ring the doorbell after a poll, so the card cannot know.
func (q subCQ) put(c *ring.Completion) {
	q.checkRoom()
	n := q.written[q.index]
	q.written[q.index]++
	q.total++
	entry := c.Encode(n&q.Depth == 0)
	head, body := entry[:ring.HeadSize], entry[ring.HeadSize:q.EntrySize]
	offset := (uint64(q.index)*q.Depth + n&(q.Depth-1)) * q.EntrySize
	if q.External != nil {
		if _, err := q.External.WriteAt(slices.Clone(body), int64(offset+ring.HeadSize)); err == nil {
			_, _ = q.External.WriteAt(slices.Clone(head), int64(offset)) // the card has no way to report this
		}
	}
	if q.entries == nil {
		return
	}
	q.eventDue = q.eventDue || q.OnEvent != nil && ring.CQDoorbell(q.doorbell.Load()).HasEventCount(q.fired)
	copy(q.entries[offset+ring.HeadSize:], body)
	word(q.entries, offset).Store(binary.LittleEndian.Uint32(head))
	if q.OnEvent != nil && !q.listed {
		q.listed = true
		q.unannounced = append(q.unannounced, q.cq)
	}
}

// notify sends an event for each armed CQ with an unread completion that no event
// has announced. The doorbell is one word of memory, in which a poll may overwrite
// an arm before the device sees it. So any doorbell since the last event was read
// counts as an arm.
func (f *Fabric) notify() {
	f.unannounced = slices.DeleteFunc(f.unannounced, func(q *cq) bool {
		doorbell := ring.CQDoorbell(q.doorbell.Load())
		q.listed = doorbell.Consumed() != q.total
		if q.eventDue || q.listed && doorbell.HasEventCount(q.fired) {
			q.fired++
			q.listed = false
			q.eventDue = false
			q.OnEvent(q.num)
			f.tracef(q.dev, "CQ %d: event", q.num)
		}
		return !q.listed
	})
}
