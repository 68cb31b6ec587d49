//go:build amd64 || arm64

package ring

import "unsafe"

// fence completes all earlier stores, those to write-combined memory too.
func fence()

// pushSends copies count descriptors of size bytes to dst in ascending
// 8-byte stores, fences, and stores value in the doorbell. The descriptors
// lie stride bytes apart from src on. count is not zero, and size is 64 or 128.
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

// countWritten counts the entries in a row from first on that have phase, from 1, as the
// caller has seen, to limit. It ends with the read barrier that keeps the loads of those
// entries behind the loads of their phases.
//
//go:noescape
func countWritten(first *entry, limit, phase uint32) uint32
