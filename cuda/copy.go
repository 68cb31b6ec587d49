package cuda

import (
	"errors"
	"unsafe"
)

// CopyToGPU copies all of src to the start of dst, which must be at least as long
// (cuMemcpyHtoD). The bytes are in the GPU's memory when it returns, so a request may
// send them at once. It runs on CUDA's default stream, after the work queued there and
// after the data that has arrived through an EFA device.
func CopyToGPU(dst Buffer, src []byte) error {
	return failed("copy to GPU", copyBytes(dst, len(src), func(ptr uintptr) error {
		return awaitWrite(cuMemcpyHtoD.call(ptr, uintptr(unsafe.Pointer(&src[0])), uintptr(len(src))))
	}))
}

// CopyFromGPU fills dst from the start of src, which must be at least as long
// (cuMemcpyDtoH), in the same order as [CopyToGPU]. It needs no [FlushWrites].
func CopyFromGPU(dst []byte, src Buffer) error {
	return failed("copy from GPU", copyBytes(src, len(dst), func(ptr uintptr) error {
		return cuMemcpyDtoH.call(uintptr(unsafe.Pointer(&dst[0])), ptr, uintptr(len(dst)))
	}))
}

// copyBytes runs move in buf's context, unless there is nothing to copy or no room.
func copyBytes(buf Buffer, length int, move func(ptr uintptr) error) error {
	return use(buf, func(s span) error {
		if uintptr(length) > s.length {
			return invalid("the slice has %d bytes and the GPU buffer only %d; shorten the slice", length, s.length)
		}
		if length == 0 {
			return nil
		}
		// Where there is no flush, the start of a copy is all the ordering that CUDA offers.
		if err := s.flush(FlushOwner); err != nil && !errors.Is(err, errors.ErrUnsupported) {
			return err
		}
		return s.run(func() error { return move(s.ptr) })
	})
}

// awaitWrite waits for a write to GPU memory whose call returned err. Such a call may
// return while the bytes are on their way, which CUDA's later work would not notice
// but an EFA device would.
func awaitWrite(err error) error {
	if err != nil {
		return err
	}
	return cuStreamSynchronize.call(0)
}
