//go:build linux && cgo

package cuda_test

import (
	"errors"
	"math"
	"runtime"
	"syscall"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/efa-go/verbs/cuda"
	"github.com/efa-go/verbs/efa"
	"github.com/efa-go/verbs/internal/test/cudatest"
	"github.com/efa-go/verbs/internal/test/efatest"
)

func TestGPUs(t *testing.T) {
	gpus := efatest.Must(cuda.GPUs())(t)
	require.NotEmpty(t, gpus)
	addresses := map[string]bool{}
	for i, gpu := range gpus {
		assert.Equal(t, i, gpu.Index)
		assert.Regexp(t, `^GPU \d+ \([ -~]+, [0-9a-f]{4,}:[0-9a-f]{2}:[0-9a-f]{2}\.\d\)$`, gpu.String())
		addresses[gpu.PCIAddress] = true
	}
	assert.Len(t, addresses, len(gpus))
}

func TestAllocGivesZeroedPages(t *testing.T) {
	for _, size := range []int{1, pageSize - 1, pageSize, 1<<20 + 3} {
		mem := alloc(t, lastGPU(t), size)
		assert.Equal(t, size, mem.Len())
		assert.Zero(t, mem.DevicePointer()%uintptr(pageSize))
		requireBytes(t, make([]byte, size), contents(t, mem))
	}
}

func TestAllocRefusals(t *testing.T) {
	for _, size := range []int{0, -1} {
		assert.ErrorContains(t, closing(cuda.Alloc(0, size)), "at least one byte")
	}
	for _, gpu := range []int{-1, lastGPU(t) + 1, 1 << 32} {
		err := closing(cuda.Alloc(gpu, 1))
		assert.ErrorIs(t, err, syscall.EINVAL)
		assert.ErrorContains(t, err, "no such GPU; use 0 to")
	}
	assert.Error(t, closing(cuda.Alloc(0, math.MaxInt)))
}

func TestErrorsCarryCUDAsNameAndText(t *testing.T) {
	err := closing(cuda.Alloc(0, 1<<40))

	assert.ErrorIs(t, err, syscall.ENOMEM)
	assert.NotErrorIs(t, err, errors.ErrUnsupported)
	failure, ok := errors.AsType[*cuda.Error](err)
	require.True(t, ok)
	assert.NotEmpty(t, failure.Text)
	assert.Equal(t, &cuda.Error{Call: "cuMemAlloc", Code: 2, Name: "CUDA_ERROR_OUT_OF_MEMORY", Text: failure.Text}, failure)
	assert.EqualError(t, err, "cuda: allocate 1099511627776 bytes on GPU 0: cuMemAlloc: CUDA_ERROR_OUT_OF_MEMORY ("+
		failure.Text+"): free some of the GPU's memory, or use another GPU")
}

func TestCopies(t *testing.T) {
	mem := alloc(t, 0, 10)
	require.NoError(t, cuda.CopyToGPU(slice(t, mem, 3, 5), []byte("abc")))
	require.NoError(t, cuda.CopyToGPU(mem, nil))
	require.NoError(t, cuda.CopyFromGPU(nil, mem))
	assert.ErrorContains(t, cuda.CopyToGPU(mem, []byte("eleven long")), "11 bytes and the GPU buffer only 10")
	assert.ErrorIs(t, cuda.CopyFromGPU(make([]byte, 3), slice(t, mem, 0, 2)), syscall.EINVAL)

	assert.Equal(t, "\x00\x00\x00abc\x00\x00\x00\x00", string(contents(t, mem)))
	assert.Equal(t, "bc", string(contents(t, slice(t, slice(t, mem, 2, 8), 2, 2))))
}

func TestSliceStaysInsideItsBuffer(t *testing.T) {
	buf := cuda.Wrap(0x1000, 10, nil)
	assert.Equal(t, uintptr(0x100a), slice(t, buf, 10, 0).DevicePointer())
	for _, r := range [][2]int{{-1, 1}, {0, -1}, {0, 11}, {11, 0}, {5, 6}, {5, math.MaxInt}, {math.MaxInt, math.MaxInt}} {
		_, err := cuda.Slice(buf, r[0], r[1])
		assert.ErrorIs(t, err, syscall.EINVAL, "%v", r)
	}
	freed := alloc(t, 0, 1)
	require.NoError(t, freed.Close())
	for _, buf := range []cuda.Buffer{nil, (*cuda.Memory)(nil), freed} {
		_, err := cuda.Slice(buf, 0, 0)
		assert.ErrorIs(t, err, efa.ErrClosed)
	}
}

