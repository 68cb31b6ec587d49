package helpers

import (
	"errors"
	"fmt"
	"sync"
	"unsafe"

	"github.com/efa-go/verbs/efa"
	"github.com/efa-go/verbs/internal/sys"
)

// Number is an element type that holds no pointer, so that a device may overwrite it.
type Number interface {
	~int | ~int8 | ~int16 | ~int32 | ~int64 | ~uint | ~uint8 | ~uint16 | ~uint32 | ~uint64 |
		~float32 | ~float64 | ~complex64 | ~complex128
}

// RegSlice is [efa.PD.RegMR] for the bytes of a typed slice. The region's Addr and Len
// are the slice's address and its size in bytes.
func RegSlice[T Number](pd *efa.PD, elements []T, access efa.AccessFlags) (*efa.MR, error) {
	var element T
	start := (*byte)(unsafe.Pointer(unsafe.SliceData(elements)))
	size := len(elements) * int(unsafe.Sizeof(element))
	return pd.RegMR(unsafe.Slice(start, size), access)
}

// Buffer is registered memory outside the Go heap, which only its Close frees.
type Buffer struct {
	_     [0]sync.Mutex // so that go vet flags a copy
	mr    *efa.MR
	unmap func() error // only its first call does anything
}

// Alloc returns size zeroed bytes, registered with pd. They start on a page and lie
// outside the Go heap, where the collector neither scans nor counts them. From 2 MiB on
// they are in huge pages if the system gives transparent ones, which spares the device's
// budget of pages.
func Alloc(pd *efa.PD, size int, access efa.AccessFlags) (*Buffer, error) {
	const op = "allocate buffer"
	attr, err := pd.Context().QueryDevice()
	if err != nil {
		return nil, err
	}
	if size <= 0 || uint64(size) > attr.MaxMRSize {
		return nil, invalid(op, "the size is %d; use 1 to %d, the device's limit for one region", size, attr.MaxMRSize)
	}
	mem, unmap, err := sys.Map(size)
	if err != nil {
		return nil, fmt.Errorf("%s: %w", op, err)
	}
	mr, err := pd.RegMR(mem, access)
	if err != nil {
		return nil, errors.Join(err, unmap())
	}
	return &Buffer{mr: mr, unmap: sync.OnceValue(unmap)}, nil
}

// MR returns the region that covers the buffer. Closing it ends the device's access, and
// leaves the memory mapped until the Buffer's own Close.
func (b *Buffer) MR() *efa.MR {
	if b == nil {
		return nil
	}
	return b.mr
}

// Bytes returns the memory, or nil once the region is closed.
func (b *Buffer) Bytes() []byte { return b.MR().Bytes() }

// Close closes the region and frees the memory. Touching a slice from Bytes after that
// crashes the program: it is the one misuse that this library cannot catch.
func (b *Buffer) Close() error {
	if b == nil {
		return nil
	}
	if err := b.mr.Close(); err != nil || b.unmap == nil {
		return err
	}
	return b.unmap()
}
