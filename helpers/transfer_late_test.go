package helpers_test

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/efa-go/verbs/helpers"
	"github.com/efa-go/verbs/internal/test/efatest"
)

const (
	slotSize = 16 << 10
	slots    = 4 // of a writer
)

// TestLateWritesNeverLand has an owner lend slots to writers whose cards fail, and reuse each slot as soon as
// a guarantee allows. The network keeps every write that failed, and lands them at random moments.
// QP numbers and keys are reused meanwhile. A third peer, whose card is healthy, must not notice.
func TestLateWritesNeverLand(t *testing.T) {
	for _, ignore := range []bool{false, true} {
		t.Run(fmt.Sprint("RDMA ignores the qkey: ", ignore), func(t *testing.T) {
			cfg := usualFabric
			cfg.RDMAIgnoresQKey = ignore
			if !writesInBackground(t, cfg) {
				return
			}
			for s, until := *seed, time.Now().Add(*soak); s == *seed || time.Now().Before(until); s++ {
				require.True(t, t.Run(fmt.Sprint("seed ", s), func(t *testing.T) { lendToFailingWriters(t, s) }))
			}
		})
	}
}

func lendToFailingWriters(t *testing.T, seed uint64) {
	fabric := efatest.Fabric(t)
	cfg := helpers.TransportConfig{ChunkSize: 2048, Timeout: time.Second}
	owner := openHost(t, patient, farDevices[:2])
	third := (&route{near: openHost(t, patient, nearDevices[3:]), write: true}).branch(t, owner, 64<<10)
	keepLateWrites(t)

	var writers, others sync.WaitGroup
	var finished atomic.Bool
	var outcomes sync.Map
	for i, devices := range [][]string{nearDevices[:2], nearDevices[2:3]} {
		w := &failingWriter{t: t, dice: rand.New(rand.NewPCG(seed, uint64(i))), devices: devices, outcomes: &outcomes}
		w.route = (&route{near: openHost(t, cfg, devices), write: true}).branch(t, owner, slots*slotSize)
		clear(w.far.buf)
		writers.Go(func() { w.run(12) })
		t.Cleanup(w.requireSlotsIntact)
	}
	others.Go(func() {
		for ; !finished.Load(); time.Sleep(time.Millisecond) {
			clear(third.dst())
			assert.NoError(t, third.move(efatest.Context(t), helpers.TransferConfig{}))
			assert.True(t, bytes.Equal(third.src(), third.dst()))
		}
	})
	others.Go(func() { // at least once a second, which is well within eight fences
		for dice := rand.New(rand.NewPCG(seed, 9)); !finished.Load(); time.Sleep(time.Duration(dice.IntN(1000)) * time.Millisecond) {
			for _, device := range farDevices[:2] {
				assert.NoError(t, cmp.Or(errorOf(fabric.LandLateWrites(device)), fabric.KeepLateWrites(device)))
			}
		}
	})
	writers.Wait()
	finished.Store(true)
	others.Wait()

	for _, device := range farDevices[:2] {
		efatest.Must(fabric.LandLateWrites(device))(t)
	}
	require.Positive(t, owner.totals().Fences)
	for _, path := range third.near.link.Paths() {
		require.NoError(t, path.Err)
	}
	for outcome := range outcomes.Range {
		t.Log(outcome)
	}
}

// failingWriter is a writer and its owner. Between requests, all of the owner's slots are zero.
type failingWriter struct {
	*route
	t        *testing.T
	dice     *rand.Rand
	devices  []string
	outcomes *sync.Map
}

func (w *failingWriter) requireSlotsIntact() {
	assert.Equal(w.t, len(w.far.buf), bytes.Count(w.far.buf, []byte{0}), "a byte landed in a slot that was taken back")
}

func (w *failingWriter) run(requests int) {
	for request := 1; request <= requests && !w.t.Failed(); request++ {
		w.requireSlotsIntact()
		w.request(helpers.Tag(request))
	}
}

// disturb has one of the writer's devices fail until heal.
func (w *failingWriter) disturb() (heal func()) {
	fabric, device := efatest.Fabric(w.t), w.devices[w.dice.IntN(len(w.devices))]
	switch w.dice.IntN(3) {
	case 0:
		assert.NoError(w.t, fabric.CutLink(device))
	case 1:
		assert.NoError(w.t, fabric.SilenceLink(device, time.Duration(1+w.dice.IntN(100))*time.Millisecond))
	default:
		assert.NoError(w.t, fabric.Delay(device, forever))
	}
	return sync.OnceFunc(func() { assert.NoError(w.t, cmp.Or(fabric.HealLink(device), fabric.Delay(device, 0))) })
}

func (w *failingWriter) request(tag helpers.Tag) {
	t, ctx := w.t, efatest.Context(w.t)
	lease := w.far.lease(t)
	remote, way := lease.Remote(), w.dice.IntN(5)
	if way > 0 {
		remote = w.far.region.Remote()
	}
	slot := w.dice.IntN(slots) * slotSize
	heal := w.disturb()
	defer heal()
	brief, cancel := context.WithTimeout(ctx, time.Duration(w.dice.IntN(300))*time.Millisecond)
	defer cancel()
	transfer := efatest.Must(w.near.link.StartWrite(brief, remote, w.near.region,
		[]helpers.Segment{{Local: slot, Remote: slot, Len: slotSize}}, helpers.TransferConfig{Tag: tag}))(t)

	var outcome string
	switch way {
	case 0:
		outcome = "closed the lease"
		assert.NoError(t, lease.Close())
	case 1:
		outcome = "closed the link"
		assert.NoError(t, w.far.link.Close())
		defer func() { connectHosts(t, w.near, w.far) }()
	case 2:
		outcome = "registered again"
		for range 16 { // until its key comes back
			assert.NoError(t, w.far.region.Close())
			w.far.register(t, w.far.buf, fullAccess)
		}
	default:
		outcome = w.awaitNotice(ctx, transfer, tag, slot, heal)
	}
	clear(w.far.buf[slot:][:slotSize])
	heal()

	err := transfer.Wait()
	w.outcomes.Store(fmt.Sprintf("%s, after a write that failed: %t", outcome, err != nil), nil)
	assert.NoError(t, lease.Close())
}

// awaitNotice takes the write's tag or, if the write failed, a later notice.
func (w *failingWriter) awaitNotice(ctx context.Context, transfer *helpers.Transfer, tag helpers.Tag, slot int, heal func()) string {
	if transfer.Wait() == nil {
		assert.NoError(w.t, w.far.link.Wait(ctx, tag))
		assert.True(w.t, bytes.Equal(w.src()[slot:][:slotSize], w.dst()[slot:][:slotSize]), "a tag preceded its data")
		return "got the tag"
	}
	heal()
	const gaveUp = 1 << 32
	err := w.near.link.Notify(ctx, gaveUp+tag)
	for errors.Is(err, helpers.ErrPeerGone) { // as it was a moment ago
		err = w.near.link.Notify(ctx, gaveUp+tag)
	}
	assert.NoError(w.t, cmp.Or(err, w.far.link.Wait(ctx, gaveUp+tag)))
	return "got a later notice"
}
