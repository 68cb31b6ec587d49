package efa_test

import (
	"errors"
	"fmt"
	"maps"
	"math/rand/v2"
	"runtime"
	"slices"
	"syscall"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/efa-go/verbs/efa"
	"github.com/efa-go/verbs/efasim"
	"github.com/efa-go/verbs/internal/test/efatest"
)

// newSink returns a node that can have 2,048 requests of each kind posted.
func newSink(r rig) *efatest.Node {
	return r.node(1, efatest.Config{CQ: efa.CQConfig{Entries: 4096}, QP: efa.QPConfig{MaxSendWR: 2048, MaxRecvWR: 2048}})
}

func TestNineDefaultQPsOnADefaultCQ(t *testing.T) {
	fabric := efatest.Fabric(t)
	newest(t).eachPath(func(t *testing.T, r rig) {
		a, b := r.node(0, efatest.Config{}), newSink(r)
		toB := a.Resolve(b)
		require.NoError(t, b.QP.PostRecv(recvsInto(b.MR.All(), 0, 2048)...))
		posted := 0
		for range 9 {
			qp := a.NewQP(efa.QPConfig{})
			for qp.SendRoom() > 0 {
				require.NoError(t, qp.PostSend(efa.Send(uint64(posted), toB)))
				posted++
			}
			require.Equal(t, efa.ErrQueueFull, qp.PostSend(efa.Send(0, toB)))
		}
		require.Equal(t, 1024, posted)
		fabric.Drain()
		require.Equal(t, idRange(0, posted), sortedIDs(a.Complete(posted)))
	})
}

func TestEveryKindOfPostClaimsItsEntry(t *testing.T) {
	r := newest(t)
	a, b, toB := r.pair(efatest.Config{CQ: efa.CQConfig{Entries: 8}})
	efatest.Pause(t)
	segments := []efa.Segment{{Len: 1}, {Len: 1}}
	posts := []func() error{
		func() error { return a.QP.PostRecv(recvsInto(a.MR.All(), 0, 2)...) },
		func() error { return a.QP.PostSend(sendsTo(toB, 0, 2)...) },
		func() error { return a.QP.PostSend(sendsTo(toB, 0, 2, a.SGE(0, 1))...) },
		func() error { return a.QP.PostReads(0, toB, b.MR.Remote(), a.MR, segments) },
	}
	for _, post := range posts {
		require.NoError(t, post())
	}
	for _, post := range posts {
		require.Equal(t, efa.ErrQueueFull, post())
	}
	batch := sendsTo(toB, 0, 1)
	require.Zero(t, testing.AllocsPerRun(10, func() { _ = a.QP.PostSend(batch...) }))
}

func TestReceivesLeaveAnEntryForEachSendQueue(t *testing.T) {
	newest(t).eachPath(func(t *testing.T, r rig) {
		a, b, toB := r.pair(efatest.Config{CQ: efa.CQConfig{Entries: 8}})
		other := a.NewQP(efa.QPConfig{})
		require.Equal(t, 6, other.RecvRoom())
		refused(t, a.QP.PostRecv(recvsInto(a.MR.All(), 0, 100)...), syscall.EINVAL, "has 8 entries, and needs 102")
		require.NoError(t, a.QP.PostRecv(recvsInto(a.MR.All(), 0, 6)...))
		refused(t, other.PostRecv(efa.Recv(0, a.MR.All())), syscall.EINVAL, "has 8 entries, and needs 9", "more Entries")

		require.NoError(t, b.QP.PostRecv(recvsInto(b.MR.All(), 0, 2)...))
		require.NoError(t, a.QP.PostSend(efa.Send(1, toB)))
		require.NoError(t, other.PostSend(efa.Send(2, toB)))
		require.Equal(t, idRange(1, 2), sortedIDs(a.Complete(2)))

		require.NoError(t, other.Close())
		require.Equal(t, 1, a.QP.RecvRoom())
	})
}

func TestASendThatCanNeverFitItsCQSaysSo(t *testing.T) {
	a, _, toB := newest(t).pair(efatest.Config{CQ: efa.CQConfig{Entries: 8}})
	refused(t, a.QP.PostSend(sendsTo(toB, 0, 9)...), syscall.EINVAL, "has 8 entries, and needs 9")

	full := a.NewCQ()
	require.NoError(t, a.NewQP(efa.QPConfig{RecvCQ: full}).PostRecv(recvsInto(a.MR.All(), 0, 8)...))
	refused(t, a.NewQP(efa.QPConfig{SendCQ: full}).PostSend(efa.Send(0, toB)), syscall.EINVAL, "needs 9: 8 for receives and 1 for sends")
}

