package efa_test

import (
	"errors"
	"os"
	"syscall"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/efa-go/verbs/efa"
	"github.com/efa-go/verbs/efasim"
	"github.com/efa-go/verbs/internal/test/efatest"
)

// Amazon's documents have a QP's work flushed at the move to ERR, or else at the destroy.
func flushAtDestroy() efasim.Config {
	return efasim.Config{FlushAtDestroy: true, Devices: platformProfiles()}
}

func TestWithFlushAtDestroy(t *testing.T) {
	if !ownFabricInParallel(t, flushAtDestroy()) {
		return
	}
	t.Run("close", TestCloseWithWorkInFlightSparesTheOtherQPs)
	t.Run("only QP", TestCloseOfTheOnlyQPLeavesNothingForItsSuccessor)
	t.Run("small CQ", TestCloseWithACQSmallerThanTheQueues)
	t.Run("random QPs", func(t *testing.T) { newest(t).eachPath(func(_ *testing.T, r rig) { crowdLosesNothing(r, 0) }) })
	t.Run("out of QPs", func(t *testing.T) { eachPath(t, closeWithNoSpareQP) })
	t.Run("unread completions", TestResetDiscardsUnreadCompletions)
	t.Run("reset", func(t *testing.T) {
		// One path is enough, since each refusal takes a second.
		s := newSharedCQ(newest(t), 0)
		s.loadVictim(5)
		refused(t, resetQP(s.victim), syscall.EBUSY, "10 requests cannot be flushed", "close the QP")
		require.NoError(t, s.victim.Close())
		s.verifySurvivor()
	})
}

func resetQP(qp *efa.QP) error {
	return qp.Modify(efa.QPAttr{State: efa.QPStateReset}, efa.QPAttrState)
}

// sharedCQ is a victim and a survivor, the node's own QP, on one CQ. Both have unread completions.
type sharedCQ struct {
	t       *testing.T
	a, b    *efatest.Node
	toB     efa.Dest
	victim  *efa.QP
	pending []uint64 // the ids of the survivor's unread completions
}

func newSharedCQ(r rig, entries int) *sharedCQ {
	s := &sharedCQ{t: r.t}
	s.a, s.b, s.toB = r.pair(efatest.Config{CQ: efa.CQConfig{Entries: entries}})
	s.victim = s.a.NewQP(efa.QPConfig{})
	s.completeUnread(s.a.QP, s.victim, s.a.QP, s.victim, s.a.QP)
	return s
}

// completeUnread leaves a send's completion of each QP in the CQ, in that order.
func (s *sharedCQ) completeUnread(qps ...*efa.QP) {
	for _, qp := range qps {
		id := uint64(900)
		if qp == s.a.QP {
			id = uint64(len(s.pending))
			s.pending = append(s.pending, id)
		}
		require.NoError(s.t, s.b.QP.PostRecv(efa.Recv(0, s.b.MR.All())))
		require.NoError(s.t, qp.PostSend(efa.Send(id, s.toB)))
		if fabric := efasim.Current(); fabric != nil {
			fabric.Drain()
		}
		s.b.Complete(1)
	}
}

// loadVictim gives the victim receives that nothing fills, and sends that wait for ever.
func (s *sharedCQ) loadVictim(count int) {
	deaf := s.toB
	deaf.QPN = s.b.NewQP(efa.QPConfig{}).Num()
	require.NoError(s.t, s.victim.PostRecv(recvsInto(s.a.SGE(1000, 100), 1000, count)...))
	require.NoError(s.t, s.victim.PostSend(sendsTo(deaf, 2000, count)...))
}

// verifySurvivor requires that the CQ holds just the survivor's completions, and still works.
func (s *sharedCQ) verifySurvivor() {
	s.t.Helper()
	wcs := s.a.Complete(len(s.pending))
	require.Equal(s.t, s.pending, sortedIDs(wcs))
	for _, wc := range wcs {
		require.Equal(s.t, s.a.QP.Num(), wc.QPN)
	}
	s.pending = nil
	requireEmpty(s.t, s.a.CQ)
	require.Equal(s.t, min(s.a.QP.Cap().MaxSendWR, s.a.CQ.Config().Entries), s.a.QP.SendRoom())
	exchangeOne(s.t, s.a, s.a.QP, s.b, s.b.QP, s.toB.AH)
}

