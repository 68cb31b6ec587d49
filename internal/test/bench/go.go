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
	build  building
}

// building is how a Go contender makes its RDMA writes, each anew and with other addresses.
type building int

const (
	inPlace         building = iota // SetWrite, adding the offsets up itself as C does
	asSegments                      // PostWrites
	sliced                          // SetWrite, with MR.SGE and Remote.Slice
	byValue                         // efa.Write
	twoDestinations                 // SetWrite, with the destination changing at every request
)

// goLoop uses the public API, with all its checks and locks.
type goLoop struct {
	workload
	goStyle
	sendCQ, recvCQ *efa.CQ
	queuePairs     []*efa.QP
	ah             *efa.AH
	mr             *efa.MR
	otherQPN       uint32
	segments       []efa.Segment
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
	if err != nil && l.err == nil {
		l.err = err
	}
}

func openGo(style goStyle) func(string, workload) (loop, error) {
	return func(device string, w workload) (loop, error) {
		l := newGoLoop(device, w, style)
		return l, l.err
	}
}

func newGoLoop(device string, w workload, style goStyle) *goLoop {
	l := &goLoop{
		workload: w, goStyle: style, segments: make([]efa.Segment, w.batch),
		sends: make([]efa.SendWR, w.batch), recvs: make([]efa.RecvWR, w.batch),
		// The spare room keeps the poller's completions out of the poster's cache lines.
		wcs: make([]efa.WC, w.batch, 128),
	}
	dev := keep[*efa.Context](l)(efa.Open(device))
	pd := keep[*efa.PD](l)(dev.AllocPD())
	l.sendCQ = l.createCQ(dev)
	l.recvCQ = l.createCQ(dev)
	gid, err := dev.QueryGID(1, 0)
	l.note(err)
	l.ah = keep[*efa.AH](l)(pd.CreateAH(gid))
	l.mr = keep[*efa.MR](l)(pd.RegMR(make([]byte, bufferSize), efa.AccessLocalWrite|efa.AccessRemoteRead|efa.AccessRemoteWrite))
	createQP := func() *efa.QP {
		qp := keep[*efa.QP](l)(pd.CreateQP(efa.QPConfig{
			SendCQ: l.sendCQ, RecvCQ: l.recvCQ, MaxSendWR: w.depth, MaxRecvWR: w.depth, MaxInlineData: inlineSize,
		}))
		l.note(qp.Prepare(efa.PrepareConfig{QKey: qkey}))
		return qp
	}
	for range w.qps {
		l.queuePairs = append(l.queuePairs, createQP())
	}
	if l.build == twoDestinations {
		l.otherQPN = createQP().Num()
	}
	return l
}

func (l *goLoop) createCQ(dev *efa.Context) *efa.CQ {
	if l.direct {
		return keep[*efa.CQ](l)(dev.CreateCQEx(efa.CQExConfig{Entries: l.cqEntries(), Direct: true}))
	}
	return keep[*efa.CQ](l)(dev.CreateCQ(efa.CQConfig{Entries: l.cqEntries()}))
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
	postSends := [...]func(*goLoop, *efa.QP){
		inPlace: (*goLoop).postInPlace, asSegments: (*goLoop).postSegments, sliced: (*goLoop).postSliced,
		byValue: (*goLoop).postByValue, twoDestinations: (*goLoop).postToTwo,
	}[l.build]
	for _, qp := range l.queuePairs {
		postSends(l, qp)
	}
	return time.Since(epoch) - start, l.err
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
		l.note(err)
		for i := range wcs[:n] {
			if wcs[i].Status == efa.WCSuccess {
				good++
			}
			ids += wcs[i].ID
		}
	}
	l.check(good, ids)
}

// check takes a round's count of successes and the sum of its ids.
func (l *goLoop) check(good int, ids uint64) {
	total := l.requests()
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
