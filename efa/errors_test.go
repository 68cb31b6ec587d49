package efa_test

import (
	"errors"
	"fmt"
	"io"
	"syscall"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/efa-go/verbs/efa"
	"github.com/efa-go/verbs/efasim"
	"github.com/efa-go/verbs/internal/test/efatest"
)

// failures gives each vendor error its status, and words of its cause and of its advice.
var failures = map[efasim.VendorError]struct {
	status        efa.WCStatus
	cause, advice string
}{
	efasim.Flushed:         {efa.WCWRFlushErr, "error state", "post it again"},
	efasim.InternalError:   {efa.WCLocQPOpErr, "failed inside", "replace the QP"},
	efasim.BadOperation:    {efa.WCLocQPOpErr, "does not have this operation", "capabilities"},
	efasim.BadAH:           {efa.WCLocQPOpErr, "address handle was closed", "keep it open"},
	efasim.BadLKey:         {efa.WCLocProtErr, "local buffer", "take SGEs from an MR"},
	efasim.TooLong:         {efa.WCLocLenErr, "longer than the receive buffer", "larger receives"},
	efasim.BadRKey:         {efa.WCRemAccessErr, "remote range", "fresh Remote"},
	efasim.PeerReset:       {efa.WCRemAbortErr, "peer reset", "exchange endpoints"},
	efasim.NoSuchQP:        {efa.WCRemInvRdReqErr, "no working QP", "exchange endpoints"},
	efasim.NoReceive:       {efa.WCRNRRetryExcErr, "no receive posted", "post receives before"},
	efasim.ReceiveTooShort: {efa.WCRemInvReqErr, "shorter than the message", "larger receives"},
	efasim.BadResponse:     {efa.WCBadRespErr, "unexpected answer", "kernel's log"},
	efasim.Unresponsive:    {efa.WCRespTimeoutErr, "stopped answering", "link"},
	efasim.UnknownPeer:     {efa.WCRemOpErr, "no address handle", "Peer on both sides"},
	efasim.Unreachable:     {efa.WCRespTimeoutErr, "never answered", "security group must allow all traffic to and from itself"},
	efasim.FeatureMismatch: {efa.WCRemInvReqErr, "disagree", "UnsolicitedWriteRecv on both"},
}

func requireFailure(t *testing.T, wc efa.WC, id uint64, vendor efasim.VendorError) {
	t.Helper()
	want := failures[vendor]
	require.Equal(t, []any{id, uint32(vendor), want.status}, []any{wc.ID, wc.VendorErr, wc.Status}, "%v", wc.Err())
	failure, ok := errors.AsType[*efa.CompletionError](wc.Err())
	require.True(t, ok)
	require.Equal(t, wc, failure.WC)
	require.ErrorContains(t, failure, want.cause)
	require.ErrorContains(t, failure, want.advice)
}

func TestEveryVendorErrorNamesItsCauseAndAdvice(t *testing.T) {
	eachPath(t, func(t *testing.T, r rig) {
		fabric := efatest.Fabric(t)
		a, b, toB := r.pair(efatest.Config{})
		for vendor := range failures {
			require.NoError(t, fabric.FailNext(a.Dev.Name(), a.QP.Num(), vendor))
			require.NoError(t, a.QP.PostSend(efa.Send(7, toB)))
			wc := a.Next()
			requireFailure(t, wc, 7, vendor)
			require.Equal(t, a.QP.Num(), wc.QPN)
			require.False(t, wc.IsRecv())
		}
		exchangeOne(t, a, a.QP, b, b.QP, toB.AH)
	})
}

func TestErrorsReadAsOneLine(t *testing.T) {
	wc := efa.WC{ID: 7, Status: efa.WCRemOpErr, VendorErr: 14}
	require.EqualError(t, wc.Err(), "request 7 failed: remote operation error (vendor error 14): the target has no address handle "+
		"for this device; create a Peer on both sides before an RDMA read or write")
	wc.VendorErr = 200
	require.ErrorContains(t, wc.Err(), "(vendor error 200): this library does not know the code")

	inner := &efa.Error{Op: "post send", Errno: syscall.EINVAL, Cause: "why"}
	require.EqualError(t, &efa.PostError{Index: 3, Err: inner}, "request at index 3: post send: invalid argument: why")
	require.EqualError(t, &efa.Error{Op: "create QP", Errno: syscall.EAGAIN}, "create QP: resource temporarily unavailable")
}

