//go:build linux && cgo

package cuda_test

import (
	"errors"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/efa-go/verbs/cuda"
	"github.com/efa-go/verbs/internal/dl"
	"github.com/efa-go/verbs/internal/test/cudatest"
	"github.com/efa-go/verbs/internal/test/efatest"
)

// withLibrary moves the test to a child process that has loaded no libcuda, and that
// will find one in the folder from dir. It reports whether this is that process.
func withLibrary(t *testing.T, dir func() string, env ...string) bool {
	t.Helper()
	return efatest.IsChild(t) ||
		rerun(t, cudatest.Environ(append(env, "CUDATEST=none", "LD_LIBRARY_PATH="+os.Getenv("LD_LIBRARY_PATH")), dir())...)
}

func withStandIn(t *testing.T, flag string, env ...string) bool {
	t.Helper()
	return withLibrary(t, func() string { return cudatest.Build(t, flag) }, env...)
}

// assertEveryCallFails checks that each call matches kind and no other, and says text.
func assertEveryCallFails(t *testing.T, kind error, text string) {
	t.Helper()
	calls := callsOn(newPD(t), cuda.Wrap(1<<30, pageSize, nil))
	calls["Alloc"] = func() error { return closing(cuda.Alloc(0, 1)) }
	calls["DMABufFD"] = func() error { return closing(cuda.DMABufFD(1<<30, pageSize)) }
	calls["GPUs"] = func() error { _, err := cuda.GPUs(); return err }
	for name, call := range calls {
		err := call()
		assert.Regexp(t, "^cuda: .*"+text, err, name)
		assert.ErrorIs(t, err, errors.ErrUnsupported, name)
		assert.Equal(t, errors.Is(kind, cuda.ErrNoDriver), errors.Is(err, cuda.ErrNoDriver), name)
		assert.Equal(t, errors.Is(kind, cuda.ErrNoGPU), errors.Is(err, cuda.ErrNoGPU), name)
	}
}

func TestNoDriver(t *testing.T) {
	const installed = "this machine has a libcuda.so.1"
	if !efatest.IsChild(t) {
		out, err := efatest.Child(t, "CUDATEST=none", "EFASIM=").CombinedOutput()
		require.NoError(t, err, "%s", out)
		if strings.Contains(string(out), installed) {
			t.Skip(installed)
		}
		require.Contains(t, string(out), "--- PASS: "+t.Name())
		return
	}
	if _, err := dl.Open(cudatest.Soname); err == nil {
		t.Skip(installed)
	}
	assertEveryCallFails(t, cuda.ErrNoDriver, `no NVIDIA driver \(libcuda.so.1: .*No such file.*install it`)
}

func TestBrokenDriver(t *testing.T) {
	broken := func() string {
		dir := t.TempDir()
		require.NoError(t, os.WriteFile(filepath.Join(dir, cudatest.Soname), nil, 0o644))
		return dir
	}
	if withLibrary(t, broken) {
		assertEveryCallFails(t, cuda.ErrNoDriver, `no NVIDIA driver \(.*file too short`)
	}
}

func TestNoGPU(t *testing.T) {
	if withStandIn(t, "-DDRIVER=13000", "CUDA_VISIBLE_DEVICES=") {
		assertEveryCallFails(t, cuda.ErrNoGPU, `CUDA_ERROR_NO_DEVICE \(nothing is visible\).*finds no GPU.*CUDA_VISIBLE_DEVICES`)
	}
}

func TestDriverTooOldForEverything(t *testing.T) {
	if withStandIn(t, "-DDRIVER=10020") {
		assertEveryCallFails(t, errors.ErrUnsupported, "too old for cuDevicePrimaryCtxRelease; install one for CUDA 11.0")
	}
}

func TestDriverTooOldForSomeCalls(t *testing.T) {
	if !withStandIn(t, "-DDRIVER=11020") {
		return
	}
	mem := alloc(t, 0, pageSize)
	assert.NoError(t, closing(cuda.Register(newPD(t), mem, 0)), "the bare pointer needs no new call")
	for want, err := range map[string]error{
		"too old for cuFlushGPUDirectRDMAWrites; install one for CUDA 11.3":    cuda.FlushWrites(mem, cuda.FlushOwner),
		"too old for cuMemGetHandleForAddressRange; install one for CUDA 11.7": closing(cuda.DMABufFD(mem.DevicePointer(), pageSize)),
	} {
		assert.ErrorContains(t, err, want)
		assert.ErrorIs(t, err, errors.ErrUnsupported)
		assert.NotErrorIs(t, err, cuda.ErrNoDriver)
	}
}

func TestTheDriverLoadsOnFirstUse(t *testing.T) {
	if !withStandIn(t, "-DDRIVER=13000") {
		return
	}
	maps := func() string { return string(efatest.Must(os.ReadFile("/proc/self/maps"))(t)) }
	require.NotContains(t, maps(), cudatest.Soname)
	together(8, func(int) { assert.NoError(t, closing(cuda.Alloc(0, 1))) })
	assert.Contains(t, maps(), efatest.Must(dl.Open(cudatest.Soname))(t).Path)
}

func TestNoLibraryPackageImportsThisOne(t *testing.T) {
	list := exec.Command("go", "list", "-deps", ".", "./hand", "./efa", "./helpers", "./efasim")
	list.Dir = ".."
	packages := string(efatest.Must(list.Output())(t))
	require.Contains(t, packages, "verbs/efa\n")
	assert.NotContains(t, packages, "verbs/cuda\n")
}
