package helpers_test

import (
	"cmp"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/efa-go/verbs/helpers"
	"github.com/efa-go/verbs/internal/test/efatest"
)

// bytesByPath returns what each path moved of the next count transfers.
func (r *route) bytesByPath(t *testing.T, count int) (bytes []int64) {
	t.Helper()
	before := r.near.link.Paths()
	for range count {
		require.NoError(t, r.move(efatest.Context(t), helpers.TransferConfig{}))
	}
	for i, path := range r.near.link.Paths() {
		bytes = append(bytes, path.Bytes-before[i].Bytes)
	}
	return bytes
}

func TestASlowCardGetsItsShareAndEarnsItBack(t *testing.T) {
	const size, rate = 4 << 20, 16 << 20
	if !inBackground(t, usualFabric) {
		return
	}
	r, fabric := newRoute(t, canWrite(t), patient, nearDevices, farDevices, size), efatest.Fabric(t)
	for _, device := range nearDevices {
		require.NoError(t, fabric.LimitBandwidth(device, rate))
	}
	require.NoError(t, fabric.LimitBandwidth(nearDevices[2], rate/16))
	r.bytesByPath(t, 3)

	require.Less(t, r.bytesByPath(t, 4)[2], int64(size), "it gets a quarter, or a whole chunk, of each transfer")

	require.NoError(t, fabric.LimitBandwidth(nearDevices[2], rate))
	eventually(t, func() bool { return r.bytesByPath(t, 1)[2] >= size/5 })
	r.requireWhole(t)
}

func TestACardsBytesInFlightAreBoundedAndShared(t *testing.T) {
	const peers, size = 24, 4 << 20
	needFastCPU(t)
	efatest.Fabric(t)
	ctx, first := efatest.Context(t), newRoute(t, false, patient, nearDevices[:1], farDevices[:1], size)
	var links []*helpers.Link
	for range peers {
		connectHosts(t, first.near, first.far)
		require.NoError(t, first.move(ctx, helpers.TransferConfig{})) // so that its rate is known
		links = append(links, first.near.link)
	}
	inSomeTry(t, func() bool {
		fabric := efatest.Pause(t)
		var transfers []*helpers.Transfer
		var before []int64
		for _, first.near.link = range links {
			before = append(before, first.near.link.Paths()[0].Bytes)
			transfers = append(transfers, first.start(ctx, t, helpers.TransferConfig{}))
		}
		// Each request is at most a MiB. A path with nothing in flight gets a short one.
		posted := first.near.totals()
		require.GreaterOrEqual(t, posted.InFlight, peers)
		fabric.Resume()
		for _, transfer := range transfers {
			require.NoError(t, transfer.Wait())
		}
		for i, link := range links {
			require.NoError(t, cmp.Or(link.Paths()[0].Err, link.Err()))
			require.EqualValues(t, size, link.Paths()[0].Bytes-before[i])
		}
		return posted.InFlight <= 32+peers && posted.Queued >= peers*4-32-peers
	})
}
