package helpers_test

import (
	"bytes"
	"cmp"
	"context"
	"os"
	"regexp"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/efa-go/verbs/efasim"
	"github.com/efa-go/verbs/helpers"
	"github.com/efa-go/verbs/internal/test/efatest"
)

// writesInBackground is inBackground for a test that needs RDMA write.
func writesInBackground(t *testing.T, cfg efasim.Config) bool {
	t.Helper()
	if !efatest.IsChild(t) { // which has no device yet
		needWrite(t)
	}
	return inBackground(t, cfg)
}

// requireNoLateWrite reuses the destination, and lets the writes land that the network has kept.
func (r *route) requireNoLateWrite(t *testing.T) {
	t.Helper()
	clear(r.dst())
	for _, device := range farDevices {
		require.Zero(t, efatest.Must(efatest.Fabric(t).LandLateWrites(device))(t))
	}
	require.True(t, bytes.Equal(make([]byte, len(r.dst())), r.dst()))
}

func keepLateWrites(t *testing.T) {
	t.Helper()
	for _, device := range farDevices {
		require.NoError(t, efatest.Fabric(t).KeepLateWrites(device))
	}
}

func TestNothingLandsAfterAWriteThatFailedOver(t *testing.T) {
	needWrite(t)
	ctx, r := efatest.Context(t), newRoute(t, true, trickle, nearDevices[:2], farDevices[:2], 4096)
	heal := silence(t, 20*time.Millisecond, farDevices[0])
	keepLateWrites(t)
	transfer := r.start(ctx, t, helpers.TransferConfig{Tag: 7})
	require.NoError(t, cmp.Or(transfer.Wait(), r.far.link.Wait(ctx, 7)))
	r.requireWhole(t)
	require.True(t, transfer.Settled())

	heal()
	r.requireNoLateWrite(t)
	require.EqualValues(t, 1, r.far.Stats().Devices[0].Fences)
	require.Zero(t, r.far.Stats().Devices[1].Fences)
}

func TestNothingLandsAfterACancelledWrite(t *testing.T) {
	if !writesInBackground(t, usualFabric) {
		return
	}
	ctx := efatest.Context(t)
	for name, then := range map[string]func(*route, *helpers.Lease) error{
		"a notice": func(r *route, _ *helpers.Lease) error {
			return cmp.Or(r.near.link.Notify(ctx, 2), r.far.link.Wait(ctx, 2))
		},
		"a write":          func(r *route, _ *helpers.Lease) error { return r.move(ctx, helpers.TransferConfig{}) },
		"the lease closes": func(_ *route, lease *helpers.Lease) error { return lease.Close() },
		"the owner closes": func(r *route, _ *helpers.Lease) error { return r.far.link.Close() },
		"the writer closes": func(r *route, _ *helpers.Lease) error {
			defer func() { <-r.far.link.Done() }()
			return r.near.link.Close()
		},
	} {
		t.Log("then", name)
		r := newRoute(t, true, trickle, nearDevices[:2], farDevices[:2], 4096)
		r.branch(t, r.far, 1) // another link keeps the address handles
		lease, release := r.far.lease(t), stall(t, nearDevices[0])
		keepLateWrites(t)
		brief, cancel := context.WithCancel(ctx)
		transfer := efatest.Must(r.near.link.StartWrite(brief, lease.Remote(), r.near.region, scatter(16, 256), helpers.TransferConfig{}))(t)
		cancel()
		require.ErrorIs(t, transfer.Wait(), context.Canceled)
		release()

		require.NoError(t, then(r, lease))
		r.requireNoLateWrite(t)
	}
}

func TestBystandersOfAFenceNoticeNothing(t *testing.T) {
	if !inBackground(t, usualFabric) {
		return
	}
	ctx, bystander := efatest.Context(t), newRoute(t, canWrite(t), patient, nearDevices[:1], farDevices[:1], 256<<10)
	dead := openHost(t, patient, nearDevices[1:2])
	owner := &host{Transport: bystander.far.Transport}
	cutLinks(t, nearDevices[1])
	require.NoError(t, efatest.Fabric(t).LimitBandwidth(nearDevices[0], 8<<20))
	fenced := background(func() (err error) {
		for range 3 {
			connectHosts(t, dead, owner)
			err = cmp.Or(err, owner.link.Close())
		}
		return err
	})
	for len(fenced) == 0 || bystander.near.totals().Retries == 0 {
		clear(bystander.dst())
		require.NoError(t, bystander.move(ctx, helpers.TransferConfig{}))
		bystander.requireWhole(t)
	}
	require.NoError(t, <-fenced)
	require.NoError(t, bystander.near.link.Paths()[0].Err)
	require.LessOrEqual(t, owner.totals().Fences, int64(3), "a bystander asks for no fence of its own")
}

