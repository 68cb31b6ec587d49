//go:build linux

package model

import (
	"slices"
	"syscall"

	"golang.org/x/sys/unix"

	"github.com/efa-go/verbs"
	"github.com/efa-go/verbs/efasim/internal/abi"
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

func (q *qp) mayMove(to verbs.QPState, mask verbs.QPAttrMask) bool {
	rule, ok := moves[move{q.state, to}]
	ok = ok || to == verbs.QPStateReset || to == verbs.QPStateErr && q.state != verbs.QPStateReset
	allowed := (verbs.QPAttrState | rule.required | rule.optional) &^ when(q.ud, verbs.QPAttrRNRRetry)
	return ok && mask&rule.required == rule.required && mask&^allowed == 0
}

func (c *command) modifyQP() error {
	var req abi.ModifyQP
	c.In(abi.AttrCoreIn, &req)
	q, err := find[*qp](c, req.Handle)
	if err != nil {
		return err
	}
	mask, to := verbs.QPAttrMask(req.Mask), q.state
	if mask&verbs.QPAttrState != 0 {
		to = verbs.QPState(req.State)
	}
	c.notef(" %d from %v to %v", q.num, q.state, to)
	if err := q.checkModify(&req, to); err != nil {
		return err
	}
	if mask&verbs.QPAttrQKey != 0 {
		q.qkey = req.QKey
	}
	if mask&verbs.QPAttrSQPSN != 0 {
		q.psn = req.PSN
	}
	if mask&verbs.QPAttrRNRRetry != 0 {
		q.rnrRetry = req.RNRRetry
	}
	q.enter(to)
	return nil
}

// checkModify refuses as the kernel's core does, then the driver, then the card.
func (q *qp) checkModify(req *abi.ModifyQP, to verbs.QPState) error {
	const privilegedQKey = 1 << 31
	const supported = verbs.QPAttrState | verbs.QPAttrCurState | verbs.QPAttrEnSQDAsyncNotify | verbs.QPAttrPKeyIndex |
		verbs.QPAttrPort | verbs.QPAttrQKey | verbs.QPAttrSQPSN | verbs.QPAttrRNRRetry
	mask := verbs.QPAttrMask(req.Mask)
	switch {
	case mask&verbs.QPAttrPort != 0 && req.Port != onlyPort:
		return syscall.EINVAL
	case mask&verbs.QPAttrQKey != 0 && req.QKey >= privilegedQKey && !q.client.proc.Capable(unix.CAP_NET_RAW):
		return syscall.EPERM
	case mask&^supported != 0:
		return syscall.EOPNOTSUPP
	case !q.mayMove(to, mask):
		return syscall.EINVAL
	case mask&verbs.QPAttrPKeyIndex != 0 && req.PKeyIndex != 0:
		return syscall.EOPNOTSUPP
	case mask&verbs.QPAttrCurState != 0 && verbs.QPState(req.CurState) != q.state,
		mask&verbs.QPAttrRNRRetry != 0 && req.RNRRetry > rnrForever:
		return syscall.EINVAL
	}
	return nil
}

func (q *qp) enter(state verbs.QPState) {
	if state == verbs.QPStateSQD {
		q.fetch()
	}
	q.state = state
	switch state {
	case verbs.QPStateErr:
		q.turnAway(ring.NoSuchQP)
		q.withdraw()
		if !q.cfg.FlushAtDestroy {
			q.flush()
		}
	case verbs.QPStateReset:
		q.turnAway(ring.PeerReset)
		q.withdraw()
		q.sq.reset()
		q.rq.reset()
		// libefa clears its counters at a reset, but keeps its phase.
		q.broken, q.phaseKnown, q.rnrRetry, q.withdrawn = false, false, rnrForever, nil
	}
}

// breakDown answers garbage in a queue that no completion can describe. The QP
// enters ERR at the next look, since its requests may be in use now.
func (q *qp) breakDown(why string) {
	if !q.broken {
		q.broken = true
		q.tracef(q.dev, "QP %d: %s", q.num, why)
		q.raise(q.context, verbs.EventQPFatal)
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

// withdraw takes the QP's requests out of the fabric, and keeps what a flush
// would say of them. What has already happened is reported first.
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
