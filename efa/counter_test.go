package efa_test

import (
	"syscall"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/efa-go/verbs/efa"
	"github.com/efa-go/verbs/efasim"
	"github.com/efa-go/verbs/internal/test/efatest"
)

func TestCountersCountBothEndsOfAWrite(t *testing.T) {
	eachPath(t, func(t *testing.T, r rig) {
		a, b, toB := r.pair(efatest.Config{})
		caps, capsErr := a.Dev.QueryCompCounterCaps()
		r.supports(capsErr, counters)
		issued, err := a.Dev.CreateCompCounter()
		if !r.orSkip().supports(err, counters) {
			return
		}
		efatest.Own(issued, err)(t)
		require.Same(t, a.Dev, issued.Context())
		require.Positive(t, caps.MaxCounters)
		require.NotZero(t, caps.Ops&efa.CounterOpRemoteRDMAWrite)
		served := efatest.Own(b.Dev.CreateCompCounter())(t)
		from, at := freshQP(t, a, efa.QPConfig{}), freshQP(t, b, efa.QPConfig{})
		require.NoError(t, from.AttachCompCounter(issued, efa.CounterOpRDMAWrite))
		require.NoError(t, at.AttachCompCounter(served, efa.CounterOpRemoteRDMAWrite))
		require.NoError(t, from.Prepare(efa.PrepareConfig{}))
		require.NoError(t, at.Prepare(efa.PrepareConfig{QKey: toB.QKey}))

		toB.QPN = at.Num()
		write := efa.Write(1, toB, b.MR.Remote(), a.SGE(0, 8))
		require.NoError(t, from.PostSend(write, write, write))
		a.Complete(3)
		write.Remote.RKey++
		require.NoError(t, from.PostSend(write))
		requireFailure(t, a.Next(), 1, efasim.BadRKey)
		require.Equal(t, efa.CompCounts{Completed: 3, Failed: 1}, efatest.Must(issued.Read())(t))
		require.Equal(t, efa.CompCounts{Completed: 3}, efatest.Must(served.Read())(t))

		require.NoError(t, issued.Set(efa.CompCounts{Completed: 100, Failed: 10}))
		require.NoError(t, issued.Add(efa.CompCounts{Completed: 5, Failed: 2}))
		require.Equal(t, efa.CompCounts{Completed: 105, Failed: 12}, efatest.Must(issued.Read())(t))
	})
}

func TestACounterIsHeldOnlyByTheQPsThatTookIt(t *testing.T) {
	r := newest(t)
	n := r.node(0, efatest.Config{})
	taken, err := n.Dev.CreateCompCounter()
	if !r.orSkip().supports(err, counters) {
		return
	}
	spurned, foreign := efatest.Must(n.Dev.CreateCompCounter())(t), efatest.Own(r.open(1).CreateCompCounter())(t)
	qp := freshQP(t, n, efa.QPConfig{})
	require.NoError(t, qp.AttachCompCounter(taken, efa.CounterOpSend))
	require.NoError(t, qp.AttachCompCounter(taken, efa.CounterOpRecv))

	refused(t, qp.AttachCompCounter(taken, efa.CounterOpSend), syscall.EBUSY, "already has a counter")
	refused(t, qp.AttachCompCounter(spurned, efa.CounterOpSend), syscall.EBUSY, "already has a counter")
	refused(t, n.QP.AttachCompCounter(spurned, efa.CounterOpSend), syscall.EINVAL, "before the QP reaches RTR")
	refused(t, qp.AttachCompCounter(foreign, efa.CounterOpRDMARead), syscall.EINVAL, "another Context")
	require.NoError(t, spurned.Close())
	refused(t, qp.AttachCompCounter(spurned, efa.CounterOpRDMARead), efa.ErrClosed)
	refused(t, taken.Close(), syscall.EBUSY, "1 QP")
	require.NoError(t, qp.Close())
	require.NoError(t, taken.Close())
}
