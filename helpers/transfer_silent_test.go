package helpers_test

import (
	"cmp"
	"context"
	"fmt"
	"log/slog"
	"os"
	"slices"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/efa-go/verbs/efa"
	"github.com/efa-go/verbs/efasim"
	"github.com/efa-go/verbs/helpers"
	"github.com/efa-go/verbs/internal/test/efatest"
)

const forever = time.Hour

// Each silent link alone has more calls than a path takes, and all have six times as many
// as the card's send queue. Under -short they still fill the part that they share.
func TestSilentPeersDoNotStallAHealthyOne(t *testing.T) {
	const links = 100
	calls := max(scaled(256), 40)
	efatest.Fabric(t)
	cfg := helpers.TransportConfig{Timeout: forever}
	healthy, far := newRoute(t, canWrite(t), cfg, nearDevices[:1], farDevices[:1], 64<<10), openHost(t, cfg, farDevices[1:2])
	var silent []*route
	for range links {
		silent = append(silent, healthy.branch(t, far, 1))
	}
	heal := silence(t, forever, farDevices[1])
	ctx, cancel := context.WithCancel(efatest.Context(t))
	defer cancel()
	var blocked []*helpers.Transfer
	var waits sync.WaitGroup
	for _, r := range silent {
		waits.Go(func() { assert.ErrorIs(t, r.near.link.Wait(ctx, 1), context.Canceled) })
		for range calls {
			blocked = append(blocked, r.start(ctx, t, helpers.TransferConfig{}))
		}
	}

	moveHealthy := func() {
		clear(healthy.dst())
		transfer := healthy.start(efatest.Context(t), t, helpers.TransferConfig{Tag: 1})
		require.NoError(t, transfer.Wait())
		healthy.requireWhole(t)
	}
	eventually(t, func() bool { moveHealthy(); return countObjects(t, efasim.KindQP, nearDevices[0]) > usualQPCount })
	moveHealthy()
	require.LessOrEqual(t, countObjects(t, efasim.KindQP, nearDevices[0]), usualQPCount+7)

	cancel()
	for _, transfer := range blocked {
		require.ErrorIs(t, transfer.Wait(), context.Canceled)
	}
	waits.Wait()
	moveHealthy()
	heal()
	require.NoError(t, silent[0].move(efatest.Context(t), helpers.TransferConfig{}))
	eventually(t, func() bool { return countObjects(t, efasim.KindQP, nearDevices[0]) == usualQPCount })
}

func TestMoreSilentLinksThanTheQueueHasSlots(t *testing.T) {
	profiles := efatest.Profiles("p5", "p5", "p5")
	profiles[0].MaxSQDepth = 16
	if !inBackground(t, efasim.Config{Devices: profiles}) {
		return
	}
	cfg := helpers.TransportConfig{Timeout: forever}
	ctx, healthy, far := efatest.Context(t), newRoute(t, false, cfg, []string{"efa_0"}, []string{"efa_1"}, 1), openHost(t, cfg, []string{"efa_2"})
	silence(t, forever, "efa_2")
	for range 40 {
		healthy.branch(t, far, 1).start(ctx, t, helpers.TransferConfig{})
	}
	require.NoError(t, healthy.move(ctx, helpers.TransferConfig{}))
	require.LessOrEqual(t, countObjects(t, efasim.KindQP, "efa_0"), usualQPCount+7)
}

// inSomeTry is for a promise that holds only while a path keeps answering. On a busy machine
// the emulator may stand still for longer than that allows, so one good try is enough.
func inSomeTry(t *testing.T, try func() bool) {
	t.Helper()
	for tries := 1; !try(); tries++ {
		require.Less(t, tries, 3, "every try failed")
	}
}

