package engine

import (
	"context"
	"errors"
	"fmt"
	"math"
	"math/bits"
	"slices"

	"github.com/efa-go/verbs/efa"
	"github.com/efa-go/verbs/helpers/internal/wire"
)

// sendQueue is a QP that all links of a card share, and the table of its requests in
// flight. A request's id is its batch's slot and its place in the batch. Only completions
// free a slot, and destroying the QP is the only way to take a request back.
type sendQueue struct {
	queuePair
	card     *card
	depth    int
	batches  []batch
	free     []uint32 // slots
	inFlight int      // requests
	message  [1]efa.SendWR
	inline   [wire.MessageSize]byte

	wake   chan struct{} // for the poller
	parked bool          // nobody is reaping, and the poller waits for wake
	wcs    [batchSize]efa.WC

	// The rest is for a retired queue.
	quietSince instant // its retirement, or its last completion if that is later
	evicted    bool    // it must go, even if all its requests are wanted
	broken     error   // its CQ can no longer be read
	destroying bool
	stopped    bool // its completions no longer count
}

// batch is the requests of one post: a probe if it has no transfer, and else a message or
// chunks that follow each other in the transfer. A free slot has no path.
type batch struct {
	path     *path
	transfer *Transfer
	pending  uint64        // a bit for each request in flight
	segments []efa.Segment // one for each request, within one part of each region
	start    chunk         // the offsets of those parts, and the position of the first segment
}

// chunk returns what the request at a place moves.
func (b *batch) chunk(place uint64) chunk {
	s := b.segments[place]
	c := chunk{b.start.local + s.Local, b.start.remote + s.Remote, b.start.position, s.Len}
	for _, earlier := range b.segments[:place] {
		c.position += earlier.Len
	}
	return c
}

// places yields those of the requests that were in flight when it was called.
func (b *batch) places(yield func(uint64) bool) {
	for rest := b.pending; rest != 0 && yield(uint64(bits.TrailingZeros64(rest))); rest &= rest - 1 {
		continue
	}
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

// newBatch returns a free slot for the caller to fill and to post, and its first request's id.
func (q *sendQueue) newBatch() (*batch, uint64) {
	if len(q.free) == 0 {
		q.free, q.batches = append(q.free, uint32(len(q.batches))), append(q.batches, batch{})
	}
	slot := q.free[len(q.free)-1]
	return &q.batches[slot], uint64(slot) * batchSize
}

// posted takes in the result of posting the batch from newBatch, whose segments hold so
// many bytes. If that is an error, each request fails as by a completion.
func (q *sendQueue) posted(p *path, t *Transfer, bytes int, err error) {
	b, id := q.newBatch()
	n := len(b.segments)
	q.free, q.inFlight = q.free[:len(q.free)-1], q.inFlight+n
	b.path, b.transfer, b.pending = p, t, math.MaxUint64>>(batchSize-n)
	p.acquire(t, n, bytes)
	if err == nil {
		q.startPolling(t)
		return
	}
	class := localFault
	if t != nil && !t.messaging && t.spec.Local.Closed() {
		class, err = badRequest, errRegionClosed
	}
	for place := range b.places {
		q.fail(id+place, class, err)
	}
}

// postMessage posts m for t, or as a probe if t is nil.
func (q *sendQueue) postMessage(p *path, t *Transfer, m *wire.Message) {
	b, id := q.newBatch()
	b.segments = append(b.segments[:0], efa.Segment{})
	q.message[0] = efa.SendWR{ID: id, Flags: efa.SendSignaled, Dest: p.dest, Inline: m.Encode(&q.inline)}
	q.posted(p, t, 0, q.qp.PostSend(q.message[:]...))
}

// remove takes a request out of the table.
func (q *sendQueue) remove(id uint64) {
	b := &q.batches[id/batchSize]
	if b.pending &^= 1 << (id % batchSize); b.pending == 0 {
		b.path, b.transfer = nil, nil
		q.free = append(q.free, uint32(id/batchSize))
	}
	q.inFlight--
}

// startPolling sees to it that somebody reaps q, for a request of t. A caller that is about
// to wait for just that request does so itself, which spares it two goroutine switches.
func (q *sendQueue) startPolling(t *Transfer) {
	if !q.parked {
		return
	}
	if q.parked = false; t != nil && t.spec.Blocking && t.toReap == nil {
		t.toReap = q
	} else {
		q.wake <- struct{}{}
	}
}

// poll reaps completions while there are requests in flight, until stopPolling.
func (q *sendQueue) poll() {
	for range q.wake {
		for q.reap(false) {
			continue
		}
	}
}

// reap waits for completions, takes them in and reports whether more are due. With
// handOver, it leaves those to the poller.
func (q *sendQueue) reap(handOver bool) (more bool) {
	e := q.card.engine
	n, err := q.cq.Wait(context.Background(), q.wcs[:])
	e.mu.Lock()
	defer e.unlock()
	if err != nil && !q.destroying && !q.stopped {
		q.broken = err
		q.card.retire(q)
	}
	if err != nil || q.stopped {
		return false
	}
	q.complete(q.wcs[:n])
	e.advance()
	if q.parked = q.inFlight == 0; handOver && !q.parked {
		q.wake <- struct{}{}
	}
	return !q.parked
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
		wc := &wcs[i]
		b := &q.batches[wc.ID/batchSize]
		p, t := b.path, b.transfer
		switch {
		case wc.Status != efa.WCSuccess:
			if !q.destroying { // or else it is the flush, and comes back with the rest
				q.fail(wc.ID, classify(wc), wc.Err())
			}
			i++
		case t == nil:
			q.remove(wc.ID)
			p.probeSucceeded()
			i++
		default:
			n, bytes := q.removeRun(wcs[i:], p, t)
			p.answered()
			p.release(t, n, bytes)
			t.succeeded(p, n, bytes)
			i += n
		}
	}
	if c := q.card; q != c.current {
		q.quietSince = c.engine.now()
	} else if len(c.blocked) > 0 {
		c.unblock()
	}
}

