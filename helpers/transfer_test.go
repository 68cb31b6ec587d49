package helpers_test

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"math"
	"sync"
	"syscall"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/efa-go/verbs/efa"
	"github.com/efa-go/verbs/efasim"
	"github.com/efa-go/verbs/helpers"
	"github.com/efa-go/verbs/internal/test/efatest"
)

func TestTransferOverAnyNumberOfDevices(t *testing.T) {
	const depth, chunk = 16, 4096
	size := scaled(50*depth*chunk) + 123
	for _, shape := range [][2]int{{1, 1}, {4, 4}, {1, 4}, {4, 1}, {3, 2}} {
		t.Run(fmt.Sprintf("%d to %d", shape[0], shape[1]), func(t *testing.T) {
			bothWays(t, func(t *testing.T, write bool) {
				r := newRoute(t, write, helpers.TransportConfig{ChunkSize: chunk, QueueDepth: depth}, nearDevices[:shape[0]], farDevices[:shape[1]], size)
				var reports []int
				require.NoError(t, r.move(efatest.Context(t), helpers.TransferConfig{Progress: func(done, total int) {
					assert.Equal(t, size, total)
					reports = append(reports, done)
				}}))

				r.requireWhole(t)
				require.IsIncreasing(t, reports)
				require.Equal(t, size, reports[len(reports)-1])
				require.Len(t, r.near.link.Paths(), max(len(r.near.Stats().Devices), len(r.far.Stats().Devices)))
			})
		})
	}
}

func TestTransferWithTheDefaults(t *testing.T) {
	bothWays(t, func(t *testing.T, write bool) {
		r := newRoute(t, write, helpers.TransportConfig{}, nearDevices, farDevices, 9<<20+1)
		require.NoError(t, r.move(efatest.Context(t), helpers.TransferConfig{}))
		r.requireWhole(t)
	})
	require.Len(t, openHost(t, helpers.TransportConfig{}, nil).Stats().Devices, len(efatest.Must(efa.Devices())(t)), "no names stand for all devices")
}

func TestTransferOfAPartTouchesNothingElse(t *testing.T) {
	bothWays(t, func(t *testing.T, write bool) {
		r := newRoute(t, write, trickle, nearDevices, farDevices, 4096)
		const nearAt, farAt = 7, 2000
		for _, length := range []int{0, 1, 255, 256, 257, 2096} {
			clear(r.dst())
			part := efatest.Must(r.far.region.Remote().Slice(farAt, length))(t)
			require.NoError(t, r.movePart(efatest.Context(t), part, helpers.TransferConfig{Offset: nearAt, Tag: 1}))
			require.NoError(t, r.far.link.Wait(efatest.Context(t), 1))

			want, from, to := make([]byte, 4096), farAt, nearAt
			if write {
				from, to = to, from
			}
			copy(want[to:], r.src()[from:][:length])
			require.Equal(t, want, r.dst())
		}
	})
}

func TestTransferPacing(t *testing.T) {
	for name, c := range map[string]struct {
		cfg  helpers.TransportConfig
		want int
	}{
		"by bytes": {helpers.TransportConfig{ChunkSize: 64, MaxInFlight: 5*64 + 63}, 5},
		"by depth": {helpers.TransportConfig{ChunkSize: 64, QueueDepth: 40}, 40},
		// A quarter of the device's 4,096 is kept for other links.
		"by the device's depth": {helpers.TransportConfig{ChunkSize: 64, QueueDepth: 4096}, 3072},
	} {
		t.Run(name, func(t *testing.T) {
			r := newRoute(t, false, c.cfg, nearDevices[:1], farDevices[:1], 4000*64)
			fabric, transfer := efatest.Pause(t), r.start(efatest.Context(t), t, helpers.TransferConfig{})
			require.Equal(t, helpers.DeviceStats{InFlight: c.want, Queued: 4000 - c.want}, r.near.totals())
			fabric.Resume()
			require.NoError(t, transfer.Wait())
			r.requireWhole(t)
		})
	}
}

func TestASlowDeviceGetsLessWork(t *testing.T) {
	const size = 256 << 10
	r := newRoute(t, false, trickle, nearDevices, farDevices, size)
	release := stall(t, "efa_2")
	result := background(func() error { return r.move(efatest.Context(t), helpers.TransferConfig{}) })
	eventually(t, func() bool {
		paths := r.near.link.Paths()
		return paths[0].Bytes+paths[1].Bytes+paths[3].Bytes >= size-int64(trickle.MaxInFlight)
	})
	release()

	require.NoError(t, <-result)
	r.requireWhole(t)
	require.LessOrEqual(t, r.near.link.Paths()[2].Bytes, int64(trickle.MaxInFlight))
}

