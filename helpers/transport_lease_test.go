package helpers_test

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"syscall"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/efa-go/verbs/efa"
	"github.com/efa-go/verbs/efasim"
	"github.com/efa-go/verbs/helpers"
	"github.com/efa-go/verbs/internal/test/efatest"
)

func (h *host) lease(t testing.TB) *helpers.Lease {
	t.Helper()
	return efatest.Must(h.link.Lease(h.region))(t)
}

func TestALeaseWorksUntilItIsClosed(t *testing.T) {
	bothWays(t, func(t *testing.T, write bool) {
		ctx, r := efatest.Context(t), newRoute(t, write, trickle, nearDevices, farDevices, 4096)
		closed, other := r.far.lease(t), r.far.lease(t)
		var remote helpers.RemoteRegion
		require.NoError(t, json.Unmarshal(efatest.Must(json.Marshal(closed.Remote()))(t), &remote))
		require.NoError(t, r.movePart(ctx, remote, helpers.TransferConfig{}))
		r.requireWhole(t)
		clear(r.dst())

		require.NoError(t, cmp.Or(closed.Close(), closed.Close()))

		require.Zero(t, closed.Remote())
		for _, stale := range []helpers.RemoteRegion{remote, efatest.Must(remote.Slice(1, 1))(t)} {
			require.ErrorIs(t, r.movePart(ctx, stale, helpers.TransferConfig{}), helpers.ErrRevoked)
		}
		require.Equal(t, make([]byte, 4096), r.dst())
		require.NoError(t, r.movePart(ctx, other.Remote(), helpers.TransferConfig{}))
		r.requireWhole(t)
	})
}

func TestALeaseAndAHealthyCloseNeedNoFence(t *testing.T) {
	efatest.Fabric(t)
	inSomeTry(t, func() bool {
		r := newRoute(t, canWrite(t), helpers.TransportConfig{}, nearDevices, farDevices, 1<<20)
		fabric := efatest.Pause(t)
		before := efatest.Must(fabric.Objects())(t)
		lease := r.far.lease(t)
		require.Zero(t, fabric.Drain(), "taking a lease sends nothing")
		require.Equal(t, before, efatest.Must(fabric.Objects())(t))
		fabric.Resume()

		require.NoError(t, r.movePart(efatest.Context(t), lease.Remote(), helpers.TransferConfig{Tag: 1}))
		require.NoError(t, cmp.Or(lease.Close(), r.far.link.Close(), r.near.link.Close()))
		return r.near.totals().Fences+r.far.totals().Fences == 0
	})
}

func TestClosingALeaseStopsABusyPeer(t *testing.T) {
	bothWays(t, func(t *testing.T, write bool) {
		ctx, r := efatest.Context(t), newRoute(t, write, trickle, nearDevices, farDevices, scaled(16<<20))
		for _, closeIt := range []func(*helpers.Lease) error{(*helpers.Lease).Close, func(*helpers.Lease) error { return r.far.region.Close() }} {
			lease := r.far.lease(t)
			remote := lease.Remote()
			moved := background(func() error {
				for {
					if err := r.movePart(ctx, remote, helpers.TransferConfig{}); err != nil {
						return err
					}
				}
			})
			eventually(t, func() bool { return r.near.totals().InFlight > 0 })

			require.NoError(t, closeIt(lease))
			copy(r.far.buf, bytes.Repeat([]byte{poison}, len(r.far.buf)))

			require.ErrorIs(t, <-moved, helpers.ErrRevoked)
			require.Zero(t, lease.Remote())
			require.Equal(t, len(r.far.buf), bytes.Count(r.far.buf, []byte{poison}), "a write landed after Close")
			require.False(t, bytes.Contains(r.near.buf, bytes.Repeat([]byte{poison}, 16)), "a read saw later bytes")
			copy(r.src(), efatest.Pattern(1, len(r.far.buf)))
		}
	})
}

func TestALeaseOfOneLinkIsRefusedOnAnother(t *testing.T) {
	r := newRoute(t, false, trickle, nearDevices[:1], farDevices[:1], 1)
	remote := r.far.lease(t).Remote()
	connectHosts(t, r.near, r.far)
	requireInvalid(t, r.movePart(efatest.Context(t), remote, helpers.TransferConfig{}), "a Lease of another Link")
}

