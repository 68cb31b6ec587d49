package cuda

import (
	"errors"
	"os"
	"unsafe"
)

// span is a range that the driver knows as one GPU's memory.
type span struct {
	ptr, length uintptr
	home
}

// home is the GPU and the context that memory belongs to.
type home struct {
	device  device
	context gpuContext // 0 for memory from cuMemMap or from a pool, which has none
}

// pointerInfo is what the driver says of an address. It is zero for an unknown one.
type pointerInfo struct {
	context             gpuContext
	start, size         uintptr
	memoryType, managed uint32
	ordinal             int32
}

func queryPointer(ptr uintptr) (*pointerInfo, error) {
	p := new(pointerInfo)
	which := [...]pointerAttribute{
		pointerContext, pointerRangeStart, pointerRangeSize,
		pointerMemoryType, pointerIsManaged, pointerOrdinal,
	}
	into := [len(which)]unsafe.Pointer{
		unsafe.Pointer(&p.context), unsafe.Pointer(&p.start), unsafe.Pointer(&p.size),
		unsafe.Pointer(&p.memoryType), unsafe.Pointer(&p.managed), unsafe.Pointer(&p.ordinal),
	}
	return p, cuPointerGetAttributes.call(uintptr(len(which)), uintptr(unsafe.Pointer(&which)), uintptr(unsafe.Pointer(&into)), ptr)
}

// locate finds the GPU and the context of a range, and refuses what is not GPU memory.
func locate(ptr uintptr, length int) (span, error) {
	if length <= 0 {
		return span{}, invalid("the length is %d; use at least one byte", length)
	}
	if err := load(); err != nil {
		return span{}, err
	}
	info, err := queryPointer(ptr)
	switch {
	case err != nil:
		return span{}, err
	case info.managed != 0:
		return span{}, invalid("%#x is managed memory, which moves between host and GPU; use memory from cuda.Alloc or cudaMalloc", ptr)
	case info.memoryType != memoryTypeDevice:
		return span{}, invalid("%#x is not GPU memory: it is a host pointer, or has been freed; register host memory with PD.RegMR", ptr)
	}
	if err := info.covers(ptr, uintptr(length)); err != nil {
		return span{}, err
	}
	dev, err := deviceAt(int(info.ordinal))
	return span{ptr: ptr, length: uintptr(length), home: home{dev, info.context}}, err
}

// covers checks the end of a range that starts in p's allocation. Memory with no context
// may go on through further segments and reservations, so there the last byte decides,
// and a hole is left for the driver to find.
func (p *pointerInfo) covers(ptr, length uintptr) error {
	if p.context != 0 {
		if room := p.start + p.size - ptr; length > room {
			return invalid("%d bytes at %#x pass the end of their allocation; use %d at most", length, ptr, room)
		}
		return nil
	}
	last, err := queryPointer(ptr + length - 1)
	if err == nil && (last.memoryType != memoryTypeDevice || last.ordinal != p.ordinal) {
		return invalid("%d bytes at %#x pass the end of what is mapped there on GPU %d; check the length", length, ptr, p.ordinal)
	}
	return err
}

// run calls f with the context current, or else the GPU's primary one.
func (h home) run(f func() error) error {
	if h.context != 0 {
		return h.context.run(f)
	}
	primary, err := h.device.retain()
	if err != nil {
		return err
	}
	err = primary.run(f)
	return errors.Join(err, h.device.release())
}

var pageSize = uintptr(os.Getpagesize())

func roundToPage(n uintptr) uintptr { return (n + pageSize - 1) &^ (pageSize - 1) }

// pages widens s to whole host pages.
func (s span) pages() span {
	offset := s.ptr % pageSize
	s.ptr -= offset
	s.length = roundToPage(offset + s.length)
	return s
}