// verifyUse requires that qp works both ways, for more than a lap of a small CQ.
func (s *sharedCQ) verifyUse(qp *efa.QP) {
	s.t.Helper()
	back := s.b.Resolve(s.a).AH
	for range 10 {
		exchangeOne(s.t, s.a, qp, s.b, s.b.QP, s.toB.AH)
		exchangeOne(s.t, s.b, s.b.QP, s.a, qp, back)
	}
	requireEmpty(s.t, s.a.CQ)
	entries := s.a.CQ.Config().Entries
	require.Equal(s.t, min(qp.Cap().MaxSendWR, entries), qp.SendRoom())
	require.Equal(s.t, min(qp.Cap().MaxRecvWR, entries-2), qp.RecvRoom(), "the CQ has two send queues")
}

// replaceVictim makes a QP that has the closed victim's slot, and as a rule its number.
func (s *sharedCQ) replaceVictim() *efa.QP {
	successor := s.a.NewQP(efa.QPConfig{})
	if efasim.Current() != nil && os.Getenv("EFASIM_QPN") != "new" {
		require.Equal(s.t, s.victim.Num(), successor.Num())
	}
	return successor
}

func TestCloseWithWorkInFlightSparesTheOtherQPs(t *testing.T) {
	eachPath(t, func(t *testing.T, r rig) {
		s := newSharedCQ(r, 0)
		s.loadVictim(20)
		require.NoError(t, s.victim.Close())
		successor := s.replaceVictim()
		s.completeUnread(s.a.QP)

		s.verifySurvivor()
		s.verifyUse(successor)
	})
}

func TestCloseWithACQSmallerThanTheQueues(t *testing.T) {
	eachPath(t, func(t *testing.T, r rig) {
		s := newSharedCQ(r, 16)
		s.loadVictim(5)
		require.NoError(t, s.victim.PostRecv(efa.Recv(0, s.a.MR.All())))
		require.Zero(t, s.a.QP.SendRoom(), "the flush will fill the CQ")
		require.NoError(t, s.victim.Close())
		successor := s.replaceVictim()

		s.verifySurvivor()
		s.verifyUse(successor)
	})
}

func TestCloseOfTheOnlyQPLeavesNothingForItsSuccessor(t *testing.T) {
	eachPath(t, func(t *testing.T, r rig) {
		s := newSharedCQ(r, 0)
		sendCQ, recvCQ := s.a.NewCQ(), s.a.NewCQ()
		s.victim = s.a.NewQP(efa.QPConfig{SendCQ: sendCQ, RecvCQ: recvCQ})
		s.completeUnread(s.victim, s.victim)
		s.loadVictim(7)
		require.NoError(t, s.victim.Close())

		// The successor takes the other sub-CQs first, and then those that the victim had.
		for range 2 {
			successor := s.a.NewQP(efa.QPConfig{SendCQ: sendCQ, RecvCQ: recvCQ})
			requireEmpty(t, sendCQ)
			requireEmpty(t, recvCQ)
			exchangeOne(t, s.a, successor, s.b, s.b.QP, s.toB.AH)
			exchangeOne(t, s.b, s.b.QP, s.a, successor, s.b.Resolve(s.a).AH)
		}
	})
}

// Before release 59, Close needs spare QPs to reach what a destroy flushes. With none, it
// must bar the CQ to new QPs unless it has seen every completion.
func closeWithNoSpareQP(t *testing.T, r rig) {
	s := newSharedCQ(r, 0)
	lonely := s.a.NewCQ()
	s.victim = s.a.NewQP(efa.QPConfig{SendCQ: lonely, RecvCQ: lonely})
	s.loadVictim(5)
	spare := s.a.NewCQ()
	for {
		qp, err := s.a.PD.CreateQP(efa.QPConfig{SendCQ: spare, RecvCQ: spare, MaxSendWR: 1, MaxRecvWR: 1})
		if errors.Is(err, syscall.ENOMEM) {
			break
		}
		efatest.Own(qp, err)(t)
	}
	require.NoError(t, s.victim.Close())

	cfg := efa.QPConfig{SendCQ: lonely, RecvCQ: lonely}
	if efatest.Release(t) < 59 {
		refused(t, second(s.a.PD.CreateQP(cfg)), syscall.EBUSY, "completions of a closed QP", "use a new CQ")
		cfg = efa.QPConfig{SendCQ: spare, RecvCQ: spare}
	}
	successor := s.a.NewQP(cfg)
	exchangeOne(t, s.a, successor, s.b, s.b.QP, s.toB.AH)
	requireEmpty(t, lonely)
}