func TestARefusedPostHoldsNoEntry(t *testing.T) {
	a, _, toB := newest(t).pair(efatest.Config{CQ: efa.CQConfig{Entries: 8}})
	refused(t, a.QP.PostSend(sendsTo(efa.Dest{}, 0, 8)...), syscall.EINVAL, "Dest.AH is nil")
	require.NoError(t, a.NewQP(efa.QPConfig{}).PostSend(sendsTo(toB, 0, 8)...))
}

func TestGoroutinesShareASmallCQ(t *testing.T) {
	const posters, each = 4, 100
	newest(t).eachPath(func(t *testing.T, r rig) {
		a, b := r.node(0, efatest.Config{CQ: efa.CQConfig{Entries: 16}}), newSink(r)
		toB := a.Resolve(b)
		require.NoError(t, b.QP.PostRecv(recvsInto(b.MR.All(), 0, posters*each)...))
		for poster := range uint64(posters) {
			qp := a.NewQP(efa.QPConfig{})
			go func() {
				for id := poster * each; id < (poster+1)*each; {
					err := qp.PostSend(sendsTo(toB, id, 2)...)
					switch {
					case errors.Is(err, efa.ErrQueueFull):
						runtime.Gosched()
					case assert.NoError(t, err):
						id += 2
					default:
						return
					}
				}
			}()
		}
		var wcs []efa.WC
		for len(wcs) < posters*each {
			wcs = append(wcs, a.Complete(20)...)
			require.NoError(t, a.NewQP(efa.QPConfig{}).Close())
		}
		require.Equal(t, idRange(0, posters*each), sortedIDs(wcs))
	})
}

// crowd is QPs of random depths on small CQs, and a peer that answers them.
type crowd struct {
	t      *testing.T
	random *rand.Rand
	fabric *efasim.Fabric
	a, b   *efatest.Node
	toB    efa.Dest
	toA    efa.Dest
	cqs    []*efa.CQ
	qps    []*efa.QP

	nextID   uint64
	unpolled map[uint64]crowdRequest // by id
	unfilled map[*efa.QP]int         // receives that no message has come for
	// readAhead marks a CQ whose ring a close has read, which frees entries before the poll.
	readAhead map[*efa.CQ]bool
}

type crowdRequest struct {
	qp   *efa.QP
	cq   *efa.CQ
	recv bool
}

func newCrowd(r rig, seed uint64) *crowd {
	c := &crowd{
		t: r.t, random: rand.New(rand.NewPCG(seed, 0)), fabric: efatest.Fabric(r.t), a: r.node(0, efatest.Config{}), b: newSink(r),
		unpolled: map[uint64]crowdRequest{}, unfilled: map[*efa.QP]int{}, readAhead: map[*efa.CQ]bool{},
	}
	c.toB = c.a.Resolve(c.b)
	c.toA = c.b.Resolve(c.a)
	for range 2 {
		c.cqs = append(c.cqs, efatest.Own(r.createCQ(c.a.Dev, efa.CQConfig{Entries: 2 << c.random.IntN(5)}))(r.t))
	}
	return c
}

func (c *crowd) anyCQ() *efa.CQ { return c.cqs[c.random.IntN(len(c.cqs))] }

func (c *crowd) step() {
	choice := c.random.IntN(20)
	if len(c.qps) == 0 || choice < 2 && len(c.qps) < 6 {
		c.qps = append(c.qps, c.a.NewQP(efa.QPConfig{
			SendCQ: c.anyCQ(), RecvCQ: c.anyCQ(), MaxSendWR: 1 + c.random.IntN(40), MaxRecvWR: 1 + c.random.IntN(40),
		}))
		return
	}
	qp := c.qps[c.random.IntN(len(c.qps))]
	switch {
	case choice < 3:
		c.close(qp)
	case choice < 9:
		c.post(crowdRequest{qp, qp.SendCQ(), false})
	case choice < 14:
		c.post(crowdRequest{qp, qp.RecvCQ(), true})
	case choice < 17:
		c.fill(qp, c.random.IntN(c.unfilled[qp]+1))
	default:
		c.poll(c.anyCQ(), 1+c.random.IntN(20))
	}
}

