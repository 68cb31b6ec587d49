package work

import "github.com/efa-go/verbs"

// GID is the underlying type of efa.GID.
type GID = [16]byte

// CQ describes an open completion queue to package hand.
type CQ struct {
	Raw *verbs.CQ
	// Ex is nil for a classic CQ, which reports the standard fields.
	Ex *verbs.CQEx
	// EFA is nil unless SGID or Unsolicited is set.
	EFA *verbs.EFACQ
	// Fields, SGID and Unsolicited say which readers libefa has filled in.
	Fields      verbs.CreateCQWCFlags
	SGID        bool
	Unsolicited bool
	// MaxQP is the device's limit, which sizes the table of QPs.
	MaxQP uint32
	// Ring, if set, selects the direct path.
	Ring *verbs.EFACQAttr
}

// QP describes an open queue pair to package hand.
type QP struct {
	Raw *verbs.QP
	Ex  *verbs.QPEx
	// EFA is nil unless the QP takes processing hints.
	EFA *verbs.EFAQP
	Cap verbs.QPCap
	// Unsolicited says that a write with immediate uses up no receive.
	Unsolicited bool
	// SendRing and RecvRing, if set, select the direct path.
	SendRing, RecvRing *verbs.EFAWQAttr
}
