package work

import "math/bits"

// Ledger counts the requests that one work queue has outstanding.
//
// It has two sides. The poster's runs under the QP's lock and the poller's
// under the CQ's, and they share no counter, so neither pays for an atomic
// operation. The poster works from the count that it last saw, and takes the
// CQ's lock to Settle only when that count leaves too little room.
type Ledger struct {
	Posted uint32 // the poster's
	seen   uint32 // the poster's copy of Done
	Done   uint32 // the poller's

	Depth uint32
	QPN   uint32

	// Unsolicited is set on the receive queue of a QP that takes unsolicited writes.
	Unsolicited bool

	// The direct path gives the device a 16-bit ticket in place of each request's
	// id. Tickets go round a queue: the poster takes from the place that Posted
	// names, and the poller returns them Depth places after Done.
	stamp   uint16
	tickets []uint16
	ids     []uint64
}

// Room is how many more requests are known to fit.
func (l *Ledger) Room() uint32 { return l.Depth - (l.Posted - l.seen) }

// Settle brings Room up to date. It needs the locks of both sides.
func (l *Ledger) Settle() { l.seen = l.Done }

// Outstanding counts the requests whose completion has not been read. It needs
// the locks of both sides.
func (l *Ledger) Outstanding() uint32 { return l.Posted - l.Done }

// IssueTickets readies l for the direct path. The bits that a ticket's index
// leaves free carry generation, which tells this queue's completions from those
// of an earlier QP with the same number.
func (l *Ledger) IssueTickets(generation uint16) {
	width := bits.Len32(l.Depth - 1)
	l.stamp = generation << width
	l.ids = make([]uint64, l.Depth)
	l.tickets = make([]uint16, 1<<width)
	for i := range l.tickets {
		l.tickets[i] = uint16(i)
	}
}

// Take counts one request as posted, and returns the ticket for its id.
func (l *Ledger) Take(id uint64) uint16 {
	index := l.tickets[l.Posted&uint32(len(l.tickets)-1)]
	l.Posted++
	l.ids[index] = id
	return index | l.stamp
}

// TakeAll is Take for each of batch, and puts each ticket in its descriptor, with marks.
func (l *Ledger) TakeAll(batch []Send, marks uint64) {
	tickets, ids, posted := l.tickets, l.ids, l.Posted
	l.Posted += uint32(len(batch))
	marks |= uint64(l.stamp)
	for i := range batch {
		r := &batch[i]
		id, word := r.ID, r.Desc[0]
		index := tickets[(posted+uint32(i))&uint32(len(tickets)-1)]
		r.Desc[0] = word | marks | uint64(index)
		ids[index] = id
	}
}

// Redeem counts one request as done, and returns the id behind its ticket. It
// reports false for a ticket that this queue cannot have issued.
func (l *Ledger) Redeem(ticket uint16) (uint64, bool) {
	index := ticket ^ l.stamp
	if int(index) >= len(l.ids) {
		return 0, false
	}
	id, done := l.ids[index], l.Done
	l.Done = done + 1
	l.tickets[(done+l.Depth)&uint32(len(l.tickets)-1)] = index
	return id, true
}

// Direction tells a QP's two work queues apart.
type Direction uint32

// The two directions.
const (
	Sends Direction = iota
	Recvs
)

// Ledgers finds the ledger that a completion belongs to. As in libefa, the low
// bits of a QP's number are unique among the live QPs of a device.
type Ledgers []*Ledger

// NewLedgers returns an empty table for a device that has up to maxQP QPs.
func NewLedgers(maxQP uint32) Ledgers { return make(Ledgers, 2<<bits.Len32(max(maxQP, 1)-1)) }

// Set enters l, which may be nil, as one queue of the QP numbered qpn.
func (t Ledgers) Set(qpn uint32, dir Direction, l *Ledger) { t[t.index(qpn, dir)] = l }

// Find returns nil if no such queue reports to this CQ.
func (t Ledgers) Find(qpn uint32, dir Direction) *Ledger {
	if l := t[t.index(qpn, dir)]; l != nil && l.QPN == qpn {
		return l
	}
	return nil
}

func (t Ledgers) index(qpn uint32, dir Direction) uint32 {
	return (qpn<<1 | uint32(dir)) & uint32(len(t)-1)
}
