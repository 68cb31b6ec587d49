package efa

// libefa crashes, or corrupts another QP, when it polls a completion of a QP that was
// reset, or destroyed and its number reused. So no QP is reset or replaced while a
// CQ's ring may hold a completion of it.

import (
	"fmt"
	"slices"
	"syscall"
	"time"

	"github.com/efa-go/verbs"
	"github.com/efa-go/verbs/internal/work"
)

const (
	// How long a flush may make no progress. Close can afford to give up early, as it
	// drains the CQs afterwards; a reset has to refuse.
	closeTimeout = 20 * time.Millisecond
	resetTimeout = time.Second

	// maxSubCQs is an upper bound on the rings that part 0xefa0 spreads a CQ over.
	maxSubCQs = 8

	causeStaleCQ = "the CQ may hold completions of a closed QP, which this rdma-core cannot pass over safely; " +
		"use a new CQ, or rdma-core 59 or later"
)

// Close frees the QP (ibv_destroy_qp). Once it returns nil, the device no longer
// touches the buffers of the QP's requests. Those in flight are abandoned, and the QP's
// unread completions are discarded; its CQs keep those of other QPs, and stay usable.
func (qp *QP) Close() error {
	qp = orClosed(qp)
	return qp.res.closeQueue(func() error {
		qp.mu.Lock()
		defer qp.mu.Unlock()
		qp.alive = false
		qp.canSend = false
		qp.canRecv = false
		// Whatever a failed flush leaves behind, destroy drains.
		left, _ := qp.flush(closeTimeout)
		return qp.destroy(left)
	})
}

func (qp *QP) reset(attr QPAttr, mask QPAttrMask) error {
	if err := qp.checkAttr(attr, mask); err != nil {
		return err
	}
	if mask&^QPAttrCurState != QPAttrState {
		return invalid(opModifyQP, "a move to RESET takes no other attribute; use the mask QPAttrState")
	}
	left, err := qp.flush(resetTimeout)
	if err != nil {
		return err
	}
	if left > 0 {
		return &Error{Op: opModifyQP, Errno: syscall.EBUSY, Cause: fmt.Sprintf("%d requests cannot be flushed, because the device does that "+
			"only when a QP is destroyed; close the QP and create another", left)}
	}
	if err := qp.modify(attr, QPAttrState); err != nil {
		return err
	}
	qp.queues.Rewind()
	for _, cq := range qp.cqs() {
		cq.mu.Lock()
		cq.discard(qp.num)
		cq.mu.Unlock()
	}
	return nil
}

// flush moves the QP to ERR and reads its CQs into their backlogs, until all its
// requests have completed or none has for timeout. It returns how many are left.
// Each request has claimed an entry, so the flush cannot overflow a CQ.
func (qp *QP) flush(timeout time.Duration) (left uint32, err error) {
	if qp.raw.State == QPStateReset {
		return 0, nil
	}
	left = qp.outstanding()
	if left == 0 && !qp.queues.Recvs.Unsolicited {
		return left, nil
	}
	if err := qp.modify(QPAttr{State: QPStateErr}, QPAttrState); err != nil {
		return left, err
	}
	for progress := time.Now(); ; time.Sleep(20 * time.Microsecond) {
		expired := time.Since(progress) > timeout
		now := qp.outstanding()
		if now == 0 || now == left && expired {
			return now, nil
		}
		if now < left {
			left = now
			progress = time.Now()
		}
	}
}

// outstanding drains the CQs' rings, and counts the requests that have not completed.
func (qp *QP) outstanding() (requests uint32) {
	for i := range qp.feeders {
		f := &qp.feeders[i]
		f.cq.mu.Lock()
		f.setRoom(0) // so that no other QP waits through the flush for f's spare entries
		if f.cq.pollable {
			f.cq.drain()
			requests += f.queue.Outstanding()
		}
		f.cq.mu.Unlock()
	}
	return requests
}

// drain moves all that the ring held when it was called to the backlog. It ends even while
// more completions keep coming.
func (cq *CQ) drain() (dropped uint32) {
	dropped = cq.readAhead(cq.config.Entries * maxSubCQs)
	if cq.own != nil && cq.hasNews() {
		cq.own.events.wake() // a completion that was taken this early may raise no event
	}
	return dropped
}

// discard drops a QP's completions from the backlog.
func (cq *CQ) discard(qpn uint32) {
	cq.backlog = slices.DeleteFunc(cq.backlog, func(wc WC) bool { return wc.QPN == qpn })
}

// destroy frees the raw QP. left counts its outstanding requests, which the device may flush
// only now. Their completions are drained before anyone else polls, or gets the QP's number.
func (qp *QP) destroy(left uint32) error {
	qp.ctx.numbering.Lock()
	defer qp.ctx.numbering.Unlock()
	allPolled := true
	if left > 0 && !featureIdleSubCQs.inLibrary() {
		var closeIdle func()
		allPolled, closeIdle = qp.occupySubCQs()
		defer closeIdle()
	}

	defer qp.lockCQs()()
	qp.ctx.qps.remove(qp.raw)
	if err := qp.ctx.unlessLost(verbs.DestroyQP(qp.raw)); err != nil {
		return err
	}
	var drained uint32
	for _, cq := range qp.cqs() {
		if left > 0 {
			drained += cq.drain()
		}
		cq.discard(qp.num)
	}
	qp.queues.Detach(&qp.sendCQ.queue, &qp.recvCQ.queue)
	qp.feeders[work.Sends].detach()
	qp.feeders[work.Recvs].detach()
	qp.sendBatch = nil
	qp.recvBatch = nil
	if !allPolled && drained < left {
		qp.sendCQ.stale = true
		qp.recvCQ.stale = true
	}
	return nil
}

// occupySubCQs puts idle QPs on qp's CQs. Before release 59, libefa does not look at a
// ring that no QP reports to, so a closed QP's completions would stay there until the next
// QP. It reports whether it could make as many as that takes.
func (qp *QP) occupySubCQs() (ok bool, closeIdle func()) {
	wanted := 1
	if qp.ctx.attr.VendorPartID == firstPart {
		wanted = maxSubCQs
	}
	idle := QPConfig{
		SendCQ: qp.sendCQ, RecvCQ: qp.recvCQ, Type: QPTypeUD, SendOps: SendOpSend,
		MaxSendWR: 1, MaxRecvWR: 1, MaxSendSGE: 1, MaxRecvSGE: 1,
	}
	var added []*verbs.QP
	for range wanted {
		if raw, _, err := createRawQP(qp.rules.pd, &idle); err == nil {
			added = append(added, raw)
		}
	}
	return len(added) == wanted, func() {
		defer qp.lockCQs()()
		for _, raw := range added {
			_ = verbs.DestroyQP(raw) // if the device is failing, closing the PD will say so
		}
	}
}
