//go:build bench

package main

import (
	"time"

	"github.com/efa-go/verbs"
)

// verbsLoop posts RDMA writes and polls through package verbs, with a cgo call for each
// verb. Package efa only makes and frees its objects.
type verbsLoop struct {
	*goLoop
	qp  *verbs.QPEx
	cq  *verbs.CQ
	ah  *verbs.AH
	wcs []verbs.WC
}

func openVerbs(device string, w workload) (loop, error) {
	l := &verbsLoop{goLoop: newGoLoop(device, w, goStyle{}), wcs: make([]verbs.WC, w.batch)}
	l.note(l.goLoop.ah.Control(func(raw *verbs.AH) error {
		l.ah = raw
		return nil
	}))
	l.note(l.queuePairs[0].Control(func(raw *verbs.QP) (err error) {
		l.cq = raw.SendCQ
		l.qp, err = verbs.QPToQPEx(raw)
		return err
	}))
	return l, l.err
}

func (l *verbsLoop) post() (time.Duration, error) {
	qp, qpn, base, lkey, rkey := l.qp, l.queuePairs[0].Num(), l.mr.Addr(), l.mr.LKey(), l.mr.RKey()
	start := time.Since(epoch)
	for id := 0; id < l.perQP; {
		l.note(verbs.WRStart(qp))
		qp.WRFlags = verbs.SendSignaled
		for range l.batch {
			qp.WRID = uint64(id)
			l.note(verbs.WRRDMAWrite(qp, rkey, base+uint64(scattered[id].target)))
			l.note(verbs.WRSetSGE(qp, lkey, base+uint64(scattered[id].source), messageSize))
			l.note(verbs.WRSetUDAddr(qp, l.ah, qpn, qkey))
			id++
		}
		l.note(verbs.WRComplete(qp))
	}
	return time.Since(epoch) - start, l.err
}

func (l *verbsLoop) reap() (time.Duration, error) {
	var good int
	var ids uint64
	start := time.Since(epoch)
	for i := 0; i < l.perQP; i += l.batch {
		n, err := verbs.PollCQ(l.cq, int32(l.batch), &l.wcs[0])
		l.note(err)
		for i := range l.wcs[:n] {
			if l.wcs[i].Status == verbs.WCSuccess {
				good++
			}
			ids += l.wcs[i].WRID
		}
	}
	l.check(good, ids)
	return time.Since(epoch) - start, l.err
}
