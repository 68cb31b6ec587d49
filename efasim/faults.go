package efasim

import (
	"errors"
	"fmt"
	"time"

	"github.com/efa-go/verbs"
	"github.com/efa-go/verbs/efasim/internal/ring"
	"github.com/efa-go/verbs/efasim/internal/spec"
)

// AnyQP in place of a QP number means the device as a whole. (Zero is a QP.)
const AnyQP uint32 = spec.AnyQP

const year = 365 * 24 * time.Hour

// VendorError is the card's reason for a failed request, which a completion
// reports as its vendor error.
type VendorError uint8

// The vendor errors, each with the status that libefa gives it.
const (
	Flushed         = VendorError(ring.Flushed)         // 1, IBV_WC_WR_FLUSH_ERR
	InternalError   = VendorError(ring.Internal)        // 2, IBV_WC_LOC_QP_OP_ERR
	BadOperation    = VendorError(ring.BadOp)           // 3, IBV_WC_LOC_QP_OP_ERR
	BadAH           = VendorError(ring.BadAH)           // 4, IBV_WC_LOC_QP_OP_ERR
	BadLKey         = VendorError(ring.BadLKey)         // 5, IBV_WC_LOC_PROT_ERR
	TooLong         = VendorError(ring.TooLong)         // 6, IBV_WC_LOC_LEN_ERR
	BadRKey         = VendorError(ring.BadRKey)         // 7, IBV_WC_REM_ACCESS_ERR
	PeerReset       = VendorError(ring.PeerReset)       // 8, IBV_WC_REM_ABORT_ERR
	NoSuchQP        = VendorError(ring.NoSuchQP)        // 9, IBV_WC_REM_INV_RD_REQ_ERR
	NoReceive       = VendorError(ring.NoReceive)       // 10, IBV_WC_RNR_RETRY_EXC_ERR
	ReceiveTooShort = VendorError(ring.ReceiveTooShort) // 11, IBV_WC_REM_INV_REQ_ERR
	BadResponse     = VendorError(ring.BadResponse)     // 12, IBV_WC_BAD_RESP_ERR
	Unresponsive    = VendorError(ring.Unresponsive)    // 13, IBV_WC_RESP_TIMEOUT_ERR
	UnknownPeer     = VendorError(ring.UnknownPeer)     // 14, IBV_WC_REM_OP_ERR
	Unreachable     = VendorError(ring.Unreachable)     // 15, IBV_WC_RESP_TIMEOUT_ERR
	FeatureMismatch = VendorError(ring.FeatureMismatch) // 18, IBV_WC_REM_INV_REQ_ERR
)

// String describes the error in a few words.
func (e VendorError) String() string { return ring.Status(e).String() }

// Pause stops every device of the fabric from moving data, until Resume.
// Commands still work, and moving a QP to ERR still flushes it. Pause, Resume and
// Drain do nothing once the fabric has ended.
func (f *Fabric) Pause() { _, _ = f.call(spec.Request{Op: spec.OpPause}) }

// Resume undoes Pause.
func (f *Fabric) Resume() { _, _ = f.call(spec.Request{Op: spec.OpResume}) }

// Drain does all the work posted so far, paused or not, and returns how many
// send, read and write requests it completed. When it returns, their completions
// and those of their receives can be polled. It leaves only the requests that a Delay, a
// silent link or a limit on bandwidth holds, and those that wait for ever for a receive.
func (f *Fabric) Drain() int {
	reply, _ := f.call(spec.Request{Op: spec.OpDrain})
	return int(reply.Value)
}

// CutLink cuts a device off from every device, itself included, until HealLink.
// SRD requests from it or to it fail at once, those in flight too: with
// [Unresponsive] if the peer has answered through that AH before, and else with
// [Unreachable]. UD packets are lost. The port still reads ACTIVE, as EFA's does.
func (f *Fabric) CutLink(device string) error {
	return f.inject(spec.Request{Op: spec.OpCut, Device: device, QP: AnyQP})
}

// SilenceLink cuts a device off until HealLink, as CutLink does, but requests wait before
// they fail, as on a real network. An SRD request fails once timeout has passed since both
// its post and this call. The timeout stands for the card's own. It must be positive, and
// a year at most.
func (f *Fabric) SilenceLink(device string, timeout time.Duration) error {
	if timeout <= 0 || timeout > year {
		return fmt.Errorf("efasim: a time-out of %v: it must be over 0, and a year at most", timeout)
	}
	return f.inject(spec.Request{Op: spec.OpSilence, Device: device, QP: AnyQP, Delay: timeout})
}

