//go:build linux && cgo

package cuda_test

import (
	"errors"
	"io"
	"net"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/efa-go/verbs/cuda"
	"github.com/efa-go/verbs/efa"
	"github.com/efa-go/verbs/efasim"
	"github.com/efa-go/verbs/helpers"
	"github.com/efa-go/verbs/internal/test/efatest"
)

// host is a Transport with a GPU buffer registered on each of its devices.
type host struct {
	transport *helpers.Transport
	buf       cuda.Buffer
	region    *helpers.Region
	link      *helpers.Link
}

func newHost(t *testing.T, gpu int, access efa.AccessFlags, devices ...string) *host {
	t.Helper()
	const offset, size = 4100, 1<<20 + 1
	h := &host{buf: slice(t, alloc(t, gpu, offset+size), offset, size)}
	h.transport = efatest.Own(helpers.OpenTransport(helpers.TransportConfig{Devices: devices, ChunkSize: 64 << 10}))(t)
	h.region = h.register(t, h.buf, access)
	return h
}

func (h *host) register(t *testing.T, buf cuda.Buffer, access efa.AccessFlags) *helpers.Region {
	t.Helper()
	return efatest.Own(h.transport.RegisterFunc(func(pd *efa.PD) (*efa.MR, error) {
		return cuda.Register(pd, buf, access)
	}))(t)
}

func connect(t *testing.T, hosts ...*host) {
	t.Helper()
	ctx, conns := efatest.Context(t), make([]net.Conn, 2)
	conns[0], conns[1] = net.Pipe()
	together(2, func(i int) {
		defer conns[i].Close()
		var err error
		hosts[i].link, err = hosts[i].transport.Connect(ctx, conns[i])
		assert.NoError(t, err)
	})
	require.False(t, t.Failed())
}

func TestATransportMovesGPUMemoryOverSeveralDevices(t *testing.T) {
	eachRoute(t, func(t *testing.T) {
		ctx, access := efatest.Context(t), efatest.NewNode(t, efatest.Config{}).MR.Access()
		a, b := newHost(t, 0, access), newHost(t, lastGPU(t), access)
		connect(t, a, b)

		want := fill(t, b.buf, 6)
		require.NoError(t, a.link.Read(ctx, a.region, b.region.Remote(), helpers.TransferConfig{}))
		requireBytes(t, want, contents(t, a.buf))

		want = fill(t, a.buf, 7)
		err := a.link.Write(ctx, b.region.Remote(), a.region, helpers.TransferConfig{Tag: 1})
		if access&efa.AccessRemoteWrite == 0 {
			require.ErrorIs(t, err, errors.ErrUnsupported)
			return
		}
		require.NoError(t, err)
		require.NoError(t, b.link.Wait(ctx, 1))
		requireBytes(t, want, contents(t, b.buf))
	})
}

// withUnflushedGPUs runs f on two hosts with four cards each, where only a flush shows data to CUDA.
// The second has GPU 1 and the cards from efa_4 on.
func withUnflushedGPUs(t *testing.T, f func(a, b *host)) {
	if !onFabric(t, efasim.Config{Devices: slices.Repeat(efatest.Profiles("p5"), 8)}) {
		return
	}
	holdGPUWrites(t)
	access := efatest.NewNode(t, efatest.Config{}).MR.Access()
	a := newHost(t, 0, access, "efa_0", "efa_1", "efa_2", "efa_3")
	b := newHost(t, 1, access, "efa_4", "efa_5", "efa_6", "efa_7")
	connect(t, a, b)
	f(a, b)
}

func TestKernelsSeeAWriteWhenWaitOrNextReturns(t *testing.T) {
	needsWrite(t)
	withUnflushedGPUs(t, func(a, b *host) {
		ctx := efatest.Context(t)
		for tag := helpers.Tag(1); tag <= 8; tag++ {
			want := fill(t, a.buf, byte(tag))
			require.NoError(t, a.link.Write(ctx, b.region.Remote(), a.region, helpers.TransferConfig{Tag: tag}))
			if tag%2 == 0 {
				require.NoError(t, b.link.Wait(ctx, tag))
			} else {
				require.Equal(t, tag, efatest.Must(b.link.Next(ctx))(t))
			}
			requireBytes(t, want, unflushed(t, 1, b.buf))
		}
	})
}

