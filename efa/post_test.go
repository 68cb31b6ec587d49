package efa_test

import (
	"errors"
	"math"
	"slices"
	"syscall"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/efa-go/verbs/efa"
	"github.com/efa-go/verbs/internal/test/efatest"
)

// refusedAt requires a PostError for the request at index.
func refusedAt(t *testing.T, err error, index int, target error, words string) {
	t.Helper()
	refused(t, err, target, words)
	postErr, ok := errors.AsType[*efa.PostError](err)
	require.True(t, ok, "%v is no PostError", err)
	require.Equal(t, index, postErr.Index, "%v", err)
}

// badSends returns requests that a default QP with 8 inline bytes refuses, by the words of the refusal.
func badSends(r rig, a, b *efatest.Node, toB efa.Dest) map[string]efa.SendWR {
	small := a.SGE(0, 8)
	with := func(wr efa.SendWR, change func(*efa.SendWR)) efa.SendWR {
		change(&wr)
		return wr
	}
	send, bare := efa.Send(1, toB, small), efa.Send(1, toB)
	otherPD := efatest.Own(a.Dev.AllocPD())(r.t)
	bad := map[string]efa.SendWR{
		"Op(9) is not an operation":       with(send, func(wr *efa.SendWR) { wr.Op = 9 }),
		"carries no immediate":            efa.Read(1, toB, b.MR.Remote(), small).WithImm(1),
		"Dest.AH is nil":                  efa.Send(1, efa.Dest{}, small),
		"another PD; create":              with(send, func(wr *efa.SendWR) { wr.Dest.AH = efatest.Own(otherPD.CreateAH(b.GID))(r.t) }),
		"belongs to another PD":           efa.Send(1, b.Resolve(a), small),
		"Dest.QPN is 65536":               with(send, func(wr *efa.SendWR) { wr.Dest.QPN = 1 << 16 }),
		"no unsignaled requests":          with(send, func(wr *efa.SendWR) { wr.Flags = 0 }),
		"neither fences":                  with(send, func(wr *efa.SendWR) { wr.Flags |= efa.SendFence }),
		"nor solicited events":            with(send, func(wr *efa.SendWR) { wr.Flags |= efa.SendSolicited }),
		"put the bytes in Inline":         with(send, func(wr *efa.SendWR) { wr.Flags |= efa.SendInline }),
		"no hint that this library knows": with(send, func(wr *efa.SendWR) { wr.Hints = 1 << 8 }),
		"with ProcessingHints":            with(send, func(wr *efa.SendWR) { wr.Hints = efa.HintBurstPPSSensitive }),
		"has 3 SGEs, and the QP takes 2":  efa.Send(1, toB, small, small, small),
		"has 9 SGEs":                      efa.Send(1, toB, slices.Repeat([]efa.SGE{small}, 9)...),
		"LKey has more than 24 bits":      efa.Send(1, toB, efa.SGE{LKey: 1 << 24}),
		"no key of this device":           efa.Send(1, toB, small, efa.SGE{LKey: 1 << 24}),
		"message has 8929 bytes":          efa.Send(1, toB, a.SGE(0, 8929)),
		"message has 10000 bytes":         efa.Send(1, toB, a.SGE(0, 5000), a.SGE(0, 5000)),
		"message has 4294967298 bytes":    efa.Send(1, toB, efa.SGE{Length: math.MaxUint32 - 1}, a.SGE(0, 4)),
		"region that is closed":           efa.Send(1, toB, new(efa.MR).All()),
		"both Inline bytes and SGEs":      with(send, func(wr *efa.SendWR) { wr.Inline = []byte("x") }),
		"9 inline bytes":                  with(bare, func(wr *efa.SendWR) { wr.Inline = make([]byte, 9) }),
		"65540 inline bytes":              with(bare, func(wr *efa.SendWR) { wr.Inline = make([]byte, 1<<16+4) }),
	}
	if r.has(rdmaRead) {
		huge := efa.Remote{Len: math.MaxUint64}
		bad["exactly one SGE, even an empty one, and this has 0"] = efa.Read(1, toB, b.MR.Remote())
		bad["and this has 2"] = efa.Read(1, toB, b.MR.Remote(), small, small)
		bad["has 8 bytes, and Remote only 7"] = efa.Read(1, toB, b.Remote(0, 7), small)
		bad["RDMA read has 1073741825 bytes"] = efa.Read(1, toB, huge, efa.SGE{Length: 1<<30 + 1})
		bad["RDMA read cannot be inline"] = with(efa.Read(1, toB, huge), func(wr *efa.SendWR) { wr.Inline = []byte("x") })
	}
	if r.has(rdmaWrite) {
		bad["RDMA write cannot be inline"] = with(efa.Write(1, toB, b.MR.Remote()), func(wr *efa.SendWR) { wr.Inline = []byte("x") })
	}
	return bad
}

