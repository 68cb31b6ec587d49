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

	// Only the direct path has these. See hand/internal/ring/tickets.go.
	Stamp   uint16
	Mask    uint32
	Tickets *uint16 // the first of Mask+1
	IDs     []uint64
}

// Room is how many more requests are known to fit.
func (l *Ledger) Room() uint32 { return l.Depth - (l.Posted - l.seen) }

// Settle brings Room up to date. It needs the locks of both sides.
func (l *Ledger) Settle() { l.seen = l.Done }

// Outstanding counts the requests whose completion has not been read. It needs
// the locks of both sides.
func (l *Ledger) Outstanding() uint32 { return l.Posted - l.Done }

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
