package work

import "math/bits"

// CacheLinePad keeps the fields on either side of it out of one cache line, and out of
// one pair of lines, which some CPUs fetch together.
type CacheLinePad struct{ _ [128]byte }

// Queue counts the requests that one work queue has outstanding.
//
// It has two sides. The poster's runs under the QP's lock and the poller's under the
// CQ's. They share no counter and no cache line, so neither pays for an atomic operation
// or waits for the other's core. The poster works from the room that it was last given,
// and takes the CQ's lock to ask for more only when that is too little.
type Queue struct {
	Posted  uint32
	allowed uint32 // how far Posted may go for now; it changes only under both locks
	Depth   uint32
	_       CacheLinePad

	// Limit is the most that allowed can be: Depth, plus the completions that have been read.
	Limit uint32
	QPN   uint32
	// Unsolicited is set on the receive queue of a QP that takes unsolicited writes.
	Unsolicited bool
	// Pool is set on the direct path only.
	Pool IDPool
	_    CacheLinePad
}

// IDPool maps the device's 16-bit request ids to the program's. See
// hand/internal/ring/ids.go. Its fields never change, so each side keeps a copy.
type IDPool struct {
	IDs        *uint64 // the first of Mask+1
	Free       *uint16 // likewise
	Mask       uint32
	Generation uint32
}

// NewQueue returns an empty queue of the QP numbered qpn, with no Room yet.
func NewQueue(qpn, depth uint32) Queue {
	return Queue{QPN: qpn, Depth: depth, Limit: depth}
}

// Room is how many more requests are known to fit.
func (q *Queue) Room() uint32 { return q.allowed - q.Posted }

// SetRoom sets Room to n, which is at most Free. It needs the locks of both sides.
func (q *Queue) SetRoom(n uint32) { q.allowed = q.Posted + n }

// Free counts the slots that hold no request. It needs the locks of both sides.
func (q *Queue) Free() uint32 { return q.Limit - q.Posted }

// Claim is Outstanding plus Room: the most entries of the CQ that the queue can fill. It
// needs only the poller's lock.
func (q *Queue) Claim() uint32 { return q.allowed + q.Depth - q.Limit }

// Outstanding counts the requests whose completion has not been read. It needs
// the locks of both sides.
func (q *Queue) Outstanding() uint32 { return q.Posted + q.Depth - q.Limit }

// Direction tells a QP's two work queues apart.
type Direction uint32

// The two directions.
const (
	Sends Direction = iota
	Recvs
)

// QueueTable finds the queue that a completion belongs to. As in libefa, the low
// bits of a QP's number are unique among the live QPs of a device.
type QueueTable []*Queue

// NewQueueTable returns an empty table for a device that has up to maxQP QPs.
func NewQueueTable(maxQP uint32) QueueTable { return make(QueueTable, 2<<bits.Len32(max(maxQP, 1)-1)) }

// Set enters q, which may be nil, as one queue of the QP numbered qpn.
func (t QueueTable) Set(qpn uint32, dir Direction, q *Queue) { t[t.index(qpn, dir)] = q }

// Find returns nil if no such queue reports to this CQ.
func (t QueueTable) Find(qpn uint32, dir Direction) *Queue {
	if q := t[t.index(qpn, dir)]; q != nil && q.QPN == qpn {
		return q
	}
	return nil
}

func (t QueueTable) index(qpn uint32, dir Direction) uint32 {
	return (qpn<<1 | uint32(dir)) & uint32(len(t)-1)
}
