//go:build bench

package main

import (
	"errors"
	"io"
	"slices"
	"time"

	"github.com/efa-go/verbs/efa"
)

type goStyle struct {
	direct bool
	// rebuild makes each request anew, as by efa.Write, where the others keep a batch
	// and change only its ids.
	rebuild bool
}

// goLoop uses the public API, with all its checks and locks.
type goLoop struct {
	workload
	goStyle
	sendCQ, recvCQ *efa.CQ
	queuePairs     []*efa.QP
	ah             *efa.AH
	local          efa.SGE
	remote         efa.Remote
	inline         []byte
	sends          []efa.SendWR
	recvs          []efa.RecvWR
	wcs            []efa.WC
	opened         []io.Closer
	err            error // the first of the set-up
}

// keep notes an object for close. After an error the calls that follow fail too, on nil.
func keep[T io.Closer](l *goLoop) func(T, error) T {
	return func(object T, err error) T {
		l.opened = append(l.opened, object)
		l.note(err)
		return object
	}
}

func (l *goLoop) note(err error) {
	if l.err == nil {
		l.err = err
	}
}

func openGo(style goStyle) func(string, workload) (loop, error) {
	return func(device string, w workload) (loop, error) {
		l := &goLoop{workload: w, goStyle: style, inline: make([]byte, inlineSize), wcs: make([]efa.WC, w.batch)}
		dev := keep[*efa.Context](l)(efa.Open(device))
		pd := keep[*efa.PD](l)(dev.AllocPD())
		l.sendCQ, l.recvCQ = l.createCQ(dev), l.createCQ(dev)
		gid, err := dev.QueryGID(1, 0)
		l.note(err)
		l.ah = keep[*efa.AH](l)(pd.CreateAH(gid))
		mr := keep[*efa.MR](l)(pd.RegMR(make([]byte, 4096), efa.AccessLocalWrite|efa.AccessRemoteRead|efa.AccessRemoteWrite))
		for range w.qps {
			qp := keep[*efa.QP](l)(pd.CreateQP(efa.QPConfig{
				SendCQ: l.sendCQ, RecvCQ: l.recvCQ, MaxSendWR: w.depth, MaxRecvWR: w.depth, MaxInlineData: inlineSize,
			}))
			l.note(qp.Prepare(efa.PrepareConfig{QKey: qkey}))
			l.queuePairs = append(l.queuePairs, qp)
		}
		l.local, err = mr.SGE(0, messageSize)
		l.note(err)
		inbox, err := mr.SGE(messageSize, messageSize)
		l.note(err)
		l.remote, err = mr.Remote().Slice(messageSize, messageSize)
		l.note(err)
		l.recvs = slices.Repeat([]efa.RecvWR{efa.Recv(0, inbox)}, w.batch)
		l.sends = make([]efa.SendWR, w.batch)
		l.build(0, l.queuePairs[0].Num())
		return l, l.err
	}
}

func (l *goLoop) createCQ(dev *efa.Context) *efa.CQ {
	if l.direct {
		return keep[*efa.CQ](l)(dev.CreateCQEx(efa.CQExConfig{Entries: l.qps * l.perQP, Direct: true}))
	}
	return keep[*efa.CQ](l)(dev.CreateCQ(efa.CQConfig{Entries: l.qps * l.perQP}))
}

func (l *goLoop) build(id uint64, qpn uint32) {
	to, sends := efa.Dest{AH: l.ah, QPN: qpn, QKey: qkey}, l.sends
	for i := range sends {
		switch l.op {
		case opWrite:
			sends[i] = efa.Write(id, to, l.remote, l.local)
		case opRead:
			sends[i] = efa.Read(id, to, l.remote, l.local)
		case opInline:
			sends[i] = efa.SendWR{ID: id, Flags: efa.SendSignaled, Dest: to, Inline: l.inline}
		default:
			sends[i] = efa.Send(id, to, l.local)
		}
		id++
	}
}

// epoch lets a time be read with one call of the clock, as in C.
var epoch = time.Now()

func (l *goLoop) post() (time.Duration, error) {
	switch l.op {
	case opEmptyPoll:
		return 0, nil
	case opInline:
		l.postRecvs()
	}
	start := time.Since(epoch)
	if l.op == opSendRecv {
		l.postRecvs()
	}
	for _, qp := range l.queuePairs {
		l.postSends(qp)
	}
	return time.Since(epoch) - start, l.err
}

func (l *goLoop) postSends(qp *efa.QP) {
	sends, qpn := l.sends, qp.Num()
	for id := uint64(0); id < uint64(l.perQP); id += uint64(len(sends)) {
		if l.rebuild {
			l.build(id, qpn)
		} else {
			for i := range sends {
				sends[i].ID, sends[i].Dest.QPN = id+uint64(i), qpn
			}
		}
		if err := qp.PostSend(sends...); err != nil {
			l.note(err)
		}
	}
}

func (l *goLoop) postRecvs() {
	recvs, qp := l.recvs, l.queuePairs[0]
	for id := uint64(0); id < uint64(l.perQP); id += uint64(len(recvs)) {
		for i := range recvs {
			recvs[i].ID = id + uint64(i)
		}
		if err := qp.PostRecv(recvs...); err != nil {
			l.note(err)
		}
	}
}

func (l *goLoop) reap() (time.Duration, error) {
	if l.op == opInline {
		l.drain(l.recvCQ)
	}
	start := time.Since(epoch)
	l.drain(l.sendCQ)
	if l.op == opSendRecv {
		l.drain(l.recvCQ)
	}
	return time.Since(epoch) - start, l.err
}

func (l *goLoop) drain(cq *efa.CQ) {
	total, wcs := l.qps*l.perQP, l.wcs
	var good int
	var ids uint64
	for i := 0; i < total; i += len(wcs) {
		n, err := cq.Poll(wcs)
		if err != nil {
			l.note(err)
		}
		for i := range wcs[:n] {
			if wcs[i].Status == efa.WCSuccess {
				good++
			}
			ids += wcs[i].ID
		}
	}
	if l.op == opEmptyPoll {
		total = 0
	}
	if good != total || ids != uint64(total*(l.perQP-1)/2) {
		l.note(errWrongCompletions)
	}
}

func (l *goLoop) close() (err error) {
	for _, object := range slices.Backward(l.opened) {
		err = errors.Join(err, object.Close())
	}
	return err
}