func TestLeaseRefusals(t *testing.T) {
	r := newRoute(t, false, trickle, nearDevices[:1], farDevices[:1], 1)
	requireInvalid(t, errorOf(r.far.link.Lease(r.near.region)), "another Transport")
	require.ErrorIs(t, errorOf(r.far.link.Lease(nil)), efa.ErrClosed)
	first := r.far.lease(t)
	for range 1<<16 - 1 {
		r.far.lease(t)
	}
	require.ErrorIs(t, errorOf(r.far.link.Lease(r.far.region)), syscall.ENOBUFS)
	require.NoError(t, first.Close())
	last := r.far.lease(t)

	require.NoError(t, r.far.link.Close())
	require.Zero(t, last.Remote(), "closing the Link closes its leases")
	require.NoError(t, last.Close())
	require.ErrorIs(t, errorOf(r.far.link.Lease(r.far.region)), efa.ErrClosed)
	<-r.near.link.Done()
	require.ErrorIs(t, errorOf(r.near.link.Lease(r.near.region)), helpers.ErrPeerClosed)
}

func TestClosingARegionWithEveryLeaseNeedsNoFence(t *testing.T) {
	efatest.Fabric(t)
	inSomeTry(t, func() bool {
		r := newRoute(t, false, patient, nearDevices[:1], farDevices[:1], 1)
		for range scaled(1 << 16) {
			r.far.lease(t)
		}
		require.NoError(t, r.far.region.Close())
		return r.far.totals().Fences == 0
	})
}

func TestAllocOwnsItsMemory(t *testing.T) {
	r := newRoute(t, false, trickle, nearDevices, farDevices, 4096)
	r.near.region = efatest.Own(r.near.Alloc(4096, efa.AccessLocalWrite))(t)
	r.near.buf = r.near.region.Bytes()
	require.Equal(t, make([]byte, 4096), r.near.buf)
	require.NoError(t, r.move(efatest.Context(t), helpers.TransferConfig{}))
	r.requireWhole(t)

	require.NoError(t, r.near.region.Close())
	require.Nil(t, r.near.region.Bytes())
	require.ErrorIs(t, syscall.Mlock(r.near.buf), syscall.ENOMEM, "it is still mapped")
	requireInvalid(t, errorOf(r.near.Alloc(0, 0)), "at least one byte")
	requireInvalid(t, errorOf(r.near.Alloc(1, efa.AccessRemoteWrite)), "needs AccessLocalWrite")
}

func TestRelaxedOrderingIsRefused(t *testing.T) {
	h, buf := openHost(t, trickle, nearDevices[:1]), make([]byte, 1)
	requireInvalid(t, errorOf(h.Register(buf, efa.AccessRelaxedOrdering)), "a tag could overtake its data")
	requireInvalid(t, errorOf(h.Alloc(1, efa.AccessRelaxedOrdering)), "a tag could overtake its data")
	if efatest.Release(t) < 38 { // which may lack the flag itself
		return
	}
	_, err := h.RegisterFunc(func(pd *efa.PD) (*efa.MR, error) { return pd.RegMR(buf, efa.AccessRelaxedOrdering) })
	requireInvalid(t, err, "a tag could overtake its data")
}

// The emulator gives a key out again after 16 registrations.
func TestTheRecordOfAClosedRegionNeverReachesALaterOne(t *testing.T) {
	efatest.Fabric(t)
	bothWays(t, func(t *testing.T, write bool) {
		for _, byFunc := range []bool{false, true} {
			ctx, r := efatest.Context(t), newRoute(t, write, trickle, nearDevices[:1], farDevices[:1], 64)
			offer := efatest.Must(r.far.Offer())(t)
			stale, access := r.far.region.Remote(), efa.AccessLocalWrite|efa.AccessRemoteRead
			if write {
				access = fullAccess
			}
			key := func(remote helpers.RemoteRegion) []byte { return efatest.Must(remote.MarshalBinary())(t)[41:] }
			for reused := false; !reused; reused = bytes.Equal(key(stale), key(r.far.region.Remote())) {
				require.NoError(t, cmp.Or(ctx.Err(), r.far.region.Close()))
				if byFunc {
					r.far.region = efatest.Own(r.far.RegisterFunc(func(pd *efa.PD) (*efa.MR, error) { return pd.RegMR(r.far.buf, access) }))(t)
				} else {
					r.far.register(t, r.far.buf, access)
				}
			}

			old := r.near.link
			connectHosts(t, r.near, r.far)
			accepted, answer, err := r.near.Accept(offer.Bytes())
			require.NoError(t, cmp.Or(err, errorOf(offer.Finish(answer))))
			for _, r.near.link = range []*helpers.Link{old, r.near.link, accepted} {
				clear(r.dst())
				require.ErrorIs(t, r.movePart(ctx, stale, helpers.TransferConfig{}), helpers.ErrRevoked)
				require.Equal(t, make([]byte, 64), r.dst())
				require.NoError(t, r.move(ctx, helpers.TransferConfig{}))
				r.requireWhole(t)
			}
		}
	})
}