func TestABadSendFailsItsWholeBatch(t *testing.T) {
	eachPath(t, func(t *testing.T, r rig) {
		a, b, toB := r.pair(efatest.Config{QP: efa.QPConfig{MaxSendSGE: 2, MaxInlineData: 8}})
		good := efa.Send(1, toB, a.SGE(0, 8))
		for words, wr := range badSends(r, a, b, toB) {
			refusedAt(t, a.QP.PostSend(good, good, wr, good), 2, syscall.EINVAL, words)
			refusedAt(t, a.QP.PostSend(wr), 0, syscall.EINVAL, words)
			require.Equal(t, a.QP.Cap().MaxSendWR, a.QP.SendRoom(), words)
		}
		closed := efatest.Must(a.PD.CreateAH(b.GID))(t)
		require.NoError(t, closed.Close())
		refusedAt(t, a.QP.PostSend(good, efa.Send(1, efa.Dest{AH: closed})), 1, efa.ErrClosed, "the AH is closed")
		refusedAt(t, a.QP.PostSend(efa.Send(1, efa.Dest{AH: new(efa.AH)})), 0, efa.ErrClosed, "not made by this package")

		exchangeOne(t, a, a.QP, b, b.QP, toB.AH) // none of the good requests takes its receive
		requireEmpty(t, a.CQ)
	})
}

func TestABadReceiveFailsItsWholeBatch(t *testing.T) {
	eachPath(t, func(t *testing.T, r rig) {
		a, b, toB := r.pair(efatest.Config{QP: efa.QPConfig{MaxRecvSGE: 2}})
		sge := b.SGE(0, 8)
		for words, wr := range map[string]efa.RecvWR{
			"has 0 SGEs":                          efa.Recv(1),
			"has 3 SGEs, and the QP takes 1 to 2": efa.Recv(1, sge, sge, sge),
			"has 4 SGEs":                          efa.Recv(1, sge, sge, sge, sge),
			"LKey has more than 24 bits":          efa.Recv(1, sge, efa.SGE{LKey: 1 << 24}),
			"region that is closed":               efa.Recv(1, new(efa.MR).All()),
		} {
			refusedAt(t, b.QP.PostRecv(efa.Recv(1, sge), wr), 1, syscall.EINVAL, words)
			require.Equal(t, b.QP.Cap().MaxRecvWR, b.QP.RecvRoom(), words)
		}
		exchangeOne(t, a, a.QP, b, b.QP, toB.AH)
	})
}

func TestAnOperationThatTheQPWasNotCreatedWith(t *testing.T) {
	eachPath(t, func(t *testing.T, r rig) {
		a, b, toB := r.pair(efatest.Config{QP: efa.QPConfig{SendOps: efa.SendOpSend}})
		for _, o := range operations[1:] {
			err := a.QP.PostSend(o.request(1, toB, b.MR.Remote(), a.SGE(0, 8)))
			if r.has(o.needs) {
				refusedAt(t, err, 0, syscall.EINVAL, "created without "+o.op.String()+";")
			} else {
				r.supports(err, o.needs)
			}
		}
	})
}

func TestAFullQueueTakesMoreOnceCompletionsArePolled(t *testing.T) {
	eachPath(t, func(t *testing.T, r rig) {
		a, b, toB := r.pair(efatest.Config{QP: efa.QPConfig{MaxSendWR: 100, MaxRecvWR: 100}})
		const depth = 128
		refused(t, a.QP.PostSend(sendsTo(toB, 0, depth+1)...), syscall.EINVAL, "a batch of 129 can never fit a queue of 128")
		refused(t, b.QP.PostRecv(recvsInto(b.MR.All(), 0, depth+1)...), syscall.EINVAL, "can never fit")

		for lap := range uint64(3) {
			sends, recvs := sendsTo(toB, lap*1000, depth), recvsInto(b.MR.All(), lap*1000, depth)
			require.NoError(t, b.QP.PostRecv(recvs[1:]...))
			require.NoError(t, a.QP.PostSend(sends[1:]...))
			require.Equal(t, []int{1, 1}, []int{a.QP.SendRoom(), b.QP.RecvRoom()})
			require.Equal(t, efa.ErrQueueFull, a.QP.PostSend(sends[:2]...))
			require.Equal(t, efa.ErrQueueFull, b.QP.PostRecv(recvs[:2]...))
			require.NoError(t, errors.Join(b.QP.PostRecv(recvs[0]), a.QP.PostSend(sends[0])))
			require.NoError(t, errors.Join(a.QP.PostSend(), b.QP.PostRecv()), "an empty batch always fits")

			require.Equal(t, idRange(lap*1000, depth), sortedIDs(a.Complete(depth)))
			require.Equal(t, idRange(lap*1000, depth), sortedIDs(b.Complete(depth)))
		}
	})
}

