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

type qp struct {
	sq, rq queue
	users  // none
	eventSource
	*context
	pd      *pd
	num     uint16
	slot    uint16  // in the device's table
	mapping mapping // a page of doorbells, the SQ, the RQ
	granted abi.QPCap

	ud, unsolicited, id64 bool
	counters              [abi.NumCounterOps]*counter

	state     verbs.QPState
	qkey, psn uint32
	rnrRetry  uint8
	broken    bool // by garbage in a doorbell or in the RQ, until it is reset

	phaseShift, phaseKnown bool
	fetched                uint64 // ever; orders the shuffle
	outstanding            uint32
	failures               []ring.Status
	withdrawn              []ring.Completion // by a move to ERR, and not yet flushed
	ready                  fifo              // this QP's requests that can run now
	waiters                fifo              // any QP's requests that need a receive here
}

func (c *command) createQP() error {
	var req abi.CreateQP
	var efa abi.EFACreateQP
	c.In(abi.AttrCoreIn, &req)
	c.DriverIn(&efa, abi.EFACreateQPMin)
	p, noPD := find[*pd](c, req.PD)
	sendCQ, noSendCQ := find[*cq](c, req.SendCQ)
	recvCQ, noRecvCQ := find[*cq](c, req.RecvCQ)
	if noPD != nil || noSendCQ != nil || noRecvCQ != nil {
		return syscall.EINVAL
	}
	q, err := c.checkQP(&req, &efa)
	if err != nil {
		return err
	}
	if err := c.dev.addQP(q); err != nil {
		return err
	}
	resp, err := q.place()
	if err != nil {
		c.dev.qps[q.slot] = nil
		return err
	}
	q.pd, q.sq.cq, q.rq.cq = p, sendCQ.attach(q.sq.depth), recvCQ.attach(q.maxArrivals())
	resp.SendSubCQ, resp.RecvSubCQ = q.sq.cq.index, q.rq.cq.index
	p.users++
	c.qps = append(c.qps, q)
	c.notef(" %d, %s, for %d requests and %d receives", q.num, [...]string{"SRD", "UD"}[when(q.ud, 1)], req.Cap.SendWR, req.Cap.RecvWR)
	c.Out(abi.AttrCoreOut, abi.CreateQPResp{Handle: c.add(q), Num: uint32(q.num), Cap: req.Cap})
	c.Out(abi.AttrDriverOut, resp)
	return nil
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
	q.num = q.slot | when(q.cfg.RenumberQPs, d.qpUses[q.slot]<<d.slotBits())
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

// maxArrivals is the most unread completions that the QP's receive side can have.
func (q *qp) maxArrivals() uint32 {
	return max(q.granted.RecvWR, when[uint32](q.unsolicited, math.MaxUint32))
}

func (c *command) checkQP(req *abi.CreateQP, efa *abi.EFACreateQP) (*qp, error) {
	d, want, kind := c.dev, req.Cap, verbs.QPType(req.Type)
	flags := uint16(when(d.UnsolicitedWriteRecv, abi.QPWithUnsolicited) | when(d.RequestID64, abi.QPWithRequestID64))
	switch {
	case want.SendWR > uint32(d.MaxSQDepth), want.RecvWR > uint32(d.MaxRQDepth),
		want.SendSGE > ring.MaxSendSGE, want.RecvSGE > maxRecvSGE, want.Inline > uint32(d.maxInline()),
		efa.Mask != 0, efa.Reserved != [5]byte{}:
		return nil, syscall.EINVAL
	case req.HasSRQ != 0, efa.Flags&^flags != 0,
		kind != verbs.QPTypeUD && (kind != verbs.QPTypeDriver || efa.Type != uint32(verbs.EFAQPDriverTypeSRD)):
		return nil, syscall.EOPNOTSUPP
	}
	q := &qp{
		context: c.context, granted: want, eventSource: eventSource{userHandle: req.UserHandle},
		ud: kind == verbs.QPTypeUD, unsolicited: efa.Flags&abi.QPWithUnsolicited != 0, id64: efa.Flags&abi.QPWithRequestID64 != 0,
		state: verbs.QPStateReset, rnrRetry: rnrForever, phaseKnown: true,
		sq: queue{depth: want.SendWR, size: efa.SQBytes / max(1, want.SendWR)},
		rq: queue{depth: when(want.RecvWR > 0, efa.RQBytes/ring.RecvDescSize), size: ring.RecvDescSize},
	}
	sizeOK := q.sq.size == ring.RequestSize || q.sq.size == ring.WideRequestSize && d.WideRequests || q.sq.depth == 0
	if !sizeOK || efa.SQBytes > d.maxSQBytes() || q.rq.depth > uint32(d.MaxRQDepth) || q.rq.depth < want.RecvWR ||
		bits.OnesCount32(q.sq.depth) > 1 || bits.OnesCount32(q.rq.depth) > 1 {
		return nil, syscall.EINVAL
	}
	return q, nil
}

func (q *qp) place() (resp abi.EFACreateQPResp, err error) {
	const cacheLine = 64
	sqSize, rqSize := pageAlign(uint64(q.sq.depth*q.sq.size)), pageAlign(uint64(q.rq.depth*q.rq.size))
	if q.mapping, err = q.allocate(pageSize + sqSize + rqSize); err != nil {
		return resp, err
	}
	mem, key, doorbell := q.mapping.mem, q.mapping.key, doorbellOffset(q.num)
	q.sq.doorbell, q.sq.entries = word(mem, doorbell), mem[pageSize:][:sqSize]
	q.rq.doorbell, q.rq.entries = word(mem, doorbell+cacheLine), mem[pageSize+sqSize:]
	return abi.EFACreateQPResp{
		SQDoorbellKey: key, SQDoorbellOffset: uint32(doorbell), SQKey: key + pageSize,
		RQDoorbellKey: key, RQDoorbellOffset: uint32(doorbell + cacheLine), RQKey: key + pageSize + sqSize, RQSize: rqSize,
	}, nil
}

func (c *command) queryQP() error {
	const supported = verbs.QPAttrState | verbs.QPAttrPKeyIndex | verbs.QPAttrPort | verbs.QPAttrQKey |
		verbs.QPAttrSQPSN | verbs.QPAttrCap | verbs.QPAttrRNRRetry
	var req abi.Target
	c.In(abi.AttrCoreIn, &req)
	q, err := find[*qp](c, req.Handle)
	if err != nil {
		return err
	}
	c.notef(" %d", q.num)
	if verbs.QPAttrMask(req.Mask)&^supported != 0 {
		return syscall.EOPNOTSUPP
	}
	c.Out(abi.AttrCoreOut, abi.QueryQPResp{
		Cap: q.granted, QKey: q.qkey, PSN: q.psn, State: uint8(q.state), Port: onlyPort, RNRRetry: q.rnrRetry,
		Draining: when[uint8](q.state == verbs.QPStateSQD && q.outstanding > 0, 1),
	})
	return nil
}

func (c *command) destroyQP() error {
	var req abi.Target
	c.In(abi.AttrCoreIn, &req)
	q, err := destroy[*qp](c, req.Handle)
	if err != nil {
		return err
	}
	c.Out(abi.AttrCoreOut, q.reported(c.context))
	return nil
}

func (q *qp) free() {
	q.turnAway(ring.NoSuchQP)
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
	q.mapping.free()
}
