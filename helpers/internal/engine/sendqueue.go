package engine

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/efa-go/verbs/efa"
	"github.com/efa-go/verbs/helpers/internal/wire"
)

// sendQueue is a QP that all links of a card share, and the table of its requests in
// flight. A request's id is its slot, which only its completion frees. Destroying the QP
// is the only way to take a request back.
type sendQueue struct {
	queuePair
	card     *card
	depth    int
	requests []request
	free     []uint32 // slots
	inFlight int

	wake   chan struct{} // for the poller
	parked bool          // the poller waits for wake

	// The rest is for a retired queue.
	quietSince instant // its retirement, or its last completion if that is later
	evicted    bool    // it must go, even if all its requests are wanted
	broken     error   // it can no longer post or poll
	destroying bool
	stopped    bool // its completions no longer count
}

// request is a slot of a sendQueue: free if it has no path, and a probe if it has no transfer.
type request struct {
	path     *path
	transfer *Transfer
	chunk    chunk
}

func newSendQueue(c *card) (*sendQueue, error) {
	q := &sendQueue{card: c, wake: make(chan struct{}, 1), parked: true}
	if err := q.open(c, c.depth, efa.QPConfig{MaxSendWR: c.depth, MaxRecvWR: 1, MaxInlineData: wire.MessageSize}); err != nil {
		return nil, errors.Join(err, q.Close())
	}
	q.depth = min(q.qp.Cap().MaxSendWR, q.cq.Config().Entries)
	c.engine.pollers.Go(q.poll)
	return q, nil
}

// room counts the free slots of q, which may be nil.
func (q *sendQueue) room() int {
	if q == nil {
		return 0
	}
	return q.depth - q.inFlight
}

// add fills a slot and returns its id. The caller must then post it.
func (q *sendQueue) add(p *path, t *Transfer, c chunk) uint64 {
	slot := len(q.requests)
	if last := len(q.free) - 1; last >= 0 {
		slot, q.free = int(q.free[last]), q.free[:last]
	} else {
		q.requests = append(q.requests, request{})
	}
	r := &q.requests[slot]
	r.path, r.transfer, r.chunk = p, t, c
	return uint64(slot)
}

func (q *sendQueue) remove(id uint64) {
	r := &q.requests[id]
	r.path, r.transfer = nil, nil
	q.free = append(q.free, uint32(id))
	q.inFlight--
}

// post hands the device requests that were added. If it cannot, they come back when the
// queue is destroyed.
func (q *sendQueue) post(wrs []efa.SendWR) {
	q.inFlight += len(wrs)
	if err := q.qp.PostSend(wrs...); err != nil {
		q.breakDown(err)
	} else if q.parked {
		q.parked = false
		q.wake <- struct{}{}
	}
}

func (q *sendQueue) breakDown(err error) {
	q.broken = err
	q.card.retire(q)
}

// poll reaps completions while there are requests in flight, until stopPolling.
func (q *sendQueue) poll() {
	e, wcs := q.card.engine, make([]efa.WC, batchSize)
	for range q.wake {
		for parked := false; !parked; {
			n, err := q.cq.Wait(context.Background(), wcs)
			e.mu.Lock()
			if err != nil && !q.destroying && !q.stopped {
				q.breakDown(err)
			}
			if err != nil || q.stopped {
				e.unlock()
				return
			}
			q.complete(wcs[:n])
			e.advance()
			parked = q.inFlight == 0
			q.parked = parked
			e.mu.Unlock()
		}
	}
}

func (q *sendQueue) stopPolling() {
	if !q.stopped {
		q.stopped = true
		close(q.wake)
	}
}

