package efa_test

import (
	"errors"
	"fmt"
	"math"
	"runtime"
	"syscall"
	"testing"
	"unsafe"

	"github.com/stretchr/testify/require"

	"github.com/efa-go/verbs"
	"github.com/efa-go/verbs/efa"
	"github.com/efa-go/verbs/efasim"
	"github.com/efa-go/verbs/internal/test/efatest"
)

// freshQP makes a QP on n's CQ, and leaves it in RESET.
func freshQP(t *testing.T, n *efatest.Node, cfg efa.QPConfig) *efa.QP {
	cfg.SendCQ = n.CQ
	cfg.RecvCQ = n.CQ
	return efatest.Own(n.PD.CreateQP(cfg))(t)
}

func TestDefaultsFollowTheDevice(t *testing.T) {
	eachPath(t, func(t *testing.T, r rig) {
		a, b, toB := r.pair(efatest.Config{})
		require.Equal(t, efa.QPTypeSRD, a.QP.Type())
		require.Equal(t, efa.QPCap{MaxSendWR: 128, MaxRecvWR: 128, MaxSendSGE: 1, MaxRecvSGE: 1}, a.QP.Cap())
		require.Equal(t, efa.SendOpSend|efa.SendOpSendWithImm|when(r, rdmaRead, efa.SendOpRDMARead)|
			when(r, rdmaWrite, efa.SendOpRDMAWrite|efa.SendOpRDMAWriteWithImm), a.QP.SendOps())
		require.Equal(t, 1024, a.CQ.Config().Entries)
		exchangeOne(t, a, a.QP, b, b.QP, toB.AH)
	})
}

func TestDefaultsShrinkToASmallDevice(t *testing.T) {
	n := special(t, tinyDevice).node(0, efatest.Config{QP: efa.QPConfig{MaxRecvSGE: 2}})
	require.Equal(t, efa.QPCap{MaxSendWR: 32, MaxRecvWR: 16, MaxSendSGE: 1, MaxRecvSGE: 2}, n.QP.Cap())
	require.Equal(t, 64, n.CQ.Config().Entries)
}

func TestQPKeepsSendAndReceiveCompletionsApart(t *testing.T) {
	eachPath(t, func(t *testing.T, r rig) {
		n := r.node(0, efatest.Config{})
		sendCQ, recvCQ := n.NewCQ(), n.NewCQ()
		qp := n.NewQP(efa.QPConfig{SendCQ: sendCQ, RecvCQ: recvCQ})
		require.True(t, qp.PD() == n.PD && qp.SendCQ() == sendCQ && qp.RecvCQ() == recvCQ)
		require.True(t, n.PD.Context() == n.Dev && sendCQ.Context() == n.Dev)
		exchangeOne(t, n, qp, n, qp, n.Resolve(n).AH)
		requireEmpty(t, n.CQ)
	})
}

// Each granted slot must be usable, however the depth was rounded.
func TestGrantedDepthsAreTheRealOnes(t *testing.T) {
	eachPath(t, func(t *testing.T, r rig) {
		a, b, toB := r.pair(efatest.Config{CQ: efa.CQConfig{Entries: 4096}})
		for _, cfg := range []efa.QPConfig{
			{MaxSendWR: 1, MaxRecvWR: 1}, {MaxSendWR: 33, MaxRecvWR: 5, MaxRecvSGE: 3}, {MaxSendWR: 1000, MaxRecvWR: 1000, MaxRecvSGE: 2},
		} {
			from, at := a.NewQP(cfg), b.NewQP(cfg)
			granted := from.Cap()
			require.GreaterOrEqual(t, granted.MaxSendWR, cfg.MaxSendWR)
			require.GreaterOrEqual(t, granted.MaxRecvWR, cfg.MaxRecvWR)
			toB.QPN = at.Num()
			recv := efa.Recv(0, []efa.SGE{b.SGE(0, 1), b.SGE(1, 1), b.SGE(2, 1)}[:granted.MaxRecvSGE]...)

			require.NoError(t, from.PostSend(sendsTo(toB, 0, granted.MaxSendWR)...))
			require.Equal(t, efa.ErrQueueFull, from.PostSend(efa.Send(0, toB)))
			for left := granted.MaxSendWR; left > 0; {
				require.NoError(t, at.PostRecv(numbered(0, at.RecvRoom(), func(uint64) efa.RecvWR { return recv })...))
				require.Equal(t, efa.ErrQueueFull, at.PostRecv(recv))
				left -= len(b.Complete(min(left, granted.MaxRecvWR)))
			}
			require.Equal(t, idRange(0, granted.MaxSendWR), sortedIDs(a.Complete(granted.MaxSendWR)))
		}
	})
}

