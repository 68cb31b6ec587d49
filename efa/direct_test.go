package efa_test

import (
	"cmp"
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"
	"testing"
	"unsafe"

	"github.com/stretchr/testify/require"

	"github.com/efa-go/verbs"
	"github.com/efa-go/verbs/efa"
	"github.com/efa-go/verbs/efasim"
	"github.com/efa-go/verbs/internal/test/efatest"
)

// The profiles cover both id widths, and from p5en on both request sizes.
func TestDirectPathWritesWhatLibefaWrites(t *testing.T) {
	shapes := map[string]struct {
		qp    efa.QPConfig
		cq    efa.CQExConfig
		needs []feature
	}{
		"SRD":        {qp: efa.QPConfig{MaxInlineData: 32, MaxSendSGE: 2, MaxRecvSGE: 3}},
		"UD":         {qp: efa.QPConfig{Type: efa.QPTypeUD, MaxInlineData: 32, MaxSendSGE: 2, MaxRecvSGE: 2}},
		"few fields": {cq: efa.CQExConfig{Fields: efa.WCFieldImm}},
		"wide": {
			qp:    efa.QPConfig{InlineWrite: true, MaxSendSGE: 2, ProcessingHints: true, SignalAll: true},
			needs: []feature{wideRequests, hints},
		},
		"unsolicited": {
			qp:    efa.QPConfig{UnsolicitedWriteRecv: true},
			cq:    efa.CQExConfig{Unsolicited: true},
			needs: []feature{unsolicited},
		},
	}
	eachPlatform(t, func(t *testing.T, r rig) {
		cq, err := r.open(0).CreateCQEx(efa.CQExConfig{Direct: true})
		require.NoError(t, cq.Close())
		if !r.orSkip().supports(err, extendedCQ, directPath) {
			return
		}
		for name, shape := range shapes {
			if !r.has(shape.needs...) {
				continue
			}
			t.Run(name, func(t *testing.T) {
				newTwins(rig{platform: r.platform, path: paths[0], t: t}, shape.qp, shape.cq).run()
			})
		}
	})
}

func TestAnEmptySendGoesInline(t *testing.T) {
	efatest.Fabric(t) // a card's send ring cannot be read
	eachPath(t, func(t *testing.T, r rig) {
		a, b, toB := r.pair(efatest.Config{QP: efa.QPConfig{MaxSendSGE: 2}})
		sq, _, err := a.QP.QueryWQs()
		r.orSkip().supports(err, ringLayouts)
		flagged := efa.Send(3, toB)
		flagged.Flags |= efa.SendInline
		for i, wr := range []efa.SendWR{efa.Send(0, toB), efa.Send(1, toB, a.SGE(5, 0)), efa.Send(2, toB, a.SGE(5, 0), efa.SGE{}), flagged} {
			require.NoError(t, errors.Join(b.QP.PostRecv(efa.Recv(0, b.MR.All())), a.QP.PostSend(wr)))
			a.Complete(1)
			require.Zero(t, b.Complete(1)[0].ByteLen)
			const inlineBit = 1 << 5
			desc := peek[[64]byte](sq.Buffer + uintptr(i*sq.EntrySize))
			require.Equal(t, []byte{inlineBit, 0, 0}, []byte{desc[2] & inlineBit, desc[6], desc[7]}, "the inline bit and the length of request %d", i)
		}
	})
}

// twins are two QPs that differ only in their path, and a peer that talks to both.
type twins struct {
	t        *testing.T
	random   *rand.Rand
	fabric   *efasim.Fabric
	cfg      efa.QPConfig
	qps      [2]*efa.QP
	node     *efatest.Node
	peer     *efatest.Node
	stranger *efatest.Node // a sender that node has no AH for
	toPeer   efa.Dest
	peerAHs  [2]*efa.AH // for node, at peer and at stranger
	nextID   uint64
	recvs    int // posted on each twin, and not yet used
}

func newTwins(r rig, cfg efa.QPConfig, cqCfg efa.CQExConfig) *twins {
	cfg.MaxSendWR = 32
	cfg.MaxRecvWR = 20
	cqCfg.Entries = 128
	cqCfg.SGID = true
	other := efatest.Config{QP: efa.QPConfig{Type: cfg.Type, UnsolicitedWriteRecv: cfg.UnsolicitedWriteRecv}}
	w := &twins{t: r.t, random: rand.New(rand.NewPCG(1, 2)), cfg: cfg}
	w.node = r.node(0, efatest.Config{})
	w.peer = r.node(1, other)
	w.stranger = r.node(0, other)
	w.toPeer = w.node.Resolve(w.peer)
	w.peerAHs = [2]*efa.AH{w.peer.Resolve(w.node).AH, w.stranger.Resolve(w.node).AH}
	for i := range w.qps {
		cqCfg.Direct = i == 1
		cfg.SendCQ = efatest.Own(w.node.Dev.CreateCQEx(cqCfg))(r.t)
		cfg.RecvCQ = cfg.SendCQ
		w.qps[i] = w.node.NewQP(cfg)
	}
	w.fabric = efatest.Pause(r.t)
	return w
}

