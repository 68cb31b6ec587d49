//go:build linux

package model

import (
	"cmp"
	"math"
	"slices"
	"time"

	"github.com/efa-go/verbs/efasim/internal/ring"
)

const (
	maxHold      = 32 * time.Microsecond // the longest that shuffling delays a request or a completion
	holdOdds     = 8                     // shuffling delays one in this many
	stepRequests = 64                    // the most that one QP runs in a step; it also stops after pieceSize bytes
	rnrForever   = 7
	rnrInterval  = time.Millisecond
)

// mix is the finalizer of SplitMix64.
func mix(x uint64) uint64 {
	x += 0x9e3779b97f4a7c15
	x = (x ^ x>>30) * 0xbf58476d1ce4e5b9
	x = (x ^ x>>27) * 0x94d049bb133111eb
	return x ^ x>>31
}

// nextRandom returns the next request's random bits. They depend on the seed and on which
// request of which QP it is, and not on timing, so that a seed replays.
func (q *qp) nextRandom() uint64 {
	q.fetched++
	return mix(mix(q.cfg.Seed) ^ uint64(q.dev.index)<<56 ^ uint64(q.num)<<40 ^ q.fetched)
}

// hold is how long the shuffle keeps something back, so that even work posted
// one request at a time is overtaken.
func (f *Fabric) hold(random uint64) time.Duration {
	return when(!f.cfg.InOrder && random%holdOdds == 0, time.Duration(random/holdOdds%uint64(maxHold)))
}

func (f *Fabric) dueSoon() bool {
	return len(f.held) > 0 || len(f.delayed) > 0 && f.nextDue <= f.now+maxHold
}

// postpone moves a request that its link delays to f.delayed, which a step reads only
// when one of them is due.
func (f *Fabric) postpone(r *request) {
	r.checksumSource()
	f.delayed = append(f.delayed, r)
	f.nextDue = min(f.nextDue, r.due())
}

// release makes ready, in shuffled order, the held requests whose time has come.
func (f *Fabric) release(draining bool) {
	if f.nextDue <= f.now {
		f.held = slices.Insert(f.held, 0, f.delayed...)
		f.delayed = f.delayed[:0]
		f.nextDue = math.MaxInt64
	}
	f.held = slices.DeleteFunc(f.held, func(r *request) bool {
		switch due := r.due(); {
		case due > f.now:
			f.postpone(r)
		case due+when(!draining, f.hold(r.random)) > f.now:
			r.checksumSource()
			return false
		default:
			f.batch = append(f.batch, r)
		}
		return true
	})
	if !f.cfg.InOrder {
		slices.SortFunc(f.batch, func(a, b *request) int { return cmp.Compare(a.random, b.random) })
	}
	for _, r := range f.batch {
		r.qp.activate()
		r.qp.ready.push(r)
	}
	f.batch = f.batch[:0]
}

func (q *qp) activate() {
	if q.ready.head == nil {
		q.active = append(q.active, q)
	}
}

// serve runs some of the ready requests of each QP.
func (f *Fabric) serve() {
	f.active = slices.DeleteFunc(f.active, func(q *qp) bool {
		q.runSome()
		return q.ready.head == nil
	})
}

func (q *qp) runSome() {
	var bytes uint64
	for n := 0; q.ready.head != nil && n < stepRequests && bytes < pieceSize; n++ {
		r := q.ready.pop()
		if r.due() > q.now { // its link has changed since it was released
			q.postpone(r)
			continue
		}
		bytes += r.Length()
		if q.cfg.InOrder && r.wouldOvertake() {
			r.wait()
			continue
		}
		switch r.advance() {
		case unfinished:
			q.ready.pushFront(r)
		case waiting:
			r.wait()
		}
	}
}

// wouldOvertake reports whether an earlier request of this QP waits at r's target.
func (r *request) wouldOvertake() bool {
	if r.status != ring.OK {
		return false
	}
	if target := r.path.to.qp(r.DestQP); target != nil {
		for other := target.waiters.head; other != nil; other = other.next {
			if other.qp == r.qp {
				return true
			}
		}
	}
	return false
}

// wait parks a request at its target until a receive is posted there.
func (r *request) wait() {
	target := r.path.to.qp(r.DestQP)
	if target.waiters.head == nil {
		target.blocked = append(target.blocked, target)
	}
	target.waiters.push(r)
	r.checksumSource()
}

// retry runs the waiters that now have a receive, fails those that are out of
// retries, and reports whether there were any. If draining, all retries count as spent.
func (f *Fabric) retry(draining bool) (progress bool) {
	f.blocked = slices.DeleteFunc(f.blocked, func(target *qp) bool {
		progress = target.admitWaiters() || progress
		progress = target.expireWaiters(draining) || progress
		return target.waiters.head == nil
	})
	return progress
}

func (q *qp) admitWaiters() (progress bool) {
	for q.waiters.head != nil && (q.hasReceive() || q.broken || !q.waiters.head.needsReceive(q)) {
		r := q.waiters.pop()
		result := r.advance()
		if result != finished {
			q.waiters.pushFront(r)
			return progress || result == unfinished
		}
		progress = true
	}
	return progress
}

func (q *qp) expireWaiters(draining bool) (progress bool) {
	var kept fifo
	for q.waiters.head != nil {
		if r := q.waiters.pop(); r.rnrDeadline != 0 && (draining || q.now >= r.rnrDeadline) && !q.hasReceive() {
			r.finish(ring.NoReceive)
			progress = true
		} else {
			kept.push(r)
		}
	}
	q.waiters = kept
	return progress
}

// unblock sends all waiters back to the front of their own QPs, to be checked
// afresh, since something that they depend on has changed.
func (f *Fabric) unblock() {
	f.nextDue = 0
	f.reservationsStale = true
	for _, target := range f.blocked {
		for target.waiters.head != nil {
			f.batch = append(f.batch, target.waiters.pop())
		}
	}
	for _, r := range slices.Backward(f.batch) {
		r.qp.activate()
		r.qp.ready.pushFront(r)
	}
	f.blocked = f.blocked[:0]
	f.batch = f.batch[:0]
}

// failWaiters fails the requests that wait for a receive on this QP.
func (q *qp) failWaiters(status ring.Status) {
	if q.waiters.head == nil {
		return
	}
	for r := q.waiters.head; r != nil; r = r.next {
		r.status = status
	}
	q.unblock()
}