func TestManyTransfersAtOnceShareOneQP(t *testing.T) {
	const count, size = 24, 8 << 10
	bothWays(t, func(t *testing.T, write bool) {
		ctx, r := efatest.Context(t), newRoute(t, write, trickle, nearDevices[:2], farDevices[:2], count*size)
		fabric := efatest.Pause(t)
		var all sync.WaitGroup
		for i := range count {
			part, tag := efatest.Must(r.far.region.Remote().Slice(i*size, size))(t), helpers.Tag(1+i)
			all.Go(func() { assert.NoError(t, r.movePart(ctx, part, helpers.TransferConfig{Offset: i * size, Tag: tag})) })
			all.Go(func() {
				assert.NoError(t, r.far.link.Wait(ctx, tag))
				assert.True(t, bytes.Equal(r.src()[i*size:][:size], r.dst()[i*size:][:size]), "transfer %d was announced early", i)
			})
		}
		eventually(t, func() bool { sum := r.near.totals(); return sum.InFlight+sum.Queued >= count*size/trickle.ChunkSize })
		fabric.Resume()
		all.Wait()
		require.Equal(t, usualQPCount, countObjects(t, efasim.KindQP, "efa_0"))
	})
}

func TestAShortTransferDoesNotWaitForALongOne(t *testing.T) {
	r := &route{near: openHost(t, trickle, nearDevices[:1]), far: openHost(t, trickle, farDevices)}
	r.near.register(t, make([]byte, 16<<20), efa.AccessLocalWrite)
	r.far.register(t, make([]byte, 16<<20), efa.AccessRemoteRead)
	connectHosts(t, r.near, r.far)
	ctx, cancel := context.WithCancel(efatest.Context(t))
	fabric, long := r.startAndPause(ctx, t, helpers.TransferConfig{})

	short := background(efatest.Must(r.tryStart(ctx, []helpers.Segment{{Len: 4096}}, helpers.TransferConfig{Tag: 1}))(t).Wait)
	eventually(t, func() bool { fabric.Drain(); return len(short) > 0 })
	require.NoError(t, <-short)
	cancel()
	require.ErrorIs(t, <-long, context.Canceled)
}

func TestTransfersNeedOnlyThreeQPs(t *testing.T) {
	profiles := efatest.Profiles("p5", "p5")
	profiles[0].MaxQP = usualQPCount
	if !efatest.OwnFabric(t, efasim.Config{Devices: profiles}) {
		return
	}
	const count, size = 12, 16 << 10
	r := newRoute(t, false, trickle, []string{"efa_0"}, []string{"efa_1"}, count*size)
	var all sync.WaitGroup
	for i := range count {
		part := efatest.Must(r.far.region.Remote().Slice(i*size, size))(t)
		all.Go(func() {
			assert.NoError(t, r.movePart(efatest.Context(t), part, helpers.TransferConfig{Offset: i * size}))
		})
	}
	all.Wait()
	r.requireWhole(t)

	_, err := helpers.OpenTransport(helpers.TransportConfig{Devices: []string{"efa_1", "efa_0"}})
	require.ErrorIs(t, err, syscall.ENOMEM)
	require.ErrorContains(t, err, "open transport on efa_0: create QP")
}

func TestTransferOfMemoryThatGoCannotSee(t *testing.T) {
	r := newRoute(t, false, trickle, nearDevices, farDevices, 4096)
	outside := efatest.Own(helpers.Alloc(efatest.NewNode(t, efatest.Config{}).PD, 4096, 0))(t)
	r.near.buf = outside.Bytes()
	r.near.region = efatest.Own(r.near.RegisterFunc(func(pd *efa.PD) (*efa.MR, error) {
		return pd.RegMRAddr(uintptr(outside.MR().Addr()), outside.MR().Len(), efa.AccessLocalWrite, outside)
	}))(t)

	require.NoError(t, r.move(efatest.Context(t), helpers.TransferConfig{}))
	r.requireWhole(t)
}

