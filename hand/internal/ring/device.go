//go:build amd64 || arm64

package ring

import (
	"unsafe"

	"github.com/efa-go/verbs"
	"github.com/efa-go/verbs/internal/work"
)

// The push functions write count descriptors, not zero, in ascending 8-byte stores, each with
// a request id from q's pool. They write them in runs, which end at the ring's end or after
// q.maxBatch. A run has a fence before it, and a fence and the doorbell after it.

//go:noescape
func pushRecords(q *SQ, first *record, count uint32)

//go:noescape
func pushRequests(q *SQ, first *request, count uint32, h *header)

//go:noescape
func pushSegments(q *SQ, first *segment, count uint32, h *header, from *origins, firstID uint64)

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

// readSends is the body of CQ.PollSends. It counts entries as countWritten does.
//
//go:noescape
func readSends(q *CQ, dst *completion, limit int) int

// The assembly writes a completion 16 bytes at a time, and reads an SGE's length and key as
// one word. These fail to compile if the fields move.
var (
	_ [64]byte = [unsafe.Sizeof(completion{})]byte{}
	_ [0]byte  = [unsafe.Offsetof(completion{}.ID)]byte{}
	_ [12]byte = [unsafe.Offsetof(completion{}.Opcode)]byte{}
	_ [32]byte = [unsafe.Offsetof(completion{}.QPN)]byte{}
	_ [0]byte  = [uint(verbs.WCSuccess) | uint(verbs.WCSend)]byte{}
	_ [4]byte  = [unsafe.Offsetof(work.SGE{}.LKey) - unsafe.Offsetof(work.SGE{}.Length)]byte{}
	_ [0]byte  = [work.Sends]byte{}
)
