package efa

import (
	"syscall"

	"github.com/efa-go/verbs/internal/work"
)

const (
	opPostSend = "post send"
	opPostRecv = "post receive"
)

// PostSend hands wrs to the device as one batch (ibv_wr_start to ibv_wr_complete):
// if it returns an error, none was posted. The requests and their inline bytes may
// be reused at once; the memory that their SGEs name belongs to the device until
// the completion is polled. SRD keeps no order, within a batch or between batches.
//
// A batch that does not fit now gives [ErrQueueFull], and a request that is at
// fault a [*PostError]. A slot comes back when its completion is polled.
func (qp *QP) PostSend(wrs ...SendWR) (err error) {
	qp = orClosed(qp)
	qp.mu.Lock()
	if !qp.canSend || !fits(len(wrs), &qp.queues.Sends) {
		if err := qp.admit(opPostSend, qp.canSend, &qp.queues.Sends, qp.sendCQ, len(wrs)); err != nil || len(wrs) == 0 {
			qp.mu.Unlock()
			return err
		}
	}
	i, f := qp.rules.flattenPlain(qp.sendBatch, wrs), noFault
	if i < len(wrs) {
		i, f = qp.rules.flattenSends(qp.sendBatch, wrs, i)
	}
	switch {
	case f != noFault:
		err = &PostError{Index: i, Err: qp.sendError(f, &wrs[i])}
	case qp.queues.Direct():
		qp.queues.PushSends(qp.sendBatch[:len(wrs)])
	default:
		err = postFailed(opPostSend, qp.queues.PostSends(qp.sendBatch[:len(wrs)]))
	}
	qp.mu.Unlock()
	return err
}

// PostRecv hands wrs to the device as one batch (ibv_post_recv), under the same
// rules as PostSend. Each takes one message, or one write with immediate. The
// device uses at most the first 65,535 bytes of a buffer, which is more than any
// message.
func (qp *QP) PostRecv(wrs ...RecvWR) (err error) {
	qp = orClosed(qp)
	qp.mu.Lock()
	if !qp.canRecv || !fits(len(wrs), &qp.queues.Recvs) {
		if err := qp.admit(opPostRecv, qp.canRecv, &qp.queues.Recvs, qp.recvCQ, len(wrs)); err != nil || len(wrs) == 0 {
			qp.mu.Unlock()
			return err
		}
	}
	switch i, f := qp.rules.flattenRecvs(qp.recvBatch, wrs); {
	case f != noFault:
		err = &PostError{Index: i, Err: qp.recvError(f, &wrs[i])}
	case qp.queues.Direct():
		qp.queues.PushRecvs(qp.recvBatch[:len(wrs)])
	default:
		err = postFailed(opPostRecv, qp.queues.PostRecvs(qp.recvBatch[:len(wrs)]))
	}
	qp.mu.Unlock()
	return err
}

// fits reports whether n is at least one, and is known to fit.
func fits(n int, ledger *work.Ledger) bool { return uint(n)-1 < uint(ledger.Room()) }

// SendRoom returns how many more requests PostSend would take now, if the QP is
// ready to send. It is zero after Close.
func (qp *QP) SendRoom() int {
	qp = orClosed(qp)
	return qp.room(&qp.queues.Sends, qp.sendCQ)
}

// RecvRoom is like SendRoom, for PostRecv.
func (qp *QP) RecvRoom() int {
	qp = orClosed(qp)
	return qp.room(&qp.queues.Recvs, qp.recvCQ)
}

func (qp *QP) room(ledger *work.Ledger, cq *CQ) int {
	qp.mu.Lock()
	defer qp.mu.Unlock()
	if !qp.alive {
		return 0
	}
	return cq.settle(ledger)
}

// admit says why a queue does not take n more requests, once it has learnt what cq has
// completed.
func (qp *QP) admit(op string, ready bool, ledger *work.Ledger, cq *CQ, n int) error {
	switch {
	case !ready:
		return qp.stateError(op)
	case n > int(ledger.Depth):
		return invalid(op, "a batch of %d can never fit a queue of %d; split it, or create the QP deeper", n, ledger.Depth)
	case n > cq.settle(ledger):
		return ErrQueueFull
	}
	return nil
}

func (qp *QP) stateError(op string) error {
	if !qp.alive {
		return qp.res.closedError(op)
	}
	if qp.raw.State == QPStateErr {
		return invalid(op, "the QP is in the error state; replace it, or move it to RESET and call Prepare")
	}
	return invalid(op, "the QP is in state %v; call Prepare first", qp.raw.State)
}

func postFailed(op string, errno syscall.Errno) error {
	if errno == 0 {
		return nil
	}
	return failed(op, errno)
}