func TestACardKeepsEightOldTargetsAtMost(t *testing.T) {
	profiles := efatest.Profiles("p5", "p5", "p5")
	profiles[1].MaxQP = usualQPCount
	if !inBackground(t, efasim.Config{Devices: profiles}) {
		return
	}
	ctx, r := efatest.Context(t), newRoute(t, false, patient, []string{"efa_2"}, []string{"efa_0", "efa_1"}, 8<<20)
	for r.far.Stats().Devices[0].Fences < 9 || r.far.Stats().Devices[1].Fences < 2 {
		lease, heal := r.far.lease(t), cutLinks(t, "efa_2")
		require.NoError(t, lease.Close())
		heal()
		eventually(t, func() bool { return r.move(ctx, helpers.TransferConfig{}) == nil })
	}
	require.Equal(t, usualQPCount+8, countObjects(t, efasim.KindQP, "efa_0"))
	require.Greater(t, r.far.Stats().Devices[1].Fences, int64(1), "a card with no QP to spare fences too")
}

// A congested link needs a third of a second for a chunk, and other calls have short deadlines.
func TestCancelsDoNotStarveASlowTransfer(t *testing.T) {
	if !inBackground(t, usualFabric) {
		return
	}
	ctx, slow := efatest.Context(t), newRoute(t, canWrite(t), patient, nearDevices[:1], farDevices[:1], 4<<20)
	require.NoError(t, efatest.Fabric(t).LimitBandwidth(farDevices[0], 3<<20))
	hasty := slow.branch(t, openHost(t, patient, farDevices[1:2]), 64)
	stall(t, farDevices[1])
	inSomeTry(t, func() bool {
		clear(slow.dst())
		fences, transfer := slow.far.totals().Fences, slow.start(ctx, t, helpers.TransferConfig{})
		var calls sync.WaitGroup
		for _, r := range []*route{hasty, slow.branch(t, slow.far, 64)} {
			calls.Go(func() {
				for !isClosed(transfer.Done()) {
					brief, cancel := context.WithTimeout(ctx, 50*time.Millisecond)
					_ = r.near.link.Read(brief, r.near.region, r.far.region.Remote(), helpers.TransferConfig{}) // any result will do
					cancel()
				}
			})
		}
		calls.Wait()
		require.NoError(t, transfer.Wait())
		slow.requireWhole(t)
		return slow.far.totals().Fences == fences
	})
}

// Before rdma-core 56, destroying a CQ leaks its mapping.
func TestCancelledReadsLeakNoMapping(t *testing.T) {
	if !inBackground(t, usualFabric) {
		return
	}
	near, far := openHost(t, patient, nearDevices[:1]), openHost(t, patient, farDevices[:1])
	silence(t, forever, farDevices[0])
	var routes []*route
	for range 12 {
		routes = append(routes, (&route{near: near}).branch(t, far, 1))
	}
	var mappings []int
	shared := regexp.MustCompile(` [r-][w-]-s `)
	for _, r := range routes {
		ctx, cancel := context.WithCancel(t.Context())
		transfer := r.start(ctx, t, helpers.TransferConfig{})
		cancel()
		require.ErrorIs(t, transfer.Wait(), context.Canceled)
		eventually(t, func() bool { return countObjects(t, efasim.KindQP, nearDevices[0]) == usualQPCount })
		mappings = append(mappings, len(shared.FindAll(efatest.Must(os.ReadFile("/proc/self/maps"))(t), -1)))
	}
	require.Positive(t, mappings[0])
	require.Less(t, mappings[11]-mappings[1], 5, "shared mappings after each read: %v", mappings)
}
