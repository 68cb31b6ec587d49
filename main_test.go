//go:build linux && cgo && (amd64 || arm64)

package verbs_test

import (
	"errors"
	"testing"
	"time"
	"unsafe"

	"github.com/stretchr/testify/require"

	"github.com/efa-go/verbs"
	"github.com/efa-go/verbs/efasim"
)

func TestMain(m *testing.M) { efasim.Main(m, efasim.Config{}) }

func check(err error) {
	if err != nil {
		panic(err)
	}
}

func must[T any](v T, err error) T {
	check(err)
	return v
}

const (
	qkey     = 0x1234
	patience = 30 * time.Second
)

// loopback is an SRD queue pair that sends to itself.
type loopback struct {
	pd   *verbs.PD
	cqEx *verbs.CQEx // nil on an old release
	cq   *verbs.CQ
	qp   *verbs.QP
	qpEx *verbs.QPEx
	ah   *verbs.AH
}

func destroyLater[T any](t *testing.T, destroy func(*T) error, object *T) *T {
	t.Cleanup(func() { require.NoError(t, destroy(object)) })
	return object
}

func newLoopback(t *testing.T) *loopback {
	devices, free, err := verbs.Devices()
	check(err)
	defer free()
	ctx := destroyLater(t, verbs.CloseDevice, must(verbs.OpenDevice(devices[0])))
	l := &loopback{pd: destroyLater(t, verbs.DeallocPD, must(verbs.AllocPD(ctx)))}
	l.cqEx, err = verbs.CreateCQEx(ctx, &verbs.CQInitAttrEx{CQE: 64, WCFlags: verbs.WCStandardFlags})
	if errors.Is(err, errors.ErrUnsupported) {
		l.cq = must(verbs.CreateCQ(ctx, 64, nil, nil, 0))
	} else {
		l.cq = verbs.CQExToCQ(must(l.cqEx, err))
	}
	destroyLater(t, verbs.DestroyCQ, l.cq)

	route := verbs.AHAttr{IsGlobal: 1, PortNum: 1}
	check(verbs.QueryGID(ctx, 1, 0, &route.GRH.DGID))
	l.ah = destroyLater(t, verbs.DestroyAH, must(verbs.CreateAH(l.pd, &route)))

	var srd verbs.EFAQPInitAttr
	l.qp = destroyLater(t, verbs.DestroyQP, must(verbs.EFACreateQPEx(ctx, &verbs.QPInitAttrEx{
		QPType: verbs.QPTypeDriver, PD: l.pd, SendCQ: l.cq, RecvCQ: l.cq, SendOpsFlags: verbs.QPExWithSend,
		CompMask: verbs.QPInitAttrPD | verbs.QPInitAttrSendOpsFlags,
		Cap:      verbs.QPCap{MaxSendWR: 16, MaxRecvWR: 16, MaxSendSGE: 1, MaxRecvSGE: 1, MaxInlineData: 16},
	}, &srd, uint32(unsafe.Sizeof(srd)))))
	l.qpEx = must(verbs.QPToQPEx(l.qp))
	check(verbs.ModifyQP(l.qp, &verbs.QPAttr{QPState: verbs.QPStateInit, PortNum: 1, QKey: qkey},
		verbs.QPAttrState|verbs.QPAttrPKeyIndex|verbs.QPAttrPort|verbs.QPAttrQKey))
	check(verbs.ModifyQP(l.qp, &verbs.QPAttr{QPState: verbs.QPStateRTR}, verbs.QPAttrState))
	check(verbs.ModifyQP(l.qp, &verbs.QPAttr{QPState: verbs.QPStateRTS}, verbs.QPAttrState|verbs.QPAttrSQPSN))
	return l
}

// receiveInto returns a receive request for all of mr.
func receiveInto(mr *verbs.MR) *verbs.RecvWR {
	return &verbs.RecvWR{NumSGE: 1, SGList: &verbs.SGE{Addr: uint64(mr.Addr), Length: uint32(mr.Length), LKey: mr.LKey}}
}

func (l *loopback) postRecv(wr *verbs.RecvWR) {
	var bad *verbs.RecvWR
	check(verbs.PostRecv(l.qp, wr, &bad))
}

// send posts a short message through the extended interface, from a buffer on the stack.
func (l *loopback) send(text string) {
	var message [16]byte
	n := copy(message[:], text)
	check(verbs.WRStart(l.qpEx))
	l.qpEx.WRFlags = verbs.SendSignaled
	check(verbs.WRSend(l.qpEx))
	check(verbs.WRSetInlineData(l.qpEx, unsafe.Pointer(&message), uint64(n)))
	check(verbs.WRSetUDAddr(l.qpEx, l.ah, l.qp.QPNum, qkey))
	check(verbs.WRComplete(l.qpEx))
}

// poll takes one completion if there is one, and reports whether there was.
func (l *loopback) poll() bool {
	var wc verbs.WC
	n := must(verbs.PollCQ(l.cq, 1, &wc))
	if wc.Status != verbs.WCSuccess {
		panic(wc.Status)
	}
	return n == 1
}

// awaitBoth polls until a send and its receive have completed.
func awaitBoth(poll func() bool) {
	for start, pending := time.Now(), 2; pending > 0; {
		if poll() {
			pending--
		} else if time.Since(start) > patience {
			panic("no completion")
		}
	}
}