func TestABadTransferIsRefusedBeforeAnyPost(t *testing.T) {
	bothWays(t, func(t *testing.T, write bool) {
		ctx, r := efatest.Context(t), newRoute(t, write, trickle, nearDevices, farDevices, 4096)
		register := func(h *host, size int, access efa.AccessFlags) *helpers.Region {
			return h.newRegion(t, make([]byte, size), access)
		}
		fabric, whole := efatest.Pause(t), r.far.region.Remote()
		refused := func(want string, local *helpers.Region, remote helpers.RemoteRegion, offset int) {
			t.Helper()
			r.near.region = local
			assert.ErrorContains(t, r.movePart(ctx, remote, helpers.TransferConfig{Offset: offset, Tag: 1}), want)
		}
		local, gone := r.near.region, register(r.near, 4096, fullAccess)
		require.NoError(t, gone.Close())

		for _, offset := range []int{-1, 1, 4097, math.MaxInt} {
			refused("do not fit the local Region", local, whole, offset)
		}
		refused("do not fit the local Region's 4095", register(r.near, 4095, fullAccess), whole, 0)
		refused("the RemoteRegion is empty", local, gone.Remote(), 0)
		refused("not from this Link's peer", local, local.Remote(), 0)
		refused("register it there with AccessRemote", local, register(r.far, 1, efa.AccessLocalWrite).Remote(), 0)
		refused("belongs to another Transport", r.far.region, whole, 0)
		refused("the Region is closed", gone, whole, 0)
		refused("the Region is closed", nil, whole, 0)
		if !write {
			refused("register it with AccessLocalWrite", register(r.near, 4096, 0), whole, 0)
		}
		for _, span := range [][2]int{{-1, 1}, {0, -1}, {1, 4096}, {math.MaxInt, math.MaxInt}} {
			_, err := whole.Slice(span[0], span[1])
			assert.ErrorIs(t, err, syscall.EINVAL)
		}
		r.near.region = local
		require.ErrorIs(t, r.move(ended(), helpers.TransferConfig{}), context.Canceled)
		require.Zero(t, fabric.Drain())
	})
}

func TestALibraryWithoutWriteRefusesItByName(t *testing.T) {
	efatest.Fabric(t)
	err := newRoute(t, true, helpers.TransportConfig{}, nearDevices[:1], farDevices[:1], 1).move(t.Context(), helpers.TransferConfig{})
	if efatest.Release(t) >= 46 {
		require.NoError(t, err)
		return
	}
	require.ErrorIs(t, err, errors.ErrUnsupported)
	require.ErrorContains(t, err, "needs rdma-core 46")
	require.ErrorContains(t, err, "efa_0 can send and RDMA read")
}

func TestADeviceWithoutTheOperationSaysWhatItCanDo(t *testing.T) {
	efatest.Fabric(t)
	for _, c := range []struct {
		device string
		write  bool
		want   string
	}{
		{readOnlyDevice, true, "efa_8 can send and RDMA read; have the other side Read"},
		{sendOnlyDevice, true, "efa_9 can only send"},
		{sendOnlyDevice, false, "device efa_9 lacks RDMA read"},
	} {
		r := &route{near: openHost(t, trickle, []string{c.device}), far: openHost(t, trickle, farDevices), write: c.write}
		r.near.register(t, make([]byte, 1), efa.AccessLocalWrite)
		r.far.register(t, make([]byte, 1), fullAccess)
		connectHosts(t, r.near, r.far)

		err := r.move(efatest.Context(t), helpers.TransferConfig{})
		assert.ErrorIs(t, err, errors.ErrUnsupported)
		assert.ErrorContains(t, err, c.want)
		require.NoError(t, r.near.link.Notify(efatest.Context(t), 1), "a notice needs no RDMA")
		require.NoError(t, r.far.link.Wait(efatest.Context(t), 1))
	}
}

func TestAMixedHostUsesTheDevicesThatCan(t *testing.T) {
	efatest.Fabric(t)
	r := &route{near: openHost(t, trickle, []string{sendOnlyDevice, readOnlyDevice}), far: openHost(t, trickle, farDevices[:2])}
	r.near.register(t, make([]byte, 4096), efa.AccessLocalWrite)
	r.far.register(t, efatest.Pattern(1, 4096), efa.AccessRemoteRead)
	connectHosts(t, r.near, r.far)

	require.NoError(t, r.move(efatest.Context(t), helpers.TransferConfig{}))
	r.requireWhole(t)
	require.Zero(t, r.near.link.Paths()[0].Bytes)
	require.NoError(t, r.near.link.Paths()[0].Err)
}

func TestTransferErrorText(t *testing.T) {
	err := &helpers.TransferError{Op: "read", Len: 99, Err: context.Canceled}
	require.EqualError(t, err, "read: 0 of 99 bytes arrived: context canceled")
	for i := range 6 {
		err.Arrived = append(err.Arrived, helpers.Range{Offset: 10 * i, Len: 5})
	}
	require.EqualError(t, err, "read: 30 of 99 bytes arrived [0,5) [10,15) [20,25) [30,35) and 2 more ranges: context canceled")
}
