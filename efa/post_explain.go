package efa

import "slices"

const (
	causeBadOp   = "%v is not an operation; use OpSend or another of the constants"
	causeBadLKey = "an SGE's LKey has more than 24 bits, so it is no key of this device; take SGEs from an MR"
	causeBadSGE  = "an SGE came from MR.All of a region that is closed, or too long for one SGE; use MR.SGE on an open region"
)

// sendError returns the error for the fault that encodeSends found in wr.
func (qp *QP) sendError(f fault, wr *SendWR) error {
	const op = opPostSend
	switch f {
	case faultOp:
		return qp.opError(wr.Op)
	case faultAH:
		return qp.ahError(wr.Dest.AH)
	case faultQPN:
		return invalid(op, "Dest.QPN is %d, and EFA's QP numbers have 16 bits; use the peer's QP.Num", wr.Dest.QPN)
	case faultFlags:
		return qp.flagsError(wr.Flags)
	case faultHints:
		if unknown := wr.Hints &^ allProcessingHints; unknown != 0 {
			return invalid(op, "%v is no hint that this library knows; choose among %v", unknown, allProcessingHints)
		}
		return invalid(op, "the QP does not take the hints %v; create it with ProcessingHints", wr.Hints)
	case faultSGECount:
		if wr.Op > OpSendImm {
			return invalid(op, "an %v takes exactly one SGE, even an empty one, and this has %d", wr.Op, wr.list.count)
		}
		return invalid(op, "the send has %d SGEs, and the QP takes %d; raise MaxSendSGE, up to %d",
			wr.list.count, qp.rules.maxSendSGEs, qp.ctx.efa.MaxSQSGE)
	case faultLKey:
		return invalid(op, causeBadLKey)
	case faultLength:
		return qp.lengthError(wr)
	case faultPastRemote:
		return invalid(op, "the %v has %d bytes, and Remote only %d; shorten the local buffer", wr.Op, wr.length(), wr.Remote.Len)
	case faultInlineAndSGEs:
		return invalid(op, "the request has both Inline bytes and SGEs; give one or the other")
	case faultInlineOp:
		return invalid(op, "this %v cannot be inline: a write needs a QP created with InlineWrite, and a read an SGE", wr.Op)
	default:
		return invalid(op, "%d inline bytes are more than the QP's %d; raise MaxInlineData, or use an SGE",
			len(wr.Inline), qp.rules.maxInline)
	}
}

// recvError returns the error for the fault that encodeRecvs found in wr.
func (qp *QP) recvError(f fault, wr *RecvWR) error {
	switch f {
	case faultLKey:
		return invalid(opPostRecv, causeBadLKey)
	case faultLength:
		return invalid(opPostRecv, causeBadSGE)
	default:
		return invalid(opPostRecv, "the receive has %d SGEs, and the QP takes 1 to %d; give it a buffer, even an empty one, "+
			"or raise MaxRecvSGE, up to %d", wr.list.count, qp.rules.maxRecvSGEs, qp.ctx.efa.MaxRQSGE)
	}
}

func (qp *QP) opError(op Op) error {
	switch {
	case op == opReadImm:
		return invalid(opPostSend, "an RDMA read carries no immediate; drop WithImm")
	case op > OpRead:
		return invalid(opPostSend, causeBadOp, op)
	}
	if err := qp.ctx.requireOps(opPostSend, qp.qpType, ops[op].flag); err != nil {
		return err
	}
	return invalid(opPostSend, "the QP was created without %v; add it to QPConfig.SendOps", op)
}

func (qp *QP) ahError(ah *AH) error {
	switch {
	case ah == nil:
		return invalid(opPostSend, "Dest.AH is nil; every request needs one, from PD.CreateAH or a Peer")
	case ah.openIn.Load() == nil || ah.res.isCopy():
		return ah.res.closedError(opPostSend)
	default:
		return invalid(opPostSend, "Dest.AH belongs to another PD; create it on the QP's")
	}
}

func (qp *QP) flagsError(flags SendFlags) error {
	switch {
	case flags&^(SendSignaled|SendInline) != 0:
		return invalid(opPostSend, "the flags are %v, and EFA has neither fences nor solicited events; "+
			"use SendSignaled alone, and wait for a completion to order requests", flags)
	case (flags|qp.rules.implied)&SendSignaled == 0:
		return invalid(opPostSend, "EFA has no unsignaled requests; set SendSignaled, or create the QP with SignalAll")
	default:
		return invalid(opPostSend, "SendInline does not inline SGEs; put the bytes in Inline")
	}
}

func (qp *QP) lengthError(wr *SendWR) error {
	switch {
	case slices.ContainsFunc(wr.SGEs(), func(sge SGE) bool { return sge.Length == badLength }):
		return invalid(opPostSend, causeBadSGE)
	case wr.Op > OpSendImm:
		return invalid(opPostSend, "the %v has %d bytes, and the device's limit is %d; split it, as helpers.WriteWRs and ReadWRs do",
			wr.Op, wr.length(), qp.rules.maxRDMA)
	default:
		return invalid(opPostSend, "the message has %d bytes, and the device's limit is %d; split it, or use RDMA",
			wr.length(), qp.rules.maxMessage)
	}
}

func (wr *SendWR) length() uint64 {
	total := uint64(len(wr.Inline))
	for _, sge := range wr.SGEs() {
		total += uint64(sge.Length)
	}
	return total
}