func TestQPConfigRefusals(t *testing.T) {
	eachPlatform(t, func(t *testing.T, r rig) {
		n, other := r.node(0, efatest.Config{}), r.node(0, efatest.Config{})
		create := func(cfg efa.QPConfig) error {
			cfg.SendCQ = n.CQ
			cfg.RecvCQ = n.CQ
			return second(n.PD.CreateQP(cfg))
		}
		mostRecvs := efatest.Must(n.Dev.QueryEFADevice())(t).MaxRQWR / 2
		for words, cfg := range map[string]efa.QPConfig{
			"MaxSendWR is -1": {MaxSendWR: -1}, "MaxSendWR is 4294967297": {MaxSendWR: 1<<32 + 1}, "MaxSendWR is 8192": {MaxSendWR: 8192},
			"MaxRecvWR is -1": {MaxRecvWR: -1}, fmt.Sprint("; use 1 to ", mostRecvs): {MaxRecvWR: mostRecvs + 1, MaxRecvSGE: 2},
			"MaxSendSGE is 3; use 1 to 2": {MaxSendSGE: 3}, "MaxRecvSGE is 4; use 1 to 3": {MaxRecvSGE: 4}, "MaxRecvSGE is -1": {MaxRecvSGE: -1},
			"MaxInlineData is -1": {MaxInlineData: -1}, "MaxInlineData is 81": {MaxInlineData: 81},
		} {
			refused(t, create(cfg), syscall.EINVAL, words)
		}
		for words, cfg := range map[string]efa.QPConfig{
			"use QPTypeSRD or QPTypeUD": {Type: verbs.QPTypeRC},
			"are for SRD":               {Type: efa.QPTypeUD, SL: 8},
			"a UD QP has no RDMA":       {Type: efa.QPTypeUD, SendOps: efa.SendOpRDMARead},
			"choose among sends":        {SendOps: verbs.QPExWithAtomicCmpAndSwp},
		} {
			refused(t, create(cfg), errors.ErrUnsupported, words)
		}
		r.takesQP(efa.QPConfig{SendOps: efa.SendOpRDMARead}, rdmaRead)
		r.takesQP(efa.QPConfig{SendOps: efa.SendOpRDMAWriteWithImm}, rdmaWrite)
		refused(t, second(n.PD.CreateQP(efa.QPConfig{SendCQ: n.CQ})), syscall.EINVAL, "RecvCQ is nil")
		refused(t, second(n.PD.CreateQP(efa.QPConfig{SendCQ: n.CQ, RecvCQ: other.CQ})), syscall.EINVAL, "RecvCQ was made on another Context")
		if direct, err := n.Dev.CreateCQEx(efa.CQExConfig{Direct: true}); r.supports(err, extendedCQ, directPath) {
			refused(t, second(n.PD.CreateQP(efa.QPConfig{SendCQ: n.CQ, RecvCQ: direct})), syscall.EINVAL, "create both alike")
			require.NoError(t, direct.Close())
		}
	})
}

