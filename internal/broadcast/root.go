package broadcast

import (
	"cmp"
	"errors"
	"fmt"
	"math"
	"slices"
	"time"
)

// RootIO is what a Root asks of its host. Of IO it uses Read, Serve, Announce and Release.
type RootIO interface {
	IO
	// Order sends a rank its latest order.
	Order(rank int, o Order)
}

// Root is the rank that has the bytes. It is the first Relay, and decides the chain.
type Root struct {
	*Relay
	io   RootIO
	wait time.Duration

	members []member
	self    *member
	chain   chain
	// waiting has the members that need a pass.
	waiting []*member
	// absent counts the ranks that have neither come nor left, and unfinished those that
	// have come and have no result.
	absent, unfinished int
	lastArrival        time.Duration
	arrived            bool // since the last Step

	pass pass
	pace pace
	// progress is the most pieces that a child of the root has got.
	progress int
}

// pass is the state of one chain, from the root's first edge until no member is left.
type pass struct {
	// start is when the first of its members began to wait.
	start     time.Duration
	started   bool
	gathering bool
	// untried means that the first member may be slow, with nobody ahead to notice.
	untried bool
	// whole is how long it should take at the first member's pace, and usual the same for
	// the one that was first before. Each is 0 until it is known.
	whole, usual time.Duration
	// guess stands in for whole after one credit, which may be all that comes while gathering.
	guess time.Duration
	// Since a piece last left the root, it has tried those members, and that many of its edges broke.
	tried  map[*member]bool
	breaks int
}

// NewRoot returns the root of a group. Time counts from 0, and at wait the root gives up
// on the ranks that have not come.
func NewRoot(shape Shape, rank, size int, wait time.Duration, io RootIO) *Root {
	r := &Root{Relay: NewRelay(shape, io), io: io, wait: wait, members: make([]member, size), absent: size - 1}
	r.isRoot = true
	r.parent = parent{attached: true, have: shape.Pieces}
	r.ceiling = shape.Lead()
	for i := range r.members {
		r.members[i].rank = i
	}
	r.self = &r.members[rank]
	r.self.came = true
	r.chain = chain{source: r.self, tail: r.self}
	return r
}

// Progress counts the pieces that have left the root. It never falls.
func (r *Root) Progress() int { return r.progress }

// Came reports whether the root has heard of a rank.
func (r *Root) Came(rank int) bool { return r.members[rank].came }

// Finished reports whether every rank has a result, or has had its time to come.
func (r *Root) Finished() bool { return r.unfinished == 0 && (r.absent == 0 || r.now >= r.wait) }

// Failed returns the ranks that have no copy, once Finished, with the reasons.
func (r *Root) Failed() map[int]error {
	failed := map[int]error{}
	late := fmt.Errorf("it did not come within %v", r.wait)
	for i := range r.members {
		switch m := &r.members[i]; {
		case !m.came:
			failed[i] = late
		case m.failure != nil:
			failed[i] = m.failure
		}
	}
	return failed
}

// Heard takes a rank's latest status.
func (r *Root) Heard(rank int, s Status) {
	m := &r.members[rank]
	if m.gone || m == r.self {
		return
	}
	if !m.came {
		r.admit(m)
		r.waiting = append(r.waiting, m)
		r.arrived = true
	}
	if s.Done && !m.status.Done {
		r.unfinished--
		r.chain.touch(m)
	}
	m.status = s
	if s.Left {
		r.Lost(rank, errors.New(s.Failure))
		return
	}
	r.mend(m, s)
}

func (r *Root) admit(m *member) {
	m.came = true
	r.absent--
	r.unfinished++
}

// Lost takes a rank out for good. Unless it has its copy, it went without for that reason.
func (r *Root) Lost(rank int, reason error) {
	m := &r.members[rank]
	if m.gone || m == r.self {
		return
	}
	if !m.came {
		r.admit(m)
	}
	m.gone = true
	if !m.status.Done {
		m.failure = reason
		r.unfinished--
	}
	switch {
	case m == r.chain.source:
		r.chain.replaceSource(r.self)
	case m.prev != nil:
		r.chain.remove(m)
	}
	r.chain.touch(m)
}

func (r *Root) isFull(m *member) bool { return m.status.Got >= r.shape.Pieces }

// mend acts on those of a rank's faults whose edges are still in the chain.
func (r *Root) mend(m *member, s Status) {
	if m.prev != nil && m.edge == s.Up.Edge {
		r.replaceEdge(m, s.Up)
	}
	if m.next != nil && m.next.edge == s.Down.Edge {
		r.replaceEdge(m.next, s.Down)
	}
}

