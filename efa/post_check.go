package efa

import "github.com/efa-go/verbs/internal/work"

// postRules is what a QP accepts, in the form that a post checks fastest.
type postRules struct {
	pd          *PD
	ops         uint32    // a bit for each Op
	implied     SendFlags // SendSignaled, if the QP signals all requests
	hints       ProcessingHints
	maxMessage  uint32
	maxRDMA     uint32
	maxInline   uint32
	maxSendSGEs uint8
	maxRecvSGEs uint8
	inlineWrite bool
	wide        bool // requests have 128 bytes

	last route
}

// route is the part of a request that seldom changes from one to the next. A post checks
// and encodes it only when it does.
type route struct {
	ah            *AH
	qpnAndQKey    uint64
	flagsAndHints uint64
	op            uint32 // the Op plus one, so that no request matches the zero route
	limit         uint32 // the most bytes of a request
	header        work.Header
}

func (r *route) matches(op Op, to *Dest, flags SendFlags, hints ProcessingHints) bool {
	return to.AH == r.ah && pair(to.QPN, to.QKey) == r.qpnAndQKey && pair(uint32(flags), uint32(hints)) == r.flagsAndHints && uint32(op)+1 == r.op
}

// pair joins two fields, to compare both at once. It compiles to one load when they are adjacent.
func pair(low, high uint32) uint64 { return uint64(low) | uint64(high)<<32 }

// setRoute checks a route and, if it is valid, stores it in p.last.
func (p *postRules) setRoute(op Op, to *Dest, flags SendFlags, hints ProcessingHints) fault {
	ah := to.AH
	switch {
	case p.ops>>op&1 == 0:
		return faultOp
	case ah == nil || ah.openIn.Load() != p.pd || ah.res.isCopy():
		return faultAH
	case to.QPN > work.MaxQPN:
		return faultQPN
	case hints&^p.hints != 0:
		return faultHints
	case flags|p.implied != SendSignaled:
		return faultFlags
	}
	last := &p.last
	last.ah = ah
	last.qpnAndQKey = pair(to.QPN, to.QKey)
	last.flagsAndHints = pair(uint32(flags), uint32(hints))
	last.op = uint32(op) + 1
	last.header = work.NewHeader(ops[op].kind, ah.address, ah.num, uint16(to.QPN), to.QKey, uint8(hints))
	last.limit = p.maxRDMA
	if op <= OpSendImm {
		last.limit = p.maxMessage
	}
	return noFault
}

// fault is why a request is refused. The checks return only this code, to stay fast, and
// post_explain.go makes the error from it.
type fault uint8

const (
	noFault fault = iota
	faultOp
	faultAH
	faultQPN
	faultFlags
	faultHints
	faultSGECount
	faultLKey
	faultLength
	faultPastRemote
	faultInlineAndSGEs
	faultInlineOp
	faultInlineLength
)

// uniform reports whether all of wrs are valid, match p.last, and have one SGE that is not
// empty, as in nearly every batch. Such a batch is posted from the caller's slice, with no copy.
// All that this calls is inlined, so its loop stays in registers.
func (p *postRules) uniform(wrs []SendWR) bool {
	for i := range wrs {
		if wr := &wrs[i]; !p.last.matches(wr.Op, &wr.Dest, wr.Flags, wr.Hints) || !wr.hasOneValidSGE(p.last.limit) {
			return false
		}
	}
	return true
}

// hasOneValidSGE reports whether wr has no inline bytes and one valid SGE, of 1 to limit bytes.
func (wr *SendWR) hasOneValidSGE(limit uint32) bool {
	sge := &wr.list.sges[0]
	return wr.list.count == 1 && len(wr.Inline) == 0 && sge.LKey <= work.MaxLKey && sge.Length-1 < limit &&
		(uint64(sge.Length) <= wr.Remote.Len || wr.Op <= OpSendImm)
}

