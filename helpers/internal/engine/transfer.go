package engine

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"sync/atomic"

	"github.com/efa-go/verbs/efa"
	"github.com/efa-go/verbs/helpers/internal/fifo"
	"github.com/efa-go/verbs/helpers/internal/protocol"
	"github.com/efa-go/verbs/helpers/internal/wire"
)

// Spec describes a transfer that has been checked. With no segments it only sends its Tag.
type Spec struct {
	Op     efa.Op
	Local  *Memory
	Remote wire.Region
	Tag    uint64
	// Blocking lets Start spin for the first completion itself. It is for a transfer of one
	// request, whose caller is about to wait anyway.
	Blocking bool
	// Moved, if not nil, gets a value when more bytes have arrived. Its capacity must be 1.
	Moved chan struct{}
}

// Transfer posts its segments in chunks, and then its notice, if it has one. It keeps only
// a cursor, and no record of each chunk: a byte before the cursor has arrived, unless it
// is in flight or in retries.
type Transfer struct {
	link      *Link
	call      protocol.Call
	spec      Spec
	length    int
	oneMREach bool // neither region is in parts
	done      chan struct{}
	arrived   atomic.Int64 // bytes
	started   instant
	stopWatch func() bool // stops watching the context

	segments *Segments
	// The cursor is offset bytes into a segment, and position bytes into the transfer.
	segment, offset, position int
	retries                   []chunk // to be posted again
	queued, chunks            int     // the bytes that wait to be posted, and about how many requests they make
	inFlight                  int
	failedOn                  []*path // the paths that have failed it since its last success

	node fifo.Node[Transfer] // in link.chunkQueue

	notifying bool // all bytes have arrived, and only the notice is left
	delivered bool // the peer has the notice

	err         error   // once set, nothing more is posted
	cancelledAt instant // nonzero if its requests are to be taken back
	unsettled   bool    // one of its writes may still land
	ended       bool    // it has left the link, and waits at most for a fence or a flush
}

// chunk is what one request moves. Position counts along the segments laid end to end.
type chunk struct{ local, remote, position, len int }

// cut returns the first n bytes of c, and the rest.
func (c chunk) cut(n int) (head, tail chunk) {
	return chunk{c.local, c.remote, c.position, n}, chunk{c.local + n, c.remote + n, c.position + n, c.len - n}
}

// Start takes over segments, which may be nil, posts what it can and returns. The end of ctx
// cancels the transfer.
func (l *Link) Start(ctx context.Context, spec *Spec, segments *Segments) *Transfer {
	t := &Transfer{link: l, spec: *spec, segments: segments, done: make(chan struct{})}
	t.call = protocol.Call{Caller: t, Region: spec.Remote.Number, Lease: spec.Remote.Lease}
	if segments != nil {
		t.length = segments.bytes
		t.chunks = segments.chunks
		t.oneMREach = len(spec.Local.MRs[0]) == 1 && len(spec.Remote.Remotes) == spec.Remote.Devices
	}
	e := l.engine
	err := ctx.Err()
	e.mu.Lock()
	t.start(err)
	var toPoll *sendQueue
	if spec.Blocking {
		toPoll = e.unlockAndClaim()
	} else {
		e.unlock()
	}
	if ctx.Done() != nil {
		t.watch(ctx) // after the post, so that this overlaps with the device's work
	}
	toPoll.pollBriefly()
	return t
}

func (t *Transfer) watch(ctx context.Context) {
	stop := context.AfterFunc(ctx, func() { t.Cancel(ctx.Err()) })
	t.link.engine.mu.Lock()
	defer t.link.engine.mu.Unlock()
	if t.ended {
		stop()
	} else {
		t.stopWatch = stop
	}
}

// start adds t to its link. Given an error, it ends at once.
func (t *Transfer) start(err error) {
	l := t.link
	l.unfinished++
	if l.closed {
		err = errLinkClosed
	}
	if err == nil {
		err = l.protocol.Begin(&t.call)
	}
	if err != nil {
		t.err = err
		t.notifying = t.length == 0 && t.spec.Tag != 0
		t.conclude()
		return
	}
	l.live++
	l.expectAnswer()
	t.started = l.lastStart
	t.enqueue(t.length)
	t.proceed()
	l.activate()
}

// enqueue counts bytes as waiting to be posted.
func (t *Transfer) enqueue(bytes int) {
	l := t.link
	t.queued += bytes
	l.pace.queued += bytes
	if !t.node.Listed() && bytes > 0 {
		l.chunkQueue.Push(t, &t.node)
	}
	l.markChanged()
}

// proceed sends t's notice, or ends t, once nothing of it is in flight or queued.
func (t *Transfer) proceed() {
	l := t.link
	switch {
	case t.inFlight > 0 || t.node.Listed() || t.ended:
	case t.err == nil && t.spec.Tag != 0 && !t.notifying:
		t.notifying = true
		l.protocol.Rest(&t.call)
		l.protocol.Notify(&t.call, t.spec.Tag)
	case t.err != nil || t.complete():
		if t.err == nil {
			l.live--
		}
		t.ended = true
		l.protocol.End(&t.call)
		if t.complete() && !errors.Is(t.err, ErrStopped) { // a cancel that came too late to prevent anything has no effect
			t.err = nil
		}
		t.conclude()
	}
}

