package helpers_test

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"net"
	"os"
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/efa-go/verbs/efa"
	"github.com/efa-go/verbs/efasim"
	"github.com/efa-go/verbs/helpers"
	"github.com/efa-go/verbs/internal/test/efatest"
)

func TestTransferSurvivesACutLink(t *testing.T) {
	bothWays(t, func(t *testing.T, write bool) {
		for _, device := range []string{nearDevices[1], farDevices[1]} {
			ctx, r := efatest.Context(t), newRoute(t, write, trickle, nearDevices, farDevices, 256<<10)
			fabric, result := r.startAndPause(ctx, t, helpers.TransferConfig{Tag: 7})
			heal := cutLinks(t, device)
			eventually(t, func() bool { fabric.Drain(); return r.near.link.Paths()[1].Err != nil })
			fabric.Resume()

			require.NoError(t, r.far.link.Wait(ctx, 7))
			r.requireWhole(t)
			require.NoError(t, <-result)
			require.ErrorContains(t, r.near.link.Paths()[1].Err, "stopped answering")

			// The next transfer does not try the same path.
			retries := r.near.totals().Retries
			require.NoError(t, r.move(ctx, helpers.TransferConfig{}))
			require.Equal(t, retries, r.near.totals().Retries)
			require.True(t, r.near.link.Paths()[1].Down)
			heal()
		}
	})
}

func TestTransferWithEveryLinkCut(t *testing.T) {
	bothWays(t, func(t *testing.T, write bool) {
		ctx, r := efatest.Context(t), newRoute(t, write, trickle, nearDevices, farDevices, 1<<20)
		fabric, result := r.startAndPause(ctx, t, helpers.TransferConfig{Tag: 7})
		heal := cutLinks(t, farDevices...)
		fabric.Resume()

		err := <-result
		r.requirePartial(t, err)
		require.ErrorContains(t, err, "every path failed (4)")
		require.ErrorContains(t, err, "the peer stopped answering")
		require.ErrorAs(t, err, new(*efa.CompletionError))
		require.ErrorIs(t, r.far.link.Wait(ended(), 7), context.Canceled)

		heal()
		require.NoError(t, r.move(ctx, helpers.TransferConfig{}), "with no better path, those that failed are tried")
		r.requireWhole(t)
	})
}

func TestTransferSurvivesAFailedRequest(t *testing.T) {
	bothWays(t, func(t *testing.T, write bool) {
		r := newRoute(t, write, trickle, nearDevices[:2], farDevices[:2], 512<<10)
		fabric, result := r.startAndPause(efatest.Context(t), t, helpers.TransferConfig{})
		require.NoError(t, fabric.FailNext("efa_0", efasim.AnyQP, efasim.InternalError))
		eventually(t, func() bool { fabric.Drain(); return r.near.link.Paths()[0].Err != nil })
		fabric.Resume()

		require.NoError(t, <-result)
		r.requireWhole(t)
	})
}

func TestASilentPathTimesOutAndComesBack(t *testing.T) {
	if !inBackground(t, usualFabric) {
		return
	}
	ctx, r := efatest.Context(t), newRoute(t, false, impatient, nearDevices, farDevices, 4096)
	release := stall(t, "efa_6")
	eventually(t, func() bool {
		clear(r.dst())
		require.NoError(t, r.move(ctx, helpers.TransferConfig{}))
		r.requireWhole(t)
		return r.near.link.Paths()[2].Err != nil
	})
	require.ErrorIs(t, r.near.link.Paths()[2].Err, os.ErrDeadlineExceeded)
	require.True(t, r.near.link.Paths()[2].Down)

	release()
	eventually(t, func() bool {
		require.NoError(t, r.move(ctx, helpers.TransferConfig{}))
		return r.near.link.Paths()[2].Bytes > 0
	})
	require.False(t, r.near.link.Paths()[2].Down)
	require.Error(t, r.near.link.Paths()[2].Err, "the latest failure stays")
}

