package efa_test

import (
	"errors"
	"syscall"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/efa-go/verbs"
	"github.com/efa-go/verbs/efa"
	"github.com/efa-go/verbs/internal/test/efatest"
)

func TestPollReportsAnOverflowByUnsolicitedWrites(t *testing.T) {
	fabric := efatest.Fabric(t)
	newest(t).eachPath(func(t *testing.T, r rig) {
		const entries = 8
		cfg := efa.QPConfig{UnsolicitedWriteRecv: true}
		if !r.orSkip().takesQP(cfg, unsolicited) {
			return
		}
		a, b := r.node(0, efatest.Config{QP: cfg}), r.node(1, efatest.Config{QP: cfg, CQ: efa.CQConfig{Entries: entries}})
		if !r.orSkip().supports(second(b.CQ.QueryRing()), ringLayouts) {
			return
		}
		b.Resolve(a)
		write := efa.Write(1, a.Resolve(b), b.MR.Remote(), a.SGE(0, 8)).WithImm(1)
		writeUnread := func(count int) {
			for range count {
				require.NoError(t, a.QP.PostSend(write))
			}
			a.Complete(count)
			fabric.Drain()
		}
		for _, count := range []int{0, 3, entries, entries, 1, entries} {
			writeUnread(count)
			b.Complete(count)
			requireEmpty(t, b.CQ)
		}

		writeUnread(entries + 1)
		refused(t, second(b.CQ.Wait(efatest.Context(t), make([]efa.WC, 1))), syscall.EOVERFLOW, "unsolicited writes", "more Entries")
		writeUnread(entries)
		refused(t, second(b.CQ.Poll(make([]efa.WC, 1))), syscall.EOVERFLOW)
		require.NoError(t, b.QP.Close())
		require.NoError(t, b.CQ.Close())
		require.NotEmpty(t, efatest.Must(fabric.Overflows())(t))
	})
}

// sendFromRawQP makes a UD QP on n's CQ through Control, and has it send one message with id.
func sendFromRawQP(t *testing.T, n *efatest.Node, id uint64) {
	var qp *verbs.QP
	require.NoError(t, n.QP.Control(func(model *verbs.QP) (err error) {
		qp, err = verbs.CreateQP(model.PD, &verbs.QPInitAttr{
			SendCQ: model.SendCQ, RecvCQ: model.RecvCQ, QPType: verbs.QPTypeUD, SQSigAll: 1,
			Cap: verbs.QPCap{MaxSendWR: 1, MaxRecvWR: 1, MaxSendSGE: 1, MaxRecvSGE: 1},
		})
		return err
	}))
	t.Cleanup(func() { require.NoError(t, verbs.DestroyQP(qp)) })
	require.NoError(t, errors.Join(
		verbs.ModifyQP(qp, &verbs.QPAttr{QPState: verbs.QPStateInit, PortNum: 1},
			verbs.QPAttrState|verbs.QPAttrPKeyIndex|verbs.QPAttrPort|verbs.QPAttrQKey),
		verbs.ModifyQP(qp, &verbs.QPAttr{QPState: verbs.QPStateRTR}, verbs.QPAttrState),
		verbs.ModifyQP(qp, &verbs.QPAttr{QPState: verbs.QPStateRTS}, verbs.QPAttrState|verbs.QPAttrSQPSN)))
	require.NoError(t, n.Resolve(n).AH.Control(func(ah *verbs.AH) error {
		send := verbs.SendWR{WRID: id, Opcode: efa.WRSend, SendFlags: verbs.SendInline}
		*send.WR.UD() = verbs.SendWRWRUD{AH: ah, RemoteQPN: qp.QPNum}
		return verbs.PostSend(qp, &send, new(*verbs.SendWR))
	}))
}

func TestARawQPsCompletionIsDeliveredOrReported(t *testing.T) {
	newest(t).eachPath(func(t *testing.T, r rig) {
		a, b, toB := r.pair(efatest.Config{})
		sendFromRawQP(t, a, 41)
		if r.path.name == "direct" {
			refused(t, second(a.CQ.Wait(efatest.Context(t), make([]efa.WC, 1))), syscall.EINVAL, "dropped 1 completions", "give a raw QP another CQ")
		} else {
			require.EqualValues(t, 41, a.Next().ID)
		}
		requireEmpty(t, a.CQ)
		exchangeOne(t, a, a.QP, b, b.QP, toB.AH)
	})
}