func TestRDMANeedsAnAddressHandleAtTheTarget(t *testing.T) {
	eachPath(t, func(t *testing.T, r rig) {
		efatest.Fabric(t) // on hardware, another process may hold one
		a, b := r.node(0, efatest.Config{}), r.node(1, efatest.Config{})
		toB := a.Resolve(b) // b never resolves a
		for _, o := range operations[efa.OpWrite:] {
			if r.supports(a.QP.PostSend(o.request(1, toB, b.MR.Remote(), a.SGE(0, 8))), o.needs) {
				requireFailure(t, a.Next(), 1, efasim.UnknownPeer)
			}
		}
	})
}

func TestAPeerThatDoesNotAnswer(t *testing.T) {
	eachPath(t, func(t *testing.T, r rig) {
		fabric := efatest.Fabric(t)
		a, b, toB := r.pair(efatest.Config{})
		for _, want := range []efasim.VendorError{efasim.Unreachable, efasim.Unresponsive} {
			require.NoError(t, fabric.CutLink(b.Dev.Name()))
			require.NoError(t, a.QP.PostSend(efa.Send(1, toB)))
			wc := a.Next()
			require.NoError(t, fabric.HealLink(b.Dev.Name()))
			requireFailure(t, wc, 1, want)
			exchangeOne(t, a, a.QP, b, b.QP, toB.AH)
		}
	})
}

func TestMistakesThatOnlyTheDeviceSees(t *testing.T) {
	eachPath(t, func(t *testing.T, r rig) {
		efatest.Fabric(t) // what hardware reports for some of these is not documented
		a, b, toB := r.pair(efatest.Config{})
		fails := func(wr efa.SendWR, vendor efasim.VendorError) {
			t.Helper()
			require.NoError(t, a.QP.PostSend(wr))
			requireFailure(t, a.Next(), wr.ID, vendor)
		}
		fails(efa.Send(1, efa.Dest{AH: toB.AH, QPN: 200, QKey: toB.QKey}), efasim.NoSuchQP)
		fails(efa.Send(2, toB, efa.SGE{Addr: a.MR.Addr() - 1, Length: 8, LKey: a.MR.LKey()}), efasim.BadLKey)

		require.NoError(t, b.QP.PostRecv(efa.Recv(9, b.SGE(0, 7))))
		fails(efa.Send(3, toB, a.SGE(0, 8)), efasim.ReceiveTooShort)
		wc := b.Next()
		requireFailure(t, wc, 9, efasim.TooLong)
		require.True(t, wc.IsRecv())

		if r.has(rdmaRead) {
			private := efatest.Own(b.PD.RegMR(make([]byte, 8), 0))(t)
			fails(efa.Read(4, toB, private.Remote(), a.SGE(0, 8)), efasim.BadRKey)
		}
		if r.has(unsolicited) {
			toB.QPN = b.NewQP(efa.QPConfig{UnsolicitedWriteRecv: true}).Num()
			fails(efa.Write(5, toB, b.MR.Remote(), a.SGE(0, 8)).WithImm(0), efasim.FeatureMismatch)
		}
	})
}

