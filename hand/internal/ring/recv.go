package ring

import (
	"unsafe"

	"github.com/efa-go/verbs"
	"github.com/efa-go/verbs/internal/work"
)

// recvDesc is one buffer of a receive.
type recvDesc struct {
	addr uint64
	rest uint64 // request id:16  length:16  lkey:24  unused:6  first:1  last:1
}

const (
	recvFirst = 1 << 62
	recvLast  = 1 << 63
)

// RQ is a receive queue's ring, which lies in host memory.
type RQ struct {
	descs    []recvDesc
	doorbell *uint32
	produced uint32
	taken    uint32 // how many indexes have come from pool
	pool     work.IDPool
}

// NewRQ takes over the ring that attr describes.
func NewRQ(attr *verbs.EFAWQAttr) (RQ, error) {
	known := uintptr(attr.EntrySize) == unsafe.Sizeof(recvDesc{}) && validDepth(attr.NumEntries) &&
		attr.MaxBatch >= attr.NumEntries && attr.Caps == 0 && attr.Buffer != nil && attr.Doorbell != nil
	if !known {
		return RQ{}, unknownLayout("receive queue", attr.NumEntries, attr.EntrySize)
	}
	return RQ{
		descs:    unsafe.Slice((*recvDesc)(unsafe.Pointer(attr.Buffer)), attr.NumEntries),
		doorbell: attr.Doorbell,
	}, nil
}

// UsePool gives q its request ids, before the first post.
func (q *RQ) UsePool(ids work.IDPool) { q.pool = ids }

// Post hands batch to the device. The queue must have room.
func (q *RQ) Post(batch []work.Recv) {
	descs, produced := q.descs, q.produced
	for i := range batch {
		r := &batch[i]
		index := uint32(*at(q.pool.Free, (q.taken+uint32(i))&q.pool.Mask))
		*at(q.pool.IDs, index) = r.ID
		marks := uint64(index|q.pool.Generation) | recvFirst // only the first buffer has the request id
		for j := range r.Count {
			if j == r.Count-1 {
				marks |= recvLast
			}
			sge := &r.SGEs[j]
			descs[produced&uint32(len(descs)-1)] = recvDesc{
				addr: sge.Addr,
				rest: marks | uint64(sge.Length)<<16 | uint64(sge.LKey)<<32,
			}
			produced++
			marks = 0
		}
	}
	q.produced = produced
	q.taken += uint32(len(batch))
	publish()
	ringAfterWrites(q.doorbell, uint32(uint16(produced)))
}

// Rewind restarts at the first slot, after the QP's move to RESET.
func (q *RQ) Rewind() { q.produced = 0 }
