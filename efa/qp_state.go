package efa

import (
	"cmp"
	"math"
	"math/rand/v2"
	"strconv"
	"strings"

	"github.com/efa-go/verbs"
)

// RNRRetry is how often an SRD send is tried again while the peer has no receive
// posted. Zero leaves the device's default, which is for ever; [RNRRetries] makes the
// others.
type RNRRetry uint8

const (
	// RNRForever keeps a send waiting until the peer posts a receive.
	RNRForever RNRRetry = 7

	rnrNever   RNRRetry = 8 // zero retries, since zero itself is the default
	rnrInvalid RNRRetry = math.MaxUint8
)

// RNRRetries returns the setting for n retries, from 0 to 6; 7 is RNRForever. Using
// the result of another n is an error.
func RNRRetries(n int) RNRRetry {
	switch {
	case n == 0:
		return rnrNever
	case n < 0 || n > int(RNRForever):
		return rnrInvalid
	}
	return RNRRetry(n)
}

// String returns the count, "forever" or "default".
func (r RNRRetry) String() string {
	switch {
	case r == 0:
		return "default"
	case r == RNRForever:
		return "forever"
	case r > rnrNever:
		return "invalid"
	}
	return strconv.Itoa(int(r % rnrNever))
}

// MarshalText writes what String does.
func (r RNRRetry) MarshalText() ([]byte, error) { return []byte(r.String()), nil }

// UnmarshalText reads what MarshalText wrote, in either letter case, and 7 as RNRForever.
func (r *RNRRetry) UnmarshalText(text []byte) error {
	const op = "parse RNR retry"
	if len(text) > maxText {
		return tooLong(op, len(text))
	}
	word := strings.TrimSpace(string(text))
	for value := range rnrNever + 1 {
		if strings.EqualFold(word, value.String()) || value == RNRForever && word == "7" {
			return store(op, r, value)
		}
	}
	return invalid(op, "%.64q is not 0 to 6, forever or default", text)
}

// QPAttr is a QP's state and settings (struct ibv_qp_attr).
type QPAttr struct {
	State QPState
	// CurState is the state that Modify is to assume, under QPAttrCurState.
	CurState  QPState
	QKey      uint32 `format:"%#x"`
	PSN       uint32
	Port      int
	PKeyIndex int
	RNRRetry  RNRRetry
	// SQDraining and Cap are only reported. Modify ignores them.
	SQDraining bool
	Cap        QPCap
}

func (a QPAttr) String() string { return describe(a) }

// PrepareConfig holds the settings that a QP gets on its way to RTS.
type PrepareConfig struct {
	// QKey is what senders must put in Dest.QKey. By default it is drawn at random, so that
	// the QP takes no message that was meant for an earlier one of its number; [QP.Query]
	// tells it. From 0x80000000 on it needs CAP_NET_RAW.
	QKey uint32
	// ZeroQKey asks for a qkey of 0. QKey must then be unset.
	ZeroQKey bool
	// PSN is the first packet's sequence number, of 24 bits.
	PSN uint32
	// Port defaults to 1 and PKeyIndex to 0, the only ones that EFA has.
	Port, PKeyIndex int
	// RNRRetry is for SRD, and cannot be changed later.
	RNRRetry RNRRetry
}

func (cfg *PrepareConfig) attr(state QPState) QPAttr {
	return QPAttr{State: state, PSN: cfg.PSN, Port: cfg.Port, PKeyIndex: cfg.PKeyIndex, RNRRetry: cfg.RNRRetry}
}

// firstPrivilegedQKey is the lowest qkey that needs CAP_NET_RAW.
const firstPrivilegedQKey = 1 << 31

const initMask = QPAttrState | QPAttrQKey | QPAttrPort | QPAttrPKeyIndex

func (cfg *PrepareConfig) rtsMask() QPAttrMask {
	if cfg.RNRRetry == 0 {
		return QPAttrState | QPAttrSQPSN
	}
	return QPAttrState | QPAttrSQPSN | QPAttrRNRRetry
}

// Prepare takes the QP from RESET to RTS, where it can send and receive. A cfg that
// is refused leaves it in RESET.
func (qp *QP) Prepare(cfg PrepareConfig) error {
	return qp.change(opModifyQP, func() error {
		if qp.raw.State != QPStateReset {
			return invalid(opModifyQP, "Prepare starts from RESET, and the QP is in state %v; call it once, or move the QP to RESET first",
				qp.raw.State)
		}
		if err := qp.checkAttr(cfg.attr(QPStateRTS), cfg.rtsMask()); err != nil {
			return err
		}
		if err := qp.toInit(&cfg); err != nil {
			return err
		}
		if err := qp.modify(QPAttr{State: QPStateRTR}, QPAttrState); err != nil {
			return err
		}
		return qp.modify(cfg.attr(QPStateRTS), cfg.rtsMask())
	})
}

// ToInit is Prepare's first step, with cfg's qkey, Port and PKeyIndex. Receives may be
// posted from here on.
func (qp *QP) ToInit(cfg PrepareConfig) error {
	return qp.change(opModifyQP, func() error { return qp.toInit(&cfg) })
}

