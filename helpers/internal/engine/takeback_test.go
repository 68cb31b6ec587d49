package engine_test

import (
	"context"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/efa-go/verbs"
	"github.com/efa-go/verbs/helpers"
	"github.com/efa-go/verbs/internal/test/efatest"
)

// The CQ of such a QP cannot close either, so nothing would wake a caller that slept on it.
func TestACancelledCallReturnsThoughItsQPCannotBeDestroyed(t *testing.T) {
	if efatest.Release(t) < 48 { // to close the QP in the end
		t.Skip("needs rdma-core 48")
	}
	var cfg helpers.TransportConfig
	near := open(t, cfg, 0, 1)
	silent, _ := connect(t, near, open(t, cfg, 1, 1))
	healthy, _ := connect(t, near, open(t, cfg, 2, 1))
	fabric := efatest.Fabric(t)
	require.NoError(t, fabric.SilenceLink("efa_1", time.Hour))
	defer func() { require.NoError(t, fabric.HealLink("efa_1")) }()

	// The driver refuses every command for a handle that it does not know.
	var handle *uint32
	require.NoError(t, engineOf(near).SendQP().Control(func(raw *verbs.QP) error { handle = &raw.Handle; return nil }))
	*handle = ^*handle
	defer func() { *handle = ^*handle }()

	brief, cancel := context.WithTimeout(t.Context(), 200*time.Millisecond)
	defer cancel()
	result := make(chan error, 1)
	go func() { result <- silent.Notify(brief, 1) }()
	select {
	case err := <-result:
		require.ErrorContains(t, err, "a QP could not be closed")
	case <-efatest.Context(t).Done():
		t.Fatal("Notify never returned")
	}
	require.NoError(t, healthy.Notify(efatest.Context(t), 1))
}
