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

// flattenSends checks each of wrs and writes it to batch, or returns the first
// that is at fault. The QP's lock keeps the AHs from closing.
func (p *postRules) flattenSends(batch []work.Send, wrs []SendWR) (int, fault) {
	batch = batch[:len(wrs)]
	for i := range wrs {
		wr, r := &wrs[i], &batch[i]
		ah := wr.Dest.AH
		switch {
		case wr.Op > OpRead || p.ops>>(wr.Op&7)&1 == 0:
			return i, faultOp
		case ah == nil || ah.openIn.Load() != p.pd:
			return i, faultAH
		case wr.Dest.QPN > work.MaxQPN:
			return i, faultQPN
		case wr.Hints&^p.hints != 0:
			return i, faultHints
		}
		op := &ops[wr.Op&7]
		r.ID, r.AH = wr.ID, ah.address
		r.SetHeader(op.kind, 1, uint16(wr.Dest.QPN), ah.num, wr.Dest.QKey, wr.Imm&op.immMask, uint8(wr.Hints))
		if p.wide {
			r.ClearWide()
		}

		// Nearly every request has one SGE, no inline bytes and no odd flag.
		sge := &wr.list.sges[0]
		if wr.list.count != 1 || len(wr.Inline) != 0 || wr.Flags|p.implied != SendSignaled {
			if f := p.flattenRest(r, wr); f != noFault {
				return i, f
			}
			continue
		}
		switch {
		case sge.LKey > work.MaxLKey:
			return i, faultLKey
		case wr.Op <= OpSendImm:
			if sge.Length > p.maxMessage {
				return i, faultLength
			}
			r.SetBuffer(0, sge.Addr, sge.Length, sge.LKey)
			r.SetBuffer(1, 0, 0, 0)
		case sge.Length > p.maxRDMA:
			return i, faultLength
		case uint64(sge.Length) > wr.Remote.Len:
			return i, faultPastRemote
		default:
			r.SetBuffer(0, wr.Remote.Addr, sge.Length, wr.Remote.RKey)
			r.SetBuffer(1, sge.Addr, sge.Length, sge.LKey)
		}
	}
	return 0, noFault
}

// flattenRest finishes an inline request, or a send with no SGE or several.
func (p *postRules) flattenRest(r *work.Send, wr *SendWR) fault {
	r.SetBuffer(0, 0, 0, 0)
	r.SetBuffer(1, 0, 0, 0)
	flags := wr.Flags | p.implied
	switch {
	case len(wr.Inline) != 0 && flags&^SendInline == SendSignaled:
		return p.flattenInline(r, wr)
	case flags != SendSignaled:
		return faultFlags
	case wr.Op > OpSendImm || wr.list.count > int(p.maxSendSGEs):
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
	if total > uint64(p.maxMessage) {
		return faultLength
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
