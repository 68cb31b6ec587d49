package engine

import (
	"math/rand/v2"

	"github.com/efa-go/verbs/efa"
)

// queuePair is a prepared QP and the CQ that only it uses.
type queuePair struct {
	cq   *efa.CQ
	qp   *efa.QP
	qkey uint32
}

// open creates the CQ and the QP. After a failure Close frees what was made.
func (q *queuePair) open(c *card, entries int, cfg efa.QPConfig) (err error) {
	if c.engine.cfg.Direct {
		q.cq, err = c.dev.CreateCQEx(efa.CQExConfig{Entries: entries, Direct: true})
	} else {
		q.cq, err = c.dev.CreateCQ(efa.CQConfig{Entries: entries})
	}
	if err != nil {
		return err
	}
	cfg.SendCQ, cfg.RecvCQ = q.cq, q.cq
	if q.qp, err = c.pd.CreateQP(cfg); err != nil {
		return err
	}
	// A random qkey keeps out messages for an earlier QP that had this number.
	q.qkey = uint32(rand.Int32())
	return q.qp.Prepare(efa.PrepareConfig{QKey: q.qkey})
}

func (q *queuePair) Close() error {
	if err := q.qp.Close(); err != nil {
		return err
	}
	return q.cq.Close()
}