func TestAnInterruptedTransferLeavesTheBufferAlone(t *testing.T) {
	for name, c := range map[string]struct {
		interrupt func(*route, context.CancelFunc) error
		want      error
	}{
		"cancel":     {func(_ *route, cancel context.CancelFunc) error { cancel(); return nil }, context.Canceled},
		"close link": {func(r *route, _ context.CancelFunc) error { return r.near.link.Close() }, efa.ErrClosed},
	} {
		t.Run(name, func(t *testing.T) {
			bothWays(t, func(t *testing.T, write bool) {
				r := newRoute(t, write, trickle, nearDevices, farDevices, 1<<20)
				ctx, cancel := context.WithCancel(efatest.Context(t))
				defer cancel()
				fabric, result := r.startAndPause(ctx, t, helpers.TransferConfig{Tag: 7})
				require.NoError(t, c.interrupt(r, cancel))

				err := <-result
				require.ErrorIs(t, err, c.want)
				r.requirePartial(t, err)
				before := slices.Clone(r.dst())
				fabric.Drain() // which leaves only the link's own messages to send
				require.True(t, bytes.Equal(before, r.dst()), "requests were still posted")
				require.Error(t, r.far.link.Wait(ended(), 7))
				fabric.Resume()
			})
		})
	}
}

func TestCancellingOnADeviceThatFlushesLateAndRaisesNoEvents(t *testing.T) {
	profiles := efatest.Profiles("p4d", "p4d")
	profiles[0].Notifications = false
	profiles[1].Notifications = false
	if !efatest.OwnFabric(t, efasim.Config{Devices: profiles, FlushAtDestroy: true}) {
		return
	}
	r := &route{near: openHost(t, trickle, []string{"efa_0"}), far: openHost(t, trickle, []string{"efa_1"})}
	r.near.register(t, make([]byte, 64<<10), efa.AccessLocalWrite)
	r.far.register(t, efatest.Pattern(1, 64<<10), efa.AccessRemoteRead)
	connectHosts(t, r.near, r.far)
	ctx, cancel := context.WithCancel(efatest.Context(t))
	fabric, result := r.startAndPause(ctx, t, helpers.TransferConfig{})
	cancel()
	r.requirePartial(t, <-result)
	require.Zero(t, fabric.Drain(), "requests are still posted")
	fabric.Resume()

	require.NoError(t, r.move(efatest.Context(t), helpers.TransferConfig{Tag: 7}))
	require.NoError(t, r.far.link.Wait(efatest.Context(t), 7))
	r.requireWhole(t)
}

func TestCancellingOneTransferSparesTheOthers(t *testing.T) {
	bothWays(t, func(t *testing.T, write bool) {
		const size = 256 << 10
		r := newRoute(t, write, trickle, nearDevices, farDevices, size)
		fabric, spared := r.startAndPause(efatest.Context(t), t, helpers.TransferConfig{Tag: 7})

		other := &route{near: &host{Transport: r.near.Transport, link: r.near.link}, far: &host{Transport: r.far.Transport}, write: write}
		other.near.register(t, make([]byte, size), fullAccess)
		other.far.register(t, make([]byte, size), fullAccess)
		copy(other.src(), r.src())
		ctx, cancel := context.WithCancel(efatest.Context(t))
		cancelled := background(func() error { return other.move(ctx, helpers.TransferConfig{}) })
		eventually(t, func() bool { fabric.Drain(); return !bytes.Equal(other.dst(), make([]byte, size)) })
		cancel()
		require.ErrorIs(t, <-cancelled, context.Canceled)
		fabric.Resume()

		require.NoError(t, <-spared)
		require.NoError(t, r.far.link.Wait(efatest.Context(t), 7))
		r.requireWhole(t)
		for _, path := range r.near.link.Paths() {
			require.NoError(t, path.Err)
		}
	})
}

func TestProgressMayCloseTheLinkOrPanic(t *testing.T) {
	r := newRoute(t, false, trickle, nearDevices, farDevices, 8<<20)
	require.Panics(t, func() {
		_ = r.move(efatest.Context(t), helpers.TransferConfig{Progress: func(int, int) { panic("progress") }})
	})
	fabric := efatest.Pause(t)
	require.Zero(t, fabric.Drain(), "requests are still posted")
	fabric.Resume()

	err := r.move(efatest.Context(t), helpers.TransferConfig{Progress: func(int, int) { require.NoError(t, r.near.link.Close()) }})
	require.ErrorIs(t, err, efa.ErrClosed)
}

func TestClosingARegionFailsItsTransfers(t *testing.T) {
	bothWays(t, func(t *testing.T, write bool) {
		for _, local := range []bool{true, false} {
			r := newRoute(t, write, trickle, nearDevices, farDevices, 1<<20)
			fabric, result := r.startAndPause(efatest.Context(t), t, helpers.TransferConfig{})
			require.NoError(t, map[bool]*host{true: r.near, false: r.far}[local].region.Close())
			fabric.Resume()

			err := <-result
			r.requirePartial(t, err)
			require.Regexp(t, "not inside an open region|Region was closed", err.Error())
		}
	})
}