// removeRun removes requests for as long as wcs has successes of t on p.
func (q *sendQueue) removeRun(wcs []efa.WC, p *path, t *Transfer) (n, bytes int) {
	for i := range wcs {
		id := wcs[i].ID
		b := &q.batches[id/batchSize]
		if wcs[i].Status != efa.WCSuccess || b.path != p || b.transfer != t {
			return i, bytes
		}
		bytes += b.segments[id%batchSize].Len
		q.remove(id)
	}
	return len(wcs), bytes
}

func (q *sendQueue) fail(id uint64, class errorClass, err error) {
	b := &q.batches[id/batchSize]
	p, t, c, probedAt := b.path, b.transfer, b.chunk(id%batchSize), b.path.probedAt
	q.remove(id)
	p.release(t, 1, c.len)
	switch {
	case t != nil:
		t.failed(p, c, class, err)
	case p.link.closed: // closing its AH fails a probe
		return
	default:
		p.fail(class, err, probedAt)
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
	for i := range q.batches {
		b := &q.batches[i]
		p, t := b.path, b.transfer
		if p != nil && (p.stalled || p.link.closed) {
			stuck += bits.OnesCount64(b.pending)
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
		for i := range q.batches {
			for place := range q.batches[i].places {
				q.takeBack(&q.batches[i], place, qpErr)
			}
		}
		q.batches, q.inFlight = nil, 0
		if err == nil { // or else the card's Close tries again
			c.retired = slices.DeleteFunc(c.retired, func(other *sendQueue) bool { return other == q })
		}
		c.replace()
	})
}

func (q *sendQueue) takeBack(b *batch, place uint64, closeErr error) {
	p, t, c := b.path, b.transfer, b.chunk(place)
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
		t.err = fmt.Errorf("a QP could not be closed, so its device may still use the buffer: %w", closeErr) // whatever it was
	}
	t.giveBack(p, c, true)
}
