package helpers_test

import (
	"errors"
	"math"
	"testing"

	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"github.com/efa-go/verbs/efa"
	"github.com/efa-go/verbs/helpers"
	"github.com/efa-go/verbs/internal/test/efatest"
)

type chunker func(*efa.MR, efa.Dest, efa.Remote, helpers.ChunkConfig) ([]efa.SendWR, error)

func TestChunksMoveTheWholeRange(t *testing.T) {
	efatest.Fabric(t)
	for op, chunk := range map[efa.Op]chunker{efa.OpWrite: helpers.WriteWRs, efa.OpRead: helpers.ReadWRs} {
		a, b := efatest.NewNode(t, efatest.Config{}), efatest.NewNode(t, efatest.Config{Device: "efa_1"})
		b.Resolve(a)
		toB, data := a.Resolve(b), efatest.Pattern(1, 10_001)
		copy(map[efa.Op][]byte{efa.OpWrite: a.Buf[5:], efa.OpRead: b.Buf[70:]}[op], data)
		wrs, err := chunk(a.MR, toB, b.Remote(70, len(data)), helpers.ChunkConfig{Offset: 5, Size: 1000, FirstID: 40})
		require.NoError(t, err)
		require.Len(t, wrs, 11)
		last := efa.SendWR{ID: 50, Op: op, Flags: efa.SendSignaled, Dest: toB, Remote: b.Remote(10_070, 1)}
		last.SetSGEs(a.SGE(10_005, 1))
		require.Equal(t, last, wrs[10])

		err = a.QP.PostSend(wrs...)
		if op == efa.OpWrite && efatest.Release(t) < 46 {
			require.ErrorIs(t, err, errors.ErrUnsupported)
			require.ErrorContains(t, err, "rdma-core 46")
			continue
		}
		require.NoError(t, err)
		a.Complete(11)
		framed := append(append([]byte{0}, data...), 0)
		require.Equal(t, framed, a.Buf[4:][:len(framed)])
		require.Equal(t, framed, b.Buf[69:][:len(framed)])
	}
}

func TestChunksDefaultToTheDevicesLimit(t *testing.T) {
	efatest.Fabric(t) // hardware would pin it all
	const size = 5<<30 + 3
	mem := efatest.Must(unix.Mmap(-1, 0, size, unix.PROT_READ, unix.MAP_PRIVATE|unix.MAP_ANONYMOUS|unix.MAP_NORESERVE))(t)
	t.Cleanup(func() { require.NoError(t, unix.Munmap(mem)) })
	mr := efatest.Own(efatest.NewNode(t, efatest.Config{}).PD.RegMR(mem, 0))(t)

	wrs := efatest.Must(helpers.ReadWRs(mr, efa.Dest{}, efa.Remote{Len: size}, helpers.ChunkConfig{}))(t)
	require.Len(t, wrs, 6)
	for i, wr := range wrs {
		offset := uint64(i) << 30
		require.Equal(t, []efa.SGE{{Addr: mr.Addr() + offset, Length: uint32(min(1<<30, size-offset)), LKey: mr.LKey()}}, wr.SGEs())
		require.Equal(t, []uint64{uint64(i), offset}, []uint64{wr.ID, wr.Remote.Addr})
	}
	requireInvalid(t, errorOf(helpers.ReadWRs(mr, efa.Dest{}, efa.Remote{Len: size}, helpers.ChunkConfig{Size: 1})), "raise Size")
}

func TestChunkRefusals(t *testing.T) {
	efatest.Fabric(t)
	mr := efatest.NewNode(t, efatest.Config{Size: 100}).MR
	for words, c := range map[string]struct {
		length uint64
		cfg    helpers.ChunkConfig
	}{
		"the remote range has 0 bytes":                    {0, helpers.ChunkConfig{}},
		"has 100 bytes, and the local region 99":          {100, helpers.ChunkConfig{Offset: 1}},
		"the remote range has 18446744073709551615 bytes": {math.MaxUint64, helpers.ChunkConfig{}},
		"Offset is -1":       {1, helpers.ChunkConfig{Offset: -1}},
		"Offset is 101":      {1, helpers.ChunkConfig{Offset: 101}},
		"Size is -1":         {1, helpers.ChunkConfig{Size: -1}},
		"Size is 1073741825": {1, helpers.ChunkConfig{Size: 1<<30 + 1}},
		"lower FirstID":      {2, helpers.ChunkConfig{Size: 1, FirstID: math.MaxUint64}},
	} {
		requireInvalid(t, errorOf(helpers.ReadWRs(mr, efa.Dest{}, efa.Remote{Len: c.length}, c.cfg)), words)
	}
}

func TestChunksOnADeviceWithNoRDMA(t *testing.T) {
	efatest.Fabric(t)
	mr := efatest.NewNode(t, efatest.Config{Device: sendOnlyDevice}).MR
	for _, chunk := range []chunker{helpers.ReadWRs, helpers.WriteWRs} {
		err := errorOf(chunk(mr, efa.Dest{}, mr.Remote(), helpers.ChunkConfig{}))
		require.ErrorIs(t, err, errors.ErrUnsupported)
		require.ErrorContains(t, err, "device "+sendOnlyDevice+" has no RDMA")
	}
}