func TestALongVariedBatch(t *testing.T) {
	newest(t).eachPath(func(t *testing.T, r rig) {
		const count = 1000
		a, b, toB := r.pair(efatest.Config{QP: efa.QPConfig{MaxSendWR: count, MaxRecvWR: count}})
		require.NoError(t, b.QP.PostRecv(recvsInto(b.MR.All(), 0, count)...))
		require.NoError(t, a.QP.PostSend(numbered(0, count, func(id uint64) efa.SendWR {
			return operations[id%2].request(id, toB, efa.Remote{}, a.SGE(0, 8))
		})...))
		require.Equal(t, idRange(0, count), sortedIDs(a.Complete(count)))
	})
}

func TestDataPathAllocatesNothing(t *testing.T) {
	eachPath(t, func(t *testing.T, r rig) {
		a, b, toB := r.pair(efatest.Config{QP: efa.QPConfig{MaxSendSGE: 2, MaxRecvSGE: 2, MaxInlineData: 8}})
		src, dst, remote := a.SGE(0, 64), b.SGE(0, 128), b.Remote(1024, 64)
		readInto, canRead, canWrite := a.SGE(512, 64), r.has(rdmaRead), r.has(rdmaWrite)
		sends, recvs, wcs := make([]efa.SendWR, 0, 32), make([]efa.RecvWR, 0, 32), make([]efa.WC, 8)
		inline := []byte("inline")
		failures := 0
		check := func(err error) {
			if err != nil {
				failures++
			}
		}
		reap := func(cq *efa.CQ, count int) {
			for count > 0 && failures == 0 {
				n, err := cq.Poll(wcs)
				check(err)
				for i := range n {
					check(wcs[i].Err())
				}
				count -= n
				yield()
			}
		}

		allocations := testing.AllocsPerRun(20, func() {
			sends = sends[:0]
			recvs = recvs[:0]
			for i := range uint64(4) {
				short := efa.Send(i, toB)
				short.Inline = inline
				sends = append(sends, efa.Send(i, toB, src), efa.Send(i, toB, src, src).WithImm(1), short)
				recvs = append(recvs, efa.Recv(i, dst), efa.Recv(i, dst, dst), efa.Recv(i, dst))
				if canRead {
					sends = append(sends, efa.Read(i, toB, remote, readInto))
				}
				if canWrite {
					sends = append(sends, efa.Write(i, toB, remote, src), efa.Write(i, toB, remote, src).WithImm(1))
					recvs = append(recvs, efa.Recv(i, dst))
				}
			}
			check(b.QP.PostRecv(recvs...))
			check(a.QP.PostSend(sends...))
			check(b.QP.PostRecv(efa.Recv(9, dst))) // with no slice of the caller's
			check(a.QP.PostSend(efa.Send(9, toB, src)))
			reap(a.CQ, len(sends)+1)
			reap(b.CQ, len(recvs)+1)
		})
		require.Zero(t, failures)
		require.Zero(t, allocations)

		require.NoError(t, a.QP.PostSend(sendsTo(toB, 0, a.QP.SendRoom())...))
		require.Zero(t, testing.AllocsPerRun(20, func() { check(a.QP.PostSend(efa.Send(1, toB, src))) }), "a full queue")
		require.Equal(t, 21, failures)
	})
}

// yield lets the emulator's process run on a machine with no core to spare.
func yield() { _, _, _ = syscall.RawSyscall(syscall.SYS_SCHED_YIELD, 0, 0, 0) }

func TestRequestsHoldTheirSGEsByValue(t *testing.T) {
	sges := []efa.SGE{{Addr: 1}, {Addr: 2}, {Addr: 3}, {Addr: 4}}
	var send efa.SendWR
	var recv efa.RecvWR
	send.SetSGEs(sges[:2]...)
	recv.SetSGEs(sges...)
	want := slices.Clone(sges)
	clear(sges)

	require.Equal(t, want[:2], send.SGEs())
	require.Equal(t, want[:3], recv.SGEs())
	send.SetSGEs()
	require.Empty(t, send.SGEs())
}

func TestWithImmPicksTheOperation(t *testing.T) {
	for wr, want := range map[*efa.SendWR]efa.Op{
		new(efa.Send(1, efa.Dest{})):                            efa.OpSendImm,
		new(efa.Write(1, efa.Dest{}, efa.Remote{})):             efa.OpWriteImm,
		new(efa.Write(1, efa.Dest{}, efa.Remote{}).WithImm(99)): efa.OpWriteImm,
	} {
		got := wr.WithImm(7)
		require.Equal(t, want, got.Op)
		require.EqualValues(t, 7, got.Imm)
		require.Equal(t, efa.SendSignaled, got.Flags)
	}
}
