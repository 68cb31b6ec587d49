package engine

import (
	"context"
	"errors"
	"math"
	"math/bits"
	"runtime"
	"time"

	"github.com/efa-go/verbs/efa"
	"github.com/efa-go/verbs/helpers/internal/wire"
)

// sendQueue is a QP that all links of a card share, and the table of its requests in
// flight. A request's id is slot*batchSize + index, where slot is its batch's position in
// batches. A slot is free again once all its requests have completed.
type sendQueue struct {
	queuePair
	card     *card
	depth    int
	batches  []batch
	free     []uint32 // slots
	inFlight int      // requests
	message  [1]efa.SendWR
	inline   [wire.MessageSize]byte

	wake   chan struct{} // starts the poller
	parked bool          // nobody is reading the CQ, and the poller waits for wake
	wcs    [batchSize]efa.WC

	// The rest is for a retired queue.
	quietSince instant // its retirement, or its last completion if that is later
	evicted    bool    // destroy it even if no request needs taking back
	broken     error   // its CQ can no longer be read
	destroying bool
	stopped    bool // its completions are ignored
}

// batch is the requests of one post: a probe, a transfer's message, or consecutive chunks
// of a transfer. A probe has no transfer, and a free slot has no path.
type batch struct {
	path     *path
	transfer *Transfer
	pending  uint64        // a bit for each request in flight
	segments []efa.Segment // one for each request; offsets are within one MR of each region
	start    chunk         // where those two MRs start, and the position of the first segment
}

// chunk returns what the request at index moves.
func (b *batch) chunk(index uint64) chunk {
	s := b.segments[index]
	c := chunk{b.start.local + s.Local, b.start.remote + s.Remote, b.start.position, s.Len}
	for _, earlier := range b.segments[:index] {
		c.position += earlier.Len
	}
	return c
}

// indexes yields the index of each request that was in flight when it was called.
func (b *batch) indexes(yield func(uint64) bool) {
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

// room returns how many more requests q can take. A nil q has no room.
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

// posted records the batch from newBatch as in flight. If the post returned an error, it
// then fails each request, as a completion with that error would.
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
	for index := range b.indexes {
		q.fail(id+index, class, err)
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

// startPolling makes sure that a goroutine reads q's CQ, after a post for t. If t is
// Blocking, that is the caller of Start, which saves two goroutine switches.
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
		for more := true; more; {
			n, err := q.cq.Wait(context.Background(), q.wcs[:])
			more = q.reap(n, err, false)
		}
	}
}

// pollBriefly spins for completions on a caller's goroutine, and leaves the rest to the
// poller. The caller must not sleep on the CQ: if the QP cannot be destroyed, nothing wakes it.
func (q *sendQueue) pollBriefly() {
	for start := time.Now(); ; runtime.Gosched() {
		if n, err := q.cq.Poll(q.wcs[:]); n > 0 || err != nil || time.Since(start) >= spinTime {
			q.reap(n, err, true)
			return
		}
	}
}

// reap handles the result of a read of the CQ, and reports whether requests are still in
// flight. If so, and handOver is set, it wakes the poller for them.
func (q *sendQueue) reap(n int, err error, handOver bool) (more bool) {
	e := q.card.engine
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

// complete handles completions. Consecutive successes of one transfer on one path are
// counted together.
func (q *sendQueue) complete(wcs []efa.WC) {
	for i := 0; i < len(wcs); {
		wc := &wcs[i]
		b := &q.batches[wc.ID/batchSize]
		p, t := b.path, b.transfer
		switch {
		case wc.Status != efa.WCSuccess:
			if !q.destroying { // destroy takes back the requests that closing the QP flushes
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

// removeRun removes the requests at the start of wcs that are successes of t on p.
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

// fail removes a request that failed, and tells its transfer or, for a probe, its path.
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
