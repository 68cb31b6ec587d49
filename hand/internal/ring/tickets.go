package ring

// The device gets a 16-bit ticket in place of each request's id: an index into
// Ledger.IDs, under Ledger.Stamp. Free indexes go round Ledger.Tickets, where the poster
// takes from the place that Posted names and the poller returns them Depth places after
// Done, so the two never meet.

import (
	"math/bits"

	"github.com/efa-go/verbs/internal/work"
)

// IssueTickets readies l for the direct path. The bits that an index leaves free carry
// generation, which tells this queue's completions from those of an earlier QP with the
// same number.
func IssueTickets(l *work.Ledger, generation uint16) {
	width := bits.Len32(l.Depth - 1)
	l.Stamp = generation << width
	l.IDs = make([]uint64, l.Depth)
	l.Tickets = make([]uint16, 1<<width)
	for i := range l.Tickets {
		l.Tickets[i] = uint16(i)
	}
}

// place returns the entry of tickets that a count of requests names.
func place(tickets []uint16, count uint32) *uint16 { return &tickets[count&uint32(len(tickets)-1)] }