func TestClosingAnMROrAnAHFailsTheRequestsThatUseIt(t *testing.T) {
	eachPath(t, func(t *testing.T, r rig) {
		a, b, toB := r.pair(efatest.Config{})
		fabric := efatest.Pause(t)
		failsAfter := func(wr efa.SendWR, object io.Closer) efa.WC {
			require.NoError(t, a.QP.PostSend(wr))
			require.NoError(t, object.Close())
			fabric.Drain()
			return a.Next()
		}
		source := a.Register(make([]byte, 8))
		requireFailure(t, failsAfter(efa.Send(1, toB, source.All()), source), 1, efasim.BadLKey)
		if r.has(rdmaRead) {
			requireFailure(t, failsAfter(efa.Read(2, toB, b.MR.Remote(), a.SGE(0, 8)), b.MR), 2, efasim.BadRKey)
		}
		wc := failsAfter(efa.Send(3, toB), toB.AH)
		require.ErrorContains(t, wc.Err(), "address handle was closed")
	})
}

func TestADeviceAtItsLimitSaysWhich(t *testing.T) {
	n := special(t, tinyDevice).node(0, efatest.Config{})
	peers := efatest.Must(efa.Devices())(t)
	for kind, create := range map[string]func(i int) (io.Closer, error){
		"PD": func(int) (io.Closer, error) { return n.Dev.AllocPD() },
		"CQ": func(int) (io.Closer, error) { return n.Dev.CreateCQ(efa.CQConfig{}) },
		"QP": func(int) (io.Closer, error) { return n.PD.CreateQP(efa.QPConfig{SendCQ: n.CQ, RecvCQ: n.CQ}) },
		"AH": func(i int) (io.Closer, error) {
			return n.PD.CreateAH(efatest.Must(efatest.Own(peers[i].Open())(t).QueryGID(1, 0))(t))
		},
	} {
		var err error
		for i := 0; err == nil && i <= tinyLimit; i++ {
			var object io.Closer
			object, err = create(i)
			efatest.Own(object, nil)(t)
		}
		refused(t, err, syscall.ENOMEM, fmt.Sprintf("at its %s limit (%d %ss)", kind, tinyLimit, kind), "close some")
		require.NotErrorIs(t, err, efa.ErrQueueFull)
		refusal, _ := errors.AsType[*efa.Error](err)
		require.Contains(t, refusal.Op, kind)
	}
}

func TestAdviceOnAP4dCanBeFollowed(t *testing.T) {
	efatest.Fabric(t)
	r := newest(t)
	r.devices[1] = emulatedPlatforms[3].devices[0]
	a, p4d, toP4d := r.pair(efatest.Config{})
	require.ErrorContains(t, (&efa.WC{Status: efa.WCRespTimeoutErr, VendorErr: uint32(efasim.Unreachable)}).Err(), "p4de exchanges EFA traffic with no other")
	require.ErrorContains(t, second(a.PD.CreateAH(efa.GID{1})), "p4de exchanges EFA traffic with no other")
	if r.orSkip().supports(a.QP.PostSend(efa.Write(1, toP4d, p4d.MR.Remote(), a.SGE(0, 8))), rdmaWrite) {
		wc := a.Next()
		requireFailure(t, wc, 1, efasim.BadRKey)
		require.ErrorContains(t, wc.Err(), "a p4d's has none: have that side read")
	}
}

func TestAKernelThatLacksACommandIsUnsupported(t *testing.T) {
	for _, errno := range []syscall.Errno{syscall.EPROTONOSUPPORT, syscall.EOPNOTSUPP} {
		err := efa.Failed("register dma-buf", errno)
		refused(t, err, errors.ErrUnsupported, "Linux 5.16")
		require.ErrorIs(t, err, errno)
		refused(t, efa.Failed("query MR", errno), errors.ErrUnsupported, "a newer driver")
	}
	require.NotErrorIs(t, efa.Failed("register dma-buf", syscall.EINVAL), errors.ErrUnsupported)
}

func TestACompletionErrorIsAnError(t *testing.T) {
	wc := efa.WC{ID: 7, Status: efa.WCRemInvRdReqErr, VendorErr: uint32(efasim.NoSuchQP)}
	var refusal *efa.Error
	require.ErrorAs(t, wc.Err(), &refusal)
	require.Equal(t, "request 7", refusal.Op)
	require.Contains(t, refusal.Cause, "the peer has no working QP")
	require.ErrorIs(t, wc.Err(), syscall.EIO)
}
