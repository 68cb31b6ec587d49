//go:build linux

package model

import (
	"slices"
	"syscall"

	"github.com/efa-go/verbs"
	"github.com/efa-go/verbs/efasim/internal/ring"
)

type move struct{ from, to verbs.QPState }

// moves gives each change of state its attributes. Beside these, any state may
// move to RESET, and any other to ERR, with none.
var moves = map[move]struct{ required, optional verbs.QPAttrMask }{
	{verbs.QPStateReset, verbs.QPStateInit}: {required: verbs.QPAttrPKeyIndex | verbs.QPAttrPort | verbs.QPAttrQKey},
	{verbs.QPStateInit, verbs.QPStateInit}:  {optional: verbs.QPAttrPKeyIndex | verbs.QPAttrPort | verbs.QPAttrQKey},
	{verbs.QPStateInit, verbs.QPStateRTR}:   {optional: verbs.QPAttrPKeyIndex | verbs.QPAttrQKey},
	{verbs.QPStateRTR, verbs.QPStateRTS}:    {verbs.QPAttrSQPSN, verbs.QPAttrCurState | verbs.QPAttrQKey | verbs.QPAttrRNRRetry},
	{verbs.QPStateRTS, verbs.QPStateRTS}:    {optional: verbs.QPAttrCurState | verbs.QPAttrQKey},
	{verbs.QPStateRTS, verbs.QPStateSQD}:    {optional: verbs.QPAttrEnSQDAsyncNotify},
	{verbs.QPStateSQD, verbs.QPStateSQD}:    {optional: verbs.QPAttrPKeyIndex | verbs.QPAttrQKey},
	{verbs.QPStateSQD, verbs.QPStateRTS}:    {optional: verbs.QPAttrCurState | verbs.QPAttrQKey},
}

func (m move) legal() bool {
	_, listed := moves[m]
	return listed || m.to == verbs.QPStateReset || m.to == verbs.QPStateErr && m.from != verbs.QPStateReset
}

// QPAttr is what the card keeps of a QP's attributes.
type QPAttr struct {
	State     verbs.QPState
	QKey, PSN uint32
	RNRRetry  uint8
}

// QPChange sets the attributes that Mask names.
type QPChange struct {
	QPAttr
	Mask verbs.QPAttrMask
	From verbs.QPState // as the driver believes, if Mask has CurState
}

// ModifyQP changes a QP. A driver does not learn that a QP is broken, so a
// move to RESET or ERR works whatever state it believes the QP to be in.
func (c *Card) ModifyQP(num uint32, change QPChange) error {
	q, err := c.dev.findQP(num)
	if err != nil {
		return err
	}
	has := func(attr verbs.QPAttrMask) bool { return change.Mask&attr != 0 }
	stops := change.State == verbs.QPStateReset || change.State == verbs.QPStateErr
	if has(verbs.QPAttrState) && !(move{q.state, change.State}).legal() ||
		has(verbs.QPAttrCurState) && change.From != q.state && !stops ||
		has(verbs.QPAttrRNRRetry) && change.RNRRetry > rnrForever {
		return syscall.EINVAL
	}
	if has(verbs.QPAttrQKey) {
		q.qkey = change.QKey
	}
	if has(verbs.QPAttrSQPSN) {
		q.psn = change.PSN
	}
	if has(verbs.QPAttrRNRRetry) {
		q.rnrRetry = change.RNRRetry
	}
	if has(verbs.QPAttrState) {
		q.enter(change.State)
	}
	return nil
}

// QueryQP returns a QP's attributes, and whether it is in SQD with requests outstanding.
func (c *Card) QueryQP(num uint32) (attr QPAttr, draining bool, err error) {
	q, err := c.dev.findQP(num)
	if err != nil {
		return attr, false, err
	}
	return QPAttr{State: q.state, QKey: q.qkey, PSN: q.psn, RNRRetry: q.rnrRetry}, q.state == verbs.QPStateSQD && q.outstanding > 0, nil
}

func (q *qp) enter(state verbs.QPState) {
	if state == verbs.QPStateSQD {
		q.fetch()
	}
	q.state = state
	switch state {
	case verbs.QPStateErr:
		q.failWaiters(ring.NoSuchQP)
		q.withdraw()
		if !q.cfg.FlushAtDestroy {
			q.flush()
		}
	case verbs.QPStateReset:
		q.failWaiters(ring.PeerReset)
		q.withdraw()
		q.sq.reset()
		q.rq.reset()
		// libefa clears its counters at a reset, but keeps its phase.
		q.broken = false
		q.phaseKnown = false
		q.rnrRetry = rnrForever
		q.withdrawn = nil
	}
}

// markBroken fails a QP whose queue has garbage that no completion can describe. The QP
// enters ERR only at the next fetchAll, since its requests may be in use now.
func (q *qp) markBroken(why string) {
	if !q.broken {
		q.broken = true
		q.tracef(q.dev, "QP %d: %s", q.num, why)
		if q.onAsyncEvent != nil {
			q.onAsyncEvent(verbs.EventQPFatal)
		}
	}
}

// accepts reports whether the QP takes packets.
func (q *qp) accepts() bool {
	return !q.broken && (q.state == verbs.QPStateRTR || q.state == verbs.QPStateRTS || q.state == verbs.QPStateSQD)
}

// flush completes all of the QP's requests and receives as flushed.
func (q *qp) flush() {
	q.fetchPosted()
	q.withdraw()
	for i := range q.withdrawn {
		q.post(&q.withdrawn[i])
	}
	q.withdrawn = nil
	for q.hasReceive() {
		if recv, ok := q.takeReceive(); ok {
			q.post(&ring.Completion{ID: uint64(recv.id), Recv: true, Status: ring.Flushed})
		}
	}
}

// withdraw takes the QP's requests out of the fabric, and keeps their flush completions
// in q.withdrawn. Completions of requests that have already ended are written first.
func (q *qp) withdraw() {
	q.done = slices.DeleteFunc(q.done, func(c completion) bool {
		if c.qp == q {
			c.write()
		}
		return c.qp == q
	})
	if q.outstanding == 0 {
		return
	}
	q.unblock()
	q.active = without(q.active, q)
	take := func(r *request) bool {
		if r.qp != q {
			return false
		}
		q.withdrawn = append(q.withdrawn, ring.Completion{ID: r.ID, Op: r.Op, Status: ring.Flushed})
		r.keepIfLate()
		q.recycle(r)
		return true
	}
	for q.ready.head != nil {
		take(q.ready.pop())
	}
	q.delayed = slices.DeleteFunc(q.delayed, take)
	q.held = slices.DeleteFunc(q.held, take)
	q.outstanding = 0
}
