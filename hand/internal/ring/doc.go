// Package ring drives EFA's work queues and completion queues from Go, as libefa
// does from C. It takes no locks: the caller holds the QP's to post and the CQ's
// to poll.
//
// A send ring is write-combined device memory and a doorbell is a device
// register. Go's compiler may merge stores, and reads through a pointer to check
// it for nil, so only the assembly in this package touches either.
package ring

import (
	"errors"
	"fmt"
	"math/bits"
)

// unknownLayout refuses a ring that this package would misread or overrun.
func unknownLayout(queue string, entries, entrySize uint32) error {
	return fmt.Errorf("%w: the direct path does not know this device's %s (%d entries of %d bytes); use the default path",
		errors.ErrUnsupported, queue, entries, entrySize)
}

// validDepth reports whether entries is a power of two that a doorbell's
// 16-bit counter can index.
func validDepth(entries uint32) bool { return bits.OnesCount32(entries) == 1 && entries <= 1<<16 }
