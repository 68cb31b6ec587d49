package engine

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"sync/atomic"

	"github.com/efa-go/verbs/efa"
	"github.com/efa-go/verbs/helpers/internal/wire"
)

// ErrStopped ends a transfer that Stop was called on.
var ErrStopped = errors.New("efa: the transfer was stopped")

// Spec describes a transfer that has been checked. With no bytes it only sends its Tag.
type Spec struct {
	Op     efa.Op
	Local  *Memory
	Offset int // added to each segment's Local
	Remote wire.Region
	// Len is the segments' bytes in all, and Chunks how many requests of ChunkSize they
	// make. A Transfer counts its copy of Chunks down as it posts.
	Len, Chunks int
	Tag         wire.Tag
	// Blocking lets Start spin for the first completion itself. It is for a transfer of one
	// request, whose caller is about to wait anyway.
	Blocking bool
	// Moved, if not nil, gets a value when more bytes have arrived. Its capacity must be 1.
	Moved chan struct{}
}

// Transfer posts its segments in chunks, and then its message, if it has one. It keeps only
// a cursor, and no record of each chunk: a byte before the cursor has arrived, unless it
// is in flight or in retries.
type Transfer struct {
	link      *Link
	spec      Spec
	done      chan struct{}
	arrived   atomic.Int64 // bytes
	started   instant
	index     int         // in link.transfers
	toReap    *sendQueue  // the queue that a Blocking Start reads
	stopWatch func() bool // stops watching the context

	segments *[]efa.Segment
	// The cursor is offset bytes into a segment, and position bytes into the transfer.
	segment, offset, position int
	retries                   []chunk // to be posted again
	inFlight                  int
	failedOn                  []*path // the paths that have failed it since its last success

	message   wire.Message
	messaging bool // all bytes have arrived, and only the message is left
	delivered bool // the peer's device has the message

	queue      *queue // the one that it waits in, or nil
	prev, next *Transfer

	err         error   // once set, nothing more is posted
	cancelledAt instant // nonzero if its requests are to be taken back
	unsettled   bool    // one of its writes may still land
	finished    bool
}

// chunk is what one request moves. Position counts along the segments laid end to end.
type chunk struct{ local, remote, position, len int }

var segmentLists = sync.Pool{New: func() any { return new([]efa.Segment) }}

// Start copies segments, posts what it can and returns. The end of ctx cancels the transfer.
func (l *Link) Start(ctx context.Context, spec *Spec, segments []efa.Segment) *Transfer {
	t := &Transfer{link: l, spec: *spec, done: make(chan struct{}), message: wire.Message{Tag: spec.Tag}}
	if spec.Len > 0 {
		t.segments = segmentLists.Get().(*[]efa.Segment)
		*t.segments = append((*t.segments)[:0], segments...)
	}
	err := ctx.Err()
	l.engine.mu.Lock()
	t.start(err)
	l.engine.advance()
	t.spec.Blocking = false
	l.engine.mu.Unlock()
	if ctx.Done() != nil {
		t.watch(ctx) // after the post, so that this overlaps with the device's work
	}
	if t.toReap != nil {
		t.toReap.pollBriefly()
	}
	return t
}

func (t *Transfer) watch(ctx context.Context) {
	stop := context.AfterFunc(ctx, func() { t.Cancel(ctx.Err()) })
	t.link.engine.mu.Lock()
	defer t.link.engine.mu.Unlock()
	if t.finished {
		stop()
	} else {
		t.stopWatch = stop
	}
}

// start adds t to its link. Given an error, it ends at once.
func (t *Transfer) start(err error) {
	l := t.link
	if l.closed {
		err = ErrLinkClosed
	}
	if t.err = err; err != nil {
		t.messaging = t.spec.Len == 0 && t.message.Tag != 0
		t.finish()
		return
	}
	t.started, t.index = l.engine.now(), len(l.transfers)
	l.transfers, l.lastStart = append(l.transfers, t), t.started
	l.live++
	l.users.Add(1)
	if l.notUp > 0 {
		l.probeUnhealthy(t.started)
	}
	if t.spec.Len > 0 {
		l.chunkQueue.push(t)
	}
	t.proceed()
	l.activate()
	l.markChanged()
}

// proceed queues t's message, or finishes t, once nothing of it is in flight or queued.
func (t *Transfer) proceed() {
	switch {
	case t.inFlight > 0 || t.queue != nil:
	case t.err == nil && !t.messaging && t.hasMessage():
		t.messaging = true
		t.link.messageQueue.push(t)
	default:
		t.leave()
		t.finish()
	}
}

func (t *Transfer) hasMessage() bool { return t.message.Tag != 0 || t.message.Kind != wire.Notice }

