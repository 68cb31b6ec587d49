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

// Direct reports which of the two sets of methods below serves q. Each posts all of a
// batch or none; the batch is not empty, its ledger has room, and its records are used up.
// They are apart so that the direct ones cost no call of their own.
func (q *QP) Direct() bool { return q.direct }

// PushSends posts on the direct path.
func (q *QP) PushSends(batch []work.Send) { q.sq.Post(&q.Sends, batch) }

// PushRecvs posts on the direct path.
func (q *QP) PushRecvs(batch []work.Recv) { q.rq.Post(&q.Recvs, batch) }

// PostSends posts on the provider path.
func (q *QP) PostSends(batch []work.Send) syscall.Errno {
	errno := q.provider.postSend(batch)
	if errno == 0 {
		q.Sends.Posted += uint32(len(batch))
	}
	return errno
}

// PostRecvs posts on the provider path.
func (q *QP) PostRecvs(batch []work.Recv) syscall.Errno {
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