func TestACancelOnASilentPeerLeavesAnAnsweringOneSettled(t *testing.T) {
	if !efatest.IsChild(t) { // which has no device yet
		needWrite(t)
	}
	if !inBackground(t, usualFabric) {
		return
	}
	slow := newRoute(t, true, trickle, nearDevices[:1], farDevices[:1], 32<<10)
	far := openHost(t, trickle, farDevices[1:2])
	silence(t, forever, farDevices[1])
	t.Cleanup(func() { require.NoError(t, efatest.Fabric(t).Delay(farDevices[0], 0)) })
	require.NoError(t, efatest.Fabric(t).Delay(farDevices[0], 15*time.Millisecond))
	inSomeTry(t, func() bool {
		silent := slow.branch(t, far, 4096)
		ctx, cancel := context.WithCancel(efatest.Context(t))
		spared, cancelled := slow.start(efatest.Context(t), t, helpers.TransferConfig{}), silent.start(ctx, t, helpers.TransferConfig{})
		cancel()

		require.ErrorIs(t, cancelled.Wait(), context.Canceled)
		require.False(t, cancelled.Settled())
		require.NoError(t, spared.Wait())
		slow.requireWhole(t)
		return spared.Settled()
	})
}

// What is in flight would take half a minute, and completes all the while.
func TestACancelDoesNotWaitForASlowPath(t *testing.T) {
	if !inBackground(t, usualFabric) {
		return
	}
	fabric := efatest.Fabric(t)
	r := newRoute(t, false, helpers.TransportConfig{ChunkSize: 1000, QueueDepth: 1000}, nearDevices[:1], farDevices[:1], 1<<20)
	require.NoError(t, fabric.LimitBandwidth(farDevices[0], 30_000))
	t.Cleanup(func() { require.NoError(t, fabric.LimitBandwidth(farDevices[0], 0)) })
	ctx, cancel := context.WithCancel(t.Context())
	transfer, start := r.start(ctx, t, helpers.TransferConfig{}), time.Now()
	cancel()
	require.ErrorIs(t, transfer.Wait(), context.Canceled)
	t.Log("it took", time.Since(start))
	require.Less(t, r.near.totals().Reads.Requests, int64(300))
}

func TestACancelOnAHealthyPathTakesNothingBack(t *testing.T) {
	needFastCPU(t)
	r := newRoute(t, canWrite(t), trickle, nearDevices, farDevices, 16<<20)
	inSomeTry(t, func() bool {
		ctx, cancel := context.WithCancel(efatest.Context(t))
		transfer := r.start(ctx, t, helpers.TransferConfig{})
		cancel()
		require.ErrorIs(t, transfer.Wait(), context.Canceled)
		return transfer.Settled()
	})
	require.Zero(t, r.near.totals().Errors)
}

// One path after another, twice, would take 32 Timeouts, which is more than the test's patience.
func TestASilentHostIsFoundOnAllPathsAtOnce(t *testing.T) {
	if !inBackground(t, efasim.Config{Devices: slices.Repeat(efatest.Profiles("p5"), 32)}) {
		return
	}
	var names []string
	for i := range 32 {
		names = append(names, fmt.Sprint("efa_", i))
	}
	r := newRoute(t, false, impatient, names[:16], names[16:], 1)
	silence(t, forever, names[16:]...)
	ctx, cancel := context.WithTimeout(t.Context(), 12*impatient.Timeout)
	defer cancel()
	start := time.Now()

	require.ErrorIs(t, r.near.link.Wait(ctx, 1), helpers.ErrPeerGone)
	t.Logf("reported after %v, with a Timeout of %v", time.Since(start), impatient.Timeout)
	<-r.near.link.Done()
	require.ErrorIs(t, r.near.link.Err(), os.ErrDeadlineExceeded)
	require.LessOrEqual(t, r.near.totals().InFlight, 32, "a path or a crossing has one probe out at most")
}

