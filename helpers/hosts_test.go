package helpers_test

import (
	"bytes"
	"context"
	"net"
	"runtime"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/efa-go/verbs/efa"
	"github.com/efa-go/verbs/efasim"
	"github.com/efa-go/verbs/helpers"
	"github.com/efa-go/verbs/internal/test/efatest"
)

// Two hosts of four devices each. Without the emulator, those that there are stand in for them.
var (
	nearDevices = []string{"efa_0", "efa_1", "efa_2", "efa_3"}
	farDevices  = []string{"efa_4", "efa_5", "efa_6", "efa_7"}
)

const fullAccess = efa.AccessLocalWrite | efa.AccessRemoteRead | efa.AccessRemoteWrite

// usualQPCount is what a Transport has on each device: a receiver, a target and a send queue.
const usualQPCount = 3

// trickle makes a megabyte take many round trips, so that a test can step in.
var trickle = helpers.TransportConfig{ChunkSize: 256, MaxInFlight: 1024}

// impatient is trickle with a Timeout that a test can sit out.
var impatient = helpers.TransportConfig{ChunkSize: 256, MaxInFlight: 1024, Timeout: time.Second}

// patient never gives up on a path or a peer.
var patient = helpers.TransportConfig{Timeout: forever}

// scaled shrinks a size or a count under -short, which is for the race detector and for
// guests that emulate their CPU.
func scaled(n int) int {
	if testing.Short() {
		return n / 16
	}
	return n
}

// needFastCPU skips a test in such a guest.
func needFastCPU(t testing.TB) {
	t.Helper()
	if testing.Short() && efasim.Current() == nil {
		t.Skip("too large for -short")
	}
}

var queryFirstDevice = sync.OnceValues(func() (attr efa.EFADeviceAttr, err error) {
	dev, err := efa.Open("")
	if err != nil {
		return attr, err
	}
	defer dev.Close()
	return dev.QueryEFADevice()
})

// caps returns what the first device and the loaded rdma-core can do.
func caps(t testing.TB) efa.Caps {
	t.Helper()
	return efatest.Must(queryFirstDevice())(t).Caps
}

func canWrite(t testing.TB) bool { return caps(t)&efa.CapRDMAWrite != 0 }

func needWrite(t testing.TB) {
	t.Helper()
	switch {
	case efatest.Release(t) < 46:
		t.Skip("needs rdma-core 46")
	case !canWrite(t):
		t.Skip("needs a device with RDMA write")
	}
}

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
	if efasim.Current() == nil {
		cfg.Devices = realDevices(t, devices)
	}
	return &host{Transport: efatest.Own(helpers.OpenTransport(cfg))(t)}
}

// realDevices returns devices of this machine to use in place of the named ones. A child
// process that shares its parent's fabric keeps the names.
func realDevices(t testing.TB, names []string) (present []string) {
	t.Helper()
	for _, device := range efatest.Must(efa.Devices())(t) {
		present = append(present, device.Name)
	}
	if slices.Contains(present, sendOnlyDevice) {
		return names
	}
	if caps(t)&efa.CapRDMARead == 0 {
		t.Skip("needs a device with RDMA read")
	}
	return present[:min(len(present), len(names))]
}

func (h *host) register(t testing.TB, buf []byte, access efa.AccessFlags) {
	t.Helper()
	h.buf, h.region = buf, h.newRegion(t, buf, access)
}

// newRegion leaves out the access that the device lacks.
func (h *host) newRegion(t testing.TB, buf []byte, access efa.AccessFlags) *helpers.Region {
	t.Helper()
	if !canWrite(t) {
		access &^= efa.AccessRemoteWrite
	}
	return efatest.Own(h.Register(buf, access))(t)
}

// totals adds up the Stats of all devices.
func (h *host) totals() (sum helpers.DeviceStats) {
	for _, d := range h.Stats().Devices {
		for total, op := range map[*helpers.OpStats]helpers.OpStats{&sum.Writes: d.Writes, &sum.Reads: d.Reads, &sum.Sends: d.Sends} {
			total.Requests += op.Requests
			total.Bytes += op.Bytes
		}
		sum.Probes += d.Probes
		sum.Errors += d.Errors
		sum.Retries += d.Retries
		sum.InFlight += d.InFlight
		sum.Queued += d.Queued
		sum.Fences += d.Fences
	}
	return sum
}

// hardwareCounts returns one counter of each device.
func (h *host) hardwareCounts(t testing.TB, name string) (counts []uint64) {
	t.Helper()
	for _, device := range efatest.Must(efa.Devices())(t) {
		if slices.ContainsFunc(h.Stats().Devices, func(d helpers.DeviceStats) bool { return d.Device == device.Name }) {
			counts = append(counts, efatest.Must(device.HardwareCounters())(t)[name])
		}
	}
	return counts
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
	for deadline := time.Now().Add(efatest.Patience); !condition(); time.Sleep(500 * time.Microsecond) {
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

func (r *route) tryStart(ctx context.Context, segments []helpers.Segment, cfg helpers.TransferConfig) (*helpers.Transfer, error) {
	if r.write {
		return r.near.link.StartWrite(ctx, r.far.region.Remote(), r.near.region, segments, cfg)
	}
	return r.near.link.StartRead(ctx, r.near.region, r.far.region.Remote(), segments, cfg)
}

// start starts a transfer of the whole buffer.
func (r *route) start(ctx context.Context, t testing.TB, cfg helpers.TransferConfig) *helpers.Transfer {
	t.Helper()
	return efatest.Must(r.tryStart(ctx, []helpers.Segment{{Len: len(r.near.buf)}}, cfg))(t)
}

// branch returns a route from the same Transport to another peer.
func (r *route) branch(t testing.TB, far *host, size int) *route {
	t.Helper()
	other := &route{near: &host{Transport: r.near.Transport}, far: &host{Transport: far.Transport}, write: r.write}
	other.near.register(t, make([]byte, size), fullAccess)
	other.far.register(t, make([]byte, size), fullAccess)
	copy(other.src(), efatest.Pattern(2, size))
	connectHosts(t, other.near, other.far)
	return other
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

// bothWays runs a test for reads and for writes.
func bothWays(t *testing.T, test func(t *testing.T, write bool)) {
	t.Run("read", func(t *testing.T) { test(t, false) })
	t.Run("write", func(t *testing.T) {
		needWrite(t)
		test(t, true)
	})
	requireNoWorkers(t)
}

// requireNoWorkers waits until no goroutine is left in the code of a Transport.
func requireNoWorkers(t *testing.T) {
	t.Helper()
	stacks := make([]byte, 1<<20)
	eventually(t, func() bool {
		all := string(stacks[:runtime.Stack(stacks, true)])
		return !strings.Contains(all, "verbs/helpers.(*") && !strings.Contains(all, "internal/engine.")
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

// silence has a device answer nothing until heal. Its own time-out is timeout.
func silence(t testing.TB, timeout time.Duration, devices ...string) (heal func()) {
	t.Helper()
	fabric := efatest.Fabric(t)
	heal = func() {
		for _, device := range devices {
			require.NoError(t, fabric.HealLink(device))
		}
	}
	t.Cleanup(heal)
	for _, device := range devices {
		require.NoError(t, fabric.SilenceLink(device, timeout))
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
