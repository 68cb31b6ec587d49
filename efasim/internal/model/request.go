//go:build linux

package model

import (
	"fmt"
	"time"

	"github.com/efa-go/verbs"
	"github.com/efa-go/verbs/efasim/internal/ring"
)

// request is a send queue entry that the card has fetched.
type request struct {
	ring.Request
	qp          *qp
	next        *request // in a fifo
	path        *path
	status      ring.Status // if not OK, how it must end
	random      uint64      // decides its delay and its place in the shuffle
	seen        time.Duration
	sentBy      time.Duration // when a limit on bandwidth lets its last byte through
	rnrDeadline time.Duration // when its RNR retries run out; 0 before the first
	moved       uint64

	summed bool
	sum    uint32
}

// fifo is a queue of requests, each of which is in one at most.
type fifo struct{ head, tail *request }

func (l *fifo) push(r *request) {
	r.next = nil
	if l.head == nil {
		l.head = r
	} else {
		l.tail.next = r
	}
	l.tail = r
}

func (l *fifo) pushFront(r *request) {
	r.next = l.head
	if l.head == nil {
		l.tail = r
	}
	l.head = r
}

func (l *fifo) pop() *request {
	r := l.head
	l.head = r.next
	return r
}

func (f *Fabric) newRequest() *request {
	if len(f.spare) == 0 {
		return new(request)
	}
	r := f.spare[len(f.spare)-1]
	f.spare = f.spare[:len(f.spare)-1]
	return r
}

func (f *Fabric) recycle(r *request) {
	*r = request{}
	f.spare = append(f.spare, r)
}

// fetchAll reads every doorbell, and reports whether any had rung.
func (f *Fabric) fetchAll() (rung bool) {
	if f.reservationsStale {
		f.reserveAgain()
	}
	for _, q := range f.qps {
		if q.state == verbs.QPStateRTS && !q.broken {
			rung = q.fetchPosted() || rung
		} else if q.needsFlush() {
			q.enter(verbs.QPStateErr)
		}
	}
	return rung
}

func (q *qp) needsFlush() bool {
	if q.state != verbs.QPStateErr {
		return q.broken
	}
	return !q.broken && !q.cfg.FlushAtDestroy && q.sq.posted()+q.rq.posted() > 0
}

func (q *qp) fetch() {
	if q.state == verbs.QPStateRTS {
		q.fetchPosted()
	}
}

// fetchPosted copies new requests out of the ring, which the client may then reuse.
func (q *qp) fetchPosted() bool {
	n := q.sq.posted()
	if n == 0 {
		return false
	}
	if n > q.sq.depth-q.outstanding {
		q.markBroken("the send doorbell is ahead of the queue")
		return false
	}
	for range n {
		q.held = append(q.held, q.fetchOne())
	}
	q.outstanding += n
	return true
}

func (q *qp) fetchOne() *request {
	r := q.newRequest()
	r.qp = q
	r.seen = q.now
	r.random = q.nextRandom()
	oddLap := uint32(q.sq.taken)&q.sq.depth != 0
	r.status = r.Decode(q.sq.take(), q.id64)
	if !q.phaseKnown {
		q.phaseKnown = true
		q.phaseShift = r.Phase != oddLap
	}
	if r.Phase != (oddLap != q.phaseShift) {
		r.status = ring.Internal
	}
	if r.status == ring.OK {
		r.status = r.check()
	}
	if failures := q.nextFailures(); len(*failures) > 0 {
		r.status = (*failures)[0]
		*failures = (*failures)[1:]
	}
	if r.status == ring.OK {
		r.reserveBandwidth()
	}
	if q.trace != nil {
		q.tracef(q.dev, "QP %d: request %d: %v", q.num, r.ID, r)
	}
	return r
}

func (q *qp) nextFailures() *[]ring.Status {
	if len(q.failures) > 0 {
		return &q.failures
	}
	return &q.dev.failures
}

// check finds what the card can tell from the descriptor alone, and binds the AH.
func (r *request) check() ring.Status {
	q, d := r.qp, r.qp.dev
	limit := d.MaxMsgSize
	if r.Op != ring.OpSend {
		if q.ud || r.Op == ring.OpRead && !d.RDMARead || r.Op == ring.OpWrite && !d.RDMAWrite {
			return ring.BadOp
		}
		limit = d.MaxRDMASize
	}
	route := d.paths.get(r.AH)
	if route == nil || route.pd != q.pd {
		return ring.BadAH
	}
	r.path = route
	return when(r.Length() > uint64(limit), ring.TooLong)
}

func (r *request) String() string {
	text := fmt.Sprintf("%v of %d bytes%s, peer QP %d", r.Op, r.Length(), when(r.IsInline, " inline"), r.DestQP)
	if r.path != nil {
		text += " on " + r.path.to.name
	}
	if r.Op != ring.OpSend {
		text += fmt.Sprintf(" at %#x with key %d", r.Remote.Addr, r.Remote.Key)
	}
	return text + when(r.HasImm, fmt.Sprintf(", immediate %#x", r.Imm))
}
