//go:build linux

package model

import (
	"cmp"
	"fmt"
	"slices"
	"time"

	"github.com/efa-go/verbs/efasim/internal/abi"
	"github.com/efa-go/verbs/efasim/internal/ring"
)

// completion is an entry that has not yet been written to its CQ.
type completion struct {
	ring.Completion
	qp     *qp
	silent bool // a success that asked for no entry
	rank   uint64
	due    time.Duration
}

// ackRandom orders and delays a request's completion, independently of its delivery.
func (r *request) ackRandom() uint64 { return mix(r.random) }

func (r *request) finish(status ring.Status) progress {
	q := r.qp
	r.account(status)
	if status == ring.Unresponsive || status == ring.Unreachable || status == ring.Flushed {
		r.keepIfLate()
	}
	q.done = append(q.done, completion{
		Completion: ring.Completion{ID: r.ID, Op: r.Op, Status: status},
		qp:         q, silent: status == ring.OK && !r.Signaled,
		rank: r.ackRandom(), due: q.now + when(!q.ud, q.hold(r.ackRandom())), // a datagram waits for no acknowledgement
	})
	q.recycle(r)
	return finished
}

// completeArrival queues the receiver's side of a request. Success means that
// the responder acknowledged, so it goes before the sender's side, except in a
// CQ that they share, where a program must expect either order.
func (q *qp) completeArrival(r *request, c ring.Completion) {
	q.pushGPUWrites(q.dev) // the completion follows them over PCIe
	rank := mix(r.ackRandom())
	if q.rq.cq.cq != r.qp.sq.cq.cq {
		rank %= max(1, r.ackRandom())
	}
	if c.Status == ring.OK && r.Op == ring.OpSend {
		q.dev.stats.add(recvWRs, 1)
		q.dev.stats.add(recvBytes, r.Length())
	}
	q.done = append(q.done, completion{Completion: c, qp: q, rank: rank})
}

// publish writes the completions that are due, and counts those of requests.
func (f *Fabric) publish(draining bool) (requests int) {
	if !f.cfg.InOrder {
		slices.SortFunc(f.done, func(a, b completion) int { return cmp.Compare(a.rank, b.rank) })
	}
	kept := f.done[:0]
	for i := range f.done {
		c := &f.done[i]
		if !draining && c.due > f.now {
			kept = append(kept, *c)
			continue
		}
		c.write()
		requests += when(!c.Recv, 1)
	}
	f.done = kept
	return requests
}

func (c *completion) write() {
	if !c.Recv {
		c.qp.outstanding--
	}
	if c.silent {
		c.qp.count(&c.Completion)
	} else {
		c.qp.post(&c.Completion)
	}
}

// post counts a completion and writes it to the QP's CQ.
func (q *qp) post(c *ring.Completion) {
	q.count(c)
	c.QP = q.num
	if q.trace != nil {
		q.tracef(q.dev, "QP %d: completion of %s: %v", q.num, subject(c), c.Status)
	}
	if c.Recv {
		q.rq.cq.put(c)
	} else {
		q.sq.cq.put(c)
	}
}

func (q *qp) count(c *ring.Completion) {
	op := abi.CountSend
	switch {
	case c.Unsolicited:
		return
	case c.Recv:
		op = abi.CountRecv
	case c.Op == ring.OpRead:
		op = abi.CountRead
	case c.Op == ring.OpWrite:
		op = abi.CountWrite
	}
	q.counters[op].count(c.Status != ring.OK)
}

func subject(c *ring.Completion) string {
	switch {
	case c.Unsolicited:
		return fmt.Sprintf("an unsolicited write of %d bytes from QP %d", c.Length, c.SrcQP)
	case c.Recv && c.Status == ring.OK:
		return fmt.Sprintf("receive %d, by a %v of %d bytes from QP %d", c.ID, c.Op, c.Length, c.SrcQP)
	case c.Recv:
		return fmt.Sprintf("receive %d", c.ID)
	}
	return fmt.Sprintf("request %d", c.ID)
}
