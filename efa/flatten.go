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

func (r *route) leads(wr *SendWR) bool {
	return wr.Dest.AH == r.ah && pair(wr.Dest.QPN, wr.Dest.QKey) == r.qp &&
		pair(uint32(wr.Flags), uint32(wr.Hints)) == r.marks && uint32(wr.Op)+1 == r.op
}

// pair compiles to one load when its arguments lie side by side.
func pair(low, high uint32) uint64 { return uint64(low) | uint64(high)<<32 }

// follow checks the route of wr, and makes it the last one.
func (p *postRules) follow(wr *SendWR) fault {
	ah := wr.Dest.AH
	switch flags := wr.Flags | p.implied; {
	case p.ops>>wr.Op&1 == 0:
		return faultOp
	case ah == nil || ah.openIn.Load() != p.pd:
		return faultAH
	case wr.Dest.QPN > work.MaxQPN:
		return faultQPN
	case wr.Hints&^p.hints != 0:
		return faultHints
	case flags&^SendInline != SendSignaled || flags&SendInline != 0 && len(wr.Inline) == 0:
		return faultFlags
	}
	// SendInline is left out, so that a request that has it comes here each time.
	last := &p.last
	last.ah, last.qp, last.op = ah, pair(wr.Dest.QPN, wr.Dest.QKey), uint32(wr.Op)+1
	last.marks = pair(uint32(wr.Flags&^SendInline), uint32(wr.Hints))
	last.header = work.NewHeader(ops[wr.Op].kind, ah.address, ah.num, uint16(wr.Dest.QPN), wr.Dest.QKey, uint8(wr.Hints))
	last.limit = p.maxRDMA
	if wr.Op <= OpSendImm {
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

// flattenSends checks each of wrs from an index on and writes it to batch, or returns the
// first that is at fault. The QP's lock keeps the AHs from closing.
func (p *postRules) flattenSends(batch []work.Send, wrs []SendWR, from int) (int, fault) {
	for i := from; i < len(wrs); i++ {
		wr, r := &wrs[i], &batch[i]
		if !p.last.leads(wr) {
			if f := p.follow(wr); f != noFault {
				return i, f
			}
		}
		if wr.plain() {
			if n := p.flattenPlain(batch[i:], wrs[i:]); n > 0 {
				i += n - 1
				continue
			}
		}
		p.begin(r, wr)
		r.SetBuffer(0, 0, 0, 0)
		r.SetBuffer(1, 0, 0, 0)
		var f fault
		if len(wr.Inline) != 0 {
			f = p.flattenInline(r, wr)
		} else {
			f = p.flattenList(r, wr)
		}
		if f != noFault {
			return i, f
		}
	}
	return 0, noFault
}

// plain reports whether wr has one SGE and no inline bytes, as nearly every request does.
func (wr *SendWR) plain() bool { return wr.list.count == 1 && len(wr.Inline) == 0 }

// flattenPlain flattens requests for as long as they are plain, sound and on the last
// route, and returns how many. It calls nothing, so its loop stays in registers.
func (p *postRules) flattenPlain(batch []work.Send, wrs []SendWR) int {
	batch = batch[:len(wrs)]
	for i := range wrs {
		wr, r := &wrs[i], &batch[i]
		sge := &wr.list.sges[0]
		if !p.last.leads(wr) || !wr.plain() || sge.LKey > work.MaxLKey || sge.Length > p.last.limit {
			return i
		}
		switch {
		case wr.Op <= OpSendImm:
			r.SetBuffer(0, sge.Addr, sge.Length, sge.LKey)
			r.SetBuffer(1, 0, 0, 0)
		case uint64(sge.Length) > wr.Remote.Len:
			return i
		default:
			r.SetBuffer(0, wr.Remote.Addr, sge.Length, wr.Remote.RKey)
			r.SetBuffer(1, sge.Addr, sge.Length, sge.LKey)
		}
		p.begin(r, wr)
	}
	return len(wrs)
}

func (p *postRules) begin(r *work.Send, wr *SendWR) {
	r.Begin(&p.last.header, wr.ID, wr.Imm)
	if p.wide {
		r.ClearWide()
	}
}

// flattenList finishes a send with no SGE or several, or finds the fault of a plain request.
func (p *postRules) flattenList(r *work.Send, wr *SendWR) fault {
	if wr.Op > OpSendImm && wr.list.count != 1 || wr.list.count > int(p.maxSendSGEs) {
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
	case wr.Op > OpSendImm: // nothing else keeps an RDMA request with one SGE from being sound
		return faultPastRemote
	}
	r.SetCount(uint16(wr.list.count))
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
