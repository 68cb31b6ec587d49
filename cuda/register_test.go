//go:build linux && cgo

package cuda_test

import (
	"errors"
	"math"
	"os"
	"runtime"
	"sync"
	"syscall"
	"testing"
	"unsafe"
	"weak"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/efa-go/verbs/cuda"
	"github.com/efa-go/verbs/efa"
	"github.com/efa-go/verbs/internal/test/cudatest"
	"github.com/efa-go/verbs/internal/test/efatest"
)

func TestRegisterPrefersADMABuf(t *testing.T) {
	if !onStandIn(t) {
		return
	}
	mem := alloc(t, 0, 100)
	mr := efatest.Own(cuda.Register(newPD(t), mem, efa.AccessLocalWrite))(t)

	assert.Equal(t, efatest.Release(t) >= dmaBufRelease, driver.Get(cudatest.Exports) == 1)
	assert.Nil(t, mr.Bytes())
	assert.Same(t, mem, mr.Owner())
	assert.Equal(t, efa.AccessLocalWrite, mr.Access())

	require.NoError(t, mr.Close())
	assert.Zero(t, driver.Get(cudatest.Exports), "the descriptor was left open")
}

func TestRegisterMakesSynchronousCopiesSynchronous(t *testing.T) {
	if !onReachableGPU(t) {
		return
	}
	buf := foreign(t, cudatest.Device, 0, 1<<20)
	require.False(t, driver.SyncsMemops(t, buf.DevicePointer()))
	require.NoError(t, closing(cuda.Register(newPD(t), buf, 0)))
	assert.True(t, driver.SyncsMemops(t, buf.DevicePointer()))
}

func TestWithBothRoutesClosedTheErrorGivesBothAndTheCure(t *testing.T) {
	if !onStandIn(t) {
		return
	}
	driver.Set(t, cudatest.NoDMABuf, 1)
	driver.Set(t, cudatest.NoPeerMemory, 1)

	mr, err := cuda.Register(newPD(t), alloc(t, 0, 100), efa.AccessLocalWrite)

	assert.Nil(t, mr)
	assert.ErrorIs(t, err, errors.ErrUnsupported)
	assert.ErrorIs(t, err, syscall.EFAULT)
	assert.Regexp(t, "as a dma-buf: .*open kernel modules.*as a bare pointer: .*bad address.*EFA installer", err)
}

func TestPagesThatCannotBeExportedGoAsABarePointer(t *testing.T) {
	if !onStandIn(t) {
		return
	}
	pd, small := newPD(t), foreign(t, cudatest.Device, 0, 100)
	require.NoError(t, closing(cuda.Register(pd, small, 0)))

	driver.Set(t, cudatest.NoPeerMemory, 1)
	err := closing(cuda.Register(pd, small, 0))
	assert.Regexp(t, "cuMemGetHandleForAddressRange: CUDA_ERROR_INVALID_VALUE.*cuda.Alloc.*bad address", err)
}

func TestARefusalThatIsNotAboutGPUsGetsNoGPUCure(t *testing.T) {
	if !onReachableGPU(t) {
		return
	}
	pd, mem := newPD(t), alloc(t, 0, 100)
	err := closing(cuda.Register(pd, mem, efa.AccessRemoteWrite))
	assert.ErrorIs(t, err, syscall.EINVAL)
	assert.ErrorContains(t, err, "needs AccessLocalWrite too")
	assert.NotContains(t, err.Error(), "installer")

	require.NoError(t, pd.Close())
	for _, pd := range []*efa.PD{pd, nil} {
		err := closing(cuda.Register(pd, mem, 0))
		assert.ErrorIs(t, err, efa.ErrClosed)
		assert.NotContains(t, err.Error(), "bare pointer")
	}
}

func TestEveryCallRefusesABadBuffer(t *testing.T) {
	pd, host := newPD(t), make([]byte, 2*pageSize)
	mem, segments := alloc(t, 0, pageSize), foreign(t, cudatest.Segments, 0, 0)
	freed := alloc(t, 0, pageSize)
	part, stale := slice(t, freed, 1, 1), cuda.Wrap(freed.DevicePointer(), 1, nil)
	cases := map[string]struct {
		buf  cuda.Buffer
		kind error
		text string
	}{
		"nil":           {nil, efa.ErrClosed, "is nil"},
		"nil Memory":    {(*cuda.Memory)(nil), efa.ErrClosed, "is nil"},
		"closed":        {freed, efa.ErrClosed, "has been freed"},
		"cut of closed": {part, efa.ErrClosed, "has been freed"},
		"stale pointer": {stale, syscall.EINVAL, "has been freed"},
		"empty":         {slice(t, mem, 5, 0), syscall.EINVAL, "at least one byte"},
		"negative":      {cuda.Wrap(mem.DevicePointer(), -1, nil), syscall.EINVAL, "length is -1"},
		"null":          {cuda.Wrap(0, 1, nil), syscall.EINVAL, "not GPU memory"},
		"Go memory":     {cuda.Wrap(uintptr(unsafe.Pointer(&host[0])), len(host), host), syscall.EINVAL, "PD.RegMR"},
		"pinned host":   {foreign(t, cudatest.Host, 0, pageSize), syscall.EINVAL, "host pointer"},
		"managed":       {foreign(t, cudatest.Managed, 0, pageSize), syscall.EINVAL, "managed memory"},
		"too long":      {cuda.Wrap(foreign(t, cudatest.Device, 0, 1<<21).DevicePointer()+1, 1<<21, nil), syscall.EINVAL, "2097151 at most"},
		"far too long":  {cuda.Wrap(mem.DevicePointer(), math.MaxInt, nil), syscall.EINVAL, "pass the end"},
		"unmapped end":  {cuda.Wrap(segments.DevicePointer(), segments.Len()+1, nil), syscall.EINVAL, "pass the end"},
	}
	require.NoError(t, freed.Close())

	for name, c := range cases {
		for call, f := range callsOn(pd, c.buf) {
			err := f()
			assert.ErrorIs(t, err, c.kind, "%s of %s", call, name)
			assert.ErrorContains(t, err, c.text, "%s of %s", call, name)
		}
	}
}

