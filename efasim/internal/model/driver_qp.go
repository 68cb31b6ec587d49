//go:build linux

package model

import (
	"cmp"
	"syscall"

	"golang.org/x/sys/unix"

	"github.com/efa-go/verbs"
	"github.com/efa-go/verbs/efasim/internal/abi"
	"github.com/efa-go/verbs/efasim/internal/ring"
	"github.com/efa-go/verbs/efasim/internal/spec"
)

type userQP struct {
	eventSource
	num     uint32
	ud      bool
	granted abi.QPCap
	mapping mapping       // a page of doorbells, the SQ, the RQ
	state   verbs.QPState // as of the last modify; the card's may differ
}

func (c *command) createQP() error {
	var req abi.CreateQP
	var efa abi.EFACreateQP
	c.In(abi.AttrCoreIn, &req)
	c.DriverIn(&efa, abi.EFACreateQPMin)
	p, noPD := find[userPD](c, req.PD)
	sendCQ, noSendCQ := find[*userCQ](c, req.SendCQ)
	recvCQ, noRecvCQ := find[*userCQ](c, req.RecvCQ)
	if err := cmp.Or(noRecvCQ, noSendCQ, noPD); err != nil {
		return err
	}
	if err := c.checkQP(&req, &efa); err != nil {
		return err
	}
	q := &userQP{
		eventSource: eventSource{ctx: c.context, userHandle: req.UserHandle},
		ud:          verbs.QPType(req.Type) == verbs.QPTypeUD, granted: req.Cap, state: verbs.QPStateReset,
	}
	rings, resp, err := c.placeQP(q, &efa)
	if err != nil {
		return err
	}
	made, err := c.CreateQP(p.num, sendCQ.num, recvCQ.num, QPConfig{
		UD: q.ud, Unsolicited: efa.Flags&abi.QPWithUnsolicited != 0, RequestID64: efa.Flags&abi.QPWithRequestID64 != 0,
		SQDepth: req.Cap.SendWR, SQBytes: efa.SQBytes, RQDepth: req.Cap.RecvWR, RQBytes: efa.RQBytes, OnAsyncEvent: q.raise,
	}, rings)
	if err != nil {
		q.mapping.free()
		return err
	}
	q.num = uint32(made.Num)
	resp.SendSubCQ = made.SendSubCQ
	resp.RecvSubCQ = made.RecvSubCQ
	c.notef(" %d, %s, for %d requests and %d receives", q.num, [...]string{"SRD", "UD"}[when(q.ud, 1)], req.Cap.SendWR, req.Cap.RecvWR)
	c.Out(abi.AttrCoreOut, abi.CreateQPResp{Handle: c.add(q), Num: q.num, Cap: req.Cap})
	c.Out(abi.AttrDriverOut, resp)
	return nil
}

func (c *command) checkQP(req *abi.CreateQP, efa *abi.EFACreateQP) error {
	d, want, kind := c.dev, req.Cap, verbs.QPType(req.Type)
	flags := uint16(when(d.UnsolicitedWriteRecv, abi.QPWithUnsolicited) | when(d.RequestID64, abi.QPWithRequestID64))
	switch {
	case want.SendWR > uint32(d.MaxSQDepth), want.RecvWR > uint32(d.MaxRQDepth),
		want.SendSGE > ring.MaxSendSGE, want.RecvSGE > ring.MaxRecvSGE, want.Inline > uint32(d.maxInline()),
		efa.Mask != 0, efa.Reserved != [5]byte{}:
		return syscall.EINVAL
	case req.HasSRQ != 0, efa.Flags&^flags != 0,
		kind != verbs.QPTypeUD && (kind != verbs.QPTypeDriver || efa.Type != uint32(verbs.EFAQPDriverTypeSRD)):
		return syscall.EOPNOTSUPP
	}
	return nil
}

func (c *command) placeQP(q *userQP, efa *abi.EFACreateQP) (rings QPRings, resp abi.EFACreateQPResp, err error) {
	const cacheLine = 64
	sqSize, rqSize := pageAlign(uint64(efa.SQBytes)), pageAlign(uint64(efa.RQBytes))
	if q.mapping, err = c.allocate(pageSize + sqSize + rqSize); err != nil {
		return rings, resp, err
	}
	mem, key, doorbell := q.mapping.mem, q.mapping.key, doorbellOffset(c.dev.qps.count())
	rings = QPRings{
		SQDoorbell: word(mem, doorbell), SQ: mem[pageSize:][:sqSize],
		RQDoorbell: word(mem, doorbell+cacheLine), RQ: mem[pageSize+sqSize:],
	}
	return rings, abi.EFACreateQPResp{
		SQDoorbellKey: key, SQDoorbellOffset: uint32(doorbell), SQKey: key + pageSize,
		RQDoorbellKey: key, RQDoorbellOffset: uint32(doorbell + cacheLine), RQKey: key + pageSize + sqSize, RQSize: rqSize,
	}, nil
}

