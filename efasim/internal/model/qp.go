//go:build linux

package model

import (
	"math"
	"math/bits"
	"sync/atomic"
	"syscall"

	"github.com/efa-go/verbs"
	"github.com/efa-go/verbs/efasim/internal/abi"
	"github.com/efa-go/verbs/efasim/internal/ring"
)

// queue is a send or receive ring.
type queue struct {
	doorbell *atomic.Uint32
	taken    uint16
	depth    uint32 // a power of two, or 0
	size     uint32 // of an entry
	entries  []byte
	cq       subCQ
}

// posted is how many entries the doorbell says are waiting.
func (w *queue) posted() uint32 { return uint32(uint16(w.doorbell.Load()) - w.taken) }

func (w *queue) take() []byte {
	offset := uint32(w.taken) & (w.depth - 1) * w.size
	w.taken++
	return w.entries[offset : offset+w.size]
}

func (w *queue) reset() {
	w.doorbell.Store(0)
	w.taken = 0
}

// QPConfig describes a QP.
type QPConfig struct {
	UD, Unsolicited  bool
	RequestID64      bool
	SQDepth, SQBytes uint32
	RQDepth, RQBytes uint32 // a receive takes one descriptor for each SGE

	// OnAsyncEvent may be nil.
	OnAsyncEvent func(verbs.EventType)
}

// QPRings is a QP's memory, zeroed, and at least as large as its config says.
type QPRings struct {
	SQ, RQ                 []byte
	SQDoorbell, RQDoorbell *atomic.Uint32
}

// QPNumbers is what the card gives a new QP.
type QPNumbers struct{ Num, SendSubCQ, RecvSubCQ uint16 }

type qp struct {
	sq, rq queue
	*Card
	pd           *pd
	num          uint16
	slot         uint16 // in the device's table
	onAsyncEvent func(verbs.EventType)

	ud, unsolicited, id64 bool
	counters              [abi.NumCounterOps]*counter

	state     verbs.QPState
	qkey, psn uint32
	rnrRetry  uint8
	broken    bool // a doorbell or the RQ held garbage; a reset clears it

	phaseShift, phaseKnown bool
	fetched                uint64 // counts its requests, to seed the shuffle of each
	outstanding            uint32
	failures               []ring.Status
	withdrawn              []ring.Completion // of requests that a move to ERR stopped, until they are flushed
	ready                  fifo              // this QP's requests that can run now
	waiters                fifo              // any QP's requests that need a receive here
}

// CreateQP makes a QP in RESET.
func (c *Card) CreateQP(pdNum, sendCQNum, recvCQNum uint16, config QPConfig, rings QPRings) (QPNumbers, error) {
	d := c.dev
	sendCQ, recvCQ := d.cqs.get(sendCQNum), d.cqs.get(recvCQNum)
	q := &qp{
		Card: c, pd: d.pds.get(pdNum), onAsyncEvent: config.OnAsyncEvent,
		ud: config.UD, unsolicited: config.Unsolicited, id64: config.RequestID64,
		state: verbs.QPStateReset, rnrRetry: rnrForever, phaseKnown: true,
		sq: queue{doorbell: rings.SQDoorbell, entries: rings.SQ, depth: config.SQDepth, size: config.SQBytes / max(1, config.SQDepth)},
		rq: queue{doorbell: rings.RQDoorbell, entries: rings.RQ, depth: when(config.RQDepth > 0, config.RQBytes/ring.RecvDescSize), size: ring.RecvDescSize},
	}
	if q.pd == nil || sendCQ == nil || recvCQ == nil || !q.fits(&config) {
		return QPNumbers{}, syscall.EINVAL
	}
	if err := d.addQP(q); err != nil {
		return QPNumbers{}, err
	}
	maxArrivals := max(config.RQDepth, when[uint32](q.unsolicited, math.MaxUint32))
	q.sq.cq = sendCQ.attach(q.sq.depth)
	q.rq.cq = recvCQ.attach(maxArrivals)
	q.pd.users++
	c.qps = append(c.qps, q)
	return QPNumbers{Num: q.num, SendSubCQ: q.sq.cq.index, RecvSubCQ: q.rq.cq.index}, nil
}

// fits reports whether the card can serve a QP of this shape.
func (q *qp) fits(config *QPConfig) bool {
	d := q.dev
	sizeOK := q.sq.size == ring.RequestSize || q.sq.size == ring.WideRequestSize && d.WideRequests || q.sq.depth == 0
	return sizeOK && config.SQBytes <= q.MaxSQBytes() && q.rq.depth <= uint32(d.MaxRQDepth) && q.rq.depth >= config.RQDepth &&
		bits.OnesCount32(q.sq.depth) <= 1 && bits.OnesCount32(q.rq.depth) <= 1 && (d.UnsolicitedWriteRecv || !q.unsolicited)
}

// slotBits is how many low bits of a QP's number give its slot.
func (d *device) slotBits() int { return bits.Len(uint(d.MaxQP - 1)) }

// addQP gives a QP the lowest free slot, and a number.
func (d *device) addQP(q *qp) (err error) {
	if q.slot, err = d.qps.add(q, d.MaxQP); err != nil {
		return err
	}
	if int(q.slot) == len(d.qpUses) {
		d.qpUses = append(d.qpUses, 0)
	}
	q.num = q.slot | when(q.cfg.NewQPNumbers, d.qpUses[q.slot]<<d.slotBits())
	d.qpUses[q.slot]++
	return nil
}

// qp returns the QP with that number, or nil.
func (d *device) qp(num uint16) *qp {
	if q := d.qps.get(num & (1<<d.slotBits() - 1)); q != nil && q.num == num {
		return q
	}
	return nil
}

// findQP takes a number of any width.
func (d *device) findQP(num uint32) (*qp, error) {
	if q := d.qp(uint16(num)); q != nil && num <= math.MaxUint16 {
		return q, nil
	}
	return nil, syscall.EINVAL
}

// DestroyQP destroys a QP in any state.
func (c *Card) DestroyQP(num uint32) error {
	q, err := c.dev.findQP(num)
	if err == nil {
		q.free()
	}
	return err
}

func (q *qp) free() {
	q.failWaiters(ring.NoSuchQP)
	if q.cfg.FlushAtDestroy && q.state != verbs.QPStateReset {
		q.flush()
	} else {
		q.withdraw()
	}
	q.dev.qps[q.slot] = nil
	q.qps = without(q.qps, q)
	q.pd.users--
	q.sq.cq.detach()
	q.rq.cq.detach()
	for _, k := range q.counters {
		if k != nil {
			k.users--
		}
	}
}
