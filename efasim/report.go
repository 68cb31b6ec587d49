package efasim

import (
	"fmt"

	"github.com/efa-go/verbs/efasim/internal/spec"
)

// Kind is a kind of verbs object.
type Kind string

// The kinds of [Object].
const (
	KindContext Kind = spec.KindContext
	KindChannel Kind = spec.KindChannel
	KindPD      Kind = spec.KindPD
	KindMR      Kind = spec.KindMR
	KindAH      Kind = spec.KindAH
	KindCQ      Kind = spec.KindCQ
	KindQP      Kind = spec.KindQP
	KindCounter Kind = spec.KindCounter
)

// Object is a verbs object that is open on an emulated device.
type Object struct {
	Kind   Kind
	Device string
	Num    uint32 // the device's number for it; an MR's key; a channel's context's number
	PID    int    // of the process that has it
}

// String names the object, its device and its process.
func (o Object) String() string {
	return fmt.Sprintf("%s %d on %s, in process %d", o.Kind, o.Num, o.Device, o.PID)
}

// Objects lists what all processes have open, sorted by device, kind and number,
// so that two lists can be compared. Closing a context frees its objects, and the
// end of a process frees all that it had.
func (f *Fabric) Objects() ([]Object, error) {
	reply, err := f.call(spec.Request{Op: spec.OpObjects})
	var objects []Object
	for _, o := range reply.Objects {
		objects = append(objects, Object{Kind(o.Kind), o.Device, o.Num, o.PID})
	}
	return objects, err
}

// ChangedSource is a send or a write whose local buffer changed after the device
// saw the request and before it moved the data.
type ChangedSource struct {
	Device       string
	QPN          uint32
	PID          int
	Addr, Length uint64 // of the request's first SGE, and of the whole request
}

// String describes the mistake.
func (c ChangedSource) String() string {
	return fmt.Sprintf("%d bytes at %#x changed while QP %d on %s, in process %d, was sending them",
		c.Length, c.Addr, c.QPN, c.Device, c.PID)
}

// ChangedSources returns the changes found since the last call, and forgets them;
// [Main] fails the run for any that are left. The device checks the requests that
// wait in it: for the shuffle, a Pause, a Delay or a receive. To be sure that it
// has seen a request, call Pause after posting, even if the fabric is paused. Of
// a buffer over 64 KiB it checks the first and last 32.
func (f *Fabric) ChangedSources() ([]ChangedSource, error) { return f.changedSources(0) }

func (f *Fabric) changedSources(pid int) ([]ChangedSource, error) {
	reply, err := f.call(spec.Request{Op: spec.OpChanged, Value: pid})
	var changed []ChangedSource
	for _, c := range reply.Changed {
		changed = append(changed, ChangedSource(c))
	}
	return changed, err
}

// Overflow is a CQ that had more unread completions than entries, and so lost some.
// [Fabric.Overflows] says when a report can be false.
type Overflow struct {
	Device string
	CQ     uint32 // the device's number for it
	PID    int    // of the process that has it
	Depth  int    // its entries; on a device with sub-CQs, those of each
}

// String describes the mistake.
func (o Overflow) String() string {
	return fmt.Sprintf("CQ %d on %s, in process %d, may have lost completions: by its doorbell, more were unread than its %d entries",
		o.CQ, o.Device, o.PID, o.Depth)
}

// Overflows returns the CQs that have overflowed since the last call. No CQ is listed
// twice. [Main] prints a warning for any that are left. A CQ that is as deep as its queues
// together is never listed, unless it takes unsolicited writes.
//
// The device knows what was read only from the CQ's doorbell, and does not check a CQ that has
// none. libefa does not ring it before release 38, nor after an extended poll that emptied
// the CQ. So a smaller CQ that is only read in those ways, and never armed, can be listed
// though it lost nothing.
func (f *Fabric) Overflows() ([]Overflow, error) { return f.overflows(0) }

func (f *Fabric) overflows(pid int) ([]Overflow, error) {
	reply, err := f.call(spec.Request{Op: spec.OpOverflows, Value: pid})
	var overflows []Overflow
	for _, o := range reply.Overflows {
		overflows = append(overflows, Overflow(o))
	}
	return overflows, err
}
