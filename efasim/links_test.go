//go:build linux && cgo

package efasim_test

import (
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/efa-go/verbs"
	"github.com/efa-go/verbs/efasim"
)

func healLater(t *testing.T, f *efasim.Fabric, device string) {
	t.Cleanup(func() { require.NoError(t, f.HealLink(device)) })
}

func worksWithAnother(a *node) {
	other := newNode(a.t, devP5)
	works(a, other, a.resolve(other))
}

func TestASilentLinkHoldsRequestsUntilItHeals(t *testing.T) {
	f := fabric(t)
	a, b, toB := pair(t)
	healLater(t, f, b.name)
	require.NoError(t, f.SilenceLink(b.name, time.Hour))
	b.recv(1, b.sge(0, 8))
	a.post(send(2, toB, a.sge(0, 8)))
	assert.Zero(t, f.Drain())
	worksWithAnother(a)

	require.NoError(t, f.HealLink(b.name))
	a.ok(2)
	b.ok(1)
}

func TestASilentLinkFailsRequestsAtItsTimeout(t *testing.T) {
	const timeout = 50 * time.Millisecond
	f := fabric(t)
	a, b, toB := pair(t)
	healLater(t, f, b.name)
	a.post(send(1, toB)) // waits for a receive
	f.Drain()
	start := time.Now()
	require.NoError(t, f.SilenceLink(b.name, timeout))
	a.ends(1, efasim.Unresponsive)
	assert.GreaterOrEqual(t, time.Since(start), timeout)
	assert.ErrorContains(t, f.SilenceLink(b.name, 0), "over 0")
}

func TestAWriteLandsAfterItsSenderGaveUp(t *testing.T) {
	needs(t, releaseWrite)
	f := fabric(t)
	for name, giveUp := range map[string]func(a, b *node){
		"destroyed": func(a, _ *node) { require.NoError(t, a.destroy()) },
		"timed out": func(a, b *node) {
			require.NoError(t, f.SilenceLink(b.name, time.Nanosecond))
			a.ends(1, efasim.Unreachable)
		},
	} {
		a, b, toB := pair(t)
		healLater(t, f, b.name)
		require.NoError(t, f.SilenceLink(b.name, time.Hour))
		require.NoError(t, f.KeepLateWrites(b.name))
		sent, before := slices.Clone(a.mem[:64]), slices.Clone(b.mem[:64])
		a.post(write(1, toB, b.at(0), a.sge(0, 64)))
		f.Drain()
		giveUp(a, b)
		clear(a.mem)
		require.Equal(t, before, b.mem[:64], name)

		assert.Equal(t, 1, must(f.LandLateWrites(b.name)), name)
		assert.Equal(t, sent, b.mem[:64], name)
		assert.Zero(t, must(f.LandLateWrites(b.name)), name)
	}
}

func TestALimitOnBandwidthHoldsOnlyThatDevice(t *testing.T) {
	f := fabric(t)
	a, b, toB := pair(t)
	t.Cleanup(func() { require.NoError(t, f.LimitBandwidth(b.name, 0)) })
	require.NoError(t, f.LimitBandwidth(b.name, 100*page))
	start := time.Now()
	for range 5 {
		a.post(read(1, toB, b.at(0), a.sge(page, page)))
	}
	for range 5 {
		a.ok(1)
	}
	assert.GreaterOrEqual(t, time.Since(start), 50*time.Millisecond)

	require.NoError(t, f.LimitBandwidth(b.name, 1))
	a.post(read(2, toB, b.at(0), a.sge(page, page)))
	worksWithAnother(a)
	assert.Zero(t, f.Drain())
	require.NoError(t, f.LimitBandwidth(b.name, 0))
	a.ok(2)
}