func (w *twins) run() {
	var posted, refused int
	for range 100 {
		expected := 0
		for range 3 {
			count := w.random.IntN(20)
			if w.both(w.randomBatch(count)) {
				expected += count
			} else {
				refused++
			}
			recvs := numbered(0, w.random.IntN(8), w.randomRecv)
			if w.both(func(qp *efa.QP) error { return qp.PostRecv(recvs...) }) {
				w.recvs += len(recvs)
			}
		}
		posted += expected
		expected += w.sendToBoth()
		require.NoError(w.t, w.peer.QP.PostRecv(recvsInto(w.peer.SGE(0, 4096), 0, w.peer.QP.RecvRoom())...))
		w.fabric.Drain()
		w.compareCompletions(expected)
		for _, n := range []*efatest.Node{w.peer, w.stranger} {
			efatest.Must(n.CQ.Poll(make([]efa.WC, 256)))(w.t)
		}
	}
	require.Greater(w.t, posted, 10*w.qps[0].Cap().MaxSendWR, "the rings wrapped too seldom")
	require.Greater(w.t, refused, 10, "too few batches failed")
}

// both makes one post on each twin, and reports whether it went through.
func (w *twins) both(post func(*efa.QP) error) bool {
	provider, direct := post(w.qps[0]), post(w.qps[1])
	require.Equal(w.t, fmt.Sprint(provider), fmt.Sprint(direct))
	require.Equal(w.t, w.snapshot(w.qps[0]), w.snapshot(w.qps[1]))
	return provider == nil
}

func (w *twins) id() uint64 {
	w.nextID++
	return w.nextID<<40 | w.nextID
}

func (w *twins) randomSGEs(count int) []efa.SGE {
	return numbered(0, count, func(uint64) efa.SGE { return w.node.SGE(w.random.IntN(1000), 100+w.random.IntN(400)) })
}

// randomBatch returns a post of one of the three kinds that reach the ring by different code:
// varied requests, requests that differ only in their ids, immediates and buffers, or segments.
func (w *twins) randomBatch(count int) func(*efa.QP) error {
	sends := numbered(0, count, w.randomSend)
	switch kind := w.random.IntN(3); {
	case kind == 1 && count > 0:
		for i := range sends {
			wr, first := &sends[i], sends[0]
			wr.Op = first.Op
			wr.Dest = first.Dest
			wr.Flags = first.Flags
			wr.Hints = first.Hints
			wr.Inline = nil
			wr.Remote = w.peer.Remote(8192+w.random.IntN(1000), 500)
			wr.SetSGEs(w.node.SGE(w.offsetFor(wr.Op), 1+w.random.IntN(500)))
		}
	case kind == 2 && w.cfg.Type != efa.QPTypeUD:
		op, post := efa.OpWrite, (*efa.QP).PostWrites
		if w.random.IntN(2) == 0 {
			op = efa.OpRead
			post = (*efa.QP).PostReads
		}
		first := w.id() << 8
		segments := numbered(0, count, func(uint64) efa.Segment { // a few pass the Remote's end
			return efa.Segment{Local: w.offsetFor(op), Remote: w.random.IntN(1100), Len: w.random.IntN(500)}
		})
		return func(qp *efa.QP) error {
			return post(qp, first, w.toPeer, w.peer.Remote(8192, 1500), w.node.MR, segments)
		}
	}
	return func(qp *efa.QP) error { return qp.PostSend(sends...) }
}

// offsetFor puts reads into bytes that nothing sends.
func (w *twins) offsetFor(op efa.Op) int {
	if op == efa.OpRead {
		return 16384 + w.random.IntN(1000)
	}
	return w.random.IntN(1000)
}

func (w *twins) randomSend(uint64) efa.SendWR {
	granted := w.qps[0].Cap()
	wr := efa.Send(w.id(), w.toPeer, w.randomSGEs(w.random.IntN(granted.MaxSendSGE+1))...)
	if w.cfg.Type != efa.QPTypeUD && w.random.IntN(2) == 0 {
		rdma := []func(uint64, efa.Dest, efa.Remote, ...efa.SGE) efa.SendWR{efa.Write, efa.Read}[w.random.IntN(2)]
		wr = rdma(wr.ID, w.toPeer, w.peer.Remote(8192+w.random.IntN(1000), 500), w.randomSGEs(1)...)
		if wr.Op == efa.OpRead {
			wr.SetSGEs(w.node.SGE(w.offsetFor(wr.Op), w.random.IntN(500)))
		}
	}
	wr.Imm = w.random.Uint32()
	if wr.Op != efa.OpRead && w.random.IntN(2) == 0 {
		wr = wr.WithImm(wr.Imm)
	}
	inlines := wr.Op <= efa.OpSendImm || wr.Op != efa.OpRead && w.cfg.InlineWrite
	if inlines && granted.MaxInlineData > 0 && w.random.IntN(3) == 0 {
		wr.Inline = efatest.Pattern(byte(w.nextID), 1+w.random.IntN(granted.MaxInlineData))
		wr.SetSGEs()
	}
	if w.cfg.ProcessingHints && w.random.IntN(2) == 0 {
		wr.Hints = efa.HintBurstPPSSensitive
		wr.Flags = 0
	}
	switch w.random.IntN(60) {
	case 0: // fails the batch
		wr.Flags |= efa.SendFence
	case 1: // these fail at the device
		wr.Remote.RKey++
	case 2:
		wr.Dest.QKey++
	}
	return wr
}

