//go:build linux && cgo

package cuda_test

import (
	"errors"
	"fmt"
	"syscall"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/efa-go/verbs/cuda"
	"github.com/efa-go/verbs/internal/gpuflush"
	"github.com/efa-go/verbs/internal/test/cudatest"
	"github.com/efa-go/verbs/internal/test/efatest"
)

func TestFlushWorksOnlyWhereTheGPUNeedsIt(t *testing.T) {
	if !onStandIn(t) {
		return
	}
	mem := alloc(t, 0, 1)
	for _, c := range []struct {
		ordering   int
		scope      cuda.FlushScope
		owner, all int
	}{
		{0, cuda.FlushOwner, 1, 0}, {0, cuda.FlushAllDevices, 0, 1},
		{1, cuda.FlushOwner, 0, 0}, {1, cuda.FlushAllDevices, 0, 1},
		{2, cuda.FlushOwner, 0, 0}, {2, cuda.FlushAllDevices, 0, 0},
	} {
		t.Run(fmt.Sprint(c.ordering, " ", c.scope), func(t *testing.T) {
			driver.Set(t, cudatest.Ordering, c.ordering)
			driver.Set(t, cudatest.OwnerFlushes, 0)
			driver.Set(t, cudatest.AllFlushes, 0)
			require.NoError(t, cuda.FlushWrites(mem, c.scope))
			assert.Equal(t, c.owner, driver.Get(cudatest.OwnerFlushes))
			assert.Equal(t, c.all, driver.Get(cudatest.AllFlushes))

			driver.Set(t, cudatest.NoHostFlush, 1)
			if err := cuda.FlushWrites(mem, c.scope); c.owner+c.all == 0 {
				assert.NoError(t, err)
			} else {
				assert.ErrorIs(t, err, errors.ErrUnsupported)
				assert.ErrorContains(t, err, "receive into host memory")
			}
		})
	}
}

func TestFlushRunsOnTheBuffersGPU(t *testing.T) {
	if !onStandIn(t) {
		return
	}
	for gpu := range 2 {
		for _, buf := range []cuda.Buffer{alloc(t, gpu, 1), foreign(t, cudatest.Segments, gpu, 0)} {
			driver.Set(t, cudatest.FlushedGPU, -1)
			driver.Enter(t, 1-gpu, func() { require.NoError(t, cuda.FlushWrites(buf, cuda.FlushOwner)) })
			assert.Equal(t, gpu, driver.Get(cudatest.FlushedGPU))
		}
	}
}

func TestCopiesWorkWhereThereIsNoFlush(t *testing.T) {
	if !onStandIn(t) {
		return
	}
	driver.Set(t, cudatest.NoHostFlush, 1)
	mem := alloc(t, 0, 100)
	requireBytes(t, fill(t, mem, 1), contents(t, mem))
}

func TestFlushScopes(t *testing.T) {
	mem := alloc(t, 0, 1)
	assert.Equal(t, "owner all devices", fmt.Sprint(cuda.FlushOwner, cuda.FlushAllDevices))
	assert.NoError(t, cuda.FlushWrites(mem, cuda.FlushAllDevices))
	err := cuda.FlushWrites(mem, 2)
	assert.ErrorIs(t, err, syscall.EINVAL)
	assert.ErrorContains(t, err, "FlushScope(2) is not a scope")
}

func TestARegionCarriesItsFlush(t *testing.T) {
	if !onStandIn(t) {
		return
	}
	n := efatest.NewNode(t, efatest.Config{})
	contextOn := func(gpu int) gpuflush.Context { return gpuflush.Of(register(t, n, alloc(t, gpu, 1))) }
	first, second, other := contextOn(0), contextOn(0), contextOn(1)
	assert.Nil(t, gpuflush.Of(n.MR))
	assert.Len(t, map[gpuflush.Context]bool{first: true, second: true, other: true}, 2)

	driver.Set(t, cudatest.AllFlushes, 0)
	require.NoError(t, other.Flush())
	assert.Equal(t, 1, driver.Get(cudatest.AllFlushes))
	assert.Equal(t, 1, driver.Get(cudatest.FlushedGPU))

	driver.Set(t, cudatest.NoHostFlush, 1)
	assert.ErrorIs(t, first.Flush(), errors.ErrUnsupported)
	driver.Set(t, cudatest.Ordering, 1)
	assert.NoError(t, first.Flush(), "a GPU that orders writes for itself needs no flush")
}
