package engine_test

import (
	"context"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/efa-go/verbs"
	"github.com/efa-go/verbs/efa"
	"github.com/efa-go/verbs/efasim"
	"github.com/efa-go/verbs/helpers"
	"github.com/efa-go/verbs/internal/test/efatest"
)

// The CQ of such a QP cannot close either, so nothing would wake a caller that slept on it.
func TestACancelledCallReturnsThoughItsQPCannotBeDestroyed(t *testing.T) {
	if efatest.Release(t) < 48 { // to close the QP in the end
		t.Skip("needs rdma-core 48")
	}
	var cfg helpers.TransportConfig
	near, far := open(t, cfg, 0, 1), open(t, cfg, 1, 1)
	silent, _ := connect(t, near, far)
	healthy, _ := connect(t, near, open(t, cfg, 2, 1))
	src, dst := efatest.Own(near.Alloc(1, 0))(t), efatest.Own(far.Alloc(1, access))(t)
	fabric := efatest.Fabric(t)
	require.NoError(t, fabric.SilenceLink("efa_1", time.Hour))
	defer func() { require.NoError(t, fabric.HealLink("efa_1")) }()
	defer refuseCommands(t, engineOf(near).SendQP())()

	brief, cancel := context.WithTimeout(t.Context(), 200*time.Millisecond)
	defer cancel()
	result := make(chan error, 1)
	go func() { result <- silent.Write(brief, dst.Remote(), src, helpers.TransferConfig{}) }()
	select {
	case err := <-result:
		require.ErrorContains(t, err, "a QP could not be closed")
	case <-efatest.Context(t).Done():
		t.Fatal("Write never returned")
	}
	require.NoError(t, healthy.Notify(efatest.Context(t), 1))
}

// refuseCommands has the driver refuse every command for qp, as it does for a handle that it does not know.
func refuseCommands(t *testing.T, qp *efa.QP) (undo func()) {
	var handle *uint32
	require.NoError(t, qp.Control(func(raw *verbs.QP) error {
		handle = &raw.Handle
		*handle = ^*handle
		return nil
	}))
	return func() { *handle = ^*handle }
}

func TestAFenceThatTheCardRefusesIsAnError(t *testing.T) {
	if efatest.Release(t) < 46 {
		t.Skip("needs rdma-core 46")
	}
	ctx, fabric := efatest.Context(t), efatest.Fabric(t)
	near, far := open(t, helpers.TransportConfig{}, 0, 2), open(t, helpers.TransportConfig{}, 2, 1)
	out, in := connect(t, near, far)
	src, dst := efatest.Own(near.Alloc(8<<20, 0))(t), efatest.Own(far.Alloc(8<<20, access))(t)
	lease := efatest.Must(in.Lease(dst))(t)
	undo := refuseCommands(t, engineOf(far).TargetQP())

	require.NoError(t, fabric.FailNext("efa_0", efasim.AnyQP, efasim.Unresponsive))
	require.ErrorContains(t, out.Write(ctx, lease.Remote(), src, helpers.TransferConfig{}), "only closing the Region at the peer")
	require.ErrorContains(t, out.Notify(ctx, 1), "only closing the Region at the peer", "no notice passes the write that failed")
	require.ErrorContains(t, lease.Close(), "only closing the Region makes its memory safe")

	_, other := connect(t, near, far)
	require.NoError(t, fabric.CutLink("efa_2"))
	for range 2 {
		require.ErrorContains(t, other.Close(), "only closing the Region makes its memory safe")
	}
	require.NoError(t, fabric.HealLink("efa_2"))

	undo()
	require.NoError(t, out.Write(ctx, dst.Remote(), src, helpers.TransferConfig{Tag: 2}))
	require.EqualValues(t, 2, efatest.Must(in.Next(ctx))(t))
	require.EqualValues(t, 1, far.Stats().Devices[0].Fences)
}