func TestGreatestDepths(t *testing.T) {
	efatest.Fabric(t)
	eachPlatform(t, func(t *testing.T, r rig) {
		n := r.node(0, efatest.Config{})
		for _, c := range []struct {
			cfg        efa.QPConfig
			needs      []feature
			send, recv int
		}{
			{efa.QPConfig{}, nil, 4096, 32768},
			{efa.QPConfig{MaxSendSGE: 2, MaxRecvSGE: 3, MaxInlineData: 32}, nil, 4096, 10922},
			{efa.QPConfig{MaxInlineData: 33}, []feature{wideRequests}, 2048, 32768},
			{efa.QPConfig{InlineWrite: true}, []feature{rdmaWrite, wideRequests}, 2048, 32768},
		} {
			if depth, err := n.Dev.MaxSQDepth(c.cfg); r.supports(err, append(c.needs, depthQueries)...) {
				require.Equal(t, c.send, depth)
			}
			if depth, err := n.Dev.MaxRQDepth(c.cfg); r.supports(err, append(c.needs, depthQueries)...) {
				require.Equal(t, c.recv, depth)
			}
			if r.has(c.needs...) {
				c.cfg.MaxSendWR = c.send
				c.cfg.MaxRecvWR = c.recv
				granted := freshQP(t, n, c.cfg).Cap()
				require.Equal(t, []int{c.send, c.recv}, []int{granted.MaxSendWR, granted.MaxRecvWR})
			}
		}
		refused(t, second(n.Dev.MaxRQDepth(efa.QPConfig{MaxRecvSGE: -1})), syscall.EINVAL, "MaxRecvSGE is -1")
	})
}

func TestStatesOneAtATime(t *testing.T) {
	eachPath(t, func(t *testing.T, r rig) {
		a, b, toB := r.pair(efatest.Config{})
		qp := freshQP(t, b, efa.QPConfig{})
		cfg := efa.PrepareConfig{QKey: 0x7fff0001, PSN: 0xabcdef, RNRRetry: when(r, rnrRetry, efa.RNRRetries(3))}
		step := func(err error, want efa.QPState) {
			t.Helper()
			require.NoError(t, err)
			require.Equal(t, want, efatest.Must(qp.State())(t))
		}
		step(nil, efa.QPStateReset)
		refused(t, qp.PostRecv(efa.Recv(1, b.MR.All())), syscall.EINVAL, "call Prepare first")
		refused(t, qp.ToRTS(cfg), syscall.EINVAL, "the order is RESET, INIT, RTR, RTS")

		step(qp.ToInit(cfg), efa.QPStateInit)
		require.NoError(t, qp.PostRecv(efa.Recv(1, b.MR.All())))
		step(qp.ToRTR(), efa.QPStateRTR)
		refused(t, qp.PostSend(efa.Send(1, b.Resolve(a))), syscall.EINVAL, "state RTR")
		require.NoError(t, a.QP.PostSend(efa.Send(2, efa.Dest{AH: toB.AH, QPN: qp.Num(), QKey: cfg.QKey})))
		a.Complete(1)
		b.Complete(1)

		step(qp.ToRTS(cfg), efa.QPStateRTS)
		require.Equal(t, efa.QPAttr{
			State: efa.QPStateRTS, CurState: efa.QPStateRTS, QKey: cfg.QKey, PSN: cfg.PSN, Port: 1, RNRRetry: cfg.RNRRetry, Cap: qp.Cap(),
		}, efatest.Must(qp.Query())(t))
		refused(t, qp.Prepare(cfg), syscall.EINVAL, "Prepare starts from RESET")

		step(qp.Modify(efa.QPAttr{QKey: efatest.QKey, PSN: 1}, efa.QPAttrQKey), efa.QPStateRTS)
		require.Equal(t, cfg.PSN, efatest.Must(qp.Query())(t).PSN, "the mask left it out")
		step(qp.Modify(efa.QPAttr{State: efa.QPStateSQD}, efa.QPAttrState), efa.QPStateSQD)
		step(qp.Modify(efa.QPAttr{State: efa.QPStateRTS, CurState: efa.QPStateSQD}, efa.QPAttrState|efa.QPAttrCurState), efa.QPStateRTS)
		exchangeOne(t, a, a.QP, b, qp, toB.AH)
	})
}

