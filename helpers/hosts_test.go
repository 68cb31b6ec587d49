package helpers_test

import (
	"bytes"
	"context"
	"errors"
	"net"
	"runtime"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/efa-go/verbs/efa"
	"github.com/efa-go/verbs/efasim"
	"github.com/efa-go/verbs/helpers"
	"github.com/efa-go/verbs/internal/efatest"
)

// Two hosts of four devices each.
var (
	nearDevices = []string{"efa_0", "efa_1", "efa_2", "efa_3"}
	farDevices  = []string{"efa_4", "efa_5", "efa_6", "efa_7"}
)

const (
	fullAccess = efa.AccessLocalWrite | efa.AccessRemoteRead | efa.AccessRemoteWrite
	// firstWriteRelease is the first rdma-core with RDMA write.
	firstWriteRelease = 46
)

// host is one end of a link, with a registered buffer.
type host struct {
	*helpers.Transport
	link   *helpers.Link
	region *helpers.Region
	buf    []byte
}

// openHost has the test close the host, which a device refuses if an object has leaked.
func openHost(t testing.TB, cfg helpers.TransportConfig, devices []string) *host {
	t.Helper()
	cfg.Devices = devices
	return &host{Transport: efatest.Own(helpers.OpenTransport(cfg))(t)}
}

func (h *host) register(t testing.TB, buf []byte, access efa.AccessFlags) {
	t.Helper()
	h.buf, h.region = buf, efatest.Own(h.Register(buf, access))(t)
}

func connectHosts(t testing.TB, a, b *host) {
	t.Helper()
	ctx := efatest.Context(t)
	left, right := net.Pipe()
	connected := background(func() (err error) {
		b.link, err = b.Connect(ctx, right)
		return err
	})
	a.link = efatest.Must(a.Connect(ctx, left))(t)
	require.NoError(t, <-connected)
}

func background(f func() error) <-chan error {
	result := make(chan error, 1)
	go func() { result <- f() }()
	return result
}

func eventually(t testing.TB, condition func() bool) {
	t.Helper()
	for deadline := time.Now().Add(efatest.Patience); !condition(); time.Sleep(200 * time.Microsecond) {
		require.True(t, time.Now().Before(deadline), "it never came about")
	}
}

// ended is a context for asking whether a notice is there now.
func ended() context.Context {
	ctx, cancel := context.WithCancel(context.Background())
	cancel()
	return ctx
}

// route is two linked hosts, of which near starts transfers in one direction.
type route struct {
	near, far *host
	write     bool
}

// newRoute fills the source with a pattern.
func newRoute(t testing.TB, write bool, cfg helpers.TransportConfig, near, far []string, size int) *route {
	t.Helper()
	r := &route{near: openHost(t, cfg, near), far: openHost(t, cfg, far), write: write}
	r.near.register(t, make([]byte, size), fullAccess)
	r.far.register(t, make([]byte, size), fullAccess)
	copy(r.src(), efatest.Pattern(1, size))
	connectHosts(t, r.near, r.far)
	return r
}

func (r *route) src() []byte { return map[bool]*host{true: r.near, false: r.far}[r.write].buf }
func (r *route) dst() []byte { return map[bool]*host{true: r.far, false: r.near}[r.write].buf }

func (r *route) movePart(ctx context.Context, remote helpers.RemoteRegion, cfg helpers.TransferConfig) error {
	if r.write {
		return r.near.link.Write(ctx, remote, r.near.region, cfg)
	}
	return r.near.link.Read(ctx, r.near.region, remote, cfg)
}

func (r *route) move(ctx context.Context, cfg helpers.TransferConfig) error {
	return r.movePart(ctx, r.far.region.Remote(), cfg)
}

func (r *route) requireWhole(t testing.TB) {
	t.Helper()
	require.True(t, bytes.Equal(r.src(), r.dst()), "the destination differs from the source")
}

// startAndPause returns with the fabric paused and the transfer under way on every path.
func (r *route) startAndPause(ctx context.Context, t *testing.T, cfg helpers.TransferConfig) (*efasim.Fabric, <-chan error) {
	t.Helper()
	fabric := efatest.Pause(t)
	result := background(func() error { return r.move(ctx, cfg) })
	eventually(t, func() bool {
		fabric.Drain()
		return !slices.ContainsFunc(r.near.link.Paths(), func(p helpers.PathStatus) bool { return p.Bytes == 0 })
	})
	return fabric, result
}

// requirePartial checks that err is of a transfer that stopped midway, and that each
// range that it lists has indeed arrived.
func (r *route) requirePartial(t *testing.T, err error) {
	t.Helper()
	var failure *helpers.TransferError
	require.ErrorAs(t, err, &failure)
	var listed, counted int64
	for _, got := range failure.Arrived {
		require.True(t, bytes.Equal(r.src()[got.Offset:][:got.Len], r.dst()[got.Offset:][:got.Len]), "the range %v", got)
		listed += int64(got.Len)
	}
	for _, path := range r.near.link.Paths() {
		counted += path.Bytes
	}
	require.Equal(t, counted, listed)
	require.Positive(t, listed)
	require.Less(t, int(listed), failure.Len)
}

// bothWays runs a test for reads and for writes. Where rdma-core has no write, that
// half asserts the refusal.
func bothWays(t *testing.T, test func(t *testing.T, write bool)) {
	t.Run("read", func(t *testing.T) { test(t, false) })
	t.Run("write", func(t *testing.T) {
		if efatest.Release(t) >= firstWriteRelease {
			test(t, true)
			return
		}
		err := newRoute(t, true, helpers.TransportConfig{}, nearDevices[:1], farDevices[:1], 1).move(t.Context(), helpers.TransferConfig{})
		require.ErrorIs(t, err, errors.ErrUnsupported)
		require.ErrorContains(t, err, "needs rdma-core 46")
		require.ErrorContains(t, err, "efa_0 can send and RDMA read")
	})
	requireNoWorkers(t)
}

// requireNoWorkers waits until no goroutine is left in the code of a Transport.
func requireNoWorkers(t *testing.T) {
	t.Helper()
	stacks := make([]byte, 1<<20)
	eventually(t, func() bool {
		return !strings.Contains(string(stacks[:runtime.Stack(stacks, true)]), "verbs/helpers.(*")
	})
}

func countObjects(t testing.TB, kind efasim.Kind, device string) (n int) {
	t.Helper()
	for _, o := range efatest.Must(efatest.Fabric(t).Objects())(t) {
		if o.Kind == kind && o.Device == device {
			n++
		}
	}
	return n
}

func cutLinks(t *testing.T, devices ...string) (heal func()) {
	t.Helper()
	fabric := efatest.Fabric(t)
	heal = func() {
		for _, device := range devices {
			require.NoError(t, fabric.HealLink(device))
		}
	}
	t.Cleanup(heal)
	for _, device := range devices {
		require.NoError(t, fabric.CutLink(device))
	}
	return heal
}

// stall holds all requests of a device until release.
func stall(t *testing.T, device string) (release func()) {
	t.Helper()
	fabric := efatest.Fabric(t)
	release = func() { require.NoError(t, fabric.Delay(device, 0)) }
	t.Cleanup(release)
	require.NoError(t, fabric.Delay(device, time.Hour))
	return release
}