func TestSilenceAddsUpAcrossShortDeadlines(t *testing.T) {
	if !inBackground(t, usualFabric) {
		return
	}
	ctx, r := efatest.Context(t), newRoute(t, false, impatient, nearDevices[:1], farDevices[:1], 4096)
	heal := silence(t, forever, farDevices[0])
	eventually(t, func() bool {
		brief, cancel := context.WithTimeout(ctx, 20*time.Millisecond)
		defer cancel()
		require.Error(t, r.move(brief, helpers.TransferConfig{}))
		return r.near.link.Paths()[0].Down
	})

	// What waits now is held back, and only a probe is out.
	transfer := r.start(ctx, t, helpers.TransferConfig{})
	sum := r.near.totals()
	require.Equal(t, helpers.DeviceStats{InFlight: 1, Queued: 16, Fences: sum.Fences}, sum)
	heal()
	require.NoError(t, transfer.Wait())
	r.requireWhole(t)
}

func TestAStaleRemoteRegionFailsOnlyItsTransfer(t *testing.T) {
	bothWays(t, func(t *testing.T, write bool) {
		ctx, r := efatest.Context(t), newRoute(t, write, trickle, nearDevices, farDevices, 64<<10)
		gone := r.far.newRegion(t, make([]byte, 64<<10), fullAccess)
		stale := gone.Remote()
		require.NoError(t, gone.Close())

		for _, size := range []int{1, stale.Len()} {
			err := r.movePart(ctx, efatest.Must(stale.Slice(0, size))(t), helpers.TransferConfig{})
			require.ErrorIs(t, err, helpers.ErrRevoked)
			require.NotErrorIs(t, err, helpers.ErrPeerGone)
		}
		require.Zero(t, r.near.totals().Retries)
		for _, path := range r.near.link.Paths() {
			require.NoError(t, path.Err)
		}
		require.NoError(t, r.move(ctx, helpers.TransferConfig{}))
	})
}

func TestACardWithNoQPToSpare(t *testing.T) {
	profiles := efatest.Profiles("p5", "p5", "p5")
	profiles[0].MaxQP = usualQPCount
	if !inBackground(t, efasim.Config{Devices: profiles}) {
		return
	}
	ctx, live := efatest.Context(t), newRoute(t, false, impatient, []string{"efa_0"}, []string{"efa_1"}, 4096)
	far := openHost(t, impatient, []string{"efa_2"})
	silence(t, forever, "efa_2")
	cancelOne := func() {
		brief, cancel := context.WithCancel(ctx)
		transfer := live.branch(t, far, 1).start(brief, t, helpers.TransferConfig{})
		cancel()
		require.ErrorIs(t, transfer.Wait(), context.Canceled)
	}
	cancelOne()
	require.NoError(t, live.move(ctx, helpers.TransferConfig{}), "it destroys its QP first, and then makes another")

	// Another program takes the QP in that moment.
	dev := efatest.Own(efa.Open("efa_0"))(t)
	pd, cq := efatest.Own(dev.AllocPD())(t), efatest.Own(dev.CreateCQ(efa.CQConfig{}))(t)
	var taken atomic.Pointer[efa.QP]
	var rivals sync.WaitGroup
	for range 2 {
		rivals.Go(func() {
			for taken.Load() == nil && ctx.Err() == nil {
				if qp, err := pd.CreateQP(efa.QPConfig{SendCQ: cq, RecvCQ: cq}); err == nil {
					taken.Store(qp)
				}
			}
		})
	}
	eventually(t, func() bool { cancelOne(); return taken.Load() != nil })
	rivals.Wait()
	done := live.near.link.Done()
	for _, err := range []error{live.move(ctx, helpers.TransferConfig{}), live.near.link.Wait(ctx, 1)} {
		require.ErrorIs(t, err, syscall.ENOMEM)
		require.NotErrorIs(t, err, helpers.ErrPeerGone)
	}
	require.False(t, isClosed(done))

	require.NoError(t, taken.Load().Close())
	require.NoError(t, live.move(ctx, helpers.TransferConfig{}))
}