func TestARefusedPrepareLeavesTheQPInReset(t *testing.T) {
	eachPlatform(t, func(t *testing.T, r rig) {
		n := r.node(0, efatest.Config{})
		qp := freshQP(t, n, efa.QPConfig{})
		for words, cfg := range map[string]efa.PrepareConfig{
			"PSN is 16777216": {PSN: 1 << 24}, "Port is 2": {Port: 2}, "Port is 257": {Port: 257}, "Port is -1": {Port: -1},
			"PKeyIndex is 65536": {PKeyIndex: 1 << 16}, "PKeyIndex is 1;": {PKeyIndex: 1},
			"use RNRRetries with 0 to 6": {RNRRetry: efa.RNRRetries(8)}, "out of range": {RNRRetry: efa.RNRRetries(-1)},
		} {
			refused(t, qp.Prepare(cfg), syscall.EINVAL, words)
			require.Equal(t, efa.QPStateReset, efatest.Must(qp.State())(t))
		}
		refused(t, freshQP(t, n, efa.QPConfig{Type: efa.QPTypeUD}).Prepare(efa.PrepareConfig{RNRRetry: efa.RNRForever}), syscall.EINVAL, "never retries")
		require.NoError(t, resetQP(qp))
		require.NoError(t, qp.Prepare(efa.PrepareConfig{}))

		refused(t, qp.Modify(efa.QPAttr{}, efa.QPAttrCap), errors.ErrUnsupported, "changes only the state")
		refused(t, qp.Modify(efa.QPAttr{State: math.MaxUint8 + 1}, efa.QPAttrState), syscall.EINVAL, "is no state")
		refused(t, qp.Modify(efa.QPAttr{State: efa.QPStateReset}, efa.QPAttrState|efa.QPAttrQKey), syscall.EINVAL, "no other attribute")
		require.Equal(t, efa.QPStateRTS, efatest.Must(qp.State())(t))
	})
}

func TestRNRRetryDecidesWhetherASendWaits(t *testing.T) {
	eachPath(t, func(t *testing.T, r rig) {
		a, b, toB := r.pair(efatest.Config{})
		require.Equal(t, when(r, rnrRetry, efa.RNRForever), efatest.Must(a.QP.Query())(t).RNRRetry)
		require.NoError(t, a.QP.PostSend(efa.Send(1, toB)))

		for retries := range 2 {
			qp := freshQP(t, a, efa.QPConfig{})
			if r.supports(qp.Prepare(efa.PrepareConfig{RNRRetry: efa.RNRRetries(retries)}), rnrRetry) {
				require.Equal(t, efa.RNRRetries(retries), efatest.Must(qp.Query())(t).RNRRetry)
				require.NoError(t, qp.PostSend(efa.Send(2, toB)))
				requireFailure(t, a.Next(), 2, efasim.NoReceive)
			}
		}
		requireEmpty(t, a.CQ)
		require.NoError(t, b.QP.PostRecv(efa.Recv(3, b.MR.All())))
		require.EqualValues(t, 1, a.Complete(1)[0].ID)
	})
}

// peek reads the bytes at a ring's raw address.
func peek[T any](addr uintptr) T { return **(**T)(unsafe.Pointer(&addr)) }