// room is how many more requests like kind must fit.
func (c *crowd) room(kind crowdRequest) int {
	slots := kind.qp.Cap().MaxSendWR
	if kind.recv {
		slots = kind.qp.Cap().MaxRecvWR
	}
	var sends, recvs, sendQueues int
	for _, request := range c.unpolled {
		if request == kind {
			slots--
		}
		switch {
		case request.cq != kind.cq:
		case request.recv:
			recvs++
		default:
			sends++
		}
	}
	for _, qp := range c.qps {
		if kind.recv && qp.SendCQ() == kind.cq {
			sendQueues++
		}
	}
	return max(0, min(slots, kind.cq.Config().Entries-recvs-max(sends, sendQueues)))
}

func (c *crowd) post(kind crowdRequest) {
	room := c.room(kind)
	count := 1 + c.random.IntN(room+1)
	var err error
	if kind.recv {
		err = kind.qp.PostRecv(recvsInto(c.a.MR.All(), c.nextID, count)...)
	} else {
		err = kind.qp.PostSend(sendsTo(c.toB, c.nextID, count)...)
	}
	if err != nil {
		require.Greater(c.t, count, room, "%v", err)
		require.True(c.t, errors.Is(err, efa.ErrQueueFull) || errors.Is(err, syscall.EINVAL), "%v", err)
		return
	}
	require.True(c.t, count <= room || c.readAhead[kind.cq], "%d were taken, with room for %d", count, room)
	for range count {
		c.unpolled[c.nextID] = kind
		c.nextID++
	}
	if kind.recv {
		c.unfilled[kind.qp] += count
		return
	}
	require.NoError(c.t, c.b.QP.PostRecv(recvsInto(c.b.MR.All(), 0, count)...))
	c.complete(count)
}

// fill has the peer send count messages to qp.
func (c *crowd) fill(qp *efa.QP, count int) {
	c.toA.QPN = qp.Num()
	require.NoError(c.t, c.b.QP.PostSend(sendsTo(c.toA, 0, count)...))
	c.unfilled[qp] -= count
	c.complete(count)
}

// complete waits until count messages have their completions on both sides.
func (c *crowd) complete(count int) {
	c.fabric.Drain()
	c.b.Complete(count)
}

func (c *crowd) poll(cq *efa.CQ, limit int) {
	wcs := make([]efa.WC, limit)
	n := efatest.Must(cq.Poll(wcs))(c.t)
	for _, wc := range wcs[:n] {
		require.NoError(c.t, wc.Err())
		require.Same(c.t, cq, c.unpolled[wc.ID].cq, "completion %d", wc.ID)
		delete(c.unpolled, wc.ID)
	}
	if n < limit {
		delete(c.readAhead, cq)
	}
}

func (c *crowd) close(qp *efa.QP) {
	require.NoError(c.t, qp.Close())
	c.readAhead[qp.SendCQ()] = true
	c.readAhead[qp.RecvCQ()] = true
	c.qps = slices.DeleteFunc(c.qps, func(other *efa.QP) bool { return other == qp })
	maps.DeleteFunc(c.unpolled, func(_ uint64, request crowdRequest) bool { return request.qp == qp })
}

func TestRandomQPsOnSmallCQsLoseNoCompletion(t *testing.T) {
	eachPath(t, func(t *testing.T, r rig) {
		for seed := range uint64(3) {
			t.Run(fmt.Sprint("seed ", seed), func(t *testing.T) { crowdLosesNothing(rig{platform: r.platform, path: r.path, t: t}, seed) })
		}
	})
}

func crowdLosesNothing(r rig, seed uint64) {
	c := newCrowd(r, seed<<16|uint64(r.profile.PartID))
	efatest.Must(c.fabric.Overflows())(r.t) // those of earlier tests
	for range 120 {
		c.step()
	}
	for _, qp := range c.qps {
		c.fill(qp, c.unfilled[qp])
	}
	for _, cq := range c.cqs {
		c.poll(cq, len(c.unpolled)+1)
	}
	require.NotZero(r.t, c.nextID)
	require.Empty(r.t, slices.Sorted(maps.Keys(c.unpolled)), "these requests have no completion")

	// The emulator goes by the CQ's doorbell, which libefa does not ring after every poll.
	overflows := efatest.Must(c.fabric.Overflows())(r.t)
	if r.path.name != "extended" && r.has(channels) {
		require.Empty(r.t, overflows)
	}
}
