//go:build linux && cgo

package cuda_test

import (
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/efa-go/verbs/cuda"
	"github.com/efa-go/verbs/efa"
	"github.com/efa-go/verbs/helpers"
	"github.com/efa-go/verbs/internal/test/cudatest"
	"github.com/efa-go/verbs/internal/test/efatest"
)

// link is two nodes that know each other. Data goes from src to dst.
type link struct {
	t            *testing.T
	src, dst     *efatest.Node
	toSrc, toDst efa.Dest
}

func newLink(t *testing.T) *link {
	t.Helper()
	devices := efatest.Must(efa.Devices())(t)
	require.NotEmpty(t, devices)
	l := &link{t: t}
	l.src = efatest.NewNode(t, efatest.Config{Device: devices[0].Name})
	l.dst = efatest.NewNode(t, efatest.Config{Device: devices[len(devices)-1].Name})
	l.toSrc = l.dst.Resolve(l.src)
	l.toDst = l.src.Resolve(l.dst)
	return l
}

// register registers buf at a node, with all the access that it can have.
func register(t *testing.T, n *efatest.Node, buf cuda.Buffer) *efa.MR {
	t.Helper()
	return efatest.Own(cuda.Register(n.PD, buf, n.MR.Access()))(t)
}

var chunks = helpers.ChunkConfig{Size: 50_000}

// write copies with RDMA writes and then says so in a message, or with reads where there are no writes.
func (l *link) write(to, from *efa.MR) {
	l.t.Helper()
	if l.src.QP.SendOps()&efa.SendOpRDMAWrite == 0 {
		l.read(to, from)
		return
	}
	post(l.t, l.src, efatest.Must(helpers.WriteWRs(from, l.toDst, to.Remote(), chunks))(l.t))
	l.send(l.dst.Register(make([]byte, 1)), l.src.Register(make([]byte, 1)))
}

func (l *link) read(to, from *efa.MR) {
	l.t.Helper()
	post(l.t, l.dst, efatest.Must(helpers.ReadWRs(to, l.toSrc, from.Remote(), chunks))(l.t))
}

func (l *link) send(to, from *efa.MR) {
	l.t.Helper()
	require.NoError(l.t, l.dst.QP.PostRecv(efa.Recv(1, to.All())))
	post(l.t, l.src, []efa.SendWR{efa.Send(2, l.toDst, from.All())})
	l.dst.Complete(1)
}

func post(t *testing.T, n *efatest.Node, wrs []efa.SendWR) {
	t.Helper()
	require.NoError(t, n.QP.PostSend(wrs...))
	n.Complete(len(wrs))
}

// requireWriteChangesOnly writes into a range of whole, and checks every byte of whole.
func requireWriteChangesOnly(t *testing.T, whole cuda.Buffer, offset, length int) {
	t.Helper()
	l, want := newLink(t), fill(t, whole, 1)
	data := make([]byte, length)
	for i := range data {
		want[offset+i] ^= 0xff
		data[i] = want[offset+i]
	}
	part := slice(t, whole, offset, length)
	mr := register(t, l.dst, part)
	require.Equal(t, uint64(whole.DevicePointer())+uint64(offset), mr.Addr())
	require.Equal(t, length, mr.Len())

	l.write(mr, l.src.Register(data))

	requireBytes(t, want, contents(t, whole))
}

func TestWriteAtAnOddOffsetChangesOnlyItsBytes(t *testing.T) {
	eachRoute(t, func(t *testing.T) {
		requireWriteChangesOnly(t, alloc(t, 0, 3*pageSize), 4100, 100)
	})
}

func TestWriteIntoAnotherLibrarysAllocation(t *testing.T) {
	eachRoute(t, func(t *testing.T) {
		requireWriteChangesOnly(t, foreign(t, cudatest.Device, lastGPU(t), 5*pageSize), pageSize+4, 2*pageSize)
	})
}

func TestWriteAcrossTwoSegmentsChangesOnlyItsBytes(t *testing.T) {
	eachRoute(t, func(t *testing.T) {
		whole := foreign(t, cudatest.Segments, lastGPU(t), 0)
		requireWriteChangesOnly(t, whole, whole.Len()/2-5001, 12_345)
	})
}

func TestTheFirstAndLastBytesOfAnAllocationCanBeWritten(t *testing.T) {
	eachRoute(t, func(t *testing.T) {
		requireWriteChangesOnly(t, alloc(t, 0, 1), 0, 1)
		requireWriteChangesOnly(t, alloc(t, 0, pageSize+1), pageSize, 1)
	})
}

func TestTheRestOfThePageStaysOutOfReach(t *testing.T) {
	eachRoute(t, func(t *testing.T) {
		l, whole := newLink(t), alloc(t, 0, pageSize)
		mr := register(t, l.src, slice(t, whole, 100, 100))
		for _, addr := range []uint64{mr.Addr() - 1, mr.Addr() + 100} {
			outside := efa.Remote{Addr: addr, Len: 1, RKey: mr.RKey()}
			require.NoError(t, l.dst.QP.PostSend(efa.Read(1, l.toSrc, outside, l.dst.SGE(0, 1))))
			require.Equal(t, efa.WCRemAccessErr, l.dst.Next().Status)
		}
	})
}

// place puts data in registered memory at a node, and returns how to read that back.
type place func(t *testing.T, n *efatest.Node, data []byte) (*efa.MR, func() []byte)

func onHost(_ *testing.T, n *efatest.Node, data []byte) (*efa.MR, func() []byte) {
	mr := n.Register(data)
	return mr, mr.Bytes
}

func onGPU(t *testing.T, n *efatest.Node, data []byte) (*efa.MR, func() []byte) {
	const offset = 77
	buf := slice(t, alloc(t, lastGPU(t), offset+len(data)), offset, len(data))
	mr := register(t, n, buf)
	require.NoError(t, cuda.CopyToGPU(buf, data))
	return mr, func() []byte { return contents(t, buf) }
}

func TestTransfersCompareEqual(t *testing.T) {
	directions := map[string]struct{ from, to place }{
		"GPU to GPU": {onGPU, onGPU}, "host to GPU": {onHost, onGPU}, "GPU to host": {onGPU, onHost},
	}
	ops := map[string]struct {
		size int
		move func(l *link, to, from *efa.MR)
	}{"write": {300_001, (*link).write}, "read": {300_001, (*link).read}, "send": {8000, (*link).send}}

	eachRoute(t, func(t *testing.T) {
		for direction, places := range directions {
			for name, op := range ops {
				t.Run(direction+" "+name, func(t *testing.T) {
					l, data := newLink(t), efatest.Pattern(2, op.size)
					from, _ := places.from(t, l.src, data)
					to, arrived := places.to(t, l.dst, make([]byte, op.size))
					op.move(l, to, from)
					requireBytes(t, data, arrived())
				})
			}
		}
	})
}

// Mapped segments have no SYNC_MEMOPS to hide a copy that is still on its way.
func TestACopyHasLandedWhenItReturns(t *testing.T) {
	eachRoute(t, func(t *testing.T) {
		l, buf := newLink(t), slice(t, foreign(t, cudatest.Segments, 0, 0), 0, 1000)
		from, to := register(t, l.src, buf), l.dst.Register(make([]byte, buf.Len()))
		want := fill(t, buf, 3)
		l.read(to, from)
		requireBytes(t, want, to.Bytes())
	})
}
