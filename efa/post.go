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
func (qp *QP) PostSend(wrs ...SendWR) error {
	qp = orClosed(qp)
	qp.mu.Lock()
	err := qp.postSend(wrs)
	qp.mu.Unlock()
	return err
}

func (qp *QP) postSend(wrs []SendWR) error {
	if !qp.canSend {
		return qp.stateError(opPostSend)
	}
	if uint(len(wrs))-1 >= uint(qp.queues.Sends.Room()) { // none, or too many
		if err := qp.findRoom(opPostSend, &qp.queues.Sends, qp.sendCQ, len(wrs)); err != nil || len(wrs) == 0 {
			return err
		}
	}
	batch := qp.sendBatch[:len(wrs)]
	if i, f := qp.rules.flattenSends(batch, wrs); f != noFault {
		return &PostError{Index: i, Err: qp.sendError(f, &wrs[i])}
	}
	return postFailed(opPostSend, qp.queues.PostSend(batch))
}

// PostRecv hands wrs to the device as one batch (ibv_post_recv), under the same
// rules as PostSend. Each takes one message, or one write with immediate. The
// device uses at most the first 65,535 bytes of a buffer, which is more than any
// message.
func (qp *QP) PostRecv(wrs ...RecvWR) error {
	qp = orClosed(qp)
	qp.mu.Lock()
	err := qp.postRecv(wrs)
	qp.mu.Unlock()
	return err
}

func (qp *QP) postRecv(wrs []RecvWR) error {
	if !qp.canRecv {
		return qp.stateError(opPostRecv)
	}
	if uint(len(wrs))-1 >= uint(qp.queues.Recvs.Room()) {
		if err := qp.findRoom(opPostRecv, &qp.queues.Recvs, qp.recvCQ, len(wrs)); err != nil || len(wrs) == 0 {
			return err
		}
	}
	batch := qp.recvBatch[:len(wrs)]
	if i, f := qp.rules.flattenRecvs(batch, wrs); f != noFault {
		return &PostError{Index: i, Err: qp.recvError(f, &wrs[i])}
	}
	return postFailed(opPostRecv, qp.queues.PostRecv(batch))
}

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

// findRoom learns what cq has completed, and says whether n more requests fit.
func (qp *QP) findRoom(op string, ledger *work.Ledger, cq *CQ, n int) error {
	if n > int(ledger.Depth) {
		return invalid(op, "a batch of %d can never fit a queue of %d; split it, or create the QP deeper", n, ledger.Depth)
	}
	if n > cq.settle(ledger) {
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
