package ring

import (
	"runtime"
	"unsafe"

	"github.com/efa-go/verbs"
	"github.com/efa-go/verbs/internal/work"
)

const (
	narrowSend = 64
	wideSend   = 128
	phaseShift = 24 // of the phase bit, in a send descriptor's first word
)

// SQ is a send queue's ring.
type SQ struct {
	base      unsafe.Pointer
	doorbell  *uint32
	entrySize uint32
	entries   uint32
	maxBatch  uint32 // descriptors that one doorbell may announce
	produced  uint32
	phase     uint64 // in place, at phaseShift
}

// NewSQ takes over the ring that attr describes.
func NewSQ(attr *verbs.EFAWQAttr) (SQ, error) {
	// A device with wide request ids echoes all 64 bits, and a ticket is the low 16.
	known := (attr.EntrySize == narrowSend || attr.EntrySize == wideSend) && countable(attr.NumEntries) &&
		attr.MaxBatch > 0 && attr.Caps&^verbs.EFAWQCaps64BitReqID == 0 && attr.Buffer != nil && attr.Doorbell != nil
	if !known {
		return SQ{}, unknownLayout("send queue", attr.NumEntries, attr.EntrySize)
	}
	return SQ{
		base:      unsafe.Pointer(attr.Buffer),
		doorbell:  attr.Doorbell,
		entrySize: attr.EntrySize,
		entries:   attr.NumEntries,
		maxBatch:  attr.MaxBatch,
	}, nil
}

// Post hands batch, which is not empty, to the device, and enters it in ledger, which
// must have room.
//
// The caller has just taken a lock, which on amd64 is the fence that must come before
// stores to write-combined memory. libefa counts on its own lock in the same way.
func (q *SQ) Post(ledger *work.Ledger, batch []work.Send) {
	if runtime.GOARCH != "amd64" {
		fence()
	}
	slot := q.produced & (q.entries - 1)
	n := min(uint32(len(batch)), q.entries-slot, q.maxBatch)
	first, marks := &batch[0], q.phase|uint64(ledger.Stamp)
	tickets, mask, ids := ledger.Tickets, ledger.Mask, unsafe.SliceData(ledger.IDs)
	for i, posted := uint32(0), ledger.Posted; i < n; i++ {
		r, index := at(first, i), *at(tickets, (posted+i)&mask)
		*at(ids, uint32(index)) = r.ID
		r.Desc[0] |= marks | uint64(index)
	}
	ledger.Posted += n
	q.produced += n
	if slot+n == q.entries {
		q.phase ^= 1 << phaseShift
	}
	publish()
	pushSends(unsafe.Add(q.base, slot*q.entrySize), &first.Desc[0], unsafe.Sizeof(*first),
		n, q.entrySize, q.doorbell, uint32(uint16(q.produced)))
	if int(n) < len(batch) {
		if runtime.GOARCH == "amd64" {
			fence()
		}
		q.Post(ledger, batch[n:])
	}
}

// Rewind follows the QP's move to RESET. Like libefa, it keeps the phase.
func (q *SQ) Rewind() { q.produced = 0 }