func isClosed(done <-chan struct{}) bool {
	select {
	case <-done:
		return true
	default:
		return false
	}
}

func TestOneBadCardAtEachEnd(t *testing.T) {
	bothWays(t, func(t *testing.T, write bool) {
		ctx, r := efatest.Context(t), newRoute(t, write, trickle, nearDevices[:2], farDevices[:2], 64<<10)
		require.NoError(t, r.move(ctx, helpers.TransferConfig{}))
		require.Equal(t, 1, countObjects(t, efasim.KindAH, nearDevices[1]), "a crossing is made only when it is needed")
		clear(r.dst())
		heal := cutLinks(t, nearDevices[0], farDevices[1])

		require.NoError(t, r.move(ctx, helpers.TransferConfig{Tag: 7}))
		require.NoError(t, r.far.link.Wait(ctx, 7))
		r.requireWhole(t)
		require.NoError(t, cmp.Or(r.far.link.Notify(ctx, 8), r.near.link.Wait(ctx, 8), r.near.link.Err()))
		paths := r.near.link.Paths()
		require.Len(t, paths, 2)
		require.True(t, paths[0].Down && paths[1].Down)

		heal()
		eventually(t, func() bool {
			require.NoError(t, r.move(ctx, helpers.TransferConfig{}))
			return r.near.link.Paths()[0].Bytes > paths[0].Bytes
		})
	})
}

// logBuffer is a log that a test may read meanwhile.
type logBuffer struct {
	sync.Mutex
	text string
}

func (b *logBuffer) Write(line []byte) (int, error) {
	b.Lock()
	defer b.Unlock()
	b.text += string(line)
	return len(line), nil
}

func TestDoneAndTheLogTellOfAPeerThatGoes(t *testing.T) {
	if !inBackground(t, usualFabric) {
		return
	}
	var log logBuffer
	cfg := trickle
	cfg.Logger = slog.New(slog.NewTextHandler(&log, nil))
	ctx, r := efatest.Context(t), &route{near: openHost(t, cfg, nearDevices[:1]), far: openHost(t, trickle, farDevices[:1])}
	r = r.branch(t, r.far, 64<<10)
	require.NoError(t, cmp.Or(r.far.link.Notify(ctx, 5), r.move(ctx, helpers.TransferConfig{})))
	heal := cutLinks(t, farDevices[0])
	require.NoError(t, r.near.link.Err())

	done := r.near.link.Done()
	eventually(t, func() bool { return isClosed(done) })
	require.ErrorIs(t, r.near.link.Err(), helpers.ErrPeerGone)
	require.EqualValues(t, 5, efatest.Must(r.near.link.Next(ctx))(t), "a notice that was kept comes first")
	require.ErrorIs(t, errorOf(r.near.link.Next(ctx)), helpers.ErrPeerGone)
	heal()
	require.NoError(t, r.move(ctx, helpers.TransferConfig{}), "other calls go on trying")
	require.NoError(t, cmp.Or(r.near.region.Close(), r.near.Close()))

	require.ErrorIs(t, r.near.link.Err(), helpers.ErrPeerGone)
	<-r.far.link.Done()
	require.ErrorIs(t, r.far.link.Err(), helpers.ErrPeerClosed)
	require.Regexp(t, `^.*path is down" device=efa_0 .*stopped answering.*\n.*device is fenced.*\n.*peer is gone.*\n.*path is back.*\n$`, log.text)
}

func TestAnIdleLinkSendsNothing(t *testing.T) {
	t.Parallel()
	r := newRoute(t, false, trickle, nearDevices, farDevices, 1)
	require.NoError(t, r.move(efatest.Context(t), helpers.TransferConfig{}))
	before := r.far.totals()
	r.near.link.Done() // as a clock
	eventually(t, func() bool { return r.near.totals().Probes > 1 })
	after := r.far.totals()
	after.InFlight = 0 // the answer to a heartbeat
	require.Equal(t, before, after)
}
