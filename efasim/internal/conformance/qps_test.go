//go:build linux && cgo

package conformance

import (
	"fmt"
	"strings"

	"github.com/efa-go/verbs"
)

type qpConfig struct {
	verbs.QPInitAttrEx
	efa verbs.EFAQPInitAttr
}

func ud(c *qpConfig) { c.QPType = verbs.QPTypeUD }

func (d *device) createQP(edits ...func(*qpConfig)) (*verbs.QP, error) {
	c := qpConfig{QPInitAttrEx: verbs.QPInitAttrEx{
		QPType: verbs.QPTypeDriver, PD: d.pd, SendCQ: d.cq, RecvCQ: d.cq,
		Cap:      verbs.QPCap{MaxSendWR: 20, MaxRecvWR: 20, MaxSendSGE: 1, MaxRecvSGE: 1},
		CompMask: verbs.QPInitAttrPD | verbs.QPInitAttrSendOpsFlags, SendOpsFlags: verbs.QPExWithSend,
	}}
	for _, edit := range edits {
		edit(&c)
	}
	if c.QPType == verbs.QPTypeDriver {
		return verbs.EFACreateQPEx(d.ctx, &c.QPInitAttrEx, &c.efa, sizeOf(&c.efa))
	}
	return verbs.CreateQPEx(d.ctx, &c.QPInitAttrEx)
}

func query(qp *verbs.QP) string {
	var attr verbs.QPAttr
	err := verbs.QueryQP(qp, &attr, verbs.QPAttrState, new(verbs.QPInitAttr))
	attr.Cap = verbs.QPCap{} // createEachQP has shown it
	return fields(err, &attr)
}

func (d *device) createEachQP() {
	for _, c := range []struct {
		name string
		edit func(*qpConfig)
	}{
		{"the usual", func(*qpConfig) {}},
		{"type UD", ud},
		{"type RC", func(c *qpConfig) { c.QPType = verbs.QPTypeRC }},
		{"another driver type", func(c *qpConfig) { c.efa.DriverQPType = 1 }},
		{"all requests signaled", func(c *qpConfig) { c.SQSigAll = 1 }},
		{"no SQ", func(c *qpConfig) { c.Cap.MaxSendWR = 0 }},
		{"no RQ", func(c *qpConfig) { c.Cap.MaxRecvWR = 0 }},
		{"the deepest queues", func(c *qpConfig) {
			c.Cap.MaxSendWR = d.attr.MaxSQWR
			c.Cap.MaxRecvWR = d.attr.MaxRQWR
		}},
		{"too deep an SQ", func(c *qpConfig) { c.Cap.MaxSendWR = d.attr.MaxSQWR + 1 }},
		{"too deep an RQ", func(c *qpConfig) { c.Cap.MaxRecvWR = d.attr.MaxRQWR + 1 }},
		{"too many descriptors in the RQ", func(c *qpConfig) {
			c.Cap.MaxRecvWR = d.attr.MaxRQWR
			c.Cap.MaxRecvSGE = 2
		}},
		{"the most SGEs", func(c *qpConfig) {
			c.Cap.MaxSendSGE = 2
			c.Cap.MaxRecvSGE = 3
		}},
		{"3 send SGEs", func(c *qpConfig) { c.Cap.MaxSendSGE = 3 }},
		{"4 receive SGEs", func(c *qpConfig) { c.Cap.MaxRecvSGE = 4 }},
		{"32 inline bytes", func(c *qpConfig) { c.Cap.MaxInlineData = 32 }},
		{"33 inline bytes", func(c *qpConfig) { c.Cap.MaxInlineData = 33 }},
		{"81 inline bytes", func(c *qpConfig) { c.Cap.MaxInlineData = 81 }},
		{"RDMA read", func(c *qpConfig) { c.SendOpsFlags |= verbs.QPExWithRDMARead }},
		{"RDMA write", func(c *qpConfig) { c.SendOpsFlags |= verbs.QPExWithRDMAWrite }},
		{"unsolicited writes", func(c *qpConfig) { c.efa.Flags = verbs.EFAQPFlagsUnsolicitedWriteRecv }},
		{"a service level", func(c *qpConfig) { c.efa.SL = 8 }},
	} {
		qp, err := d.createQP(c.edit)
		if err != nil {
			d.call(err, "create a QP with %s", c.name)
			continue
		}
		var granted verbs.QPInitAttr
		d.note(fields(verbs.QueryQP(qp, new(verbs.QPAttr), verbs.QPAttrCap, &granted), &granted), "create a QP with %s", c.name)
		check(verbs.DestroyQP(qp))
	}
}

const (
	initMask = verbs.QPAttrPKeyIndex | verbs.QPAttrPort | verbs.QPAttrQKey
	allMask  = verbs.QPAttrRateLimit<<1 - 1
)

// required gives the attributes that a move to a state needs, from the one before it.
var required = map[verbs.QPState]verbs.QPAttrMask{verbs.QPStateInit: initMask, verbs.QPStateRTS: verbs.QPAttrSQPSN}

var states = []verbs.QPState{verbs.QPStateReset, verbs.QPStateInit, verbs.QPStateRTR, verbs.QPStateRTS, verbs.QPStateSQD, verbs.QPStateErr}