func TestAKilledPeerFailsTransfersAndWaits(t *testing.T) {
	const size = 1 << 20
	bothWays(t, func(t *testing.T, write bool) {
		ctx := efatest.Context(t)
		if efatest.IsChild(t) {
			conn := efatest.Own(net.Dial("tcp", os.Getenv("PARENT")))(t)
			far := openHost(t, trickle, farDevices)
			far.register(t, efatest.Pattern(1, size), fullAccess)
			link := efatest.Must(far.Connect(ctx, conn))(t)
			require.NoError(t, link.Notify(ctx, 1))
			require.NoError(t, json.NewEncoder(conn).Encode(far.region.Remote()))
			<-ctx.Done()
			return
		}
		fabric, listener := efatest.Fabric(t), efatest.Own(net.Listen("tcp", "127.0.0.1:0"))(t)
		r := &route{near: openHost(t, trickle, nearDevices), write: write}
		r.near.register(t, make([]byte, size), fullAccess)
		peer := efatest.Child(t, "PARENT="+listener.Addr().String())
		require.NoError(t, peer.Start())
		require.NoError(t, listener.(*net.TCPListener).SetDeadline(time.Now().Add(efatest.Patience)))
		conn := efatest.Own(listener.Accept())(t)
		r.near.link = efatest.Must(r.near.Connect(ctx, conn))(t)
		var remote helpers.RemoteRegion
		require.NoError(t, json.NewDecoder(conn).Decode(&remote))

		efatest.Pause(t)
		waiting := background(func() error { return r.near.link.Wait(ctx, 2) })
		moving := background(func() error { return r.movePart(ctx, remote, helpers.TransferConfig{}) })
		eventually(t, func() bool { return fabric.Drain() > 1 })
		require.NoError(t, peer.Process.Kill())
		require.Error(t, peer.Wait())
		fabric.Resume()

		err := <-moving
		require.ErrorAs(t, err, new(*helpers.TransferError))
		require.ErrorContains(t, err, "its process is gone")
		require.ErrorIs(t, err, helpers.ErrPeerGone)
		require.ErrorIs(t, <-waiting, helpers.ErrPeerGone)
		require.NoError(t, r.near.link.Wait(ctx, 1), "a notice outlives its sender")
	})
}

func TestNoticesLeaveASilentPathLongBeforeItTimesOut(t *testing.T) {
	if !inBackground(t, usualFabric) {
		return
	}
	calls := scaled(1600)
	ctx, r := efatest.Context(t), newRoute(t, false, patient, nearDevices[:2], farDevices[:2], 1)
	release := stall(t, farDevices[0])
	errs := make([]error, calls)
	var all sync.WaitGroup
	for i := range errs {
		all.Go(func() { errs[i] = r.near.link.Notify(ctx, 1) })
	}
	all.Wait()
	require.NoError(t, cmp.Or(errs...))

	release() // the first copies arrive too
	eventually(t, func() bool { return r.near.totals().InFlight == 0 })
	require.Greater(t, r.near.totals().Sends.Requests, int64(calls))
	require.NoError(t, r.near.link.Notify(ctx, 2))
	for range calls {
		require.EqualValues(t, 1, efatest.Must(r.far.link.Next(ctx))(t))
	}
	require.EqualValues(t, 2, efatest.Must(r.far.link.Next(ctx))(t))
}

// Each path fails one chunk and then answers its probe. That takes the crossings out of
// use, on which the transfer had counted.
func TestATransferEndsWhenThePathsThatFailedItComeBack(t *testing.T) {
	fabric := efatest.Fabric(t)
	r := newRoute(t, false, helpers.TransportConfig{ChunkSize: 256, QueueDepth: 1}, nearDevices[:2], farDevices[:2], 512)
	for range 3 { // a tick that meets a crossing half made would end the transfer too
		connectHosts(t, r.near, r.far)
		ctx := efatest.Context(t)
		for _, device := range nearDevices[:2] {
			require.NoError(t, fabric.FailNext(device, efasim.AnyQP, efasim.InternalError))
		}
		if err := r.move(ctx, helpers.TransferConfig{}); err != nil {
			require.ErrorContains(t, err, "every path failed")
		}
		require.NoError(t, r.move(ctx, helpers.TransferConfig{}))
		r.requireWhole(t)
		require.NoError(t, cmp.Or(r.near.link.Close(), r.far.link.Close()))
	}
}