func TestARegionKeepsItsOwnerUntilClose(t *testing.T) {
	eachRoute(t, func(t *testing.T) {
		mem, owner := alloc(t, 0, 100), new([64]byte)
		watch := weak.Make(owner)
		buf := slice(t, cuda.Wrap(mem.DevicePointer(), mem.Len(), owner), 1, 2)
		mr := efatest.Own(cuda.Register(newPD(t), buf, 0))(t)

		runtime.GC()
		require.NotNil(t, watch.Value())
		require.NoError(t, mr.Close())
		runtime.GC()
		require.Nil(t, watch.Value())
	})
}

func TestDMABufFD(t *testing.T) {
	mem := alloc(t, 0, 3*pageSize)
	ptr, want := mem.DevicePointer(), fill(t, mem, 4)

	assert.Regexp(t, "not whole pages.*export [0-9]+ bytes at 0x[0-9a-f]+000,", closing(cuda.DMABufFD(ptr+1, pageSize)))
	assert.ErrorIs(t, closing(cuda.DMABufFD(ptr, pageSize-1)), syscall.EINVAL)
	assert.ErrorContains(t, closing(cuda.DMABufFD(ptr, 0)), "at least one byte")
	assert.ErrorContains(t, closing(cuda.DMABufFD(0, pageSize)), "not GPU memory")

	file, err := cuda.DMABufFD(ptr+uintptr(pageSize), 2*pageSize)
	if !driver.IsStandIn() && errors.Is(err, errors.ErrUnsupported) {
		t.Skipf("this GPU exports no dma-buf: %v", err)
	}
	info := efatest.Must(efatest.Own(file, err)(t).Stat())(t)
	assert.EqualValues(t, 2*pageSize, info.Size())
	requireBytes(t, want, contents(t, mem))
}

func TestAnExportIsMappedOverPCIeWhereTheGPUAllows(t *testing.T) {
	if !onStandIn(t) {
		return
	}
	mem := alloc(t, 0, pageSize)
	for allowed := range 2 {
		driver.Set(t, cudatest.PCIeMapping, allowed)
		driver.Set(t, cudatest.PCIeExports, 0)
		require.NoError(t, closing(cuda.DMABufFD(mem.DevicePointer(), pageSize)))
		assert.Equal(t, allowed, driver.Get(cudatest.PCIeExports))
	}
}

func TestOnlyACardUnderTheGPUsBridgeGetsThePCIeMapping(t *testing.T) {
	if efatest.Release(t) < dmaBufRelease {
		t.Skipf("needs rdma-core %d", dmaBufRelease)
	}
	if !onTwoSwitches(t) {
		return
	}
	driver.Set(t, cudatest.PCIeMapping, 1)
	driver.Set(t, cudatest.NoPeerMemory, 1)
	for card, asked := range map[string][2]int{"efa_0": {1, 0}, "efa_3": {0, 1}, "efa_4": {0, 0}} {
		pd := efatest.Own(efatest.Own(efa.Open(card))(t).AllocPD())(t)
		for gpu, want := range asked {
			driver.Set(t, cudatest.PCIeExports, 0)
			require.NoError(t, closing(cuda.Register(pd, alloc(t, gpu, pageSize), efa.AccessLocalWrite)))
			assert.Equal(t, want, driver.Get(cudatest.PCIeExports), "%s and GPU %d", card, gpu)
		}
	}
}

func openDescriptors(t *testing.T) int {
	t.Helper()
	return len(efatest.Must(os.ReadDir("/proc/self/fd"))(t))
}

func TestManyGoroutinesLeaveNothingOver(t *testing.T) {
	goroutines, rounds := 64, 4
	if testing.Short() {
		goroutines, rounds = 16, 2
	}
	eachRoute(t, func(t *testing.T) {
		pd, gpus := newPD(t), lastGPU(t)+1
		segments := foreign(t, cudatest.Segments, gpus-1, 0)
		// A real driver keeps descriptors for as long as it has a context.
		require.NoError(t, closing(cuda.Register(pd, alloc(t, 0, 1), 0)))
		before := openDescriptors(t)

		t.Run("at once", func(t *testing.T) {
			shared := alloc(t, 0, 10_000)
			together(goroutines, func(i int) {
				own, err := cuda.Alloc(i%gpus, 5000)
				if !assert.NoError(t, err) {
					return
				}
				for range rounds {
					assert.NoError(t, registerFlushClose(pd, own))
					assert.NoError(t, registerFlushClose(pd, shared))
					assert.NoError(t, cuda.FlushWrites(segments, cuda.FlushAllDevices))
				}
				assert.NoError(t, own.Close())
			})
		})

		assert.Equal(t, before, openDescriptors(t))
	})
}

func registerFlushClose(pd *efa.PD, buf cuda.Buffer) error {
	mr, err := cuda.Register(pd, buf, efa.AccessLocalWrite)
	if err != nil {
		return err
	}
	runtime.Gosched() // perhaps onto another thread
	return errors.Join(cuda.FlushWrites(buf, cuda.FlushOwner), mr.Close())
}

// together runs f(0) to f(n-1) at the same moment, and waits for them.
func together(n int, f func(int)) {
	var running sync.WaitGroup
	start := make(chan struct{})
	for i := range n {
		running.Go(func() {
			<-start
			f(i)
		})
	}
	close(start)
	running.Wait()
}
