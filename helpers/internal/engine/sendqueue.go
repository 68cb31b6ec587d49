package engine

import (
	"math"
	"math/bits"
	"sync/atomic"

	"github.com/efa-go/verbs/efa"
	"github.com/efa-go/verbs/helpers/internal/wire"
	"github.com/efa-go/verbs/internal/queuepair"
)

// sendQueue is a QP that all links of a card share, and the table of its requests in
// flight. A request's id is slot*batchSize + index, where slot is its batch's position in
// batches. A slot is free again once all its requests have completed.
type sendQueue struct {
	queuepair.Pair
	card     *card
	depth    int
	batches  []*batch
	free     []uint32 // slots
	inFlight int      // requests
	message  [1]efa.SendWR
	inline   [wire.MessageSize]byte

	polled bool              // the poller or a caller is reading the CQ
	wcs    [batchSize]efa.WC // for a caller
	// finished has, by slot, a bit for each success of the poll that is being handled.
	finished []uint64

	// The rest is for a retired queue.
	evictedAt  instant // when it was found to be in the way of a new one
	deadline   instant // for its destruction, or zero
	broken     error   // its CQ can no longer be read
	destroying bool
	destroyed  atomic.Bool // its completions are ignored
}

// batch is the requests of one post: a message, or consecutive chunks of a transfer.
type batch struct {
	path    *path  // nil in a free slot
	number  uint64 // among the card's posts
	pending uint64 // a bit for each request in flight

	transfer   *Transfer     // nil for a message
	segments   []efa.Segment // one for each request; offsets are within one MR of each region
	pageSize   int           // the length of each, or zero if they may differ
	own        []efa.Segment // what segments is, unless it is part of the transfer's list
	start      chunk         // where the two MRs start, and the position of the first segment
	generation wire.Generation

	kind    wire.Kind
	seq     uint32
	isProbe bool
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

// bytes returns what the requests with the given bits move.
func (b *batch) bytes(requests uint64) (bytes int) {
	if b.pageSize != 0 {
		return bits.OnesCount64(requests) * b.pageSize
	}
	for ; requests != 0; requests &= requests - 1 {
		bytes += b.segments[bits.TrailingZeros64(requests)].Len
	}
	return bytes
}

// indexes yields the index of each request that was in flight when it was called.
func (b *batch) indexes(yield func(uint64) bool) {
	for rest := b.pending; rest != 0; rest &= rest - 1 {
		if !yield(uint64(bits.TrailingZeros64(rest))) {
			return
		}
	}
}

func newSendQueue(c *card) (*sendQueue, error) {
	pair, err := c.openQP(queuepair.Config{QP: efa.QPConfig{MaxSendWR: c.depth, MaxRecvWR: 1}, Channel: c.channel})
	if err != nil {
		return nil, err
	}
	return &sendQueue{Pair: pair, card: c, depth: c.depth}, nil
}

// room returns how many more requests q can take. A nil q has no room.
func (q *sendQueue) room() int {
	if q == nil {
		return 0
	}
	return q.depth - q.inFlight
}

func (q *sendQueue) inFlightBatches(yield func(*batch) bool) {
	for _, b := range q.batches {
		if b.path != nil && !yield(b) {
			return
		}
	}
}

// nextBatch returns the batch that newBatch will, for the caller to fill.
func (q *sendQueue) nextBatch() *batch {
	if len(q.free) == 0 {
		q.free = append(q.free, uint32(len(q.batches)))
		q.batches = append(q.batches, new(batch))
		q.finished = append(q.finished, 0)
	}
	return q.batches[q.free[len(q.free)-1]]
}

// newBatch records requests as in flight on p, and returns the first one's id.
func (q *sendQueue) newBatch(p *path, requests int) (b *batch, id uint64) {
	b = q.nextBatch()
	slot := q.free[len(q.free)-1]
	q.free = q.free[:len(q.free)-1]
	q.inFlight += requests
	q.card.posts++
	b.path = p
	b.number = q.card.posts
	b.pending = math.MaxUint64 >> (batchSize - requests)
	return b, uint64(slot) * batchSize
}

// remove takes the requests with the given bits out of a slot. The caller has handled them.
func (q *sendQueue) remove(slot, requests uint64) {
	b := q.batches[slot]
	b.pending &^= requests
	q.inFlight -= bits.OnesCount64(requests)
	if b.pending == 0 {
		b.path = nil
		b.transfer = nil
		b.segments = nil
		q.free = append(q.free, uint32(slot))
	}
}

// complete handles completions. The successes of each batch are counted together.
func (q *sendQueue) complete(wcs []efa.WC) {
	var slots [batchSize]uint32 // that have successes
	n, finished, failures := 0, q.finished, false
	for i := range wcs {
		wc := &wcs[i]
		if wc.Status != efa.WCSuccess {
			failures = true
			continue
		}
		slot := wc.ID / batchSize
		if finished[slot] == 0 {
			slots[n] = uint32(slot)
			n++
		}
		finished[slot] |= 1 << (wc.ID % batchSize)
	}
	for _, slot := range slots[:n] {
		requests := q.finished[slot]
		q.finished[slot] = 0
		q.succeed(uint64(slot), requests)
	}
	if failures && !q.destroying { // destroy takes back the requests that closing the QP flushes
		for i := range wcs {
			if wc := &wcs[i]; wc.Status != efa.WCSuccess {
				q.fail(wc.ID, classify(wc), wc.Err())
			}
		}
	}
	if c := q.card; len(c.blocked) > 0 {
		c.unblock()
	}
}

func (q *sendQueue) succeed(slot, requests uint64) {
	b, c := q.batches[slot], q.card
	if c.oldestFinished == 0 || b.number < c.oldestFinished {
		c.oldestFinished = b.number
	}
	if t := b.transfer; t != nil {
		t.succeeded(b.path, bits.OnesCount64(requests), b.bytes(requests))
	} else {
		b.path.messageSucceeded(b)
	}
	q.remove(slot, requests)
}

// fail removes a request that failed, and tells its transfer or, for a message, its path.
func (q *sendQueue) fail(id uint64, class errorClass, err error) {
	slot, index := id/batchSize, id%batchSize
	b := q.batches[slot]
	over := b.path.link.protocol.Over() // closing its AH fails what is in flight
	if t := b.transfer; t != nil {
		t.failed(b, index, class, err)
	} else {
		b.path.messageFailed(b, class, err)
	}
	q.remove(slot, 1<<index)
	if over {
		return
	}
	q.card.counts[Errors]++
	if class == localFault { // the QP may be in the error state
		q.evict()
		q.card.retire(q)
	}
}

// failPost fails the chunks of a batch that the QP refused, and so never sent.
func (q *sendQueue) failPost(id uint64, err error) {
	b := q.batches[id/batchSize]
	b.generation = 0 // nothing needs a fence
	class := localFault
	if b.transfer.spec.Local.Closed() {
		class = badRequest
		err = errRegionClosed
	}
	for index := range b.indexes {
		q.fail(id+index, class, err)
	}
}