// A card flushes a region that it may not read remotely in another way.
func TestANoticeVouchesForEarlierWritesToEachGPU(t *testing.T) {
	needsWrite(t)
	for name, access := range map[string]efa.AccessFlags{"readable": efa.AccessRemoteRead, "write-only": 0} {
		t.Run(name, func(t *testing.T) {
			withUnflushedGPUs(t, func(a, b *host) {
				ctx, want, second := efatest.Context(t), fill(t, a.buf, 1), alloc(t, 0, a.buf.Len())
				secondRegion := b.register(t, second, access|efa.AccessLocalWrite|efa.AccessRemoteWrite)
				for _, to := range []*helpers.Region{b.region, secondRegion} {
					require.NoError(t, a.link.Write(ctx, to.Remote(), a.region, helpers.TransferConfig{}))
				}
				require.NoError(t, a.link.Notify(ctx, 1))
				require.NoError(t, b.link.Wait(ctx, 1))
				requireBytes(t, want, unflushed(t, 1, b.buf))
				requireBytes(t, want, unflushed(t, 0, second))
			})
		})
	}
}

// Otherwise the write could surface later, over what the memory's next user has put there.
func TestClosingShowsAWriteThatHadNoTag(t *testing.T) {
	needsWrite(t)
	for _, closed := range []string{"lease", "link"} {
		t.Run(closed, func(t *testing.T) {
			withUnflushedGPUs(t, func(a, b *host) {
				lease, want := efatest.Own(b.link.Lease(b.region))(t), fill(t, a.buf, 1)
				require.NoError(t, a.link.Write(efatest.Context(t), lease.Remote(), a.region, helpers.TransferConfig{}))
				require.NoError(t, map[string]io.Closer{"lease": lease, "link": b.link}[closed].Close())
				requireBytes(t, want, unflushed(t, 1, b.buf))
			})
		})
	}
}

func TestKernelsSeeAWriteWhenItsSenderIsReportedGone(t *testing.T) {
	needsWrite(t)
	withUnflushedGPUs(t, func(a, b *host) {
		ctx, want := efatest.Context(t), fill(t, a.buf, 1)
		require.NoError(t, a.link.Write(ctx, b.region.Remote(), a.region, helpers.TransferConfig{}))
		require.NoError(t, a.link.Close())
		require.ErrorIs(t, b.link.Wait(ctx, 1), helpers.ErrPeerGone)
		requireBytes(t, want, unflushed(t, 1, b.buf))
	})
}

func TestRegionFlushShowsAWriteThatHadNoTag(t *testing.T) {
	needsWrite(t)
	withUnflushedGPUs(t, func(a, b *host) {
		ctx, want := efatest.Context(t), fill(t, a.buf, 1)
		require.NoError(t, a.link.Write(ctx, b.region.Remote(), a.region, helpers.TransferConfig{}))
		require.NoError(t, b.region.Flush(ctx))
		requireBytes(t, want, unflushed(t, 1, b.buf))
	})
}

func TestAWaitWhoseFlushFailsKeepsItsNotice(t *testing.T) {
	needsWrite(t)
	withUnflushedGPUs(t, func(a, b *host) {
		ctx, want := efatest.Context(t), fill(t, a.buf, 1)
		require.NoError(t, a.link.Write(ctx, b.region.Remote(), a.region, helpers.TransferConfig{Tag: 1}))
		driver.FailNext("cuFlushGPUDirectRDMAWrites", 999)
		require.ErrorContains(t, b.link.Wait(ctx, 1), "CUDA may not see it")
		require.NoError(t, b.link.Wait(ctx, 1))
		requireBytes(t, want, unflushed(t, 1, b.buf))
	})
}

func TestKernelsSeeAReadWhenItReturns(t *testing.T) {
	withUnflushedGPUs(t, func(a, b *host) {
		want := fill(t, a.buf, 1)
		require.NoError(t, b.link.Read(efatest.Context(t), b.region, a.region.Remote(), helpers.TransferConfig{}))
		requireBytes(t, want, unflushed(t, 1, b.buf))
	})
}

// The cut card cannot be flushed, so the tag must wait until its writes have landed by themselves.
func TestOneCutCardFailsNoWait(t *testing.T) {
	needsWrite(t)
	withUnflushedGPUs(t, func(a, b *host) {
		ctx, fabric, want := efatest.Context(t), efasim.Current(), fill(t, a.buf, 1)
		require.NoError(t, fabric.HoldGPUWrites(50*time.Millisecond))
		require.NoError(t, a.link.Write(ctx, b.region.Remote(), a.region, helpers.TransferConfig{}))
		require.NoError(t, fabric.CutLink("efa_5"))
		require.NoError(t, a.link.Notify(ctx, 1))
		require.NoError(t, b.link.Wait(ctx, 1))
		requireBytes(t, want, unflushed(t, 1, b.buf))
		require.NoError(t, b.region.Flush(ctx))
	})
}
