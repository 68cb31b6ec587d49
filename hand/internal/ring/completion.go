package ring

import (
	"math"
	"sync/atomic"
	"unsafe"

	"github.com/efa-go/verbs"
	"github.com/efa-go/verbs/internal/work"
)

// entry is a completion as the device writes it. A send's ends after qpn.
type entry struct {
	head   uint32 // request id:16  status:8  phase:1  queue:2  immediate:1  operation:3  unsolicited:1
	qpn    uint16
	length uint16
	ahn    uint16
	srcQPN uint16
	imm    uint32
	tail   work.GID // the sender's GID, or the upper half of a write's length
}

// The fields of entry.head.
const (
	statusShift    = 16
	headPhase      = 1 << 24
	headQueue      = 3 << 25
	headSendQueue  = 1 << 25
	headImm        = 1 << 27
	headOp         = 7 << 28
	headWrite      = uint32(work.KindWrite) << 28
	headUnasked    = 1 << 31
	unknownSender  = 0xffff // in entry.ahn
	doorbellArm    = 1 << 31
	doorbellSerial = 29 // the shift of the two-bit count of events
)

// CQ is a completion queue's ring.
type CQ struct {
	entries  []entry
	doorbell *uint32 // nil on a device that sends no notifications
	consumed uint32
	events   uint32
	fields   verbs.CreateCQWCFlags
	sgid     bool
}

// NewCQ takes over the ring in cfg.
func NewCQ(cfg *work.CQ) (*CQ, error) {
	attr := cfg.Ring
	if uintptr(attr.EntrySize) != unsafe.Sizeof(entry{}) || !countable(attr.NumEntries) || attr.Buffer == nil {
		return nil, unknownLayout("completion queue", attr.NumEntries, attr.EntrySize)
	}
	return &CQ{
		entries:  unsafe.Slice((*entry)(unsafe.Pointer(attr.Buffer)), attr.NumEntries),
		doorbell: attr.Doorbell,
		fields:   cfg.Fields,
		sgid:     cfg.SGID,
	}, nil
}

// Poll reads completions into dst and enters them in their ledgers. It passes over
// those of QPs that are gone.
func (q *CQ) Poll(ledgers work.Ledgers, dst []work.Completion) int {
	n, first, size := 0, q.consumed, uint32(len(q.entries))
	for n < len(dst) {
		lap := q.entries[q.consumed&(size-1):]
		lap = lap[:min(len(lap), len(dst)-n)]
		// The phase is 1 on the first lap, and flips with each.
		var phase uint32
		if q.consumed&size == 0 {
			phase = headPhase
		}
		ready := 0
		for ready < len(lap) && atomic.LoadUint32(&lap[ready].head)&headPhase == phase {
			ready++
		}
		if ready == 0 {
			break
		}
		// One barrier orders all those phase bits before all their entries.
		readBarrier()
		observe()
		q.consumed += uint32(ready)
		n += q.read(ledgers, lap[:ready], dst[n:])
	}
	if q.consumed != first {
		q.ring(0)
	}
	return n
}

// read turns entries into completions, and returns how many it kept.
func (q *CQ) read(ledgers work.Ledgers, entries []entry, dst []work.Completion) int {
	n := 0
	for i := 0; i < len(entries); i++ {
		e := &entries[i]
		dir := work.Recvs
		if e.head&headQueue == headSendQueue {
			dir = work.Sends
		}
		l := ledgers.Find(uint32(e.qpn), dir)
		if l == nil {
			continue
		}
		var id uint64
		if e.head&headUnasked == 0 {
			index := uint16(e.head) ^ l.Stamp
			if int(index) >= len(l.IDs) {
				continue
			}
			id = l.IDs[index]
			*place(l.Tickets, l.Done+l.Depth) = index
			l.Done++
		}
		c := &dst[n]
		n++
		*c = work.Completion{}
		c.ID, c.QPN = id, l.QPN
		if vendorErr := uint8(e.head >> statusShift); vendorErr != 0 {
			c.VendorErr, c.Status = uint32(vendorErr), work.Statuses[vendorErr]
		}
		switch {
		case dir == work.Recvs:
			if q.readArrival(c, e); c.HasSGID || c.Opcode != verbs.WCRecv {
				continue // readAlike does not compare tails
			}
		case e.head&headOp == headWrite:
			c.Opcode = verbs.WCRDMAWrite
		default:
			c.Opcode = verbs.WCSend
		}
		if i+1 < len(entries) && entries[i+1].qpn == e.qpn {
			alike := readAlike(l, entries[i:], dst[n-1:])
			i, n = i+alike, n+alike
		}
	}
	return n
}

// readAlike reads on from entries[0], which gave dst[0], for as long as the entries
// differ from it in nothing but their tickets, as those of a batch mostly do. It returns
// how many more it read.
func readAlike(l *work.Ledger, entries []entry, dst []work.Completion) int {
	ids, tickets, next := l.IDs, l.Tickets, l.Done+l.Depth-1
	words := entries[0].words()
	first, second := words[0]&^math.MaxUint16|uint64(l.Stamp), words[1]
	dst = dst[:len(entries)]
	i := 1
	for ; i < len(entries); i++ {
		words := entries[i].words()
		index := words[0] ^ first // any other difference makes this too large
		if index >= uint64(len(ids)) || words[1] != second {
			break
		}
		dst[i] = dst[0]
		dst[i].ID = ids[index]
		*place(tickets, next+uint32(i)) = uint16(index)
	}
	l.Done += uint32(i - 1)
	return i - 1
}

// words returns all of e but its tail.
func (e *entry) words() *[2]uint64 { return (*[2]uint64)(unsafe.Pointer(e)) }

// readArrival fills what only a receive has, leaving out the fields that the CQ
// was created without, as the provider path must.
func (q *CQ) readArrival(c *work.Completion, e *entry) {
	length := uint32(e.length)
	c.Opcode = verbs.WCRecv
	if e.head&headOp == headWrite {
		c.Opcode = verbs.WCRecvRDMAWithImm
		c.Unsolicited = e.head&headUnasked != 0
		length |= uint32(e.tail[0])<<16 | uint32(e.tail[1])<<24
	} else if q.sgid && e.ahn == unknownSender && c.VendorErr == 0 {
		c.SGID, c.HasSGID = e.tail, true
	}
	if e.head&headImm != 0 {
		c.Flags = verbs.WCWithImm
		if q.fields&verbs.WCExWithImm != 0 {
			c.Imm = e.imm
		}
	}
	if q.fields&verbs.WCExWithByteLen != 0 {
		c.ByteLen = length
	}
	if q.fields&verbs.WCExWithSrcQP != 0 {
		c.SrcQPN = uint32(e.srcQPN)
	}
	if q.fields&verbs.WCExWithSLID != 0 {
		c.SrcAHN = e.ahn
	}
}

// Arm asks for an event at the next completion.
func (q *CQ) Arm() { q.ring(doorbellArm) }

// CountEvent notes that an event was read. The device honours an arm only if it
// carries the count of the events so far.
func (q *CQ) CountEvent() { q.events++ }

func (q *CQ) ring(arm uint32) {
	if q.doorbell != nil {
		ring(q.doorbell, uint32(uint16(q.consumed))|q.events&3<<doorbellSerial|arm)
	}
}
