package efa_test

import (
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/efa-go/verbs/efa"
	"github.com/efa-go/verbs/efasim"
	"github.com/efa-go/verbs/internal/test/efatest"
)

func TestHardwareCountersCountAKnownSend(t *testing.T) {
	if !efatest.OwnFabric(t, efasim.Config{}) {
		return
	}
	const size = 1234
	a, b := efatest.NewNode(t, efatest.Config{Device: "efa_0"}), efatest.NewNode(t, efatest.Config{Device: "efa_1"})
	require.NoError(t, b.QP.PostRecv(efa.Recv(1, b.SGE(0, size))))
	require.NoError(t, a.QP.PostSend(efa.Send(1, a.Resolve(b), a.SGE(0, size))))
	a.Complete(1)
	b.Complete(1)
	efatest.Fabric(t).Drain()

	devices := efatest.Must(efa.Devices())(t)
	sender, receiver := efatest.Must(devices[0].HardwareCounters())(t), efatest.Must(devices[1].HardwareCounters())(t)
	require.Subset(t, sender, map[string]uint64{"send_bytes": size, "send_wrs": 1, "recv_bytes": 0})
	require.Subset(t, receiver, map[string]uint64{"recv_bytes": size, "recv_wrs": 1, "send_bytes": 0})
	require.Positive(t, sender["submitted_cmds"], "the device's own folder is read too")
	require.NotContains(t, sender, "lifespan")
}

func TestHardwareCountersOfNoDevice(t *testing.T) {
	for _, name := range []string{"", "absent", ".."} {
		refused(t, second(efa.Device{Name: name}.HardwareCounters()), efa.ErrNoDevice, "take one from Devices")
	}
}
