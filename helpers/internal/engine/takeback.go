package engine

import (
	"fmt"
	"math/bits"
	"slices"
)

// summary describes the requests in flight in a queue.
type summary struct {
	mustTakeBack bool // some request's transfer is cancelled, or its path is down and stalled
	overdue      bool // some cancelled transfer can wait no longer
	hasTransfers bool // some request is a transfer's, and not a probe
	progressing  bool // one of those is on a path that is not stalled
	halfStalled  bool // requests on stalled paths or closed links fill half of the queue
}

func (q *sendQueue) summarize(now instant) (s summary) {
	stuck := 0
	for i := range q.batches {
		b := &q.batches[i]
		p, t := b.path, b.transfer
		if p != nil && (p.stalled || p.link.closed) {
			stuck += bits.OnesCount64(b.pending)
		}
		if t == nil {
			continue
		}
		s.hasTransfers, s.progressing = true, s.progressing || !p.stalled
		s.mustTakeBack = s.mustTakeBack || p.stalled && p.health == down
		if t.cancelledAt != 0 {
			s.mustTakeBack = s.mustTakeBack || now-t.cancelledAt >= cancelGrace
			s.overdue = s.overdue || now-t.cancelledAt >= cancelGrace+drainTime
		}
	}
	s.halfStalled = 2*stuck >= q.depth
	return s
}

// mayDestroy reports whether a retired queue should be destroyed now. Its transfers' requests
// may finish first. But if one must be taken back, or the queue is evicted, the others are
// waited for only while they keep completing.
func (q *sendQueue) mayDestroy(now instant) bool {
	s := q.summarize(now)
	if q.broken != nil || s.overdue || !s.hasTransfers && !s.halfStalled {
		return true
	}
	return (s.mustTakeBack || q.evicted) && (!s.progressing || now-q.quietSince >= drainTime)
}

// destroy closes the QP, and then gives its requests back to their transfers.
func (q *sendQueue) destroy() {
	c, e := q.card, q.card.engine
	q.destroying = true
	e.command(func() {
		qpErr := q.qp.Close()
		err := q.cq.Close()
		e.mu.Lock()
		defer e.unlock()
		q.stopPolling()
		for i := range q.batches {
			for index := range q.batches[i].indexes {
				q.takeBack(&q.batches[i], index, qpErr)
			}
		}
		q.batches, q.inFlight = nil, 0
		if err == nil { // otherwise it stays, for the card's Close to try again
			c.retired = slices.DeleteFunc(c.retired, func(other *sendQueue) bool { return other == q })
		}
		c.replace()
	})
}

// takeBack handles a request that was in flight when the QP was closed, with closeErr.
func (q *sendQueue) takeBack(b *batch, index uint64, closeErr error) {
	p, t, c := b.path, b.transfer, b.chunk(index)
	if q.broken != nil {
		p.fail(localFault, q.broken, q.card.engine.now())
	}
	p.unanswered()
	p.release(t, 1, c.len)
	if t == nil {
		return
	}
	if closeErr != nil {
		t.cancel(closeErr)
		t.err = fmt.Errorf("a QP could not be closed, so its device may still use the buffer: %w", closeErr) // in place of any earlier error
	}
	t.requeue(p, c, true)
}
