//go:build linux && cgo

package cuda_test

import (
	"log"
	"os"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/efa-go/verbs/cuda"
	"github.com/efa-go/verbs/efa"
	"github.com/efa-go/verbs/efasim"
	"github.com/efa-go/verbs/internal/test/cudatest"
	"github.com/efa-go/verbs/internal/test/efatest"
)

// driver is the real one on a machine with a GPU, and otherwise the stand-in. The
// variable CUDATEST overrides that with "system", "standin" or "none", and
// CUDATEST_CFLAGS goes to the stand-in's compiler.
var driver *cudatest.Driver

func TestMain(m *testing.M) {
	var err error
	_, noGPU := os.Stat("/dev/nvidiactl")
	switch choice := os.Getenv("CUDATEST"); {
	case choice == "system", choice == "" && noGPU == nil:
		driver, err = cudatest.LoadSystem()
	case choice == "standin", choice == "":
		driver, err = cudatest.Load(strings.Fields(os.Getenv("CUDATEST_CFLAGS"))...)
	case choice != "none":
		log.Fatalf("CUDATEST is %q; use system, standin or none", choice)
	}
	if err != nil {
		log.Fatal(err)
	}
	efasim.Main(m, efasim.Config{})
}

// rerun reports whether this is a child process, and if not, runs the test in one that
// has an emulated fabric and the given environment.
func rerun(t *testing.T, env ...string) bool {
	t.Helper()
	if !efatest.IsChild(t) {
		efatest.Run(t, efatest.Child(t, append(env, "EFASIM=")...))
	}
	return efatest.IsChild(t)
}

// onStandIn reports whether the test is to go on in this process, which then has the
// stand-in and the emulator. The test fails if it leaves anything in the stand-in.
func onStandIn(t *testing.T) bool {
	t.Helper()
	if !driver.IsStandIn() || efasim.Current() == nil {
		return rerun(t, "CUDATEST=standin")
	}
	t.Cleanup(func() { requireNothingLeft(t) })
	return true
}

// onTwoSwitches is like onStandIn, on the fabric of cudatest.Topology.
func onTwoSwitches(t *testing.T) bool {
	t.Helper()
	return onFabric(t, cudatest.Topology())
}

// onFabric is like onStandIn, on a fabric of the test's own.
func onFabric(t *testing.T, cfg efasim.Config) bool {
	t.Helper()
	if !efatest.IsChild(t) {
		efatest.Run(t, efatest.Child(t, "CUDATEST=standin", "EFASIM=off"))
		return false
	}
	t.Cleanup(func() { requireNothingLeft(t) })
	return efatest.OwnFabric(t, cfg)
}

// onReachableGPU is like onStandIn, but stays here with a real GPU and a real EFA
// device. Neither can work with the other's stand-in.
func onReachableGPU(t *testing.T) bool {
	t.Helper()
	return !driver.IsStandIn() && efasim.Current() == nil || onStandIn(t)
}

func requireNothingLeft(t *testing.T) {
	t.Helper()
	for _, count := range []cudatest.Field{cudatest.Contexts, cudatest.Pushed, cudatest.Allocations, cudatest.Exports} {
		require.Zero(t, driver.Get(count), "%s left over", count)
	}
}

// dmaBufRelease is the first rdma-core whose libefa registers a dma-buf.
const dmaBufRelease = 38

func needsWrite(t *testing.T) {
	t.Helper()
	if efatest.Release(t) < 46 {
		t.Skip("needs rdma-core 46")
	}
}

// eachRoute runs f with Register free to choose, and then with only one route open.
func eachRoute(t *testing.T, f func(*testing.T)) {
	t.Run("either", func(t *testing.T) {
		if onReachableGPU(t) {
			f(t)
		}
	})
	t.Run("pointer", func(t *testing.T) {
		if onStandIn(t) {
			driver.Set(t, cudatest.NoDMABuf, 1)
			f(t)
		}
	})
	t.Run("dma-buf", func(t *testing.T) {
		if !onStandIn(t) {
			return
		}
		driver.Set(t, cudatest.NoPeerMemory, 1)
		if efatest.Release(t) >= dmaBufRelease {
			f(t)
			return
		}
		_, err := cuda.Register(newPD(t), alloc(t, 0, 1), 0)
		assert.ErrorContains(t, err, "rdma-core 38")
	})
}

var pageSize = os.Getpagesize()

func newPD(t *testing.T) *efa.PD {
	t.Helper()
	return efatest.Own(efatest.Own(efa.Open(""))(t).AllocPD())(t)
}

func alloc(t *testing.T, gpu, size int) *cuda.Memory {
	t.Helper()
	return efatest.Own(cuda.Alloc(gpu, size))(t)
}

// foreign returns memory of another library's.
func foreign(t *testing.T, kind cudatest.Kind, gpu, size int) cuda.Buffer {
	t.Helper()
	ptr, length := driver.Alloc(t, kind, gpu, size)
	return cuda.Wrap(ptr, length, nil)
}

func lastGPU(t *testing.T) int {
	t.Helper()
	return len(efatest.Must(cuda.GPUs())(t)) - 1
}

func slice(t *testing.T, buf cuda.Buffer, offset, length int) cuda.Buffer {
	t.Helper()
	return efatest.Must(cuda.Slice(buf, offset, length))(t)
}

// fill puts a pattern in all of buf, and returns it.
func fill(t *testing.T, buf cuda.Buffer, seed byte) []byte {
	t.Helper()
	data := efatest.Pattern(seed, buf.Len())
	require.NoError(t, cuda.CopyToGPU(buf, data))
	return data
}

func contents(t *testing.T, buf cuda.Buffer) []byte {
	t.Helper()
	data := make([]byte, buf.Len())
	require.NoError(t, cuda.CopyFromGPU(data, buf))
	return data
}

// unflushed is what a kernel would see now in a buffer on that GPU.
func unflushed(t *testing.T, gpu int, buf cuda.Buffer) []byte {
	t.Helper()
	return driver.Read(t, gpu, buf.DevicePointer(), buf.Len())
}

// requireBytes is require.Equal with a short message.
func requireBytes(t *testing.T, want, got []byte) {
	t.Helper()
	require.Equal(t, len(want), len(got))
	for i := range want {
		if want[i] != got[i] {
			require.Equal(t, want[i], got[i], "byte %d of %d", i, len(want))
		}
	}
}

// callsOn returns every call that takes a Buffer, by name.
func callsOn(pd *efa.PD, buf cuda.Buffer) map[string]func() error {
	return map[string]func() error{
		"Register":    func() error { return closing(cuda.Register(pd, buf, efa.AccessLocalWrite)) },
		"FlushWrites": func() error { return cuda.FlushWrites(buf, cuda.FlushOwner) },
		"CopyToGPU":   func() error { return cuda.CopyToGPU(buf, []byte{1}) },
		"CopyFromGPU": func() error { return cuda.CopyFromGPU([]byte{1}, buf) },
	}
}

// closing takes a constructor's results, and closes the object at once.
func closing[T interface{ Close() error }](object T, err error) error {
	if err != nil {
		return err
	}
	return object.Close()
}
