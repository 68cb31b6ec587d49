package ring

import (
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

// Poll reads completions into dst and enters them in their ledgers. It passes
// over those of QPs that are gone.
func (q *CQ) Poll(ledgers work.Ledgers, dst []work.Completion) int {
	n := 0
	for n == 0 {
		ready := q.ready(uint32(min(len(dst), len(q.entries))))
		if ready == 0 {
			break
		}
		// One barrier orders all the phase bits before all the entries.
		readBarrier()
		observe()
		n = q.read(ledgers, dst[:ready])
		q.ring(0)
	}
	return n
}

// ready counts the entries that the device has written, up to limit.
func (q *CQ) ready(limit uint32) uint32 {
	entries, size := q.entries, uint32(len(q.entries))
	for n := range limit {
		// The phase is 1 on the first lap, and flips with each.
		at := q.consumed + n
		if (atomic.LoadUint32(&entries[at&(size-1)].head)&headPhase != 0) != (at&size == 0) {
			return n
		}
	}
	return limit
}

// read consumes len(dst) entries, and returns how many it kept.
func (q *CQ) read(ledgers work.Ledgers, dst []work.Completion) int {
	entries, first, n := q.entries, q.consumed, 0
	q.consumed += uint32(len(dst))
	for i := range uint32(len(dst)) {
		e := &entries[(first+i)&uint32(len(entries)-1)]
		head, qpn := e.head, uint32(e.qpn)
		dir := work.Recvs
		if head&headQueue == headSendQueue {
			dir = work.Sends
		}
		ledger := ledgers.Find(qpn, dir)
		if ledger == nil {
			continue
		}
		var id uint64
		if head&headUnasked == 0 {
			var known bool
			if id, known = ledger.Redeem(uint16(head)); !known {
				continue
			}
		}
		c := &dst[n]
		n++
		*c = work.Completion{}
		c.ID, c.QPN = id, qpn
		if vendorErr := uint8(head >> statusShift); vendorErr != 0 {
			c.VendorErr, c.Status = uint32(vendorErr), statuses[vendorErr]
		}
		switch {
		case dir == work.Recvs:
			q.readArrival(c, e)
		case head&headOp == headWrite:
			c.Opcode = verbs.WCRDMAWrite
		default:
			c.Opcode = verbs.WCSend
		}
	}
	return n
}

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
