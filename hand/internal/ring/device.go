//go:build amd64 || arm64

package ring

import "unsafe"

// fence completes all earlier stores, those to write-combined memory too.
func fence()

// pushSends copies count descriptors of size bytes to dst in ascending
// 8-byte stores, fences, and stores value in the doorbell. The descriptors
// lie stride bytes apart from src on. count is not zero, and size is a multiple
// of 64.
//
//go:noescape
func pushSends(dst unsafe.Pointer, src *uint64, stride uintptr, count, size uint32, doorbell *uint32, value uint32)

// ringAfterWrites stores value in the doorbell once the device can see all
// earlier stores to host memory.
//
//go:noescape
func ringAfterWrites(doorbell *uint32, value uint32)

// ring stores value in the doorbell.
//
//go:noescape
func ring(doorbell *uint32, value uint32)

// readBarrier keeps later loads of what the device wrote behind earlier ones.
func readBarrier()
