//go:build linux && cgo

package helpers_test

import (
	"bytes"
	"errors"
	"fmt"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/efa-go/verbs/cuda"
	"github.com/efa-go/verbs/efa"
	"github.com/efa-go/verbs/efasim"
	"github.com/efa-go/verbs/helpers"
	"github.com/efa-go/verbs/internal/test/cudatest"
	"github.com/efa-go/verbs/internal/test/efatest"
)

// Nothing but a flush shows data to the GPUs here, and the test reads them with none.
func TestBroadcastBetweenGPUs(t *testing.T) {
	const ranks, size = 3, 300_001
	if !efatest.OwnFabric(t, efasim.Config{Devices: usualFabric.Devices[:2*ranks], GPUs: make([]efasim.PCIPlace, ranks)}) {
		return
	}
	driver := efatest.Must(cudatest.Load())(t)
	require.NoError(t, efasim.Current().HoldGPUWrites(time.Hour))
	var members []*member
	var tensors []cuda.Buffer
	for rank, g := range openGroups(t, ranks) {
		m := newMember(t, g, []string{fmt.Sprint("efa_", 2*rank), fmt.Sprint("efa_", 2*rank+1)}, 1000)
		tensor := efatest.Own(cuda.Alloc(rank, size))(t)
		m.regions = append(m.regions, efatest.Own(m.RegisterFunc(func(pd *efa.PD) (*efa.MR, error) {
			return cuda.Register(pd, tensor, receiverAccess)
		}))(t))
		members = append(members, m)
		tensors = append(tensors, tensor)
	}
	want := efatest.Pattern(1, size)
	require.NoError(t, cuda.CopyToGPU(tensors[0], want))
	onHost := members[0].fill(2)

	require.NoError(t, errors.Join(broadcastAll(efatest.Context(t), members, helpers.BroadcastConfig{})...))
	requireCopies(t, onHost, members...)
	for rank, tensor := range tensors {
		require.True(t, bytes.Equal(want, driver.Read(t, rank, tensor.DevicePointer(), size)), "rank %d", rank)
	}
}