// leave takes t out of its link.
func (t *Transfer) leave() {
	l := t.link
	last := len(l.transfers) - 1
	l.transfers[last].index = t.index
	l.transfers[t.index] = l.transfers[last]
	l.transfers[last] = nil
	l.transfers = l.transfers[:last]
	if t.err == nil {
		l.live--
	}
	l.users.Done()
}

// finish makes the result final.
func (t *Transfer) finish() {
	// A cancel that came too late to prevent anything has no effect.
	if t.complete() && !errors.Is(t.err, ErrStopped) {
		t.err = nil
	}
	if t.err != nil && t.messaging {
		t.err = fmt.Errorf("notify tag %d: %w", t.message.Tag, t.err)
	}
	if t.segments != nil {
		segmentLists.Put(t.segments)
	}
	if t.stopWatch != nil {
		t.stopWatch()
	}
	t.segments, t.finished = nil, true
	close(t.done)
	if t.message.Kind != wire.Notice {
		t.link.mailboxStateSent(t.err)
	}
}

func (t *Transfer) complete() bool {
	return t.Arrived() == t.spec.Len && (t.delivered || !t.hasMessage())
}

// succeeded counts requests that completed on p.
func (t *Transfer) succeeded(p *path, requests, bytes int) {
	op := t.spec.Op
	if t.messaging {
		op, t.delivered = efa.OpSend, true
	}
	p.card.stats.count(op, requests, bytes)
	p.moved += int64(bytes)
	t.arrived.Add(int64(bytes))
	t.inFlight, t.failedOn = t.inFlight-requests, nil
	if t.spec.Moved != nil && len(t.spec.Moved) == 0 {
		t.spec.Moved <- struct{}{}
	}
	t.proceed()
}

// failed handles a request that failed on p.
func (t *Transfer) failed(p *path, c chunk, class errorClass, err error) {
	switch class {
	case badRequest:
		t.cancel(fmt.Errorf("%v: %w", p, err))
	case noAnswer:
		p.fail(class, err, t.link.engine.now())
	default: // the failure may be this request's alone, so other transfers wait for a probe of p
		p.fail(class, err, 0)
	}
	t.requeue(p, c, class != badRequest)
}

// requeue queues a request that did not succeed to be posted again, unless t is ending.
// mayLand means that the network may still hold it.
func (t *Transfer) requeue(p *path, c chunk, mayLand bool) {
	t.inFlight--
	queue := &t.link.messageQueue
	if !t.messaging {
		queue, t.retries = &t.link.chunkQueue, append(t.retries, c)
		t.spec.Chunks++
		t.unsettled = t.unsettled || mayLand && t.spec.Op == efa.OpWrite
	}
	if p.health == down && !slices.Contains(t.failedOn, p) {
		t.failedOn = append(t.failedOn, p)
	}
	if t.err == nil {
		p.card.stats.Retries++
		if t.queue == nil {
			queue.push(t)
		}
	}
	t.proceed()
}

// mayUse reports whether t may post on p while p is up. Once p has failed a request of t,
// t avoids it until a request succeeds elsewhere. So t ends even if p fails every request
// but answers every probe.
func (t *Transfer) mayUse(p *path) bool {
	return (t.messaging || p.card.has(t.spec.Op)) && !slices.Contains(t.failedOn, p)
}

// mayYetUse reports whether t may post on p, now or after a probe. It may not if p is
// known to have failed since t started.
func (t *Transfer) mayYetUse(p *path) bool {
	return t.mayUse(p) && (p.health != down || p.failedAt < t.started)
}

// abort posts no more of t, which ends with err once nothing of it is in flight.
func (t *Transfer) abort(err error) {
	if t.finished || t.err != nil {
		return
	}
	t.err = err
	t.link.live--
	t.queue.remove(t)
	t.proceed()
}

// cancel aborts t. Its requests that are still in flight after cancelGrace are taken back.
func (t *Transfer) cancel(err error) {
	t.abort(err)
	t.cancelledAt = cmp.Or(t.cancelledAt, t.link.engine.now())
}

// Cancel ends t with err, and takes its requests back.
func (t *Transfer) Cancel(err error) {
	t.link.engine.mu.Lock()
	defer t.link.engine.unlock()
	t.cancel(err)
}

// Stop posts no more of t, unless its message has already been posted.
func (t *Transfer) Stop() {
	t.link.engine.mu.Lock()
	defer t.link.engine.unlock()
	if t.message.Seq == 0 {
		t.abort(ErrStopped)
	}
}

// Done is closed when the result is final.
func (t *Transfer) Done() <-chan struct{} { return t.done }

// Arrived returns how many bytes are known to be in place.
func (t *Transfer) Arrived() int { return int(t.arrived.Load()) }

// Len returns how many bytes t was to move.
func (t *Transfer) Len() int { return t.spec.Len }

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
