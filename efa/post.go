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
// A request takes a slot of the queue and an entry of the CQ, until its completion is polled.
// A batch that does not fit both now gives [ErrQueueFull], and a request that is at fault
// a [*PostError].
func (qp *QP) PostSend(wrs ...SendWR) (err error) {
	if qp == nil || qp.res.isCopy() {
		return orClosed(qp).res.closedError(opPostSend)
	}
	qp.mu.Lock()
	if !qp.canSend || !fits(len(wrs), &qp.queues.Sends) {
		if err := qp.makeRoom(opPostSend, work.Sends, len(wrs)); err != nil || len(wrs) == 0 {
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
//
// Receives leave one entry of their CQ for each send queue on it. A batch that would
// not gives EINVAL, with the size that the CQ needs.
func (qp *QP) PostRecv(wrs ...RecvWR) (err error) {
	if qp == nil || qp.res.isCopy() {
		return orClosed(qp).res.closedError(opPostRecv)
	}
	qp.mu.Lock()
	if !qp.canRecv || !fits(len(wrs), &qp.queues.Recvs) {
		if err := qp.makeRoom(opPostRecv, work.Recvs, len(wrs)); err != nil || len(wrs) == 0 {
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
