package efa

import "github.com/efa-go/verbs"

// WC is a work completion (struct ibv_wc). A field that the completion does not
// have, or that its CQ was created without, is zero.
type WC struct {
	// ID is the request's. It is zero for an unsolicited write.
	ID     uint64
	Status WCStatus
	// Opcode is WCSend for a send and also for an RDMA read, as libefa has it.
	Opcode WCOpcode
	// Flags holds WCWithImm when Imm is set.
	Flags WCFlags
	// VendorErr is the device's own code for a failure.
	VendorErr uint32
	// ByteLen is the length that arrived. Only receives have it, and on UD it counts
	// the 40 bytes before the message.
	ByteLen uint32
	Imm     uint32
	// QPN is the number of the local QP, and SrcQPN that of a receive's sender.
	QPN, SrcQPN uint32
	// SrcAHN is the [AH.Num] that a receive's sender has at the poll, or UnknownAHN.
	SrcAHN uint16
	// SGID is the GID of a sender that has no AH here, if HasSGID. See CQExConfig.SGID.
	SGID    GID
	HasSGID bool
	// Unsolicited marks a write with immediate that used up no receive.
	Unsolicited bool
}

// UnknownAHN is WC.SrcAHN when the receiver holds no AH for the sender.
const UnknownAHN uint16 = 0xffff

// Err returns nil for a success, and otherwise a [*CompletionError] that names the
// cause. ID, QPN and IsRecv hold for a failure too.
func (wc *WC) Err() error {
	if wc == nil {
		return invalid("read completion", "the completion is nil")
	}
	if wc.Status == WCSuccess {
		return nil
	}
	return &CompletionError{WC: *wc}
}

// IsRecv reports whether wc is for a receive, or for the arrival of a write with
// immediate.
func (wc *WC) IsRecv() bool { return wc != nil && wc.Opcode&WCRecv != 0 }

// StatusText returns the status in libibverbs' words (ibv_wc_status_str).
func (wc *WC) StatusText() string {
	status := orClosed(wc).Status
	if text, err := verbs.WCStatusStr(status); err == nil {
		return text
	}
	return status.String()
}
