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
// A batch costs least when its requests have one destination and operation, and one SGE
// each. A send of no bytes goes inline, and its SGEs are not read.
//
// A batch that does not fit now gives [ErrQueueFull], and a request that is at
// fault a [*PostError]. A slot comes back when its completion is polled.
func (qp *QP) PostSend(wrs ...SendWR) (err error) {
	if qp == nil || qp.res.isCopy() {
		return orClosed(qp).res.closedError(opPostSend)
	}
	qp.mu.Lock()
	if !qp.canSend || !fits(len(wrs), &qp.queues.Sends) {
		if err := qp.checkRoom(opPostSend, qp.canSend, &qp.queues.Sends, qp.sendCQ, len(wrs)); err != nil || len(wrs) == 0 {
			qp.mu.Unlock()
			return err
		}
	}
	if qp.rules.uniform(wrs) {
		err = postFailed(opPostSend, qp.queues.PostRequests(&qp.rules.last.header, requests(wrs)))
	} else {
		err = qp.postVaried(wrs)
	}
	qp.mu.Unlock()
	return err
}

// postVaried posts a batch that uniform refused. If only its route was new, it is still posted
// from the caller's slice. Any other batch is encoded into qp.sendBatch first.
func (qp *QP) postVaried(wrs []SendWR) error {
	p, first := &qp.rules, &wrs[0]
	if first.list.count == 1 && !p.last.matches(first.Op, &first.Dest, first.Flags, first.Hints) &&
		p.setRoute(first.Op, &first.Dest, first.Flags, first.Hints) == noFault && p.uniform(wrs) {
		return postFailed(opPostSend, qp.queues.PostRequests(&p.last.header, requests(wrs)))
	}
	if len(wrs) > len(qp.sendBatch) {
		qp.sendBatch = make([]work.Send, qp.queues.Sends.Depth)
	}
	if i, f := p.encodeSends(qp.sendBatch, wrs); f != noFault {
		return &PostError{Index: i, Err: qp.sendError(f, &wrs[i])}
	}
	return postFailed(opPostSend, qp.queues.PostRecords(qp.sendBatch[:len(wrs)]))
}

// PostRecv hands wrs to the device as one batch (ibv_post_recv), under the same
// rules as PostSend. Each takes one message, or one write with immediate. The
// device uses at most the first 65,535 bytes of a buffer, which is more than any
// message.
func (qp *QP) PostRecv(wrs ...RecvWR) (err error) {
	if qp == nil || qp.res.isCopy() {
		return orClosed(qp).res.closedError(opPostRecv)
	}
	qp.mu.Lock()
	if !qp.canRecv || !fits(len(wrs), &qp.queues.Recvs) {
		if err := qp.checkRoom(opPostRecv, qp.canRecv, &qp.queues.Recvs, qp.recvCQ, len(wrs)); err != nil || len(wrs) == 0 {
			qp.mu.Unlock()
			return err
		}
	}
	if i, f := qp.rules.encodeRecvs(qp.recvBatch, wrs); f != noFault {
		err = &PostError{Index: i, Err: qp.recvError(f, &wrs[i])}
	} else {
		err = postFailed(opPostRecv, qp.queues.PostRecvs(qp.recvBatch[:len(wrs)]))
	}
	qp.mu.Unlock()
	return err
}

// fits reports whether n is at least one, and is known to fit.
func fits(n int, queue *work.Queue) bool { return uint(n)-1 < uint(queue.Room()) }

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

func (qp *QP) room(queue *work.Queue, cq *CQ) int {
	if qp.res.isCopy() {
		return 0
	}
	qp.mu.Lock()
	defer qp.mu.Unlock()
	if !qp.alive {
		return 0
	}
	return cq.refresh(queue)
}

// checkRoom is the slow path of a post. It updates the queue's room from cq, and returns an
// error if the queue is not ready or cannot take n more requests.
func (qp *QP) checkRoom(op string, ready bool, queue *work.Queue, cq *CQ, n int) error {
	switch {
	case !ready:
		return qp.stateError(op)
	case n > int(queue.Depth):
		return invalid(op, "a batch of %d can never fit a queue of %d; split it, or create the QP deeper", n, queue.Depth)
	case n > cq.refresh(queue):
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