func TestResetDiscardsUnreadCompletions(t *testing.T) {
	eachPath(t, func(t *testing.T, r rig) {
		s := newSharedCQ(r, 0)
		require.NoError(t, resetQP(s.victim))
		require.NoError(t, s.victim.Prepare(efa.PrepareConfig{QKey: efatest.QKey}))

		s.verifySurvivor()
		s.verifyUse(s.victim)
	})
}

func TestResetWithWorkInFlightSparesTheOtherQPs(t *testing.T) {
	needFlushAtErr(t)
	eachPath(t, func(t *testing.T, r rig) {
		s := newSharedCQ(r, 0)
		for _, count := range []int{20, 120, 3} { // the second passes the end of the ring
			s.loadVictim(count)
			s.completeUnread(s.a.QP)
			require.NoError(t, resetQP(s.victim))
			require.Equal(t, efa.QPStateReset, efatest.Must(s.victim.State())(t))
			refused(t, s.victim.PostRecv(efa.Recv(1, s.a.MR.All())), syscall.EINVAL, "call Prepare first")
			require.NoError(t, s.victim.Prepare(efa.PrepareConfig{QKey: efatest.QKey}))

			s.verifySurvivor()
			s.verifyUse(s.victim)
		}
	})
}

func TestCloseDiscardsUnreadUnsolicitedWrites(t *testing.T) {
	eachPath(t, func(t *testing.T, r rig) {
		cfg := efa.QPConfig{UnsolicitedWriteRecv: true}
		if !r.orSkip().takesQP(cfg, unsolicited) {
			return
		}
		s := newSharedCQ(r, 0)
		s.victim = s.a.NewQP(cfg)
		writer, to := s.b.NewQP(cfg), s.b.Resolve(s.a)
		to.QPN = s.victim.Num()
		require.NoError(t, writer.PostSend(efa.Write(1, to, s.a.MR.Remote(), s.b.SGE(0, 8)).WithImm(1)))
		s.b.Complete(1)
		require.NoError(t, s.victim.Close())
		s.replaceVictim()

		for _, wc := range s.a.Complete(5) {
			require.False(t, wc.IsRecv())
		}
		requireEmpty(t, s.a.CQ)
	})
}

func TestTheDeviceLeavesBuffersAloneAfterClose(t *testing.T) {
	eachPath(t, func(t *testing.T, r rig) {
		a, b, toB := r.pair(efatest.Config{})
		toA := b.Resolve(a)
		copy(b.Buf, efatest.Pattern(1, 100))
		fabric := efatest.Pause(t)
		require.NoError(t, a.QP.PostRecv(efa.Recv(1, a.MR.All())))
		require.NoError(t, b.QP.PostSend(efa.Send(2, toA, b.SGE(0, 100))))
		r.supports(a.QP.PostSend(efa.Read(3, toB, b.MR.Remote(), a.SGE(200, 100))), rdmaRead)

		require.NoError(t, a.QP.Close())
		fabric.Drain()
		require.Equal(t, make([]byte, 300), a.Buf[:300])
		require.EqualValues(t, efasim.NoSuchQP, b.Next().VendorErr)
	})
}

func TestTheErrorStateFlushesRequests(t *testing.T) {
	needFlushAtErr(t)
	eachPath(t, func(t *testing.T, r rig) {
		a, _, toB := r.pair(efatest.Config{})
		require.NoError(t, a.QP.PostRecv(efa.Recv(1, a.MR.All())))
		require.NoError(t, a.QP.PostSend(efa.Send(2, toB)))
		require.NoError(t, a.QP.Modify(efa.QPAttr{State: efa.QPStateErr}, efa.QPAttrState))

		wcs := efatest.Collect(t, a.CQ, 2)
		require.Equal(t, []uint64{1, 2}, sortedIDs(wcs))
		for _, wc := range wcs {
			require.Equal(t, efa.WCWRFlushErr, wc.Status)
			require.Equal(t, wc.ID == 1, wc.IsRecv())
			require.Equal(t, a.QP.Num(), wc.QPN)
		}
		refused(t, a.QP.PostSend(efa.Send(3, toB)), syscall.EINVAL, "error state")
		refused(t, a.QP.PostRecv(efa.Recv(4, a.MR.All())), syscall.EINVAL, "error state")
	})
}
