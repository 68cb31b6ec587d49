package cudatest

import (
	"embed"
	"os"
	"path/filepath"
	"runtime"
	"testing"
	"unsafe"

	"github.com/stretchr/testify/require"

	"github.com/efa-go/verbs/internal/clib"
	"github.com/efa-go/verbs/internal/dl"
)

//go:embed testdata
var sources embed.FS

// otherlib is built in the stand-in's folder, whose header it includes.
var otherlib = clib.Library{Soname: "libotherlib.so", Sources: sources, Args: []string{"-Ic", "testdata/otherlib.c", Soname}}

// Driver is a libcuda.so.1 that this process has loaded.
type Driver struct {
	standIn, otherlib dl.Library
}

// Load builds the stand-in with the compiler's flags, and loads it. From then on the
// dynamic linker gives it to whoever asks for libcuda.so.1.
func Load(flags ...string) (*Driver, error) { return load(true, flags) }

// LoadSystem is like Load for the libcuda.so.1 that the dynamic linker finds. The result
// has no controls: only Alloc, Enter, Current, Read and SyncsMemops work.
func LoadSystem() (*Driver, error) { return load(false, nil) }

func load(standIn bool, flags []string) (*Driver, error) {
	dir, err := os.MkdirTemp("", "cudatest")
	if err != nil {
		return nil, err
	}
	defer os.RemoveAll(dir)
	if err := buildStandIn(dir, flags); err != nil {
		return nil, err
	}
	if err := otherlib.Build(dir, flags...); err != nil {
		return nil, err
	}
	d := new(Driver)
	if standIn {
		if d.standIn, err = dl.Open(filepath.Join(dir, Soname)); err != nil {
			return nil, err
		}
	}
	d.otherlib, err = dl.Open(filepath.Join(dir, otherlib.Soname))
	return d, err
}

// IsStandIn reports whether d came from Load.
func (d *Driver) IsStandIn() bool { return d.standIn.Path != "" }

// Field is a setting or a count of the stand-in. All start at zero.
type Field string

// The settings.
const (
	NoDMABuf     Field = "no_dmabuf"      // 1: the GPUs export none
	NoPeerMemory Field = "no_peer_memory" // 1: registering a bare pointer gives EFAULT
	PCIeMapping  Field = "pcie_mapping"   // 1: an export may ask to be mapped over PCIe
	NoHostFlush  Field = "no_host_flush"  // 1: the host cannot flush
	Ordering     Field = "ordering"       // remote writes are ordered for 0: nobody, 1: the owner, 2: all GPUs
)

// The counts.
const (
	Contexts     Field = "contexts"      // retained and not released
	Pushed       Field = "pushed"        // contexts on the stack of any thread
	Allocations  Field = "allocations"   // not freed
	Exports      Field = "exports"       // ranges with a dma-buf open, here or in the emulator; cannot be set
	PCIeExports  Field = "pcie_exports"  // made so far
	OwnerFlushes Field = "owner_flushes" // made so far
	AllFlushes   Field = "all_flushes"   // made so far
	FlushedGPU   Field = "flushed_gpu"   // whose context the last flush ran in
)

func cString(text string) unsafe.Pointer { return unsafe.Pointer(unsafe.StringData(text + "\x00")) }

// Get reads a field.
func (d *Driver) Get(f Field) int {
	value, _ := dl.Call(d.standIn.Lookup("standin_get"), uintptr(cString(string(f))))
	return int(value)
}

// Set changes a field, and zeroes it when the test ends.
func (d *Driver) Set(t testing.TB, f Field, value int) {
	set := func(value int) {
		_, _ = dl.Call(d.standIn.Lookup("standin_set"), uintptr(cString(string(f))), uintptr(value))
	}
	set(value)
	t.Cleanup(func() { set(0) })
}

// FailNext makes the next call of a symbol, such as cuMemAlloc_v2, return a CUresult.
func (d *Driver) FailNext(symbol string, code int) {
	_, _ = dl.Call(d.standIn.Lookup("standin_fail"), uintptr(cString(symbol)), uintptr(code))
}

//go:uintptrescapes
func (d *Driver) call(t testing.TB, name string, args ...uintptr) {
	t.Helper()
	result, _ := dl.Call(d.otherlib.Lookup(name), args...)
	require.Zero(t, int32(result), "the CUresult of %s", name)
}

// Enter runs f on one thread, with the primary context of a GPU current.
func (d *Driver) Enter(t testing.TB, gpu int, f func()) {
	t.Helper()
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	d.call(t, "otherlib_enter", uintptr(gpu))
	t.Cleanup(func() { d.call(t, "otherlib_release", uintptr(gpu)) })
	defer d.call(t, "otherlib_pop")
	f()
}

// Current returns the calling thread's current context, or 0.
func (d *Driver) Current(t testing.TB) (ctx uintptr) {
	t.Helper()
	d.call(t, "otherlib_current", uintptr(unsafe.Pointer(&ctx)))
	return ctx
}

// Read returns a GPU's memory as another library's kernel would find it, with no flush.
func (d *Driver) Read(t testing.TB, gpu int, ptr uintptr, length int) []byte {
	t.Helper()
	data := make([]byte, length)
	d.Enter(t, gpu, func() { d.call(t, "otherlib_read", uintptr(unsafe.Pointer(&data[0])), ptr, uintptr(length)) })
	return data
}

// SyncsMemops reports whether the allocation at ptr has CU_POINTER_ATTRIBUTE_SYNC_MEMOPS.
func (d *Driver) SyncsMemops(t testing.TB, ptr uintptr) bool {
	t.Helper()
	var on uint32
	d.call(t, "otherlib_sync_memops", ptr, uintptr(unsafe.Pointer(&on)))
	return on != 0
}

// Kind is a way to allocate.
type Kind uint8

// The kinds, numbered as in otherlib.c.
const (
	Device   Kind = iota // cuMemAlloc
	Managed              // cuMemAllocManaged
	Host                 // cuMemAllocHost
	Segments             // two equal segments from cuMemMap, with unmapped addresses after them
)

// Alloc allocates as another library would, until the test ends. It returns the address
// and the length, which is size except for Segments, where the driver chooses.
func (d *Driver) Alloc(t testing.TB, kind Kind, gpu, size int) (ptr uintptr, length int) {
	t.Helper()
	d.Enter(t, gpu, func() {
		d.call(t, "otherlib_alloc", uintptr(kind), uintptr(gpu), uintptr(unsafe.Pointer(&ptr)), uintptr(unsafe.Pointer(&size)))
	})
	t.Cleanup(func() {
		d.Enter(t, gpu, func() { d.call(t, "otherlib_free", uintptr(kind), ptr, uintptr(size)) })
	})
	return ptr, size
}
