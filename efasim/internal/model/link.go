//go:build linux

package model

import (
	"cmp"
	"math"
	"slices"
	"time"

	"github.com/efa-go/verbs"
	"github.com/efa-go/verbs/efasim/internal/ring"
)

// maxLateBytes bounds the late writes kept for one device.
const maxLateBytes = 1 << 30

// link is a device's attachment to the network, with the faults that it was given.
type link struct {
	cut         bool
	timeout     time.Duration // if cut, how long a request waits before it fails
	silentSince time.Duration
	delay       time.Duration

	rate                  int           // bytes a second, or 0
	sendBusy, receiveBusy time.Duration // until when the bandwidth is reserved
	retransmitOneIn       uint64

	keepLate  bool
	late      []lateWrite
	lateBytes uint64
}

// lateWrite is an RDMA write that is still in the network, though its sender gave up.
type lateWrite struct {
	qp     uint16
	qkey   uint32
	remote ring.SGE
	data   []byte
}

func (d *device) reaches(to *device) bool { return !d.cut && !to.cut }

// due is when a request's link lets it through, or makes it fail.
func (r *request) due() time.Duration {
	if r.path == nil || r.path.handles == 0 {
		return r.seen
	}
	return max(r.qp.dev.releaseTime(r), r.path.to.releaseTime(r))
}

func (l *link) releaseTime(r *request) time.Duration {
	due := r.seen + l.delay
	switch {
	case l.timeout > 0 && !r.qp.ud:
		return max(due, max(r.seen, l.silentSince)+l.timeout)
	case l.rate > 0 && !l.cut:
		return max(due, r.sentBy)
	}
	return due
}

// ends returns the devices that the request's payload leaves and reaches.
func (r *request) ends() (from, to *device) {
	if r.Op == ring.OpRead {
		return r.path.to, r.qp.dev
	}
	return r.qp.dev, r.path.to
}

// reserveBandwidth queues the request's payload behind what each end already has. A request
// that already had a reservation never gets a later one.
func (r *request) reserveBandwidth() {
	latest := cmp.Or(r.sentBy, math.MaxInt64)
	r.sentBy = 0
	reserve := func(busy *time.Duration, rate int) {
		if rate > 0 {
			*busy = min(latest, max(*busy, r.qp.now)+time.Duration(r.Length())*time.Second/time.Duration(rate))
			r.sentBy = max(r.sentBy, *busy)
		}
	}
	if from, to := r.ends(); from.reaches(to) {
		reserve(&from.sendBusy, from.rate)
		reserve(&to.receiveBusy, to.rate)
	}
}

// reserveAgain gives back the bandwidth of requests that will not be sent, and finds
// some for those that a healed link lets through.
func (f *Fabric) reserveAgain() {
	f.reservationsStale = false
	if !slices.ContainsFunc(f.devices, func(d *device) bool { return d.rate > 0 }) {
		return
	}
	for _, d := range f.devices {
		d.sendBusy = 0
		d.receiveBusy = 0
	}
	unsent := slices.DeleteFunc(slices.Concat(f.delayed, f.held), func(r *request) bool {
		return r.status != ring.OK || r.path.handles == 0 || r.sentBy != 0 && r.sentBy <= f.now
	})
	slices.SortStableFunc(unsent, func(a, b *request) int {
		return cmp.Compare(cmp.Or(a.sentBy, math.MaxInt64), cmp.Or(b.sentBy, math.MaxInt64))
	})
	for _, r := range unsent {
		r.reserveBandwidth()
	}
	f.nextDue = 0
}

// keepIfLate copies a write that its sender is giving up on, if the target keeps those.
func (r *request) keepIfLate() {
	if r.Op != ring.OpWrite || r.status != ring.OK || !r.path.to.keepLate || r.path.to.lateBytes+r.Length() > maxLateBytes {
		return
	}
	to, data := r.path.to, make([]byte, r.Length())
	if r.IsInline {
		copy(data, r.Inline())
	} else if !r.readSource(data, 0) {
		return
	}
	to.late = append(to.late, lateWrite{r.DestQP, r.QKey, r.Remote, data})
	to.lateBytes += r.Length()
}

func (f *Fabric) landLateWrites(d *device) (landed uint64) {
	for _, w := range d.late {
		target := d.qp(w.qp)
		if target == nil || !target.accepts() || !target.admits(ring.OpWrite, w.qkey) {
			continue
		}
		if remote, ok := target.pd.resolve(w.remote, verbs.AccessRemoteWrite); ok && remote.write(w.data, 0) == nil {
			f.tracef(d, "QP %d: a late write of %d bytes lands at %#x", w.qp, len(w.data), w.remote.Addr)
			landed++
		}
	}
	d.keepLate = false
	d.late = nil
	d.lateBytes = 0
	return landed
}