func (w *twins) randomRecv(uint64) efa.RecvWR {
	count := 1 + w.random.IntN(w.qps[0].Cap().MaxRecvSGE)
	if w.random.IntN(40) == 0 {
		count = 0 // fails the batch
	}
	return efa.Recv(w.id(), numbered(0, count, func(i uint64) efa.SGE {
		return w.node.SGE(32768+1024*int(i), 100+w.random.IntN(400))
	})...)
}

// sendToBoth gives each twin the same few arrivals, and returns how many.
func (w *twins) sendToBoth() int {
	which := w.random.IntN(2)
	from := []*efatest.Node{w.peer, w.stranger}[which]
	wr := efa.Send(0, efa.Dest{AH: w.peerAHs[which], QKey: efatest.QKey}, from.SGE(32768, w.random.IntN(150)))
	if from == w.peer && w.cfg.Type != efa.QPTypeUD && w.random.IntN(2) == 0 {
		wr = efa.Write(0, wr.Dest, w.node.Remote(49152, 200), wr.SGEs()...)
	}
	if wr.Op == efa.OpWrite || w.random.IntN(2) == 0 {
		wr = wr.WithImm(w.random.Uint32())
	}
	count := w.random.IntN(w.recvs + 1)
	if wr.Op != efa.OpWriteImm || !w.cfg.UnsolicitedWriteRecv {
		w.recvs -= count
	}
	for _, qp := range w.qps {
		wr.Dest.QPN = qp.Num()
		require.NoError(w.t, from.QP.PostSend(slices.Repeat([]efa.SendWR{wr}, count)...))
	}
	return count
}

func (w *twins) compareCompletions(count int) {
	var got [2][]efa.WC
	for i, qp := range w.qps {
		// Asking for just as many as there are has libefa ring the CQ's doorbell.
		got[i] = make([]efa.WC, count)
		require.Equal(w.t, count, efatest.Must(qp.SendCQ().Poll(got[i]))(w.t))
		requireEmpty(w.t, qp.SendCQ())
		for j := range got[i] {
			require.Equal(w.t, qp.Num(), got[i][j].QPN)
			got[i][j].QPN = 0
		}
		slices.SortFunc(got[i], func(a, b efa.WC) int { return cmp.Compare(a.ID, b.ID) })
	}
	require.Equal(w.t, got[0], got[1])
	require.Equal(w.t, w.snapshot(w.qps[0]), w.snapshot(w.qps[1]))
	require.Equal(w.t, [2]int{w.qps[0].SendRoom(), w.qps[0].RecvRoom()}, [2]int{w.qps[1].SendRoom(), w.qps[1].RecvRoom()})
}

// deviceView is all that the device sees of a QP, with the request ids blanked.
type deviceView struct {
	Sends, Recvs []byte
	Doorbells    [3]uint32
}

func (w *twins) snapshot(qp *efa.QP) (view deviceView) {
	var sq, rq verbs.EFAWQAttr
	var cq verbs.EFACQAttr
	require.NoError(w.t, qp.Control(func(raw *verbs.QP) error {
		return cmp.Or(verbs.EFAQueryQPWQs(raw, &sq, &rq, uint32(unsafe.Sizeof(sq))), verbs.EFAQueryCQ(raw.SendCQ, &cq, uint32(unsafe.Sizeof(cq))))
	}))
	view.Doorbells = [3]uint32{*sq.Doorbell, *rq.Doorbell, *cq.Doorbell}
	view.Sends = slices.Clone(unsafe.Slice(sq.Buffer, sq.NumEntries*sq.EntrySize))
	for desc := range slices.Chunk(view.Sends, int(sq.EntrySize)) {
		clear(desc[0:2])
		clear(desc[26:32])
	}
	view.Recvs = slices.Clone(unsafe.Slice(rq.Buffer, rq.NumEntries*rq.EntrySize))
	for desc := range slices.Chunk(view.Recvs, int(rq.EntrySize)) {
		clear(desc[8:10])
	}
	return view
}
