package hand

import (
	"syscall"

	"github.com/efa-go/verbs/hand/internal/ring"
	"github.com/efa-go/verbs/internal/work"
)

// QP is the posting end of a queue pair.
//
// Each Post method posts all of a batch or none. The batch is not empty, it has been
// checked, and its queue has room.
type QP struct {
	direct   bool
	provider providerQP
	sq       ring.SQ
	rq       ring.RQ
	Sends    work.Queue
	Recvs    work.Queue
}

// Init readies q, in place, for the queue pair in cfg. Its error matches
// errors.ErrUnsupported.
func (q *QP) Init(cfg *work.QP) (err error) {
	*q = QP{
		Sends:    work.NewQueue(cfg.Raw.QPNum, cfg.Cap.MaxSendWR),
		Recvs:    work.NewQueue(cfg.Raw.QPNum, cfg.Cap.MaxRecvWR),
		direct:   cfg.SendRing != nil,
		provider: newProviderQP(cfg),
	}
	q.Recvs.Unsolicited = cfg.Unsolicited
	if !q.direct {
		return nil
	}
	q.sq, err = ring.NewSQ(cfg.SendRing)
	if err != nil {
		return err
	}
	q.rq, err = ring.NewRQ(cfg.RecvRing)
	return err
}

// Attach has the two CQs, which may be one, count q's completions.
func (q *QP) Attach(sendCQ, recvCQ *CQ) {
	sendCQ.attach(&q.Sends, work.Sends)
	recvCQ.attach(&q.Recvs, work.Recvs)
	q.sq.UsePool(q.Sends.Pool)
	q.rq.UsePool(q.Recvs.Pool)
}

// Detach undoes Attach.
func (q *QP) Detach(sendCQ, recvCQ *CQ) {
	sendCQ.queues.Set(q.Sends.QPN, work.Sends, nil)
	recvCQ.queues.Set(q.Recvs.QPN, work.Recvs, nil)
}

// PostRecords posts send requests of any kind.
func (q *QP) PostRecords(batch []work.Send) syscall.Errno {
	if !q.direct {
		return count(&q.Sends, len(batch), q.provider.postRecords(batch))
	}
	q.Sends.Posted += uint32(len(batch))
	q.sq.PostRecords(batch)
	return 0
}

// PostRequests posts send requests that share h.
func (q *QP) PostRequests(h *work.Header, batch []work.Request) syscall.Errno {
	if !q.direct {
		return count(&q.Sends, len(batch), q.provider.postRequests(h, batch))
	}
	q.Sends.Posted += uint32(len(batch))
	q.sq.PostRequests(h, batch)
	return 0
}

// PostSegments posts an RDMA request with h for each segment, with ids from firstID up.
func (q *QP) PostSegments(h *work.Header, from *work.Origins, firstID uint64, batch []work.Segment) syscall.Errno {
	if !q.direct {
		return count(&q.Sends, len(batch), q.provider.postSegments(h, from, firstID, batch))
	}
	q.Sends.Posted += uint32(len(batch))
	q.sq.PostSegments(h, from, firstID, batch)
	return 0
}

// PostRecvs posts receives.
func (q *QP) PostRecvs(batch []work.Recv) syscall.Errno {
	if !q.direct {
		return count(&q.Recvs, len(batch), q.provider.postRecvs(batch))
	}
	q.Recvs.Posted += uint32(len(batch))
	q.rq.Post(batch)
	return 0
}

// count adds n requests to queue if libefa took them, and passes its answer on.
func count(queue *work.Queue, n int, errno syscall.Errno) syscall.Errno {
	if errno == 0 {
		queue.Posted += uint32(n)
	}
	return errno
}

// Rewind restarts at the first slot, after the queue pair has moved to RESET with nothing
// outstanding.
func (q *QP) Rewind() {
	q.sq.Rewind()
	q.rq.Rewind()
}