func TestRingLayoutsPointAtTheRings(t *testing.T) {
	efatest.Fabric(t) // a card's send ring and doorbells cannot be read
	eachPath(t, func(t *testing.T, r rig) {
		a, b, toB := r.pair(efatest.Config{CQ: efa.CQConfig{Entries: 64}, QP: efa.QPConfig{MaxSendWR: 32, MaxRecvWR: 32, MaxRecvSGE: 2}})
		exchangeOne(t, a, a.QP, b, b.QP, toB.AH)
		exchangeOne(t, b, b.QP, a, a.QP, b.Resolve(a).AH)

		if sq, rq, err := a.QP.QueryWQs(); r.orSkip().supports(err, ringLayouts) {
			require.Equal(t, []int{64, 32, 16, 64}, []int{sq.EntrySize, sq.Entries, rq.EntrySize, rq.Entries})
			require.Positive(t, sq.MaxBatch)
			require.Equal(t, []uint32{1, 1}, []uint32{peek[uint32](sq.Doorbell), peek[uint32](rq.Doorbell)})
			require.Equal(t, a.MR.Addr(), peek[[6]uint64](sq.Buffer)[5], "the send's SGE")
			require.Equal(t, a.MR.Addr()+100, peek[uint64](rq.Buffer), "the receive's SGE")
		}
		if ring, err := a.CQ.QueryRing(); r.supports(err, ringLayouts) {
			require.Equal(t, []int{32, 64}, []int{ring.EntrySize, ring.Entries})
			require.NotZero(t, peek[uint32](ring.Buffer), "the first completion")
			require.Equal(t, r.has(feature{release: directPath.release}), ring.Doorbell != 0)
		}
	})
}

func TestDataOrder(t *testing.T) {
	efatest.Fabric(t)
	eachPlatform(t, func(t *testing.T, r rig) {
		qp := r.node(0, efatest.Config{}).QP
		for _, o := range operations {
			if order, err := qp.QueryDataOrder(o.op); r.orSkip().supports(err, dataOrder) {
				require.Equal(t, efa.DataOrder{Aligned128: r.profile.DataInOrder && runtime.GOARCH == "amd64"}, order)
			}
		}
		refused(t, second(qp.QueryDataOrder(200)), syscall.EINVAL, "Op(200) is not an operation")
	})
}

func TestARestartedPeerTakesNoneOfItsPredecessorsMessages(t *testing.T) {
	efatest.Fabric(t) // what hardware reports for a wrong qkey is not documented
	for name, prepare := range map[string]func(*efa.QP) error{
		"Prepare": func(qp *efa.QP) error { return qp.Prepare(efa.PrepareConfig{}) },
		"ToInit":  func(qp *efa.QP) error { return errors.Join(qp.ToInit(efa.PrepareConfig{}), qp.ToRTR()) },
	} {
		t.Run(name, func(t *testing.T) {
			a, b, toB := newest(t).pair(efatest.Config{})
			old := freshQP(t, b, efa.QPConfig{})
			require.NoError(t, prepare(old))
			toB.QKey = efatest.Must(old.Query())(t).QKey
			require.NoError(t, old.Close())

			restarted := freshQP(t, b, efa.QPConfig{})
			require.NoError(t, prepare(restarted))
			require.NoError(t, restarted.PostRecv(efa.Recv(1, b.MR.All())))
			toB.QPN = restarted.Num()
			require.NoError(t, a.QP.PostSend(efa.Send(2, toB)))
			require.EqualValues(t, efasim.NoSuchQP, a.Next().VendorErr)

			toB.QKey = efatest.Must(restarted.Query())(t).QKey
			require.NoError(t, a.QP.PostSend(efa.Send(3, toB)))
			a.Complete(1)
		})
	}
}

func TestTheQKeyIsZeroOnlyWhenAskedFor(t *testing.T) {
	qp := freshQP(t, newest(t).node(0, efatest.Config{}), efa.QPConfig{})
	qkeyOf := func(cfg efa.PrepareConfig) uint32 {
		require.NoError(t, resetQP(qp))
		require.NoError(t, qp.Prepare(cfg))
		return efatest.Must(qp.Query())(t).QKey
	}
	refused(t, qp.Prepare(efa.PrepareConfig{QKey: 5, ZeroQKey: true}), syscall.EINVAL, "set only one")
	for range 20 {
		qkey := qkeyOf(efa.PrepareConfig{})
		require.NotZero(t, qkey)
		require.Less(t, qkey, uint32(1<<31), "a higher one needs CAP_NET_RAW")
	}
	require.Zero(t, qkeyOf(efa.PrepareConfig{ZeroQKey: true}))
}