// complete takes in completions. It counts a run of successes of one transfer on one path at once.
func (q *sendQueue) complete(wcs []efa.WC) {
	for i := 0; i < len(wcs); {
		r := &q.requests[wcs[i].ID]
		p, t := r.path, r.transfer
		if t == nil || wcs[i].Status != efa.WCSuccess {
			q.completeOne(&wcs[i])
			i++
			continue
		}
		first, bytes := i, 0
		for ; i < len(wcs) && wcs[i].Status == efa.WCSuccess; i++ {
			if r = &q.requests[wcs[i].ID]; r.path != p || r.transfer != t {
				break
			}
			bytes += r.chunk.len
			q.remove(wcs[i].ID)
		}
		p.answered()
		p.release(i-first, bytes)
		t.succeeded(p, i-first, bytes)
	}
	if c := q.card; q != c.current {
		q.quietSince = c.engine.now()
	} else if len(c.blocked) > 0 {
		c.unblock()
	}
}

// completeOne takes in the completion of a probe, or a failure.
func (q *sendQueue) completeOne(wc *efa.WC) {
	r, err := q.requests[wc.ID], wc.Err()
	if err != nil && q.destroying {
		return // it is the flush, and the request comes back with the rest
	}
	q.remove(wc.ID)
	p, t, class := r.path, r.transfer, classify(wc)
	if t == nil {
		p.probed(class, err)
	} else {
		p.release(1, r.chunk.len)
		t.failed(p, r.chunk, class, err)
	}
	if err == nil || t == nil && p.link.closed { // closing an AH fails its probe
		return
	}
	q.card.stats.Errors++
	if class == localFault { // the QP may be in the error state
		q.evicted = true
		q.card.retire(q)
	}
}

// survey is what the requests in a queue amount to.
type survey struct {
	// unwanted means that one must be taken back, and overdue that it can wait no longer.
	unwanted, overdue bool
	// hasWork means that a transfer has one, and moving that this is on a path that answers.
	hasWork, moving bool
	// clogged means that those on silent paths fill half of the queue.
	clogged bool
}

func (q *sendQueue) survey(now instant) (s survey) {
	stuck := 0
	for i := range q.requests {
		p, t := q.requests[i].path, q.requests[i].transfer
		if p != nil && (p.stalled || p.link.closed) {
			stuck++
		}
		if t == nil {
			continue
		}
		s.hasWork, s.moving = true, s.moving || !p.stalled
		s.unwanted = s.unwanted || p.stalled && p.health == down
		if t.cancelledAt != 0 {
			s.unwanted = s.unwanted || now-t.cancelledAt >= cancelGrace
			s.overdue = s.overdue || now-t.cancelledAt >= cancelGrace+drainTime
		}
	}
	s.clogged = 2*stuck >= q.depth
	return s
}

// mayDestroy decides on a retired queue. Its requests are left to finish, unless some
// must be taken back. Then the others are waited for only while they progress.
func (q *sendQueue) mayDestroy(now instant) bool {
	s := q.survey(now)
	if q.broken != nil || s.overdue || !s.hasWork && !s.clogged {
		return true
	}
	return (s.unwanted || q.evicted) && (!s.moving || now-q.quietSince >= drainTime)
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
		for _, r := range q.requests {
			if r.path != nil {
				q.takeBack(r, qpErr)
			}
		}
		q.requests, q.inFlight = nil, 0
		if err == nil { // or else the card's Close tries again
			c.retired = slices.DeleteFunc(c.retired, func(other *sendQueue) bool { return other == q })
		}
		c.replace()
	})
}

func (q *sendQueue) takeBack(r request, closeErr error) {
	p, t := r.path, r.transfer
	if q.broken != nil {
		p.fail(localFault, q.broken, q.card.engine.now())
	}
	p.unanswered()
	if t == nil {
		p.endProbe()
		return
	}
	p.release(1, r.chunk.len)
	if closeErr != nil {
		t.cancel(closeErr)
		t.err = fmt.Errorf("a QP could not be closed, so its device may still use the buffer: %w", closeErr) // whatever it was
	}
	t.giveBack(p, r.chunk, true)
}
