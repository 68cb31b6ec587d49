package hand

import (
	"syscall"

	"github.com/efa-go/verbs/hand/internal/ring"
	"github.com/efa-go/verbs/internal/work"
)

// QP is the posting end of a queue pair.
type QP struct {
	Sends    work.Ledger
	direct   bool
	provider providerQP
	sq       ring.SQ
	rq       ring.RQ
	Recvs    work.Ledger
}

// Init readies q, in place, for the queue pair in cfg. Its error matches
// errors.ErrUnsupported.
func (q *QP) Init(cfg *work.QP) (err error) {
	*q = QP{
		Sends:    work.Ledger{QPN: cfg.Raw.QPNum, Depth: cfg.Cap.MaxSendWR},
		Recvs:    work.Ledger{QPN: cfg.Raw.QPNum, Depth: cfg.Cap.MaxRecvWR, Unsolicited: cfg.Unsolicited},
		direct:   cfg.SendRing != nil,
		provider: newProviderQP(cfg),
	}
	if !q.direct {
		return nil
	}
	if q.sq, err = ring.NewSQ(cfg.SendRing); err != nil {
		return err
	}
	q.rq, err = ring.NewRQ(cfg.RecvRing)
	return err
}

// PostSend posts all of batch or none. The batch is not empty, and q.Sends has
// room for it. The records are used up.
func (q *QP) PostSend(batch []work.Send) syscall.Errno {
	if q.direct {
		q.sq.Post(&q.Sends, batch)
		return 0
	}
	errno := q.provider.postSend(batch)
	if errno == 0 {
		q.Sends.Posted += uint32(len(batch))
	}
	return errno
}

// PostRecv is like PostSend, for q.Recvs.
func (q *QP) PostRecv(batch []work.Recv) syscall.Errno {
	if q.direct {
		q.rq.Post(&q.Recvs, batch)
		return 0
	}
	errno := q.provider.postRecv(batch)
	if errno == 0 {
		q.Recvs.Posted += uint32(len(batch))
	}
	return errno
}

// Rewind follows the queue pair's move to RESET, with nothing outstanding.
func (q *QP) Rewind() {
	q.sq.Rewind()
	q.rq.Rewind()
}