// encodeSends checks each of wrs and writes it to batch, or returns the first that is at
// fault. The QP's lock keeps the AHs from closing.
func (p *postRules) encodeSends(batch []work.Send, wrs []SendWR) (int, fault) {
	batch = batch[:len(wrs)]
	for i := range wrs {
		wr, r := &wrs[i], &batch[i]
		flags := wr.Flags
		if len(wr.Inline) != 0 || wr.list.count == 0 { // on a request with only SGEs, setRoute refuses the flag
			flags &^= SendInline
		}
		if !p.last.matches(wr.Op, &wr.Dest, flags, wr.Hints) {
			if f := p.setRoute(wr.Op, &wr.Dest, flags, wr.Hints); f != noFault {
				return i, f
			}
		}
		r.Begin(&p.last.header, wr.ID, wr.Imm)
		r.SetBuffer(0, 0, 0, 0)
		r.SetBuffer(1, 0, 0, 0)
		if p.wide {
			r.ClearWide()
		}
		var f fault
		switch {
		case len(wr.Inline) != 0:
			f = p.encodeInline(r, wr)
		case wr.Op > OpSendImm:
			f = p.encodeRDMA(r, wr)
		default:
			f = p.encodeMessage(r, wr)
		}
		if f != noFault {
			return i, f
		}
	}
	return 0, noFault
}

func (p *postRules) encodeRDMA(r *work.Send, wr *SendWR) fault {
	sge := &wr.list.sges[0]
	switch {
	case wr.list.count != 1:
		return faultSGECount
	case sge.LKey > work.MaxLKey:
		return faultLKey
	case sge.Length > p.last.limit:
		return faultLength
	case uint64(sge.Length) > wr.Remote.Len:
		return faultPastRemote
	}
	r.SetBuffer(0, wr.Remote.Addr, sge.Length, wr.Remote.RKey)
	r.SetBuffer(1, sge.Addr, sge.Length, sge.LKey)
	return noFault
}

func (p *postRules) encodeMessage(r *work.Send, wr *SendWR) fault {
	if wr.list.count > int(p.maxSendSGEs) {
		return faultSGECount
	}
	var total uint64
	for slot, sge := range wr.list.get() {
		if sge.LKey > work.MaxLKey {
			return faultLKey
		}
		total += uint64(sge.Length)
		r.SetBuffer(uint8(slot), sge.Addr, sge.Length, sge.LKey)
	}
	switch {
	case total > uint64(p.last.limit):
		return faultLength
	case total == 0: // libfabric sends it inline with no SGE, so cards are known to take that form
		r.SetBuffer(0, 0, 0, 0)
		r.SetBuffer(1, 0, 0, 0)
		r.SetInline(0, nil)
	default:
		r.SetCount(uint16(wr.list.count))
	}
	return noFault
}

func (p *postRules) encodeInline(r *work.Send, wr *SendWR) fault {
	length := len(wr.Inline)
	switch {
	case wr.list.count != 0:
		return faultInlineAndSGEs
	case wr.Op == OpRead || wr.Op >= OpWrite && !p.inlineWrite:
		return faultInlineOp
	case length > int(p.maxInline):
		return faultInlineLength
	case wr.Op <= OpSendImm:
		r.SetInline(0, wr.Inline)
	case uint64(length) > wr.Remote.Len:
		return faultPastRemote
	default:
		r.SetBuffer(0, wr.Remote.Addr, uint32(length), wr.Remote.RKey)
		r.SetInline(1, wr.Inline)
	}
	return noFault
}

// encodeRecvs is like encodeSends.
func (p *postRules) encodeRecvs(batch []work.Recv, wrs []RecvWR) (int, fault) {
	batch = batch[:len(wrs)]
	for i := range wrs {
		wr, r := &wrs[i], &batch[i]
		// libefa would count a receive with no SGE, and write no descriptor for it.
		if uint(wr.list.count)-1 >= uint(p.maxRecvSGEs) {
			return i, faultSGECount
		}
		r.ID = wr.ID
		r.Count = uint32(wr.list.count)
		for j := range min(wr.list.count, work.MaxRecvSGEs) {
			sge := &wr.list.sges[j]
			switch {
			case sge.LKey > work.MaxLKey:
				return i, faultLKey
			case sge.Length == badLength:
				return i, faultLength
			}
			// Older releases would keep only the low 16 bits of the length.
			r.SGEs[j] = work.SGE{Addr: sge.Addr, Length: min(sge.Length, work.MaxRecvLength), LKey: sge.LKey}
		}
	}
	return 0, noFault
}