func TestNilAndZeroMemoryAreClosed(t *testing.T) {
	for _, mem := range []*cuda.Memory{nil, {}} {
		assert.Zero(t, mem.DevicePointer())
		assert.Zero(t, mem.Len())
		assert.NoError(t, mem.Close())
	}
}

func TestRegisteredMemoryRefusesToClose(t *testing.T) {
	if !onReachableGPU(t) {
		return
	}
	type tensor struct{ *cuda.Memory }
	pd, mem := newPD(t), alloc(t, 0, 100)
	want := fill(t, mem, 5)
	for _, buf := range []cuda.Buffer{mem, slice(t, slice(t, mem, 1, 9), 1, 1), tensor{mem}, cuda.Wrap(mem.DevicePointer(), 1, mem)} {
		mr := efatest.Own(cuda.Register(pd, buf, 0))(t)
		err := mem.Close()
		require.ErrorIs(t, err, syscall.EBUSY)
		assert.ErrorContains(t, err, "by 1 MR")
		requireBytes(t, want, contents(t, mem))
		require.NoError(t, mr.Close())
	}
	require.NoError(t, mem.Close())
	assert.Zero(t, mem.DevicePointer())
}

func TestCloseMayRaceWithUse(t *testing.T) {
	if !onReachableGPU(t) {
		return
	}
	pd := newPD(t)
	for range 20 {
		mem := alloc(t, 0, 100)
		together(8, func(i int) {
			if i%4 == 0 {
				err := mem.Close()
				assert.True(t, err == nil || errors.Is(err, syscall.EBUSY), "Close: %v", err)
				return
			}
			for name, call := range callsOn(pd, mem) {
				err := call()
				assert.True(t, err == nil || errors.Is(err, efa.ErrClosed), "%s: %v", name, err)
			}
		})
	}
}

func TestCallsRestoreTheThreadsContext(t *testing.T) {
	pd, gpu := newPD(t), lastGPU(t)
	buffers := []cuda.Buffer{alloc(t, gpu, pageSize), foreign(t, cudatest.Segments, gpu, 0)}
	check := func() {
		want := driver.Current(t)
		for _, buf := range buffers {
			calls := callsOn(pd, buf)
			calls["Alloc"] = func() error { return closing(cuda.Alloc(gpu, 1)) }
			calls["DMABufFD"] = func() error { return closing(cuda.DMABufFD(buf.DevicePointer(), pageSize)) }
			for name, call := range calls {
				if err := call(); driver.IsStandIn() { // a real GPU may be out of the device's reach
					assert.NoError(t, err, name)
				}
				assert.Equal(t, want, driver.Current(t), name)
			}
		}
	}
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	require.Zero(t, driver.Current(t))
	check()
	driver.Enter(t, 0, func() {
		require.NotZero(t, driver.Current(t))
		check()
	})
}

func TestAFailedDriverCallLeavesNothingOver(t *testing.T) {
	if !onStandIn(t) {
		return
	}
	const unknown = 999 // CUDA_ERROR_UNKNOWN
	driver.Set(t, cudatest.NoPeerMemory, 1)
	pd := newPD(t)
	for _, symbol := range []string{
		"cuDeviceGetCount", "cuDeviceGet", "cuDevicePrimaryCtxRetain", "cuCtxPushCurrent_v2", "cuMemAlloc_v2",
		"cuMemsetD8_v2", "cuStreamSynchronize", "cuPointerGetAttributes", "cuMemcpyHtoD_v2", "cuMemcpyDtoH_v2",
		"cuDeviceGetAttribute", "cuFlushGPUDirectRDMAWrites", "cuPointerSetAttribute", "cuMemGetHandleForAddressRange",
		"cuDeviceGetName", "cuDeviceGetPCIBusId",
	} {
		driver.FailNext(symbol, unknown)
		mem, err := cuda.Alloc(1, 1)
		if err == nil {
			_, err = cuda.GPUs()
			for _, call := range callsOn(pd, mem) {
				err = errors.Join(err, call())
			}
			require.NoError(t, mem.Close())
		}
		assert.ErrorContains(t, err, "CUDA_ERROR_UNKNOWN (no reason)", symbol)
		requireNothingLeft(t)
	}
}