func TestAbandonedRequestsGiveTheirBandwidthBack(t *testing.T) {
	f := fabric(t)
	a, b, toB := pair(t)
	t.Cleanup(func() { require.NoError(t, f.LimitBandwidth(b.name, 0)) })
	require.NoError(t, f.LimitBandwidth(b.name, 10))
	gone := a.newNode()
	gone.post(read(1, toB, b.at(0), gone.sge(0, page))) // for 400 s
	assert.Zero(t, f.Drain())
	a.post(read(2, toB, b.at(0), a.sge(0, 1)))
	assert.Zero(t, f.Drain())
	require.NoError(t, gone.destroy())
	a.ok(2)
}

func TestALimitHoldsWhatAHealedLinkLetsThrough(t *testing.T) {
	f := fabric(t)
	a, b, toB := pair(t)
	t.Cleanup(func() { require.NoError(t, f.LimitBandwidth(b.name, 0)) })
	require.NoError(t, f.LimitBandwidth(b.name, 10))
	require.NoError(t, f.SilenceLink(b.name, time.Hour))
	a.post(read(1, toB, b.at(0), a.sge(0, page)))
	require.NoError(t, f.HealLink(b.name))
	assert.Zero(t, f.Drain())
}

func TestASlotComesBackUnderTheSameNumber(t *testing.T) {
	if ranWithDefaults(t) {
		return
	}
	gone := newNode(t, devA)
	freed := gone.qp.QPNum
	require.NoError(t, gone.destroy())
	assert.Equal(t, freed, gone.newNode().qp.QPNum)
}

func TestASlotComesBackUnderAnotherNumber(t *testing.T) {
	if ranInChild(t, efasim.Config{NewQPNumbers: true}) {
		return
	}
	a, gone, toGone := pair(t)
	require.NoError(t, gone.destroy())
	b := gone.newNode()
	assert.Equal(t, toGone.qpn+256, b.qp.QPNum)
	a.post(send(1, toGone))
	a.ends(1, efasim.NoSuchQP)
	works(a, b, a.resolve(b))
	require.NoError(t, fabric(t).RaiseEvent(b.name, b.qp.QPNum, verbs.EventSQDrained))
	b.asyncEvent(verbs.EventSQDrained)
}

func countersOf(device string) map[string]int { return countersIn(os.Getenv("SYSFS_PATH"), device) }

// countersIn reads the counters of a device and of its port from a sysfs tree.
func countersIn(root, device string) map[string]int {
	counters := map[string]int{}
	dir := root + "/class/infiniband/" + device
	for _, file := range slices.Concat(must(filepath.Glob(dir+"/hw_counters/*")), must(filepath.Glob(dir+"/ports/1/hw_counters/*"))) {
		counters[filepath.Base(file)] = must(strconv.Atoi(strings.TrimSpace(string(must(os.ReadFile(file))))))
	}
	return counters
}

func TestHardwareCountersFollowTheTraffic(t *testing.T) {
	if ranInChild(t, efasim.Config{}) {
		return
	}
	f := fabric(t)
	a, b, toB := pair(t)
	require.Len(t, countersOf(a.name), 22+12+1, "the port's, the device's and lifespan")
	require.NoError(t, f.Retransmit(b.name, 2))
	works(a, b, toB)
	a.post(read(1, toB, b.at(0), a.sge(0, 4*page)))
	a.ok(1)
	a.post(read(2, toB, remote{}, a.sge(0, 8)))
	a.ends(2, efasim.BadRKey)

	require.Eventually(t, func() bool { return countersOf(a.name)["rdma_read_wr_err"] == 1 }, patience, time.Millisecond)
	f.Drain()
	assert.Subset(t, countersOf(a.name), map[string]int{
		"send_wrs": 1, "send_bytes": 64, "tx_bytes": 64, "rdma_read_wrs": 1, "rdma_read_bytes": 4 * page, "rx_pkts": 2, "retrans_pkts": 0,
	})
	assert.Subset(t, countersOf(b.name), map[string]int{
		"recv_wrs": 1, "recv_bytes": 64, "rx_bytes": 64, "rdma_read_resp_bytes": 4 * page, "tx_bytes": 4 * page, "retrans_pkts": 1,
	})
}