// HealLink undoes CutLink and SilenceLink. Requests that have not yet failed go through.
func (f *Fabric) HealLink(device string) error {
	return f.inject(spec.Request{Op: spec.OpHeal, Device: device, QP: AnyQP})
}

// Delay holds each request from or to a device until d after it was posted. It
// applies to those already held, so a delay of 0 lets them all go. The limit is
// a year.
func (f *Fabric) Delay(device string, d time.Duration) error {
	if d < 0 || d > year {
		return fmt.Errorf("efasim: a delay of %v: it must be from 0 to a year", d)
	}
	return f.inject(spec.Request{Op: spec.OpDelay, Device: device, QP: AnyQP, Delay: d})
}

// KeepLateWrites models an RDMA write that reaches memory after its sender has given up on
// it. Until LandLateWrites, the fabric keeps a copy of each write to the device that ends in
// a cut link, a time-out, a flush or the destruction of its QP, up to 1 GiB in all. Use Delay
// or SilenceLink to keep the writes in flight for long enough.
func (f *Fabric) KeepLateWrites(device string) error {
	return f.inject(spec.Request{Op: spec.OpKeepLate, Device: device, QP: AnyQP})
}

// LandLateWrites writes the copies that KeepLateWrites made to the device's memory, and
// stops making copies. It returns how many it wrote, which leaves out those whose target QP
// or region is gone. Neither side gets a completion.
func (f *Fabric) LandLateWrites(device string) (int, error) {
	reply, err := f.call(spec.Request{Op: spec.OpLandLate, Device: device, QP: AnyQP})
	return int(reply.Value), err
}

// LimitBandwidth limits the payload that a device sends, and that it receives, to
// bytesPerSecond each. It applies to requests posted from now on. Zero lifts the limit, also
// for requests that are waiting. Under a limit near the emulator's own speed, the rate is lower.
func (f *Fabric) LimitBandwidth(device string, bytesPerSecond int) error {
	if bytesPerSecond < 0 {
		return fmt.Errorf("efasim: a bandwidth of %d: give bytes a second, or 0 for no limit", bytesPerSecond)
	}
	return f.inject(spec.Request{Op: spec.OpLimit, Device: device, QP: AnyQP, Value: bytesPerSecond})
}

// Retransmit makes a device count one of every oneIn SRD packets that it sends as
// retransmitted, or none if oneIn is 0. Only its hardware counters retrans_pkts,
// retrans_bytes and retrans_timeout_events change. Delivery does not.
func (f *Fabric) Retransmit(device string, oneIn int) error {
	if oneIn < 0 {
		return fmt.Errorf("efasim: cannot retransmit one packet in %d: give 1 or more, or 0 for none", oneIn)
	}
	return f.inject(spec.Request{Op: spec.OpRetransmit, Device: device, QP: AnyQP, Value: oneIn})
}

// FailNext makes the next request posted on a QP, or with [AnyQP] on any QP of
// the device, complete with the given error and move no data. Each call fails
// one request. The QP stays usable.
func (f *Fabric) FailNext(device string, qpn uint32, with VendorError) error {
	if with == 0 {
		return errors.New("efasim: vendor error 0 is success: give FailNext an error")
	}
	return f.inject(spec.Request{Op: spec.OpFailNext, Device: device, QP: qpn, Value: int(with)})
}

// DropUD loses the next n UD packets that a device sends, in place of any
// earlier count. Their sends still succeed.
func (f *Fabric) DropUD(device string, n int) error {
	if n < 0 {
		return fmt.Errorf("efasim: cannot drop %d packets: give 0 or more", n)
	}
	return f.inject(spec.Request{Op: spec.OpDropUD, Device: device, QP: AnyQP, Value: n})
}

// RaiseEvent sends an async event, and changes nothing else. An event about a
// port or a device takes [AnyQP], and goes to every context open on the device.
// One about a QP takes its number; so does IBV_EVENT_CQ_ERR, which names that
// QP's send CQ.
func (f *Fabric) RaiseEvent(device string, qpn uint32, event verbs.EventType) error {
	return f.inject(spec.Request{Op: spec.OpRaise, Device: device, QP: qpn, Value: int(event)})
}

func (f *Fabric) inject(req spec.Request) error {
	_, err := f.call(req)
	return err
}
