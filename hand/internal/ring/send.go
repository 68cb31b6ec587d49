package ring

import (
	"unsafe"

	"github.com/efa-go/verbs"
	"github.com/efa-go/verbs/internal/work"
)

const (
	narrowSend = 64
	wideSend   = 128
	sendPhase  = 1 << 24 // in a send descriptor's first word
	// rdmaKinds has a bit of each RDMA operation, in the same word.
	rdmaKinds = uint32(work.KindRead|work.KindWrite) << 16 //nolint:unused // the assembly uses it
)

// SQ is a send queue's ring.
//
// Each Post method hands the device a batch that is not empty, and for which the queue
// has room.
type SQ struct {
	base      unsafe.Pointer
	doorbell  *uint32
	entrySize uint32
	entries   uint32
	maxBatch  uint32 // descriptors that one doorbell may announce
	produced  uint32
	marks     uint32 // the phase and the generation, in place in a descriptor's first word
	// taken is the place of the next index in pool.Free.
	taken uint32 //nolint:unused // the assembly uses it
	pool  pool
}

// NewSQ takes over the ring that attr describes.
func NewSQ(attr *verbs.EFAWQAttr) (SQ, error) {
	// A device with wide request ids echoes all 64 bits, of which we use the low 16.
	known := (attr.EntrySize == narrowSend || attr.EntrySize == wideSend) && validDepth(attr.NumEntries) &&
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

// UsePool gives q its request ids, before the first post.
func (q *SQ) UsePool(ids work.IDPool) {
	q.pool = pool(ids)
	q.marks = ids.Generation
}

// PostRecords posts requests of any kind.
func (q *SQ) PostRecords(batch []work.Send) {
	publish()
	pushRecords(q, (*record)(&batch[0]), uint32(len(batch)))
}

// PostRequests posts requests that share h.
func (q *SQ) PostRequests(h *work.Header, batch []work.Request) {
	publish()
	pushRequests(q, (*request)(&batch[0]), uint32(len(batch)), (*header)(h))
}

// PostSegments posts an RDMA request with h for each segment.
func (q *SQ) PostSegments(h *work.Header, from *work.Origins, firstID uint64, batch []work.Segment) {
	publish()
	pushSegments(q, (*segment)(&batch[0]), uint32(len(batch)), (*header)(h), (*origins)(from), firstID)
}

// Rewind restarts at the first slot, after the QP's move to RESET. Like libefa, it keeps the phase.
func (q *SQ) Rewind() { q.produced = 0 }
