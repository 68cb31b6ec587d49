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
	statusShift     = 16
	headStatus      = 0xff << statusShift
	headPhase       = 1 << 24
	headQueue       = 3 << 25
	headSendQueue   = 1 << 25
	headImm         = 1 << 27
	headOp          = 7 << 28
	headWrite       = uint32(work.KindWrite) << 28
	headUnsolicited = 1 << 31
	// notPlainSend has the bits that must equal headSendQueue in a send that succeeded.
	notPlainSend   = headStatus | headQueue | headUnsolicited
	headAndQPN     = 1<<48 - 1 // of an entry's first word
	unknownSender  = 0xffff    // in entry.ahn
	doorbellArm    = 1 << 31
	doorbellSerial = 29 // the shift of the two-bit count of events
)

// CQ is a completion queue's ring.
type CQ struct {
	entries  []entry
	next     uint32 // an index into entries
	phase    uint32 // headPhase at first, and flipped at each wrap
	consumed uint16
	sgid     bool
	events   uint32  // the count of events read, shifted by doorbellSerial
	doorbell *uint32 // nil on a device that sends no notifications
	queues   work.QueueTable
	fields   verbs.CreateCQWCFlags

	// Foreign counts the entries that were skipped because their QP is not in queues.
	Foreign int
}

// NewCQ takes over the ring in cfg, whose completions belong to queues.
func NewCQ(cfg *work.CQ, queues work.QueueTable) (CQ, error) {
	attr := cfg.Ring
	if uintptr(attr.EntrySize) != unsafe.Sizeof(entry{}) || !validDepth(attr.NumEntries) || attr.Buffer == nil {
		return CQ{}, unknownLayout("completion queue", attr.NumEntries, attr.EntrySize)
	}
	return CQ{
		entries:  unsafe.Slice((*entry)(unsafe.Pointer(attr.Buffer)), attr.NumEntries),
		phase:    headPhase,
		queues:   queues,
		doorbell: attr.Doorbell,
		fields:   cfg.Fields,
		sgid:     cfg.SGID,
	}, nil
}

// Empty reports whether the device has written no completion that is still unread.
func (q *CQ) Empty() bool {
	return atomic.LoadUint32(&at(unsafe.SliceData(q.entries), q.next).head)&headPhase != q.phase
}

// Consumed counts the entries that have been read.
func (q *CQ) Consumed() uint16 { return q.consumed }

// PollSends is a faster Poll for a ring that is not Empty. It stops at the ring's end, and
// at the first completion that is not a success of a live send queue. Nearly all are that
// on a sender's CQ.
func (q *CQ) PollSends(dst []work.Completion) int {
	n := readSends(q, (*completion)(unsafe.SliceData(dst)), len(dst))
	observe()
	return n
}

// Poll reads completions into dst, and counts them in their queues. It skips those
// of QPs that are gone or foreign.
func (q *CQ) Poll(dst []work.Completion) (n int) {
	for n < len(dst) && !q.Empty() {
		first := &q.entries[q.next]
		ready := countWritten(first, uint32(min(len(q.entries)-int(q.next), len(dst)-n)), q.phase)
		observe()
		n += int(q.read(first, &dst[n], ready))
		q.consumed += uint16(ready)
		q.next += ready
		if int(q.next) == len(q.entries) {
			q.next = 0
			q.phase ^= headPhase
		}
		q.ring(0)
	}
	return n
}

// release frees a request's index, and returns the program's id for it.
func release(queue *work.Queue, index uint32) uint64 {
	*at(queue.Pool.Free, queue.Limit&queue.Pool.Mask) = uint16(index)
	queue.Limit++
	return *at(queue.Pool.IDs, index)
}

// read turns count entries of any kind into completions, and returns how many it kept.
func (q *CQ) read(first *entry, dst *work.Completion, count uint32) (n uint32) {
	for i := uint32(0); i < count; i++ {
		e := at(first, i)
		dir := work.Recvs
		if e.head&headQueue == headSendQueue {
			dir = work.Sends
		}
		queue := q.queues.Find(uint32(e.qpn), dir)
		if queue == nil {
			q.Foreign++
			continue
		}
		var id uint64
		if e.head&headUnsolicited == 0 {
			index := e.head&math.MaxUint16 ^ queue.Pool.Generation
			if index > queue.Pool.Mask {
				continue
			}
			id = release(queue, index)
		}
		c := at(dst, n)
		n++
		*c = work.Completion{}
		c.ID = id
		c.QPN = queue.QPN
		if vendorErr := uint8(e.head >> statusShift); vendorErr != 0 {
			c.VendorErr = uint32(vendorErr)
			c.Status = work.Statuses[vendorErr]
		}
		switch {
		case dir == work.Recvs:
			q.readArrival(c, e)
			if c.HasSGID || c.Opcode != verbs.WCRecv {
				continue // readAlike does not compare tails
			}
		case e.head&headOp == headWrite:
			c.Opcode = verbs.WCRDMAWrite
		default:
			c.Opcode = verbs.WCSend
		}
		if i+1 < count && at(e, 1).qpn == e.qpn {
			alike := readAlike(queue, e, c, count-i-1)
			i += alike
			n += alike
		}
	}
	return n
}

// readAlike reads the entries after e for as long as they differ from it only in their
// request ids, as those of a batch mostly do. model is e's completion, and a copy with the new
// id is stored after it for each. It returns how many it read, up to limit.
func readAlike(queue *work.Queue, e *entry, model *work.Completion, limit uint32) (n uint32) {
	first := e.words()[0]&^math.MaxUint16 | uint64(queue.Pool.Generation)
	second := e.words()[1]
	for c := model; n < limit; n++ {
		e = at(e, 1)
		index := e.words()[0] ^ first // any other difference makes this too large
		if index > uint64(queue.Pool.Mask) || e.words()[1] != second {
			break
		}
		c = at(c, 1)
		*c = *model
		c.ID = release(queue, uint32(index))
	}
	return n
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
		c.Unsolicited = e.head&headUnsolicited != 0
		length |= uint32(e.tail[0])<<16 | uint32(e.tail[1])<<24
	} else if q.sgid && e.ahn == unknownSender && c.VendorErr == 0 {
		c.SGID = e.tail
		c.HasSGID = true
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
func (q *CQ) CountEvent() { q.events = (q.events + 1<<doorbellSerial) & (3 << doorbellSerial) }

func (q *CQ) ring(arm uint32) {
	if q.doorbell != nil {
		ring(q.doorbell, uint32(q.consumed)|q.events|arm)
	}
}