func (qp *QP) toInit(cfg *PrepareConfig) error {
	attr := cfg.attr(QPStateInit)
	switch {
	case cfg.ZeroQKey && cfg.QKey != 0:
		return invalid(opModifyQP, "ZeroQKey is set, and QKey is %#x; set only one", cfg.QKey)
	case cfg.ZeroQKey || cfg.QKey != 0:
		attr.QKey = cfg.QKey
	default:
		attr.QKey = 1 + rand.Uint32N(firstPrivilegedQKey-1)
	}
	return qp.modify(attr, initMask)
}

// ToRTR is Prepare's second step. Messages arrive from here on.
func (qp *QP) ToRTR() error { return qp.Modify(QPAttr{State: QPStateRTR}, QPAttrState) }

// ToRTS is Prepare's last step, with cfg's PSN and RNRRetry.
func (qp *QP) ToRTS(cfg PrepareConfig) error { return qp.Modify(cfg.attr(QPStateRTS), cfg.rtsMask()) }

// Modify sets the fields of attr that mask names (ibv_modify_qp).
//
// A move to RESET first fails the QP's outstanding requests and discards its unread
// completions, as Close does. If the device keeps some requests back, it gives
// EBUSY, since libefa would confuse them with later ones. Close the QP then.
func (qp *QP) Modify(attr QPAttr, mask QPAttrMask) error {
	return qp.change(opModifyQP, func() error {
		if mask&QPAttrState != 0 && attr.State == QPStateReset {
			return qp.reset(attr, mask)
		}
		return qp.modify(attr, mask)
	})
}

// change runs f, which may change the raw QP's state, while no post is in progress.
func (qp *QP) change(op string, f func() error) error {
	if qp == nil {
		return new(resource).closedError(op)
	}
	return qp.res.use(op, func() error {
		qp.mu.Lock()
		defer qp.mu.Unlock()
		err := f()
		// These are the tests that libefa makes, on its own copy of the state.
		state := qp.raw.State
		qp.canSend = state == QPStateRTS || state == QPStateSQD
		qp.canRecv = state != QPStateReset && state != QPStateErr
		return failed(op, err)
	})
}

func (qp *QP) modify(attr QPAttr, mask QPAttrMask) error {
	if err := qp.checkAttr(attr, mask); err != nil {
		return err
	}
	return verbs.ModifyQP(qp.raw, &verbs.QPAttr{
		QPState:    attr.State,
		CurQPState: attr.CurState,
		QKey:       attr.QKey,
		SQPSN:      attr.PSN,
		PortNum:    uint8(cmp.Or(attr.Port, onlyPort)),
		PKeyIndex:  uint16(attr.PKeyIndex),
		RNRRetry:   uint8(cmp.Or(attr.RNRRetry, RNRForever) % rnrNever),
	}, mask)
}

// checkAttr refuses values that the device lacks, or that C's narrower fields would truncate.
func (qp *QP) checkAttr(attr QPAttr, mask QPAttrMask) error {
	const op, maxPSN = opModifyQP, 1<<24 - 1
	switch {
	case attr.State > QPStateErr || attr.CurState > QPStateErr:
		return invalid(op, "%v is no state to move to or from; use QPStateRTS or another of the constants", max(attr.State, attr.CurState))
	case attr.PSN > maxPSN:
		return invalid(op, "PSN is %d; use 0 to %d", attr.PSN, maxPSN)
	case attr.RNRRetry > rnrNever:
		return invalid(op, "the RNR retry count is out of range; use RNRRetries with 0 to 6, or RNRForever")
	case mask&QPAttrRNRRetry != 0 && qp.qpType != QPTypeSRD:
		return invalid(op, "a UD QP never retries; leave RNRRetry unset")
	}
	return cmp.Or(qp.ctx.requireAll(op, need{mask&QPAttrRNRRetry != 0, &featureRNRRetry}),
		within(op, bound{"Port", cmp.Or(attr.Port, onlyPort), 1, qp.ctx.attr.PhysPortCount},
			bound{"PKeyIndex", attr.PKeyIndex, 0, qp.ctx.attr.MaxPKeys - 1}))
}

// Query asks the device for the QP's state and settings (ibv_query_qp). RNRRetry is
// zero where it cannot be set.
func (qp *QP) Query() (attr QPAttr, err error) {
	err = qp.change("query QP", func() error {
		mask := initMask | QPAttrSQPSN
		retries := qp.qpType == QPTypeSRD && qp.ctx.efa.Caps&CapRNRRetry != 0
		if retries {
			mask |= QPAttrRNRRetry
		}
		var a verbs.QPAttr
		if err := verbs.QueryQP(qp.raw, &a, mask, new(verbs.QPInitAttr)); err != nil {
			return err
		}
		attr = QPAttr{
			State: a.QPState, CurState: a.QPState, QKey: a.QKey, PSN: a.SQPSN, Port: int(a.PortNum), PKeyIndex: int(a.PKeyIndex),
			SQDraining: a.SQDraining != 0, Cap: qp.granted,
		}
		if retries {
			attr.RNRRetry = RNRRetries(int(a.RNRRetry))
		}
		return nil
	})
	return attr, err
}

// State asks the device for the QP's state.
func (qp *QP) State() (QPState, error) {
	attr, err := qp.Query()
	return attr.State, err
}
