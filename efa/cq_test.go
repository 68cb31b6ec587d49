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

func TestCQSizeAndVector(t *testing.T) {
	eachPath(t, func(t *testing.T, r rig) {
		dev := r.open(0)
		last := dev.NumCompVectors() - 1
		cq := efatest.Own(r.createCQ(dev, efa.CQConfig{Entries: 100, Vector: last}))(t)
		require.Equal(t, efa.CQExConfig{Entries: 128, Vector: last, Fields: efa.WCFieldsStandard, Direct: r.path.name == "direct"}, cq.Config())
		requireEmpty(t, cq)
		require.Zero(t, efatest.Must(cq.Poll(nil))(t))

		for words, cfg := range map[string]efa.CQConfig{
			"Entries is -1": {Entries: -1}, "Entries is 4294967312": {Entries: 1<<32 + 16}, "Vector is -1": {Vector: -1}, "Vector is": {Vector: last + 1},
		} {
			refused(t, second(r.createCQ(dev, cfg)), syscall.EINVAL, words)
		}
	})
}

func TestACQReportsOnlyItsChosenFields(t *testing.T) {
	eachPath(t, func(t *testing.T, r rig) {
		if !r.orSkip().takesCQ(efa.CQExConfig{Fields: efa.WCFieldSL}) {
			return
		}
		a := r.node(0, efatest.Config{})
		a.QP = a.NewQP(efa.QPConfig{})
		for _, field := range []efa.WCFields{efa.WCFieldByteLen, efa.WCFieldImm, efa.WCFieldSrcQP, efa.WCFieldSLID, efa.WCFieldSL} {
			b := r.node(1, efatest.Config{CQEx: &efa.CQExConfig{Fields: field}})
			require.Equal(t, field|efa.WCFieldQPNum, b.CQ.Config().Fields)
			require.NoError(t, b.QP.PostRecv(efa.Recv(1, b.MR.All())))
			require.NoError(t, a.QP.PostSend(efa.Send(2, a.Resolve(b), a.SGE(0, 9)).WithImm(imm)))
			a.Complete(1)

			want := map[efa.WCFields]efa.WC{
				efa.WCFieldByteLen: {ByteLen: 9}, efa.WCFieldImm: {Imm: imm},
				efa.WCFieldSrcQP: {SrcQPN: a.QP.Num()}, efa.WCFieldSLID: {SrcAHN: efa.UnknownAHN},
			}[field]
			want.ID = 1
			want.Opcode = efa.WCRecv
			want.Flags = efa.WCWithImm
			want.QPN = b.QP.Num()
			require.Equal(t, want, b.Next())
		}
		err := second(a.Dev.CreateCQEx(efa.CQExConfig{Fields: verbs.WCExWithCompletionTimestamp}))
		refused(t, err, errors.ErrUnsupported, "choose Fields from WCFieldsStandard")
	})
}

func TestPollFillsNoMoreThanItIsGiven(t *testing.T) {
	eachPath(t, func(t *testing.T, r rig) {
		fabric := efatest.Fabric(t)
		a, b, toB := r.pair(efatest.Config{QP: efa.QPConfig{MaxSendWR: 256, MaxRecvWR: 256}})
		const count = 200
		require.NoError(t, b.QP.PostRecv(recvsInto(b.MR.All(), 1, count)...))
		require.NoError(t, a.QP.PostSend(sendsTo(toB, 1, count)...))
		fabric.Drain()

		wcs, at := make([]efa.WC, count+50), 0
		for _, size := range []int{1, 0, 64, 65} {
			require.Equal(t, size, efatest.Must(b.CQ.Poll(wcs[at:at+size]))(t))
			at += size
			require.Zero(t, wcs[at])
		}
		require.Equal(t, count-at, efatest.Must(b.CQ.Poll(wcs[at:]))(t))
		require.Equal(t, idRange(1, count), sortedIDs(wcs[:count]))
		require.Equal(t, 256-count, a.QP.SendRoom(), "a slot is taken until its completion is polled")
	})
}