func TestClosingARegionTellsNobody(t *testing.T) {
	r := newRoute(t, false, trickle, nearDevices[:1], farDevices[:1], 64)
	fabric := efatest.Pause(t)
	r.far.region.Remote()
	require.NoError(t, r.far.region.Close())
	r.far.register(t, make([]byte, 64), fullAccess)
	require.Zero(t, fabric.Drain())
	require.Zero(t, r.far.totals().Fences)
}

func TestOfferAndAccept(t *testing.T) {
	ctx := efatest.Context(t)
	r := &route{near: openHost(t, trickle, nearDevices), far: openHost(t, trickle, farDevices[:2])}
	r.near.register(t, make([]byte, 4096), fullAccess)
	r.far.register(t, efatest.Pattern(1, 4096), fullAccess)
	offer := efatest.Must(r.far.Offer())(t)
	require.Len(t, offer.Bytes(), 30+40*len(r.far.Stats().Devices))

	link, answer, err := r.near.Accept(offer.Bytes())
	require.NoError(t, err)
	r.near.link = link
	early := r.start(ctx, t, helpers.TransferConfig{Tag: 7})
	require.Equal(t, helpers.DeviceStats{Queued: 16}, r.near.totals(), "it waits for Finish")
	r.far.link = efatest.Must(offer.Finish(answer))(t)

	require.NoError(t, cmp.Or(early.Wait(), r.far.link.Wait(ctx, 7), r.far.link.Notify(ctx, 8), link.Wait(ctx, 8)))
	r.requireWhole(t)
	requireInvalid(t, errorOf(offer.Finish(answer)), "finished already")
	requireInvalid(t, errorOf(efatest.Must(r.far.Offer())(t).Finish(answer)), "do not answer this Offer")
	requireInvalid(t, errorOf(offer.Finish(answer[:40])), "send all of it")
	_, _, err = r.near.Accept(answer)
	requireInvalid(t, err, "the bytes are an answer")
	_, _, err = r.near.Accept(nil)
	requireInvalid(t, err, "the other side must use")
}

// An RPC that is tried again has its offer accepted twice.
func TestAnAcceptThatIsNeverFinished(t *testing.T) {
	if !inBackground(t, usualFabric) {
		return
	}
	ctx, client, server := efatest.Context(t), openHost(t, impatient, nearDevices[:1]), openHost(t, impatient, farDevices[:1])
	offer := efatest.Must(client.Offer())(t)
	require.Zero(t, countObjects(t, efasim.KindAH, nearDevices[0]), "an offer holds nothing")
	abandoned, _, err := server.Accept(offer.Bytes())
	require.NoError(t, err)
	second, answer, err := server.Accept(offer.Bytes())
	require.NoError(t, err)
	link := efatest.Must(offer.Finish(answer))(t)

	err = abandoned.Notify(ctx, 1)
	require.ErrorIs(t, err, helpers.ErrPeerGone)
	require.ErrorContains(t, err, "has not called Offer.Finish")
	require.NoError(t, cmp.Or(abandoned.Close(), second.Notify(ctx, 2)))
	require.Zero(t, server.totals().Fences)
	require.EqualValues(t, 2, efatest.Must(link.Next(ctx))(t))
	require.ErrorIs(t, errorOf(link.Next(ended())), context.Canceled)
}

func TestALinkThatIsClosedBeforeFinish(t *testing.T) {
	if !inBackground(t, usualFabric) {
		return
	}
	offer := efatest.Must(openHost(t, patient, nearDevices[:1]).Offer())(t)
	accepted, answer, err := openHost(t, patient, farDevices[:1]).Accept(offer.Bytes())
	require.NoError(t, cmp.Or(err, accepted.Close()))
	require.ErrorIs(t, efatest.Must(offer.Finish(answer))(t).Wait(efatest.Context(t), 1), helpers.ErrPeerClosed)
}