func attrFor(from, to verbs.QPState) *verbs.QPAttr {
	path := verbs.AHAttr{PortNum: 1}
	return &verbs.QPAttr{
		QPState: to, CurQPState: from, PortNum: 1, QKey: qkey, SQPSN: 5, RNRRetry: 3, AHAttr: path, AltAHAttr: path, AltPortNum: 1,
	}
}

// moveTo takes a QP through RESET to a state.
func moveTo(qp *verbs.QP, to verbs.QPState) {
	for _, state := range states {
		if state <= to {
			check(verbs.ModifyQP(qp, attrFor(0, state), verbs.QPAttrState|required[state]))
		}
	}
}

// stateMachine tries every move: with the attributes that it needs, and then with
// each attribute added to those or taken from them.
func (d *device) stateMachine() {
	for name, qp := range sorted(map[string]*verbs.QP{"SRD": must(d.createQP()), "UD": must(d.createQP(ud))}) {
		for _, from := range states {
			moveTo(qp, from)
			d.note(query(qp), "query %s in %v", name, from)
			for to := range verbs.QPStateErr + 2 {
				d.note(tryMasks(qp, from, to), "move %s from %v to %v", name, from, to)
			}
		}
		check(verbs.DestroyQP(qp))
	}
}

func tryMasks(qp *verbs.QP, from, to verbs.QPState) string {
	mask := verbs.QPAttrState
	if to == from+1 {
		mask |= required[to]
	}
	try := func(mask verbs.QPAttrMask) string {
		err := verbs.ModifyQP(qp, attrFor(from, to), mask)
		if err == nil {
			moveTo(qp, from)
		}
		return outcome(err)
	}
	plain := try(mask)
	toggled := map[string]verbs.QPAttrMask{}
	for bit := verbs.QPAttrState; bit < allMask; bit <<= 1 {
		toggled[try(mask^bit)] |= bit
	}
	return plain + ", and with one bit toggled " + strings.TrimPrefix(fmt.Sprintf("%#v", toggled), fmt.Sprintf("%T", toggled))
}

func (d *device) modifyAttributes() {
	const reset, initial, rtr, rts, sqd = verbs.QPStateReset, verbs.QPStateInit, verbs.QPStateRTR, verbs.QPStateRTS, verbs.QPStateSQD
	const state, current = verbs.QPAttrState, verbs.QPAttrCurState
	for _, c := range []struct {
		name     string
		from, to verbs.QPState
		mask     verbs.QPAttrMask
		edit     func(*verbs.QPAttr)
	}{
		{"port 0", reset, initial, state | initMask, func(a *verbs.QPAttr) { a.PortNum = 0 }},
		{"port 2", reset, initial, state | initMask, func(a *verbs.QPAttr) { a.PortNum = 2 }},
		{"pkey 1", reset, initial, state | initMask, func(a *verbs.QPAttr) { a.PKeyIndex = 1 }},
		{"the highest ordinary qkey", reset, initial, state | initMask, func(a *verbs.QPAttr) { a.QKey = 1<<31 - 1 }},
		{"a privileged qkey", reset, initial, state | initMask, func(a *verbs.QPAttr) { a.QKey = 1 << 31 }},
		{"a privileged qkey and no such state", reset, 9, state | initMask, func(a *verbs.QPAttr) { a.QKey = 1 << 31 }},
		{"a path on port 0", initial, rtr, state | verbs.QPAttrAV, func(a *verbs.QPAttr) { a.AHAttr.PortNum = 0 }},
		{"a PSN of 32 bits", rtr, rts, state | verbs.QPAttrSQPSN, func(a *verbs.QPAttr) { a.SQPSN = 1<<32 - 1 }},
		{"3 RNR retries", rtr, rts, state | verbs.QPAttrSQPSN | verbs.QPAttrRNRRetry, func(*verbs.QPAttr) {}},
		{"8 RNR retries", rtr, rts, state | verbs.QPAttrSQPSN | verbs.QPAttrRNRRetry, func(a *verbs.QPAttr) { a.RNRRetry = 8 }},
		{"no attribute", rts, rts, 0, func(*verbs.QPAttr) {}},
		{"a qkey alone", rts, rts, verbs.QPAttrQKey, func(a *verbs.QPAttr) { a.QKey = 77 }},
		{"a wrong current state", rts, rts, state | current, func(a *verbs.QPAttr) { a.CurQPState = sqd }},
		{"a wrong current state and no new one", initial, rts, current | verbs.QPAttrQKey, func(a *verbs.QPAttr) { a.CurQPState = rts }},
		{"no such current state", rts, rts, state | current | verbs.QPAttrTimeout, func(a *verbs.QPAttr) { a.CurQPState = 9 }},
	} {
		qp := must(d.createQP())
		moveTo(qp, c.from)
		attr := attrFor(c.from, c.to)
		c.edit(attr)
		d.call(verbs.ModifyQP(qp, attr, c.mask), "modify with %s", c.name)
		d.note(query(qp), "query after %s", c.name)
		d.call(verbs.ModifyQP(qp, attrFor(0, rtr), state), "move to RTR after %s", c.name)
		check(verbs.DestroyQP(qp))
	}

	qp := must(d.createQP())
	var results []string
	for bit := verbs.QPAttrState; bit < allMask; bit <<= 1 {
		results = append(results, outcome(verbs.QueryQP(qp, new(verbs.QPAttr), bit, new(verbs.QPInitAttr))))
	}
	d.note(strings.Join(results, " "), "query each attribute of a QP")
	check(verbs.DestroyQP(qp))
}
