package ring

// The device gets a 16-bit ticket in place of each request's id: an index into
// Ledger.IDs, under Ledger.Stamp. Free indexes go round Ledger.Tickets, where the poster
// takes from the place that Posted names and the poller returns them Depth places after
// Done, so the two never meet.

import (
	"math/bits"
	"unsafe"

	"github.com/efa-go/verbs/internal/work"
)

// IssueTickets readies l for the direct path. The bits that an index leaves free carry
// generation, which tells this queue's completions from those of an earlier QP with the
// same number.
func IssueTickets(l *work.Ledger, generation uint16) {
	width := bits.Len32(l.Depth - 1)
	l.Stamp = generation << width
	l.IDs = make([]uint64, l.Depth)
	tickets := make([]uint16, 1<<width)
	for i := range tickets {
		tickets[i] = uint16(i)
	}
	l.Tickets, l.Mask = &tickets[0], 1<<width-1
}

// at indexes an array by its first element, where the index is in range by construction.
// A slice's checks would be a fifth of a request's cost.
func at[T any](first *T, index uint32) *T {
	return (*T)(unsafe.Add(unsafe.Pointer(first), uintptr(index)*unsafe.Sizeof(*first)))
}
