package engine

import (
	"cmp"
	"fmt"
	"math/bits"
	"slices"
	"time"
)

const (
	// cancelGrace is how long a cancelled transfer's requests may take before their QP is retired.
	cancelGrace = 100 * time.Millisecond
	// drainTime is how much longer that QP is kept for requests that may yet complete. Pacing
	// makes it several times what they need. Taking back a write forces a fence at its peer.
	drainTime = 700 * time.Millisecond
)

// summary describes the transfers' requests in flight in a queue. Messages never keep a queue:
// they use no memory of the program, and are sent again.
type summary struct {
	// unwantedSince is when some request came to need taking back, or zero. Its transfer is
	// cancelled, or its path is down and stalled.
	unwantedSince instant
	wanted        bool // some other request is in flight
	answering     bool // some request is on a path that is not stalled
	halfStalled   bool // requests and messages on stalled paths or ended links fill half of the queue
}

func (q *sendQueue) summarize(now instant) (s summary) {
	stuck := 0
	for b := range q.inFlightBatches {
		p, t := b.path, b.transfer
		if p.stalled || p.link.protocol.Over() {
			stuck += bits.OnesCount64(b.pending)
		}
		if t == nil {
			continue
		}
		s.answering = s.answering || !p.stalled
		var since instant
		switch {
		case t.cancelledAt != 0 && now-t.cancelledAt >= cancelGrace:
			since = t.cancelledAt + cancelGrace
		case p.stalled && p.health == down:
			since = now
		default:
			s.wanted = true
			continue
		}
		s.unwantedSince = min(cmp.Or(s.unwantedSince, never), since)
	}
	s.halfStalled = 2*stuck >= q.depth
	return s
}

// evict has q destroyed soon, even if no request needs taking back.
func (q *sendQueue) evict() {
	q.evictedAt = cmp.Or(q.evictedAt, q.card.engine.now())
}

// mayDestroy reports whether a retired queue should be destroyed now.
func (q *sendQueue) mayDestroy(now instant) bool {
	s := q.summarize(now)
	for _, since := range []instant{s.unwantedSince, q.evictedAt} {
		if since != 0 {
			q.deadline = min(cmp.Or(q.deadline, never), since+drainTime)
		}
	}
	switch {
	case q.broken != nil || q.deadline != 0 && now >= q.deadline:
		return true
	case s.answering:
		return false
	case q.evictedAt != 0:
		return true
	}
	// A queue that is full of messages to silent peers stays, or they would fill the next one.
	return !s.wanted && (s.unwantedSince != 0 || !s.halfStalled)
}

// destroy closes the QP, and then gives its requests back to their transfers.
func (q *sendQueue) destroy() {
	c, e := q.card, q.card.engine
	q.destroying = true
	e.command(func() {
		qpErr := q.QP.Close()
		err := q.CQ.Close()
		e.mu.Lock()
		defer e.unlock()
		q.destroyed.Store(true)
		e.poller.wake()
		for b := range q.inFlightBatches {
			for index := range b.indexes {
				q.takeBack(b, index, qpErr)
			}
		}
		q.batches = nil
		q.inFlight = 0
		if err == nil { // otherwise it stays, for the card's Close to try again
			c.retired = slices.DeleteFunc(c.retired, func(other *sendQueue) bool { return other == q })
		}
		c.replace()
	})
}

// takeBack handles a request that was in flight when the QP was closed, with closeErr.
func (q *sendQueue) takeBack(b *batch, index uint64, closeErr error) {
	p, t := b.path, b.transfer
	if q.broken != nil {
		p.fail(localFault, q.broken, q.card.engine.now())
	}
	p.unanswered()
	if t == nil {
		p.messageEnded(b)
		p.repeatMessage(b)
		return
	}
	if closeErr != nil {
		t.Fail(closeErr)
		t.err = fmt.Errorf("a QP could not be closed, so its device may still use the buffer: %w", closeErr) // in place of any earlier error
	}
	t.requeue(b, index, true)
}
