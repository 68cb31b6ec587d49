package cuda

import (
	"errors"
	"fmt"
	"slices"
	"sync"
	"sync/atomic"
	"syscall"
	"unsafe"

	"github.com/efa-go/verbs/efa"
)

// Memory is a [Buffer] that owns its GPU memory. The garbage collector never frees
// it: call Close. Use it through the pointer that Alloc returns; go vet flags a copy,
// which stands for the same memory.
type Memory struct {
	_     [0]func()     // not comparable
	_     [0]sync.Mutex // so that go vet flags a copy
	state *allocation
}

// allocation is all of a Memory's state, so that copies of the Memory share it.
type allocation struct {
	ptr     atomic.Uintptr // 0 once closed
	length  int
	base    uintptr // what the driver returned, up to a page before ptr
	device  device
	context gpuContext

	inUse     sync.RWMutex // read-held by each call on the memory, and held by Close
	regionsMu sync.Mutex
	regions   []*efa.MR
}

// Alloc returns size zeroed bytes on the GPU of that index (cuMemAlloc). They start on
// a host page and share none with another allocation, so any part can be exported as a
// dma-buf. They belong to the GPU's primary context, so kernels of the CUDA runtime
// can use them; that context stays alive until Close.
func Alloc(gpu, size int) (*Memory, error) {
	m := &allocation{length: size}
	if err := m.open(gpu); err != nil {
		return nil, failed(fmt.Sprintf("allocate %d bytes on GPU %d", size, gpu), err)
	}
	return &Memory{state: m}, nil
}

func (m *allocation) open(gpu int) error {
	if m.length <= 0 {
		return invalid("ask for at least one byte")
	}
	count, err := countGPUs()
	if err != nil {
		return err
	}
	if gpu < 0 || gpu >= count {
		return invalid("there is no such GPU; use 0 to %d, or check CUDA_VISIBLE_DEVICES", count-1)
	}
	if m.device, err = deviceAt(gpu); err != nil {
		return err
	}
	if m.context, err = m.device.retain(); err != nil {
		return err
	}
	if err := m.context.run(m.allocate); err != nil {
		return errors.Join(err, m.device.release())
	}
	return nil
}

func (m *allocation) allocate() error {
	padded := roundToPage(uintptr(m.length)) + pageSize // the driver aligns to less than a page
	if err := cuMemAlloc.call(uintptr(unsafe.Pointer(&m.base)), padded); err != nil {
		return err
	}
	if err := awaitWrite(cuMemsetD8.call(m.base, 0, padded)); err != nil {
		return errors.Join(err, m.free())
	}
	m.ptr.Store(roundToPage(m.base))
	return nil
}

func (m *allocation) free() error { return cuMemFree.call(m.base) }

// DevicePointer returns the address of the first byte, or 0 after Close.
func (m *Memory) DevicePointer() uintptr {
	state, _ := m.allocation()
	return state.pointer()
}

func (m *allocation) pointer() uintptr {
	if m == nil {
		return 0
	}
	return m.ptr.Load()
}

// Len returns the size that was asked of Alloc.
func (m *Memory) Len() int {
	if m == nil || m.state == nil {
		return 0
	}
	return m.state.length
}

func (m *Memory) allocation() (*allocation, bool) {
	if m == nil {
		return nil, true
	}
	return m.state, true
}

// Close frees the memory (cuMemFree), after any call that is using it. While a region
// that [Register] made from it or from a [Slice] of it is open, Close refuses with
// syscall.EBUSY and the memory stays usable. A second Close returns nil.
func (m *Memory) Close() error {
	if m == nil || m.state == nil {
		return nil
	}
	return m.state.close()
}

func (m *allocation) close() error {
	const op = "free memory"
	m.inUse.Lock()
	defer m.inUse.Unlock()
	m.regions = slices.DeleteFunc(m.regions, deregistered)
	if len(m.regions) > 0 {
		return failed(op, refuse(syscall.EBUSY, "it is still registered, by %d MR(s); close them first", len(m.regions)))
	}
	if m.ptr.Swap(0) == 0 {
		return nil
	}
	err := m.context.run(m.free)
	return failed(op, errors.Join(err, m.device.release()))
}

// addRegion makes Close refuse while mr is open. The caller read-holds inUse.
func (m *allocation) addRegion(mr *efa.MR) {
	m.regionsMu.Lock()
	defer m.regionsMu.Unlock()
	if len(m.regions) == cap(m.regions) {
		m.regions = slices.DeleteFunc(m.regions, deregistered)
	}
	m.regions = append(m.regions, mr)
}

// deregistered is stricter than MR.Closed, which is true from the start of Close: a
// region's Owner becomes nil only once the memory is deregistered.
func deregistered(mr *efa.MR) bool { return mr.Owner() == nil }
