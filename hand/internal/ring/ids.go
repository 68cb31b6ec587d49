package ring

// The device gets a 16-bit request id in place of the program's 64-bit one: an index into
// IDPool.IDs, with IDPool.Generation in the bits above it. The free indexes form a ring.
// The poster takes them in order, and the poller puts each back at Queue.Limit, which the
// poster never passes.

import (
	"math/bits"
	"unsafe"

	"github.com/efa-go/verbs/internal/work"
)

// NewIDPool returns the pool for a queue of depth requests. generation tells that queue's
// completions from those of an earlier QP with the same number.
func NewIDPool(depth uint32, generation uint16) work.IDPool {
	width := bits.Len32(depth - 1)
	ids := make([]uint64, 1<<width)
	free := make([]uint16, 1<<width)
	for i := range free {
		free[i] = uint16(i)
	}
	return work.IDPool{IDs: &ids[0], Free: &free[0], Mask: 1<<width - 1, Generation: uint32(generation << width)}
}

// at indexes an array by its first element, where the index is in range by construction.
// A slice's checks would be a fifth of a request's cost.
func at[T any](first *T, index uint32) *T {
	return (*T)(unsafe.Add(unsafe.Pointer(first), uintptr(index)*unsafe.Sizeof(*first)))
}
