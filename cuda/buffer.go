package cuda

import "github.com/efa-go/verbs/efa"

// Buffer is a contiguous range of one GPU's memory. A type of another library needs
// only these two methods, and a bare pointer needs [Wrap].
type Buffer interface {
	// DevicePointer returns the address of the first byte (a CUdeviceptr).
	DevicePointer() uintptr
	// Len returns the length in bytes.
	Len() int
}

// Wrap returns the Buffer for length bytes at ptr, which another library allocated.
// It checks nothing: the calls that take the Buffer do. The Buffer, and so any region
// made from it, keeps owner reachable, which may be nil. That holds off a finalizer,
// but the program must not free the memory itself while a region is open.
func Wrap(ptr uintptr, length int, owner any) Buffer { return &wrapped{ptr, length, owner} }

type wrapped struct {
	ptr    uintptr
	length int
	owner  any
}

func (w *wrapped) DevicePointer() uintptr          { return w.ptr }
func (w *wrapped) Len() int                        { return w.length }
func (w *wrapped) allocation() (*allocation, bool) { return allocationOf(w.owner) }

// Slice returns the length bytes of buf from offset on. They need no alignment. The
// result shares buf's memory, and keeps buf reachable.
func Slice(buf Buffer, offset, length int) (Buffer, error) {
	const op = "slice buffer"
	if mem, ours := allocationOf(buf); buf == nil || ours && mem.pointer() == 0 {
		return nil, failed(op, errClosed)
	}
	if size := buf.Len(); offset < 0 || length < 0 || offset > size || length > size-offset {
		return nil, failed(op, invalid("%d bytes from offset %d lie outside the buffer; keep within its %d bytes", length, offset, size))
	}
	return Wrap(buf.DevicePointer()+uintptr(offset), length, buf), nil
}

var errClosed = refuse(efa.ErrClosed, "the buffer is nil, or its memory has been freed; use an open one")

// allocationOf returns the allocation of this package that owner is, embeds or is cut from.
func allocationOf(owner any) (mem *allocation, ours bool) {
	if part, ok := owner.(interface{ allocation() (*allocation, bool) }); ok {
		return part.allocation()
	}
	return nil, false
}

// use runs f on buf's range, once the driver has confirmed that it is GPU memory. If the memory is from
// Alloc, it holds off Close meanwhile.
func use(buf Buffer, f func(span) error) error {
	if buf == nil {
		return errClosed
	}
	if mem, ours := allocationOf(buf); ours {
		if mem == nil {
			return errClosed
		}
		mem.inUse.RLock()
		defer mem.inUse.RUnlock()
		if mem.pointer() == 0 {
			return errClosed
		}
	}
	s, err := locate(buf.DevicePointer(), buf.Len())
	if err != nil {
		return err
	}
	return f(s)
}