func (t *Transfer) complete() bool {
	return t.Arrived() == t.length && (t.delivered || t.spec.Tag == 0)
}

// Notified is for package protocol.
func (t *Transfer) Notified() {
	t.delivered = true
	t.proceed()
}

// conclude makes t's result final, after the fence and the flush that the result may promise.
func (t *Transfer) conclude() {
	l := t.link
	t.ended = true
	t.forgetFailures()
	if t.segments != nil {
		segmentLists.Put(t.segments)
		t.segments = nil
	}
	if t.stopWatch != nil {
		t.stopWatch()
	}
	if t.err != nil && errors.Is(t.err, ErrPeerGone) {
		l.afterLoss(t.err, t.flush)
	} else {
		t.flush(t.err)
	}
}

// flush finishes t with err, once CUDA can see what it has read.
func (t *Transfer) flush(err error) {
	if t.spec.Op != efa.OpRead || t.Arrived() == 0 || t.spec.Local.gpu == nil {
		t.finish(err)
		return
	}
	t.link.engine.afterFlush(func(flushErr error) { t.finish(cmp.Or(err, flushErr)) })
}

func (t *Transfer) finish(err error) {
	l := t.link
	t.err = err
	if err != nil && t.notifying {
		t.err = fmt.Errorf("notify tag %d: %w", t.spec.Tag, err)
	}
	t.unsettled = t.unsettled && t.Arrived() < t.length && l.protocol.OwesFence()
	close(t.done)
	l.unfinished--
	if l.closed {
		l.markChanged()
	}
}

// succeeded counts requests that completed on p.
func (t *Transfer) succeeded(p *path, requests, bytes int) {
	p.answered()
	p.release(requests, bytes)
	p.moved += int64(bytes)
	p.pace.moved += bytes
	p.unexplained = 0
	if counts := &p.card.counts; t.spec.Op == efa.OpWrite {
		counts[Writes] += int64(requests)
		counts[WriteBytes] += int64(bytes)
		t.link.protocol.Wrote(p.remote)
	} else {
		counts[Reads] += int64(requests)
		counts[ReadBytes] += int64(bytes)
		if t.spec.Local.gpu != nil {
			t.link.engine.gpus.written(1 << p.card.index)
		}
	}

	t.arrived.Add(int64(bytes))
	t.inFlight -= requests
	t.forgetFailures()
	if t.spec.Moved != nil && len(t.spec.Moved) == 0 {
		t.spec.Moved <- struct{}{}
	}
	t.proceed()
}

// abort posts no more of t, which ends with err once nothing of it is in flight.
func (t *Transfer) abort(err error) {
	if t.ended || t.err != nil {
		return
	}
	l := t.link
	t.err = err
	l.live--
	l.pace.queued -= t.queued
	t.queued = 0
	l.chunkQueue.Remove(&t.node)
	t.proceed()
}

// Fail aborts t. Its requests that are still in flight after cancelGrace are taken back. The caller
// holds the lock.
func (t *Transfer) Fail(err error) {
	t.abort(err)
	t.cancelledAt = cmp.Or(t.cancelledAt, t.link.engine.now())
}

// Cancel ends t with err, and takes its requests back.
func (t *Transfer) Cancel(err error) {
	t.link.engine.mu.Lock()
	defer t.link.engine.unlock()
	t.Fail(err)
}

// Stop posts no more of t, unless its notice has already left.
func (t *Transfer) Stop() {
	t.link.engine.mu.Lock()
	defer t.link.engine.unlock()
	if !t.call.Announced() {
		t.abort(ErrStopped)
	}
}

// Done is closed when the result is final.
func (t *Transfer) Done() <-chan struct{} { return t.done }

// Arrived returns how many bytes are known to be in place.
func (t *Transfer) Arrived() int { return int(t.arrived.Load()) }

// Len returns how many bytes t was to move.
func (t *Transfer) Len() int { return t.length }

// Result may be called after Done. Settled means that no write of t can land later.
func (t *Transfer) Result() (settled bool, err error) { return !t.unsettled, t.err }

// ArrivedRanges yields the offset and the length of each run that is in place, in order.
// It may be called after Done.
func (t *Transfer) ArrivedRanges(yield func(offset, length int) bool) {
	gaps := append(slices.Clone(t.retries), chunk{position: t.position})
	slices.SortFunc(gaps, func(a, b chunk) int { return cmp.Compare(a.position, b.position) })
	from := 0
	for _, gap := range gaps {
		if gap.position > from && !yield(from, gap.position-from) {
			return
		}
		from = gap.position + gap.len
	}
}