func TestACQSmallerThanItsQueuesServesAProgramThatPaces(t *testing.T) {
	eachPath(t, func(t *testing.T, r rig) {
		a, b := r.node(0, efatest.Config{CQ: efa.CQConfig{Entries: 4}}), r.node(1, efatest.Config{})
		toB := a.Resolve(b)
		require.NoError(t, b.QP.PostRecv(recvsInto(b.MR.All(), 0, 100)...))
		for first := uint64(0); first < 40; first += 4 {
			require.NoError(t, a.QP.PostSend(sendsTo(toB, first, 4)...))
			require.Equal(t, idRange(first, 4), sortedIDs(a.Complete(4)))
			require.Equal(t, idRange(first, 4), sortedIDs(b.Complete(4)))
		}
	})
}

func TestCQInADMABuf(t *testing.T) {
	eachPath(t, func(t *testing.T, r rig) {
		fd, mem := newDMABuf(t, 2*pageSize)
		memory := efa.CQMemory{FD: fd, Offset: uint64(pageSize), Length: pageSize, Mapping: mem[pageSize:]}
		cfg := efa.CQExConfig{Entries: 16, DMABuf: &memory}
		if !r.orSkip().takesCQ(cfg, dmaBufCQ) {
			return
		}
		a, b := r.node(0, efatest.Config{}), r.node(1, efatest.Config{CQEx: &cfg})
		require.Equal(t, &memory, b.CQ.Config().DMABuf)
		require.NotSame(t, &memory, b.CQ.Config().DMABuf)
		toB := a.Resolve(b)
		for range 20 {
			exchangeOne(t, a, a.QP, b, b.QP, toB.AH)
		}
		require.Equal(t, make([]byte, pageSize), mem[:pageSize])
		require.NotEqual(t, make([]byte, pageSize), mem[pageSize:])
	})
}

func TestCQInADMABufThatTheHostCannotRead(t *testing.T) {
	r := newest(t)
	fd, mem := newDMABuf(t, pageSize)
	a, b, toB := r.pair(efatest.Config{})
	create := func(memory efa.CQMemory, channel *efa.CompChannel) (*efa.CQ, error) {
		return b.Dev.CreateCQEx(efa.CQExConfig{Entries: 16, DMABuf: &memory, Channel: channel})
	}
	cq, err := create(efa.CQMemory{FD: fd, Length: pageSize}, nil)
	if !r.orSkip().supports(err, extendedCQ, dmaBufCQ) {
		return
	}
	qp := b.NewQP(efa.QPConfig{SendCQ: b.CQ, RecvCQ: efatest.Own(cq, err)(t)})
	toB.QPN = qp.Num()
	require.NoError(t, qp.PostRecv(recvsInto(b.MR.All(), 1, 2)...))
	require.NoError(t, a.QP.PostSend(efa.Send(1, toB)))
	a.Complete(1)
	require.NotEqual(t, make([]byte, pageSize), mem)
	refused(t, second(cq.Poll(make([]efa.WC, 1))), syscall.EINVAL, "set CQMemory.Mapping")
	refused(t, second(cq.Wait(t.Context(), make([]efa.WC, 1))), syscall.EINVAL, "set CQMemory.Mapping")

	refused(t, second(create(efa.CQMemory{FD: fd, Length: pageSize, Mapping: mem[:100]}, nil)), syscall.EINVAL, "map the whole range")
	refused(t, second(create(efa.CQMemory{FD: -1, Length: pageSize}, nil)), syscall.EINVAL, "DMABuf.FD is -1")
	refused(t, second(create(efa.CQMemory{FD: fd}, nil)), syscall.EINVAL, "DMABuf.Length is 0")
	refused(t, second(create(efa.CQMemory{FD: fd, Length: 100}, nil)), syscall.EINVAL, "too short for the entries", "physically contiguous")
	channel := efatest.Own(b.Dev.CreateCompChannel())(t)
	refused(t, second(create(efa.CQMemory{FD: fd, Length: pageSize}, channel)), errors.ErrUnsupported, "raises no events")
}
