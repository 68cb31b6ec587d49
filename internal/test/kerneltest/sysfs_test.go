//go:build kernel

package kerneltest

import (
	"path/filepath"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/efa-go/verbs/efa"
	"github.com/efa-go/verbs/internal/test/efatest"
)

// The guest has a PCIe switch on each of two NUMA nodes. Each has half the cards, and in
// its first slot a virtio device that stands in for a GPU.
func TestEachGPUGetsTheCardsOfItsSwitch(t *testing.T) {
	cards := efatest.Must(efa.Devices())(t)
	require.GreaterOrEqual(t, len(cards), 4)
	for node, bus := range []string{"pci0000:40", "pci0000:80"} {
		functions := efatest.Must(filepath.Glob("/sys/devices/" + bus + "/0000:*/0000:*/0000:*:00.0/0000:*:00.0"))(t)
		require.Len(t, functions, 1)

		share := efatest.Must(efa.DevicesForGPU(filepath.Base(functions[0])))(t)

		half := len(cards) / 2
		require.Equal(t, cards[node*half:][:half], share)
		for _, d := range share {
			require.Equal(t, node, d.NUMANode)
			require.Contains(t, efatest.Must(filepath.EvalSymlinks("/sys/class/infiniband/"+d.Name))(t), bus)
		}
	}
	require.ErrorContains(t, failure(efa.DevicesForGPU("0000:3f:00.0")), "0000:3f:00.0")
}

func TestHardwareCountersAgreeWithAKnownTransfer(t *testing.T) {
	const rounds, sent, read = 5, 1234, 50_000
	p := newPair(t)
	counters := func(n *efatest.Node) map[string]uint64 {
		time.Sleep(50 * time.Millisecond) // the kernel keeps a reading for 10 ms
		return efatest.Must(n.Dev.Device().HardwareCounters())(t)
	}
	a, b := counters(p.a), counters(p.b)
	require.NotZero(t, a["submitted_cmds"], "the device's counters are listed as well as its port's")
	require.NotContains(t, a, "lifespan", "that file is a setting")
	require.NotContains(t, a, "retrans_bytes", "this driver lacks it")

	for range rounds {
		p.send(p.b.MR.All(), make([]byte, sent))
		p.read(p.b.Remote(0, read))
	}

	requireGrowth := func(before, after, want map[string]uint64) {
		got := map[string]uint64{}
		for name := range want {
			require.Contains(t, after, name)
			got[name] = after[name] - before[name]
		}
		require.Equal(t, want, got)
	}
	requireGrowth(a, counters(p.a), map[string]uint64{
		"send_wrs": rounds, "send_bytes": rounds * sent, "recv_bytes": 0, "rdma_read_wrs": rounds, "rdma_read_bytes": rounds * read,
		"tx_bytes": rounds * sent, "rx_bytes": rounds * read,
	})
	requireGrowth(b, counters(p.b), map[string]uint64{
		"recv_wrs": rounds, "recv_bytes": rounds * sent, "send_bytes": 0, "rdma_read_resp_bytes": rounds * read,
		"tx_bytes": rounds * read, "rx_bytes": rounds * sent,
	})
}