// replaceEdge decides which end of child's edge is to blame. An end that fails with a second
// partner is.
func (r *Root) replaceEdge(child *member, fault Fault) {
	parent := child.prev
	switch {
	case r.isFull(child):
		r.chain.remove(child)
	case parent == r.self:
		r.retryFirst(fault)
	case parent == r.chain.source:
		r.chain.replaceSource(r.self)
	case fault.Kind == Overrun:
		r.postpone(child)
	case fault.Kind == Slow && parent.complaints > 0:
		r.postpone(parent)
	case fault.Kind == Slow:
		parent.complaints++
		r.postpone(child)
	case child.breaks > 0:
		r.postpone(child)
	case parent.breaks > 0:
		r.postpone(parent)
	default:
		parent.breaks++
		child.breaks++
		r.chain.moveToTail(child)
	}
}

// retryFirst handles a broken edge of the root's own. When three have broken, and the root
// has got nothing through to any member, they all go without.
func (r *Root) retryFirst(fault Fault) {
	first := r.chain.first()
	first.breaks++
	r.pass.breaks++
	r.pass.tried[first] = true
	r.chain.moveToTail(first)
	if r.pass.breaks < 3 {
		return
	}
	for m := r.chain.first(); m != nil; m = m.next {
		if !r.pass.tried[m] {
			return
		}
	}
	reason := errors.New("no data reaches it from the root: " + fault.Cause)
	for r.chain.first() != nil {
		r.Lost(r.chain.first().rank, reason)
	}
}

// postpone leaves a member for the next pass.
func (r *Root) postpone(m *member) {
	r.chain.remove(m)
	r.waiting = append(r.waiting, m)
}

// Step does all that has become possible.
func (r *Root) Step(now time.Duration) {
	r.measure(min(now-r.now, longestStep))
	r.now = now
	if r.arrived {
		r.arrived = false
		r.lastArrival = now
	}
	r.mend(r.self, r.status)
	r.retire()
	r.gather()
	r.tryAnotherFirst()
	r.sendOrders()
	r.shown = math.MaxInt
	if r.pass.gathering {
		r.shown = r.shape.Lead()
	}
	r.move()
}

// retire lets go the ranks whose children have all the pieces.
func (r *Root) retire() {
	for r.chain.first() != nil && r.isFull(r.chain.first()) {
		r.chain.advance()
		r.pass.gathering = false
		r.progress = r.shape.Pieces
	}
	if r.chain.length > 0 || !r.pass.started {
		return
	}
	r.chain.replaceSource(r.self)
	r.pass = pass{}
}

// gather starts a pass, and adds ranks to it while it is young. It waits for those that
// are missing for a fifth of the pass's length after the last arrival.
func (r *Root) gather() {
	p := &r.pass
	if !p.started && (len(r.waiting) == 0 || p.start == 0) {
		p.start = r.now
	}
	quiet := r.now - r.lastArrival
	overdue := r.absent == 0 || r.now-p.start >= longestGathering
	whole := cmp.Or(p.whole, p.guess)
	closing := p.gathering && (overdue || whole > 0 && quiet >= whole/5)
	settled := overdue || closing || quiet >= settleTime
	if len(r.waiting) > 0 && settled {
		switch {
		case !p.started:
			r.startPass()
		case p.gathering:
			r.addNewcomers()
		}
	}
	if overdue || closing {
		p.gathering = false
	}
}

func (r *Root) startPass() {
	members := slices.DeleteFunc(r.waiting, func(m *member) bool { return m.gone || r.isFull(m) })
	r.waiting = nil
	if len(members) == 0 {
		return
	}
	fresh := true
	for _, m := range members {
		m.breaks = 0
		m.complaints = 0
		fresh = fresh && m.edge == 0
	}
	r.pass.started = true
	r.pass.tried = map[*member]bool{}
	r.pass.gathering = fresh
	r.pass.untried = fresh
	// A parent must not start beyond what its child needs.
	slices.SortFunc(members, func(a, b *member) int {
		return cmp.Or(cmp.Compare(a.status.Got, b.status.Got), r.byRank(a, b))
	})
	r.chain.arrange(members)
}

// addNewcomers puts the ranks that have just come in their places. Those that this pass has
// postponed have had an edge, and go on waiting.
func (r *Root) addNewcomers() {
	var members []*member
	r.waiting = slices.DeleteFunc(r.waiting, func(m *member) bool {
		if m.edge == 0 && !m.gone {
			members = append(members, m)
		}
		return m.edge == 0
	})
	if len(members) == 0 {
		return
	}
	for m := r.chain.first(); m != nil; m = m.next {
		members = append(members, m)
	}
	slices.SortFunc(members, r.byRank)
	r.chain.arrange(members)
}

// byRank counts round from the root. That gives each call the same chain, and so the same links.
func (r *Root) byRank(a, b *member) int {
	size := len(r.members)
	return cmp.Compare((a.rank-r.self.rank+size)%size, (b.rank-r.self.rank+size)%size)
}

func (r *Root) sendOrders() {
	for _, m := range r.chain.changed {
		m.changed = false
		o := r.chain.order(m)
		if m == r.self {
			r.Ordered(o)
			continue
		}
		o.Dismissed = m.gone || m.status.Done && o == Order{}
		if m.failure != nil {
			o.Failure = m.failure.Error()
		}
		r.io.Order(m.rank, o)
	}
	r.chain.changed = r.chain.changed[:0]
}
