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
	ah     *AH
	qp     uint64 // the QP number and the qkey
	marks  uint64 // the flags and the hints
	op     uint32 // the Op plus one, so that no request matches the zero route
	limit  uint32 // of the length
	header work.Header
}

func (r *route) matches(op Op, to *Dest, flags SendFlags, hints ProcessingHints) bool {
	return to.AH == r.ah && pair(to.QPN, to.QKey) == r.qp && pair(uint32(flags), uint32(hints)) == r.marks && uint32(op)+1 == r.op
}

// pair compiles to one load when its arguments lie side by side.
func pair(low, high uint32) uint64 { return uint64(low) | uint64(high)<<32 }

// setRoute checks a route, and makes it the last one.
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
	last.ah, last.qp, last.marks, last.op = ah, pair(to.QPN, to.QKey), pair(uint32(flags), uint32(hints)), uint32(op)+1
	last.header = work.NewHeader(ops[op].kind, ah.address, ah.num, uint16(to.QPN), to.QKey, uint8(hints))
	last.limit = p.maxRDMA
	if op <= OpSendImm {
		last.limit = p.maxMessage
	}
	return noFault
}

// fault is why a request is refused. Finding one is hot and wording it is not, so
// the words are in fault.go.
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

// uniform reports whether all of wrs are sound, on the last route, and have one SGE with
// some bytes in it, as in nearly every batch. Such a batch is posted from where it lies.
// This calls nothing, so its loop stays in registers.
func (p *postRules) uniform(wrs []SendWR) bool {
	for i := range wrs {
		if wr := &wrs[i]; !p.last.matches(wr.Op, &wr.Dest, wr.Flags, wr.Hints) || !wr.plain(p.last.limit) {
			return false
		}
	}
	return true
}

// plain reports whether wr has no inline bytes and one sound SGE, of 1 to limit bytes.
func (wr *SendWR) plain(limit uint32) bool {
	sge := &wr.list.sges[0]
	return wr.list.count == 1 && len(wr.Inline) == 0 && sge.LKey <= work.MaxLKey && sge.Length-1 < limit &&
		(uint64(sge.Length) <= wr.Remote.Len || wr.Op <= OpSendImm)
}

// flattenSends checks each of wrs and writes it to batch, or returns the first that is at
// fault. The QP's lock keeps the AHs from closing.
func (p *postRules) flattenSends(batch []work.Send, wrs []SendWR) (int, fault) {
	batch = batch[:len(wrs)]
	for i := range wrs {
		wr, r := &wrs[i], &batch[i]
		flags := wr.Flags
		if len(wr.Inline) != 0 || wr.list.count == 0 { // with only SGEs, the flag is a fault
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
			f = p.flattenInline(r, wr)
		case wr.Op > OpSendImm:
			f = p.flattenRDMA(r, wr)
		default:
			f = p.flattenMessage(r, wr)
		}
		if f != noFault {
			return i, f
		}
	}
	return 0, noFault
}

func (p *postRules) flattenRDMA(r *work.Send, wr *SendWR) fault {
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

func (p *postRules) flattenMessage(r *work.Send, wr *SendWR) fault {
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
	case total == 0: // inline and with no SGE is how libfabric sends it, so the form that cards are known to take
		r.SetBuffer(0, 0, 0, 0)
		r.SetBuffer(1, 0, 0, 0)
		r.SetInline(0, nil)
	default:
		r.SetCount(uint16(wr.list.count))
	}
	return noFault
}

func (p *postRules) flattenInline(r *work.Send, wr *SendWR) fault {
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

// flattenRecvs is like flattenSends.
func (p *postRules) flattenRecvs(batch []work.Recv, wrs []RecvWR) (int, fault) {
	batch = batch[:len(wrs)]
	for i := range wrs {
		wr, r := &wrs[i], &batch[i]
		// libefa would count a receive with no SGE, and write no descriptor for it.
		if uint(wr.list.count)-1 >= uint(p.maxRecvSGEs) {
			return i, faultSGECount
		}
		r.ID, r.Count = wr.ID, uint32(wr.list.count)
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