func (c *command) modifyQP() error {
	var req abi.ModifyQP
	c.In(abi.AttrCoreIn, &req)
	q, err := find[*userQP](c, req.Handle)
	if err != nil {
		return err
	}
	// The driver trusts the current state that the caller gives.
	mask, m := verbs.QPAttrMask(req.Mask), move{q.state, q.state}
	if mask&verbs.QPAttrCurState != 0 {
		m = move{verbs.QPState(req.CurState), verbs.QPState(req.CurState)}
	}
	mask &^= verbs.QPAttrCurState
	if mask&verbs.QPAttrState != 0 {
		m.to = verbs.QPState(req.State)
		mask |= verbs.QPAttrCurState
	}
	c.notef(" %d from %v to %v", q.num, m.from, m.to)
	if err := c.checkModify(q, &req, m); err != nil {
		return err
	}
	err = c.ModifyQP(q.num, QPChange{Mask: mask, From: m.from, QPAttr: QPAttr{State: m.to, QKey: req.QKey, PSN: req.PSN, RNRRetry: req.RNRRetry}})
	if err == nil {
		q.state = m.to
	}
	return err
}

// checkModify refuses as the kernel's core does, and then as the driver does.
func (c *command) checkModify(q *userQP, req *abi.ModifyQP, m move) error {
	const privilegedQKey = 1 << 31
	const standard = verbs.QPAttrDestQPN<<1 - 1
	const supported = verbs.QPAttrState | verbs.QPAttrCurState | verbs.QPAttrEnSQDAsyncNotify | verbs.QPAttrPKeyIndex |
		verbs.QPAttrPort | verbs.QPAttrQKey | verbs.QPAttrSQPSN | verbs.QPAttrRNRRetry
	mask, rule := verbs.QPAttrMask(req.Mask), moves[m]
	allowed := (verbs.QPAttrState | rule.required | rule.optional) &^ when(q.ud, verbs.QPAttrRNRRetry)
	switch {
	case mask&^standard != 0:
		return syscall.EOPNOTSUPP
	case mask&verbs.QPAttrPort != 0 && req.Port != onlyPort, mask&verbs.QPAttrAV != 0 && req.Path.Port != onlyPort,
		mask&verbs.QPAttrAltPath != 0, // which only InfiniBand has
		max(m.from, m.to) > verbs.QPStateErr:
		return syscall.EINVAL
	case mask&verbs.QPAttrQKey != 0 && req.QKey >= privilegedQKey && !c.client.proc.Capable(unix.CAP_NET_RAW):
		return syscall.EPERM
	case mask&^supported != 0:
		return syscall.EOPNOTSUPP
	case !m.legal(), mask&rule.required != rule.required, mask&^allowed != 0:
		return syscall.EINVAL
	case mask&verbs.QPAttrPKeyIndex != 0 && req.PKeyIndex != 0:
		return syscall.EOPNOTSUPP
	}
	return nil
}

func (c *command) queryQP() error {
	const supported = verbs.QPAttrState | verbs.QPAttrPKeyIndex | verbs.QPAttrPort | verbs.QPAttrQKey |
		verbs.QPAttrSQPSN | verbs.QPAttrCap | verbs.QPAttrRNRRetry
	var req abi.Target
	c.In(abi.AttrCoreIn, &req)
	q, err := find[*userQP](c, req.Handle)
	if err != nil {
		return err
	}
	c.notef(" %d", q.num)
	if verbs.QPAttrMask(req.Mask)&^supported != 0 {
		return syscall.EOPNOTSUPP
	}
	attr, draining, err := c.QueryQP(q.num)
	c.Out(abi.AttrCoreOut, abi.QueryQPResp{
		Cap: q.granted, QKey: attr.QKey, PSN: attr.PSN, State: uint8(attr.State), Port: onlyPort, RNRRetry: attr.RNRRetry,
		Draining: when[uint8](draining, 1), SignalAll: 1, // whatever the QP was made with
	})
	return err
}

func (c *command) destroyQP() error {
	var req abi.Target
	c.In(abi.AttrCoreIn, &req)
	q, err := destroy[*userQP](c, req.Handle)
	if err != nil {
		return err
	}
	c.Out(abi.AttrCoreOut, q.reported())
	return nil
}

func (q *userQP) destroy(ctx *context) error {
	defer q.mapping.free()
	return ctx.DestroyQP(q.num)
}

func (q *userQP) describe() spec.Object { return spec.Object{Kind: spec.KindQP, Num: q.num} }
