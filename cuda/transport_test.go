//go:build linux && cgo

package cuda_test

import (
	"errors"
	"net"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/efa-go/verbs/cuda"
	"github.com/efa-go/verbs/efa"
	"github.com/efa-go/verbs/helpers"
	"github.com/efa-go/verbs/internal/test/efatest"
)

// host is a Transport over every device, with a GPU buffer registered on each.
type host struct {
	transport *helpers.Transport
	buf       cuda.Buffer
	region    *helpers.Region
	link      *helpers.Link
}

func newHost(t *testing.T, gpu int, access efa.AccessFlags) *host {
	t.Helper()
	const offset, size = 4100, 1<<20 + 1
	h := &host{buf: slice(t, alloc(t, gpu, offset+size), offset, size)}
	h.transport = efatest.Own(helpers.OpenTransport(helpers.TransportConfig{ChunkSize: 64 << 10}))(t)
	h.region = efatest.Own(h.transport.RegisterFunc(func(pd *efa.PD) (*efa.MR, error) {
		return cuda.Register(pd, h.buf, access)
	}))(t)
	return h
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
		require.NoError(t, b.region.Flush(ctx))
		requireBytes(t, want, contents(t, b.buf))
	})
}
